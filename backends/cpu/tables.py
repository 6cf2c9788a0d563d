"""The flat tables that the kernel reads, so that one call runs a whole network.

A population is cut into strips of neighbouring neurons. A row holds the weights from one source
neuron to one strip, so a spike reaches the whole strip in a single vector add.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from onespike.compiler.ir.maps import Array

STRIP = 32  # neurons at most
SLOTS = 4  # strips in a tile: enough independent vectors to hide the latency of a step
TILE = SLOTS * STRIP
BLOCK = 32  # samples that pass through a strip while its weights are in the cache
BUNDLE = 4  # spikes of one phase whose rows are summed in registers
LINE = 64  # bytes; a vector that straddles two cache lines costs double

Slots = tuple[int, int, int, int]


class Layer(NamedTuple):
    """A population. One without strips is given."""

    column: int  # its first in the firing steps
    neurons: int
    first: int  # its window
    last: int
    start: int = 0  # the step of phase 0
    silent: int = 0  # phases in which no neuron can fire
    listens: int = 0  # phases in which spikes of other layers can arrive
    rises: int = 0  # the phase from which nothing arrives that could take a state below 0
    du: int = 0
    dv: int = 0
    threshold: int = 0  # raw
    gentle: int = 0  # whether `v * dv` fits 32 bits
    strip: int = 0  # its first
    strips: int = 0
    packs: int = 1  # samples that can share a slot for its last strip, side by side
    drive: int = 0  # the first strip's first row of drives, which is the bias alone
    drives: int = 0  # rows for each strip
    matrix: int = 0  # its first
    matrices: int = 0
    room: int = 0  # for the lists of all of them


class Strip(NamedTuple):
    column: int
    neurons: int
    run: int  # the first of its own runs
    runs: int


class Run(NamedTuple):
    """Neighbouring source neurons, with consecutive rows. Step `t` arrives in phase `t + shift`."""

    column: int
    sources: int
    row: int
    shift: int


class Matrix(NamedTuple):
    """A dense projection. Each strip has a row of zeros in `narrow`, then one for each source.

    The last strip stands once for each of its layer's `packs`, in the lanes that it then takes.
    """

    column: int
    sources: int
    shift: int
    earliest: int  # the first phase in which its spikes can arrive
    scale: int  # of its weights
    narrow: int  # the first strip's first row
    total: int  # the first strip's sum of all its weights, in `rows`
    lists: int  # the room that its layer's earlier matrices take
    room: int  # more than the bundles that one sample's spikes can need


class Tables(NamedTuple):
    layers: Array  # records with the fields of `Layer`
    strips: Array  # of `Strip`
    runs: Array  # of `Run`
    matrices: Array  # of `Matrix`
    rows: Array  # `(rows, STRIP)`, of 16 bits
    narrow: Array  # `(rows, STRIP)`, of 8 bits
    drives: Array  # `(rows, STRIP)`: the raw bias plus what the clock delivers in some phase
    schedule: Array  # `(layers, period)`: which of a strip's rows of drives each phase takes


def records(kind: type[Layer | Strip | Run | Matrix], values: Array) -> Array:
    """Rows of integers as an array whose elements have the fields of `kind`."""
    return (
        np.ascontiguousarray(values, np.int64).view([(f, np.int64) for f in kind._fields]).ravel()
    )
