"""Leaping through a frame, on a tile of one strip in four samples. `leaps` says why it is exact.

Each spike adds its weights, times what the leak will leave of it, to sums that stay in registers.
The neurons whose firing step is then in doubt wait in the lanes of the inbox, to be stepped.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from onespike.backends.cpu.stepping import LANES, SPIKE, STEPPED, step_tile
from onespike.backends.cpu.synapses import Scratch, deliver_rest, deliver_to_lane
from onespike.backends.cpu.tables import PHASE_BITS, SLOTS, STRIP, TILE, WHOLE, Slots, Tables
from onespike.backends.cpu.vectors import (
    Pointer,
    Vector,
    advanced,
    bits_of,
    gather,
    load,
    lowest_bit,
    pointer,
    store,
    store_first,
    weighed,
    whole,
)
from onespike.compiler.jit import inlined
from onespike.compiler.targets.loihi.lif import DECAY_ONE, RAW

_TO_RAW = (WHOLE // RAW).bit_length() - 1  # the shift from a sum to raw units
_SIGN = -(1 << 31)  # added to 32-bit integers, it makes them compare as if they had no sign


@inlined
def leap(
    times: Pointer, stride: int, block: int, tables: Tables, number: int, scratch: Scratch
) -> int:
    """Simulate one layer for a block of samples. Returns the first that misfired, or `block`."""
    layer, faulty, waiting = tables.layers[number], block * stride, 0
    opens, doubt = layer.start + layer.listens, layer.doubt << PHASE_BITS
    for first in range(0, block, SLOTS):
        _find_remains(advanced(times, first * stride), stride, layer, tables, scratch)
        for index in range(layer.strips):
            strip = tables.strips[layer.strip + index]
            column, neurons = strip.column, strip.neurons
            _find_sums(index, layer, tables, scratch)
            _find_margins(scratch.sums, strip, layer, pointer(tables.keys))
            for slot in range(SLOTS):
                row, margins = (first + slot) * stride, load(scratch.sums, slot * STRIP, STRIP)
                store_first(times, row + column, (margins & (1 << PHASE_BITS) - 1) + opens, neurons)
                unsure = bits_of(margins < doubt) & (1 << neurons) - 1
                while unsure:
                    lane, unsure = lowest_bit(unsure), unsure & (unsure - 1)
                    inbox = advanced(scratch.inbox, waiting)
                    deliver_to_lane(inbox, advanced(times, row), index, lane, layer, tables)
                    _copy_drives(waiting, strip.drive * STRIP + lane, layer, tables, scratch)
                    scratch.places[waiting], waiting = row + column + lane, waiting + 1
                    if waiting == TILE:
                        faulty = min(faulty, _settle(times, waiting, tables, number, scratch))
                        waiting = 0
    if waiting:
        faulty = min(faulty, _settle(times, waiting, tables, number, scratch))
    return int(faulty // stride)


@inlined
def _find_remains(
    times: Pointer, stride: int, layer: Any, tables: Tables, scratch: Scratch
) -> None:
    """What is left of each spike by the landing, less a half, in `WHOLE`ths."""
    ones, listed = load(pointer(tables.drives), 0, STRIP) * 0 + 1, 0
    kept = 1 - layer.dv / DECAY_ONE
    for source in tables.sources[layer.source : layer.source + layer.sources]:
        for slot in range(SLOTS):
            steps = advanced(times, slot * stride + source.column)
            remains = advanced(scratch.remains, slot * layer.listed + listed)
            neurons, last = source.neurons, layer.listens - 1 - source.shift
            for at in range(0, neurons, STRIP):
                early, left, power, bit = load(steps, at, STRIP) * -1 + last, ones * kept, kept, 1
                while bit < layer.listens:  # a factor for each bit of the steps that it is early
                    left = np.where(early & bit > 0, left * power, left)
                    power, bit = power * power, 2 * bit
                rounded = whole(left * WHOLE + 0.5) - WHOLE // 2
                store_first(remains, at, rounded, neurons - at)
        listed += source.neurons


@inlined
def _slots(first: int, apart: int) -> Slots:
    return first, first + apart, first + 2 * apart, first + 3 * apart


@inlined
def _find_sums(index: int, layer: Any, tables: Tables, scratch: Scratch) -> None:
    """The weights of one strip, each times what remains of its spike, summed for each neuron."""
    strip, rows, apart = tables.strips[layer.strip + index], pointer(tables.rows), layer.listed
    remains = scratch.remains
    sums = zeros = load(scratch.sums, 0, TILE) * 0
    for matrix in tables.matrices[layer.matrix : layer.matrix + layer.matrices]:
        first = matrix.narrow + index * (1 + matrix.sources) + 1
        own = advanced(remains, matrix.source)
        part = _add_rows(zeros, pointer(tables.narrow), first, matrix.sources, own, apart)
        sums = sums + part * matrix.scale
    for at in range(strip.rows, strip.singles):
        run = tables.runs[at]
        sums = _add_rows(sums, rows, run.first, run.length, advanced(remains, run.source), apart)
    for at in range(strip.taps, strip.taps + layer.taps):
        run = tables.runs[at]
        weights = zeros + gather(rows, _slots(run.first * STRIP, 0), STRIP)
        sums = sums + weights * gather(remains, _slots(run.source, apart), STRIP)
    store(scratch.sums, 0, sums)
    for at in range(strip.singles, strip.taps):
        run = tables.runs[at]
        own = advanced(remains, run.source)
        for single in tables.singles[run.first : run.first + run.length]:
            source, lane, weight = single.source, advanced(scratch.sums, single.lane), single.weight
            for slot in range(SLOTS):
                lane[slot * STRIP] += weight * advanced(own, slot * apart)[source]


@inlined
def _add_rows(
    sums: Vector, rows: Pointer, first: int, length: int, remains: Pointer, apart: int
) -> Vector:
    """Rows go in pairs. An odd one is paired with row 0, which has no weights."""
    for at in range(0, length, 2):
        other = first + at + 1 if at + 1 < length else 0
        pair = gather(rows, ((first + at) * STRIP, other * STRIP), STRIP)
        sums = sums + weighed(pair, remains, _slots(at, apart))
    return sums


@inlined
def _find_margins(sums: Pointer, strip: Any, layer: Any, keys: Pointer) -> None:
    """Each sum becomes its margin over the highest crossing below it, and that crossing's phase.

    The phase takes the low `PHASE_BITS`. Below all crossings, the margin is negative.
    """
    offsets = gather(keys, _slots(strip.offset * STRIP, 0)[:STEPPED], STRIP)
    for lane in range(0, TILE, LANES):
        highest = ((load(sums, lane, LANES) >> _TO_RAW) + offsets << PHASE_BITS) + _SIGN
        least = highest * 0 + ~_SIGN
        for row in range(strip.keys, strip.keys + layer.last + 1 - layer.start - layer.listens):
            margin = highest + gather(keys, _slots(row * STRIP, 0)[:STEPPED], STRIP)
            least = np.where(margin < least, margin, least)
        store(sums, lane, least + _SIGN)


@inlined
def _copy_drives(waiting: int, first: int, layer: Any, tables: Tables, scratch: Scratch) -> None:
    """One neuron's drives, from their `first` element on, to the lane in which it waits."""
    drives, size = advanced(pointer(tables.drives), first), layer.drives * STRIP
    own = advanced(scratch.drives, waiting // STRIP * size + waiting % STRIP)
    for at in range(0, size, STRIP):
        own[at] = drives[at]


@inlined
def _settle(times: Pointer, waiting: int, tables: Tables, number: int, scratch: Scratch) -> int:
    """Step the neurons that wait. Returns the first place in `times` of one that misfired."""
    layer, faulty = tables.layers[number], 1 << 62
    deliver_rest(scratch.inbox, load(scratch.inbox, layer.earliest * TILE, TILE), layer)
    at = _slots(0, layer.drives * STRIP)
    step_tile(scratch.inbox, scratch.tallies, scratch.drives, at, tables.schedule[number], layer)
    for lane in range(waiting):
        step = scratch.tallies[lane] + layer.start - SPIKE
        if layer.first <= step <= layer.last:
            times[scratch.places[lane]] = step
        else:
            times[scratch.places[lane]], faulty = layer.first, min(faulty, scratch.places[lane])
    return faulty
