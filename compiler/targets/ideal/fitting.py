"""Straight pieces that follow a function to a given accuracy."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from onespike.compiler.errors import AccuracyError
from onespike.compiler.ir.maps import Array

_MOST_KNOTS = 200_000
_MOST_VALUES = 10_000_000  # knots times channels
_PROBES = np.array([0.1464, 0.5, 0.8536])  # the middle alone would miss a sigmoid's bends
_HALVINGS = 100  # a jump is never followed, only narrowed


def fit_knots(
    function: Callable[[Array], Array],
    knots: Array,
    witnesses: Array,
    absolute: float,
    relative: float = 0.0,
) -> Array:
    """Knots, these among them, whose chords stay within `absolute + relative·|value|`.

    `function` takes points to `(points, channels)`. A piece is halved until it is within half the
    allowance at three probes, which bounds its error everywhere if it bends one way, and at any
    `witnesses` inside it, which catch a narrow bump on a long piece.
    """
    found, left, right = [knots], knots[:-1], knots[1:]
    most = min(_MOST_KNOTS, _MOST_VALUES // function(knots[:1]).shape[1])
    for _ in range(_HALVINGS):
        if not 0 < len(left) <= most:
            break
        points = np.r_[(left + _PROBES[:, None] * (right - left)).ravel(), witnesses]
        piece = np.searchsorted(left, points, "right") - 1
        inside = (points > left[piece]) & (points < right[piece])
        points, piece = points[inside], piece[inside]
        share = ((points - left[piece]) / (right - left)[piece])[:, None]
        start, value = function(left)[piece], function(points)
        misses = abs(start + share * (function(right)[piece] - start) - value)
        rough = np.unique(piece[(misses > (absolute + relative * abs(value)) / 2).any(1)])
        middle = (left[rough] + right[rough]) / 2
        left, right = np.c_[left[rough], middle].ravel(), np.c_[middle, right[rough]].ravel()
        found.append(middle)
    knots = np.asarray(np.unique(np.concatenate(found)))
    if len(left) <= most:
        level = ~np.diff(function(knots), axis=0).any(1)
        knots = knots[~np.r_[False, level[1:] & level[:-1], False][: len(knots)]]
    if len(knots) > most:
        raise AccuracyError(
            f"following a curve to within {absolute:.1g} takes more than {most:,} straight pieces; "
            "allow a larger error, or give a narrower input range"
        )
    return knots
