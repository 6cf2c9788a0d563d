"""The simulation's loops: deliver the spikes, step the neurons, collect their spikes.

They work on a tile: four strips, whose state stays in registers for a whole frame. The four are
one strip in four samples, which share its weights, or else four strips of a sample that is alone.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from onespike.backends.cpu.dynamics import step
from onespike.backends.cpu.synapses import bundle, deliver, deliver_bundles, deliver_shared
from onespike.backends.cpu.tables import BLOCK, BUNDLE, LINE, SLOTS, STRIP, TILE, Slots, Tables
from onespike.backends.cpu.vectors import (
    Pointer,
    advanced,
    any_of,
    gather,
    load,
    pointer,
    store,
)
from onespike.compiler.ir.maps import Array
from onespike.compiler.jit import called, inlined, jit
from onespike.compiler.targets.loihi.lif import FORGETFUL, RAW

SPIKE = 1 << 20  # a tally grows by this plus the phase: it counts spikes, and times a single one


class Scratch(NamedTuple):
    inbox: Pointer  # `(period, TILE)`; all zeros between tiles
    tallies: Pointer  # `(TILE,)`
    bundles: Pointer  # for each sample of a block
    cursors: Pointer  # `(period,)`


@jit
def simulate(
    times: Array,
    layers: Array,
    strips: Array,
    runs: Array,
    matrices: Array,
    rows: Array,
    narrow: Array,
    drives: Array,
    schedule: Array,
) -> tuple[int, int]:
    """Complete `times`, which holds the clock's and the given steps, by these `Tables`.

    Returns the first sample that misfired and its first such layer, or the number of samples.
    """
    room = 0
    for layer in layers:
        room = max(room, layer.room)
    inbox = np.zeros(schedule.shape[1] * TILE + LINE, np.int16)
    lists = np.empty(TILE + schedule.shape[1] + BLOCK * room * (1 + BUNDLE), np.int32)
    tables = Tables(layers, strips, runs, matrices, rows, narrow, drives, schedule)
    return _blocks(times, tables, inbox, lists)


@inlined
def _blocks(times: Array, tables: Tables, inbox: Array, lists: Array) -> tuple[int, int]:
    samples, stride = times.shape
    aligned = advanced(pointer(inbox), -np.int64(inbox.ctypes.data) % LINE // inbox.itemsize)
    cursors = advanced(pointer(lists), len(lists) - tables.schedule.shape[1])
    scratch = Scratch(aligned, pointer(lists), advanced(pointer(lists), TILE), cursors)
    done = 0
    while done < samples:
        block = max(1, min((samples - done) // SLOTS * SLOTS, BLOCK))
        steps = advanced(pointer(times), done * stride)
        sample, culprit = block, 0
        for number in range(len(tables.layers)):
            if tables.layers[number].strips:
                faulty = _population(steps, stride, block, tables, number, scratch)
            else:
                faulty = _admit(steps, stride, block, tables.layers[number])
            if faulty < sample:
                sample, culprit = faulty, number
        if sample < block:
            return done + sample, culprit
        done += block
    return samples, 0


@inlined
def _admit(times: Pointer, stride: int, block: int, layer: Any) -> int:
    """The first sample with a given step outside the window, or `block`. See `_collect`."""
    first, last, faulty = np.int16(layer.first), np.int16(layer.last), block
    for sample in range(block):
        steps, moved = advanced(times, sample * stride + layer.column), False
        for neuron in range(layer.neurons):
            inside = min(max(steps[neuron], first), last)
            moved |= inside != steps[neuron]
            steps[neuron] = inside
        faulty = min(faulty, sample) if moved else faulty
    return faulty


@inlined
def _population(
    times: Pointer, stride: int, block: int, tables: Tables, number: int, scratch: Scratch
) -> int:
    """Simulate one layer for a block of samples. Returns the first that misfired, or `block`."""
    layer = tables.layers[number]
    for at in range(max(block, SLOTS) * layer.room * (1 + BUNDLE)):
        scratch.bundles[at] = 0
    for matrix in tables.matrices[layer.matrix : layer.matrix + layer.matrices]:
        for sample in range(block):
            bundle(advanced(times, sample * stride), sample, layer, matrix, scratch)
    if block == 1:
        return 0 if _alone(times, tables, number, scratch) else 1
    return _together(times, stride, block, tables, number, scratch)


@inlined
def _alone(times: Pointer, tables: Tables, number: int, scratch: Scratch) -> bool:
    """Tiles of four strips in one sample. Tells whether it misfired."""
    layer, misfired = tables.layers[number], False
    strips = tables.strips[layer.strip : layer.strip + layer.strips]
    for first in range(0, layer.strips, SLOTS):
        last = min(first + SLOTS, layer.strips) - 1
        held = first, min(first + 1, last), min(first + 2, last), last  # spares repeat the last
        for slot in range(1 + last - first):
            deliver(advanced(scratch.inbox, slot * STRIP), times, strips[first + slot], tables)
        for matrix in tables.matrices[layer.matrix : layer.matrix + layer.matrices]:
            deliver_bundles(scratch, 0, layer, matrix, tables, held, 0)
        _neurons(scratch, tables, number, held)
        for slot in range(1 + last - first):
            tallies = advanced(scratch.tallies, slot * STRIP)
            misfired |= _collect(tallies, times, strips[first + slot], layer)
    return misfired


@inlined
def _together(
    times: Pointer, stride: int, block: int, tables: Tables, number: int, scratch: Scratch
) -> int:
    """Tiles of one strip in four samples, or in more where a narrow last strip leaves room."""
    layer, faulty = tables.layers[number], block
    for index in range(layer.strips):
        strip = tables.strips[layer.strip + index]
        room = SLOTS * (layer.packs if index == layer.strips - 1 else 1)
        for first in range(0, block, room):
            samples = min(room, block - first)
            deliver_shared(scratch.inbox, advanced(times, first * stride), stride, strip, tables)
            for matrix in tables.matrices[layer.matrix : layer.matrix + layer.matrices]:
                for pack in range(samples // SLOTS):
                    held = index + pack, index + pack, index + pack, index + pack
                    deliver_bundles(scratch, first + pack * SLOTS, layer, matrix, tables, held, 1)
            _neurons(scratch, tables, number, (index, index, index, index))
            for sample in range(samples):
                lane = sample % SLOTS * STRIP + sample // SLOTS * strip.neurons
                steps = advanced(times, (first + sample) * stride)
                if _collect(advanced(scratch.tallies, lane), steps, strip, layer):
                    faulty = min(faulty, first + sample)
    return faulty


@inlined
def _neurons(scratch: Scratch, tables: Tables, number: int, strips: Slots) -> None:
    layer, schedule = tables.layers[number], tables.schedule[number]
    drives, size = advanced(pointer(tables.drives), layer.drive * STRIP), layer.drives * STRIP
    at = strips[0] * size, strips[1] * size, strips[2] * size, strips[3] * size
    _frame_by_kind(scratch, drives, at, pointer(schedule), len(schedule), layer)


@called
def _frame_by_kind(
    scratch: Scratch, drives: Pointer, at: Slots, schedule: Pointer, period: int, layer: Any
) -> None:
    """The same neuron in every branch: constants let the compiler drop what a kind does not use."""
    tile = scratch, drives, at, schedule, period, layer
    if layer.du == FORGETFUL and layer.dv == 0:
        _frame(*tile, FORGETFUL, 0, True)
    elif layer.du == FORGETFUL and layer.gentle:
        _frame(*tile, FORGETFUL, layer.dv, True)
    elif layer.du == FORGETFUL:
        _frame(*tile, FORGETFUL, layer.dv, False)
    elif layer.du == layer.dv == 0:
        _frame(*tile, 0, 0, True)
    else:
        _frame(*tile, layer.du, layer.dv, False)


@inlined
def _frame(
    scratch: Scratch,
    drives: Pointer,
    at: Slots,
    schedule: Pointer,
    period: int,
    layer: Any,
    du: int,
    dv: int,
    gentle: bool,
) -> None:
    """Step a tile through its frame, which empties the inbox, and tally each neuron's spikes.

    The three loops take the same step. The first and the last leave out what cannot happen in them.
    """
    inbox, bias, threshold = scratch.inbox, gather(drives, at, STRIP), layer.threshold
    u = v = tally = zero = bias * 0
    for phase in range(layer.silent):
        current = (zero + load(inbox, phase * TILE, TILE)) * RAW
        store(inbox, phase * TILE, zero)
        u, v = step(u, v, zero > 0, current, bias, du, dv, gentle, True)
    now, rises = layer.silent, layer.rises
    while now < rises or (now < period and any_of((v if du == FORGETFUL else u | v) < 0)):
        current = (zero + load(inbox, now * TILE, TILE)) * RAW
        store(inbox, now * TILE, zero)
        clock = gather(advanced(drives, schedule[now] * STRIP), at, STRIP) - bias
        tally = np.where(v > threshold, tally + (SPIKE + now - 1), tally)
        u, v = step(u, v, v > threshold, current + clock, bias, du, dv, gentle, True)
        now += 1
    for phase in range(now, period):
        clock = gather(advanced(drives, schedule[phase] * STRIP), at, STRIP) - bias
        tally = np.where(v > threshold, tally + (SPIKE + phase - 1), tally)
        # Asked anew, as AVX-512 has too few registers to keep the outcome for a whole tile.
        u, v = step(u, v, v >= threshold + 1, clock, bias, du, dv, gentle, False)
    store(scratch.tallies, 0, np.where(v > threshold, tally + (SPIKE + period - 1), tally))


@inlined
def _collect(tallies: Pointer, times: Pointer, strip: Any, layer: Any) -> bool:
    """Write a strip's firing steps, and tell whether any neuron misfired.

    Such a neuron gets a step inside the window, lest its spike be delivered outside the inbox.
    """
    start, first, last = layer.start - SPIKE, layer.first, layer.last
    if strip.neurons == STRIP:
        steps = load(tallies, 0, STRIP) + start
        wrong = (steps < first) | (steps > last)
        store(times, strip.column, np.where(wrong, first, steps))
        return bool(any_of(wrong))
    misfired = False
    for lane in range(strip.neurons):
        inside = min(max(tallies[lane] + start, first), last)
        misfired |= inside != tallies[lane] + start
        times[strip.column + lane] = inside
    return misfired
