"""The simulation's loops: deliver the spikes, step the neurons, collect their spikes.

They work on a tile: four strips, whose state stays in registers for a whole frame. The four are
one strip in four samples, which share its weights, or else four strips of a sample that is alone.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from onespike.backends.cpu.dynamics import FORGETFUL, RAW, step
from onespike.backends.cpu.synapses import bundle, deliver, deliver_bundles, deliver_shared
from onespike.backends.cpu.tables import BUNDLE, LINE, SLOTS, STRIP, TILE, Slots, Tables
from onespike.backends.cpu.vectors import (
    Pointer,
    advanced,
    any_of,
    bits_of,
    gather,
    load,
    pointer,
    store,
)
from onespike.compiler.jit import inlined, jit
from onespike.compiler.maps import Array

BLOCK = 32  # samples that pass through a strip while its weights are in the cache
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
    layer, alone, faulty = tables.layers[number], block == 1, block
    matrices = tables.matrices[layer.matrix : layer.matrix + layer.matrices]
    for at in range(max(block, SLOTS) * layer.room * (1 + BUNDLE)):
        scratch.bundles[at] = 0
    for matrix in matrices:
        for sample in range(block):
            bundle(advanced(times, sample * stride), sample, layer, matrix, scratch)

    strips = tables.strips[layer.strip : layer.strip + layer.strips]
    for first in range(0, layer.strips, SLOTS if alone else 1):
        last = min(first + SLOTS, layer.strips) - 1 if alone else first
        held = first, min(first + 1, last), min(first + 2, last), last  # spares repeat the last
        shared, used = (first, first, first, first), 1 + last - first if alone else SLOTS
        for sample in range(0, block, SLOTS):
            steps = advanced(times, sample * stride)
            if alone:
                for slot in range(used):
                    inbox = advanced(scratch.inbox, slot * STRIP)
                    deliver(inbox, steps, strips[first + slot], tables)
                for matrix in matrices:
                    deliver_bundles(scratch, sample, layer, matrix, tables, held, 0)
            else:
                deliver_shared(scratch.inbox, steps, stride, strips[first], tables)
                for matrix in matrices:
                    deliver_bundles(scratch, sample, layer, matrix, tables, shared, 1)
            _neurons(scratch, tables, number, held)
            for slot in range(used):
                own = sample if alone else sample + slot
                tallies = advanced(scratch.tallies, slot * STRIP)
                if _collect(tallies, advanced(times, own * stride), strips[held[slot]], layer):
                    faulty = min(faulty, own)
    return faulty


@inlined
def _neurons(scratch: Scratch, tables: Tables, number: int, strips: Slots) -> None:
    """The same neuron in every branch: constants let the compiler drop what a kind does not use."""
    layer = tables.layers[number]
    drives, size = advanced(pointer(tables.drives), layer.drive * STRIP), layer.drives * STRIP
    at = strips[0] * size, strips[1] * size, strips[2] * size, strips[3] * size
    tile = scratch, drives, at, tables.schedule[number], layer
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
    schedule: Array,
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
    now, period, rises = layer.silent, len(schedule), layer.rises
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
        u, v = step(u, v, v > threshold, clock, bias, du, dv, gentle, False)
    store(scratch.tallies, 0, np.where(v > threshold, tally + (SPIKE + period - 1), tally))


@inlined
def _collect(tallies: Pointer, times: Pointer, strip: Any, layer: Any) -> bool:
    """Write a strip's firing steps, and tell whether any neuron misfired.

    Such a neuron gets a step inside the window, lest its spike be delivered outside the inbox.
    """
    steps = load(tallies, 0, STRIP) + (layer.start - SPIKE)
    wrong = (steps < layer.first) | (steps > layer.last)
    steps = np.where(wrong, layer.first, steps)
    if strip.neurons == STRIP:
        store(times, strip.column, steps)
    else:
        store(tallies, 0, steps)
        for lane in range(strip.neurons):
            times[strip.column + lane] = tallies[lane]
    return bool(bits_of(wrong) & ((1 << strip.neurons) - 1))
