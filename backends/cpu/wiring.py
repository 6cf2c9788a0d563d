"""Sparse and convolutional synapses as runs of rows."""

from __future__ import annotations

from functools import singledispatch
from typing import NamedTuple

import numpy as np

from onespike.backends.cpu.tables import STRIP
from onespike.compiler.ir.maps import Array, Conv, LinearMap, Shape


class Wiring(NamedTuple):
    """Run `k` joins `sources[k]` neurons, from `source[k]`, to `strip[k]`, by `rows[row[k]:]`."""

    strip: Array
    source: Array
    sources: Array
    row: Array
    rows: Array


def cut(shape: Shape) -> Array:
    """The first neuron of each strip, then the size. A strip is whole positions, or part of one.

    So the strips of a convolution repeat, and can share their rows.
    """
    groups = np.arange(0, shape.size, _positions(shape) * shape.channels)
    return np.append(groups[:, None] + np.arange(0, shape.channels, STRIP), shape.size)


def _positions(shape: Shape) -> int:
    return max(1, STRIP // shape.channels)


def by_strip(values: Array, edges: Array) -> Array:
    """`(n, neurons)` as `(strips, n, STRIP)`, with zeros in the lanes that hold no neuron."""
    neurons = edges[:-1, None] + np.arange(STRIP)
    lanes = values.take(neurons, axis=1, mode="clip") * (neurons < edges[1:, None])
    return np.ascontiguousarray(lanes.swapaxes(0, 1))


@singledispatch
def wire(synapses: LinearMap, edges: Array) -> Wiring:
    """The synapses' wiring, to the strips that `edges` bound."""
    sparse = synapses.unrolled()
    strips = np.searchsorted(edges, sparse.targets, side="right") - 1
    pairs, row = np.unique(strips * sparse.inputs + sparse.sources, return_inverse=True)
    rows = np.zeros((len(pairs), STRIP), np.int16)
    np.add.at(rows, (row, sparse.targets - edges[strips]), sparse.weights.astype(np.int16))
    strip, source = np.divmod(pairs, sparse.inputs)
    first = np.flatnonzero((np.diff(strip, prepend=-1) != 0) | (np.diff(source, prepend=-1) != 1))
    return Wiring(strip[first], source[first], np.diff(first, append=len(pairs)), first, rows)


@wire.register
def _conv(conv: Conv, edges: Array) -> Wiring:
    """A run for each source position that a strip reads. Runs with the same taps share rows."""
    taps, together = conv.taps(), _positions(conv.target)
    position, tap = np.nonzero(taps >= 0)
    keys = position // together * conv.source.positions + taps[position, tap]
    pairs, pair = np.unique(keys, return_inverse=True)
    group, read = np.divmod(pairs, conv.source.positions)
    used = np.full((len(pairs), together), -1)  # by which tap each of the positions reads it
    used[pair, position % together] = tap
    patterns, pattern = np.unique(used, axis=0, return_inverse=True)

    # The strips of one group of positions are its parts, and each reads a band of channels.
    depth, channels = conv.weights.shape[2:]
    cuts = cut(Shape(1, together, channels))
    neurons = cuts[:-1, None] + np.arange(STRIP)
    place, channel = np.divmod(np.minimum(neurons, cuts[1:, None] - 1), channels)
    lowest = channel // (channels // conv.groups) * depth  # the first channel that a lane reads
    low, band = lowest[:, 0], lowest[:, -1] + depth - lowest[:, 0]
    within = (low[:, None] - lowest)[:, None] + np.arange(band.max())[:, None]
    within[(within < 0) | (within >= depth) | (neurons >= cuts[1:, None])[:, None]] = -1
    kernel = conv.weights.reshape(-1, depth, channels).astype(np.int16)
    kernel = np.pad(kernel, [(0, 1), (0, 1), (0, 0)])  # so that tap and depth -1 are absent
    rows = kernel[patterns[:, place][:, :, None], within, channel[:, None]]
    part = np.arange(len(low))
    return Wiring(
        (group[:, None] * len(part) + part).ravel(),
        (read[:, None] * conv.source.channels + low).ravel(),
        np.tile(band, len(pairs)),
        ((pattern.reshape(-1, 1) * len(part) + part) * band.max()).ravel(),
        rows.reshape(-1, STRIP),
    )
