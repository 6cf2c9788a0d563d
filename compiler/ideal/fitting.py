"""Straight pieces that follow a function to a given accuracy."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from onespike.compiler.errors import AccuracyError
from onespike.compiler.maps import Array

MOST_KNOTS = 200_000
_MOST_VALUES = 10_000_000  # knots times channels
_PROBES = np.array([0.15, 0.5, 0.85])  # a curve that is odd about a piece's middle shows off it
_HALVINGS = 100  # a jump is never followed, only narrowed


def fit_knots(
    function: Callable[[Array], Array], knots: Array, absolute: float, relative: float = 0.0
) -> tuple[Array, Array]:
    """Knots, these among them, whose chords stay within `absolute + relative·|value|`.

    `function` takes points to `(points, channels)`; its values at the knots are returned too.
    A piece is halved until it is within half the allowance at its probes, which bounds its error
    everywhere if it bends one way.
    """
    found = [knots]
    left, right = knots[:-1], knots[1:]
    for _ in range(_HALVINGS):
        start, end = function(left), function(right)
        rough = np.zeros(len(left), bool)
        for share in _PROBES:
            value = function(left + share * (right - left))
            allowed = (absolute + relative * abs(value)) / 2
            rough |= (abs(start + share * (end - start) - value) > allowed).any(1)
        middle = (left + right) / 2
        rough &= (left < middle) & (middle < right)
        if not rough.any():
            break
        found.append(middle[rough])
        left, right = np.r_[left[rough], found[-1]], np.r_[found[-1], right[rough]]
        most = min(MOST_KNOTS, _MOST_VALUES // start.shape[1])
        if sum(map(len, found)) > most:
            raise AccuracyError(
                f"following a curve to within {absolute:.1g} takes more than {most:,} straight "
                "pieces; ask for less accuracy"
            )
    knots = np.sort(np.concatenate(found))
    return knots, function(knots)
