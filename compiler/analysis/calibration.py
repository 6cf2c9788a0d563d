"""What the compiler knows of a model's inputs: their box, and samples to fit and to judge on."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from onespike.compiler.analysis.bounds import Interval
from onespike.compiler.analysis.ranges import tail_length
from onespike.compiler.analysis.samples import Samples, count, take
from onespike.compiler.errors import InputError
from onespike.compiler.frontend.source import Source
from onespike.compiler.ir.layers import LayerGraph
from onespike.compiler.ir.maps import Array, Shape, per_unit
from onespike.compiler.ir.ports import InputPort

ENOUGH = 200  # calibration samples; with fewer, error cannot be measured apart from the fit

_MOST = 6000  # samples that are used; the others would change little
_AMPLE = 400  # unseen samples; fewer may miss the hard ones, so the fitted ones are judged too
_WORK = 3e10  # multiply-adds, and
_VALUES = 2e7  # values of one layer, that a pass over the fitted samples may take
_HEADROOM = 3  # tail lengths beyond the inputs that were seen
_FEW_SIDES = 32
_PIXELS = 64  # the fewest in a flat row that may be an image
_SELDOM = 8  # values that are too few to show a feature's range
_SOME = 3  # real samples whose spread tells something
_TELLING = 16  # and whose error does
_HEAVIEST = 3  # the most that a heavy tail multiplies the headroom by


@dataclass(frozen=True, eq=False)
class Calibration:
    """`box` and `fitted` are by input layer; `judged` is laid out as the model's inputs.

    A program must pass on all of `judged`, and on the rows `unseen` alone: calibration samples that
    the fit has not seen.
    The samples are `real` calibration data or, where there is too little, points of the box.
    `groups` holds the rows of `judged` on which spreads are taken.
    """

    box: Mapping[str, Interval]
    fitted: Samples
    judged: Samples
    unseen: slice
    groups: tuple[slice, ...]
    real: bool
    worth: float = 1.0


def calibrate(
    source: Source, graph: LayerGraph, data: Samples | None, input_range: Any
) -> Calibration:
    if data is None and input_range is None:
        raise InputError(
            "compiling needs to know the inputs: give calibration= (--calibration), best a few "
            "hundred typical samples or more, or input_range=(low, high) (--input-range LO HI)"
        )
    rng = np.random.default_rng(0)
    affordable = _affordable(graph)
    rows = rng.permutation(count(data) if data else 0)[: min(_MOST, max(3 * affordable, ENOUGH))]
    data = data and take(data, rows)

    box = {}
    for port in graph.inputs:
        shape, seen = graph[port.layer].shape, port.units(data[port.name]) if data else None
        if input_range is not None:
            box[port.layer] = _given_range(port, shape, input_range)
            if seen is not None:
                _check_inside(port, box[port.layer], seen, rows)
        elif seen is not None:
            box[port.layer] = _seen_range(shape, seen)
            if len(seen) == 1 and np.array_equal(*box[port.layer]):
                raise InputError(
                    f'one calibration sample shows no range for input "{port.name}"; give more, '
                    f"best {ENOUGH} or more, or input_range=(low, high) (--input-range LO HI)"
                )

    if data and len(rows) >= ENOUGH:
        held = len(rows) // 3
        fitted = take(data, slice(held, held + affordable))
        judged = take(data, slice(held if held >= _AMPLE else None))
        return Calibration(box, fitted, judged, slice(held), (slice(None),), real=True)

    # Uniform points cover a box of few sides well. In one of many sides they all look alike.
    each, narrow = min(400, affordable), sum(len(port.order) for port in graph.inputs) <= _FEW_SIDES
    mix = (3 * each - each // 4 * 2, each // 4, each // 4) if narrow else (each, each, each)

    def points() -> Samples:
        drawn = {}
        for port in graph.inputs:
            rows = np.empty((3 * each, len(port.order)), np.float32)
            rows[:, port.order] = _points(box[port.layer], mix, rng)
            drawn[port.name] = rows.reshape(-1, *port.shape)
        return drawn

    judged = {name: np.concatenate([x, data[name]]) if data else x for name, x in points().items()}
    groups = [slice(mix[0] if narrow else 3 * each)]
    groups += [slice(3 * each, None)] * (len(rows) >= _SOME)
    fitted = points()
    unseen = slice(3 * each if len(rows) >= _TELLING else 0, None)
    # Points of the box are judged as the model reads them: whole, where it takes integers.
    judged = take(source.cast(judged), slice(None))
    return Calibration(box, fitted, judged, unseen, tuple(groups), real=False)


def _affordable(graph: LayerGraph) -> int:
    widest = max(layer.shape.size for layer in graph.layers)
    return max(32, int(min(_WORK / (graph.multiply_adds + 1), _VALUES / widest)))


def _points(box: Interval, mix: tuple[int, int, int], rng: np.random.Generator) -> Array:
    """So many uniform, sparse and corner points."""
    uniform, sparse, corner = (rng.random((points, len(box.low))) for points in mix)
    sparse *= rng.random(sparse.shape) < rng.uniform(0.05, 0.5, (len(sparse), 1))
    fractions = np.concatenate([uniform, sparse, corner < rng.random((len(corner), 1))])
    return np.asarray(box.low + (box.high - box.low) * fractions, np.float32)


def _seen_range(shape: Shape, seen: Array) -> Interval:
    """The range of each channel's samples, and as much more as is to be expected."""
    ordered = np.sort(seen.reshape(-1, shape.channels).T).T.astype(float)
    least, median, most = ordered[[0, len(ordered) // 2, -1]]
    low, high = least - _headroom(-ordered), most + _headroom(ordered[::-1])

    # Among flags, one that was never raised is likely a rare flag, not a constant.
    flags = np.isin(ordered, (0, 1)).all(0)
    if (flags & (least < most)).any():
        low[flags], high[flags] = 0, 1

    # In wide, sparse rows (words, say), a feature seldom seen may reach as far as its like.
    moves = (ordered > least).sum(0)
    seldom = (moves < _SELDOM) & (median == least)
    if shape.channels >= _PIXELS and (like := seldom & (moves > 0)).sum() >= _SELDOM:
        high[seldom] = np.maximum(high, least + np.quantile((high - least)[like], 0.75))[seldom]

    # An image may come as a flat row. Its rim is nearly always dark, but need not stay so.
    dark, bright = least.min(), most.max()
    resting = median == dark
    saturated = np.quantile(most, 0.9) > dark + 0.9 * (bright - dark)
    if shape.channels >= _PIXELS and resting.mean() > 0.25 and saturated:
        shares = resting | (len(ordered) < ENOUGH)
        low = np.where(shares, dark, low.clip(dark))
        high = np.where(shares, bright, high.clip(max=bright))
    return Interval(per_unit(low, shape.size), per_unit(high, shape.size))


def _headroom(descending: Array) -> Array:
    """How far new values may pass each column's largest."""
    tail, quarter = tail_length(descending), descending[: len(descending) // 4 + 1]
    shoulder = (quarter - quarter[-1]).mean(0)  # in an exponential tail, the two are equal
    if len(descending) < ENOUGH:  # so few extremes may lie close together by chance
        tail = np.maximum(tail, shoulder)
    return np.asarray(_HEADROOM * tail * (tail / shoulder.clip(1e-300)).clip(1, _HEAVIEST))


def _given_range(port: InputPort, shape: Shape, given: Any) -> Interval:
    where = f'input_range for input "{port.name}"'
    try:
        pair = given[port.name] if isinstance(given, Mapping) else given
        low, high = (_spread_over(port, shape, np.asarray(end, float)) for end in pair)
    except (KeyError, TypeError, ValueError):
        raise InputError(
            f"{where} must be a pair (low, high), each a number, one number for each of the "
            f"{shape.channels} channels, or an array of {port.shape}; with several inputs, "
            "a dict may hold a pair for each name"
        ) from None
    if not (np.maximum(abs(low), abs(high)) <= np.finfo(np.float32).max).all():
        raise InputError(f"{where} is not finite; give the least and the greatest value expected")
    if (low > high).any():
        raise InputError(f"{where} has its low end above its high end; give (low, high)")
    hull = Interval(low, high).per_channel(shape.channels)
    return Interval(*(per_unit(end, shape.size) for end in hull))


def _spread_over(port: InputPort, shape: Shape, end: Array) -> Array:
    """One end of a range for each of the layer's units."""
    if end.size == len(port.order):
        return end.ravel()[port.order]
    if end.shape == (shape.channels,):
        return per_unit(end, shape.size)
    return np.broadcast_to(end, (1, *port.shape)).ravel()[port.order]


def _check_inside(port: InputPort, box: Interval, seen: Array, rows: Array) -> None:
    slack = 1e-3 * (box.high - box.low) + 1e-6 * abs(box.high)
    outside = np.argwhere((seen < box.low - slack) | (seen > box.high + slack))
    if len(outside):
        row, unit = min(outside.tolist(), key=lambda place: rows[place[0]])
        raise InputError(
            f'calibration sample {rows[row]} of input "{port.name}" holds {seen[row, unit]:g}, '
            f"outside the input_range {box.low[unit]:g} to {box.high[unit]:g}; scale the samples "
            "as the model expects, or widen the range"
        )
