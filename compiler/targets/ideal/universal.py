"""Fitting one hidden layer of π units to a function on the unit box, for the least worst error."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from onespike.compiler.ir.maps import Array

WIDTHS = (8, 16, 32, 64, 128, 256, 512, 1024, 2048)

_POINTS_PER_UNIT, _FEWEST_POINTS = 8, 4096
_CANDIDATES = 512  # random units that are tried at each width, beyond as many as it has
_REWEIGHTINGS = 5
_RIDGE = 1e-9  # keeps weights small enough for float32
_RIM = 0.03  # of the box, at each side: points drawn there are moved onto its faces and corners


class HiddenLayer(NamedTuple):
    """`π(x @ inner + bias) @ outer + offset`, where π clips to the range from 0 to 1."""

    inner: Array
    bias: Array
    outer: Array
    offset: Array


def box_points(count: int, dimensions: int, rng: np.random.Generator) -> Array:
    """An even sample of the unit box and its surface. `count` is a power of two."""
    from scipy.stats import qmc  # slow to import

    points = qmc.Sobol(dimensions, seed=rng).random(count)
    return np.asarray((points * (1 + 2 * _RIM) - _RIM).clip(0, 1))


def ever_wider(
    function: Callable[[Array], tuple[Array, Array]], dimensions: int, rng: np.random.Generator
) -> Iterator[tuple[HiddenLayer, float]]:
    """Layers of each width in turn, with their worst errors as shares of what is allowed.

    `function` gives the values at some points, and the error allowed in each. Each layer is the
    pick of the last one's units and of new ones, laid where the error is largest.
    """
    inner, bias = np.empty((dimensions, 0)), np.empty(0)
    layer = None
    for width in WIDTHS:
        x = box_points(max(_POINTS_PER_UNIT * width, _FEWEST_POINTS), dimensions, rng)
        y, allowed = function(x)
        fitted = _hidden(x, inner, bias) @ layer.outer + layer.offset if layer else y.mean(0)
        new = _units_for((y - fitted) / allowed, x, width + _CANDIDATES, width, rng)
        inner, bias = np.c_[inner, new[0]], np.r_[bias, new[1]]
        kept = _most_useful(_hidden(x, inner, bias), y / allowed.mean(0), width)
        inner, bias = inner[:, kept], bias[kept]
        features = np.c_[_hidden(x, inner, bias), np.ones(len(x))]
        weights = np.stack([_minimax(features, *c) for c in zip(y.T, allowed.T, strict=True)], 1)
        layer = HiddenLayer(inner, bias, weights[:-1], weights[-1])
        yield layer, float((abs(features @ weights - y) / allowed).max())


def _hidden(x: Array, inner: Array, bias: Array) -> Array:
    return np.asarray((x @ inner + bias).clip(0, 1))


def _units_for(
    misses: Array, x: Array, count: int, width: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Ramps that start at badly fitted points, in random directions."""
    badness = abs(misses).max(1) + 1e-300
    starts = x[rng.choice(len(x), count, p=badness / badness.sum())]
    directions = rng.normal(size=starts.shape)
    directions /= abs(directions).sum(1, keepdims=True)
    steepest = min(width, len(x) ** (1 / x.shape[1]))  # a ramp still spans some points
    inner = directions * steepest ** rng.random((count, 1))
    return inner.T, -(inner * starts).sum(1)


def _most_useful(features: Array, y: Array, count: int) -> list[int]:
    """Forward selection: each column in turn is the one that lowers the squared error most."""
    features = features - features.mean(0)
    gram, pulls = features.T @ features, features.T @ y
    unexplained, factor = gram.diagonal() + _RIDGE * len(y), np.zeros((count, len(gram)))
    chosen: list[int] = []
    for step in range(count):
        gains = (pulls**2).sum(1) / unexplained
        gains[chosen] = -1
        best = int(gains.argmax())
        pivot = np.sqrt(unexplained[best])
        factor[step] = (gram[best] - factor[:step, best] @ factor[:step]) / pivot
        pulls -= np.outer(factor[step], pulls[best] / pivot)
        unexplained = (unexplained - factor[step] ** 2).clip(_RIDGE * len(y))
        chosen.append(best)
    return chosen


def _minimax(features: Array, y: Array, allowed: Array) -> Array:
    """Lawson's method: least squares, weighing the worst points more each time."""
    emphasis, tried = np.ones(len(y)), []
    for _ in range(_REWEIGHTINGS):
        scale = np.sqrt(emphasis) / allowed
        scaled = features * scale[:, None]
        gram = scaled.T @ scaled
        gram[np.diag_indices_from(gram)] += _RIDGE * gram[-1, -1]
        weights = np.linalg.solve(gram, scaled.T @ ((y - y.mean()) * scale))
        weights[-1] += y.mean()
        misses = abs(features @ weights - y) / allowed
        tried.append((misses.max(), weights))
        emphasis *= 0.1 + misses / (misses.max() or 1)
    return np.asarray(min(tried, key=lambda trial: trial[0])[1])
