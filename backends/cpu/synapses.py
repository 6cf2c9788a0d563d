"""Spike delivery: each spike adds a row of weights to the phase in which it arrives.

The `inbox` holds a tile's 16-bit accumulators, `(phases, SLOTS, STRIP)`. An add to memory must
wait for the last one to the same place, so the slots take turns.
"""

from __future__ import annotations

from typing import Any

from onespike.backends.cpu.tables import BUNDLE, SLOTS, STRIP, TILE, Slots, Tables
from onespike.backends.cpu.vectors import (
    Pointer,
    Vector,
    advanced,
    bits_of,
    in_pairs,
    load,
    lowest_bit,
    pointer,
    store,
)
from onespike.compiler.jit import inlined


@inlined
def _add(inbox: Pointer, phase: int, weights: Vector) -> None:
    store(inbox, phase * TILE, load(inbox, phase * TILE, STRIP) + weights)


@inlined
def deliver(inbox: Pointer, times: Pointer, strip: Any, tables: Tables) -> None:
    """One sample's spikes to one slot, by the strip's own runs."""
    for index in range(strip.run, strip.run + strip.runs):
        run = tables.runs[index]
        phases, steps = advanced(inbox, run.shift * TILE), advanced(times, run.column)
        rows = advanced(pointer(tables.rows), run.row * STRIP)
        for source in range(run.sources):
            _add(phases, steps[source], load(rows, source * STRIP, STRIP))


@inlined
def deliver_shared(inbox: Pointer, times: Pointer, stride: int, strip: Any, tables: Tables) -> None:
    """As `deliver`, with a sample of its own in every slot."""
    for index in range(strip.run, strip.run + strip.runs):
        run = tables.runs[index]
        phases, steps = advanced(inbox, run.shift * TILE), advanced(times, run.column)
        rows = advanced(pointer(tables.rows), run.row * STRIP)
        for source in range(run.sources):
            row = load(rows, source * STRIP, STRIP)
            for slot in range(SLOTS):
                _add(advanced(phases, slot * STRIP), advanced(steps, slot * stride)[source], row)


@inlined
def _lists(bundles: Pointer, sample: int, layer: Any, matrix: Any) -> tuple[Pointer, ...]:
    """The tile of `sample`'s counts of bundles, their phases `(room, SLOTS)`, and their rows."""
    counts = advanced(
        bundles, ((sample & -SLOTS) * layer.room + SLOTS * matrix.lists) * (1 + BUNDLE)
    )
    return counts, advanced(counts, SLOTS), advanced(counts, SLOTS * matrix.room)


@inlined
def _later(steps: Pointer, count: int, step: int) -> int:
    """A bit for each of the first `count` spikes, up to `STRIP` of them, that is after `step`."""
    if count >= STRIP:
        return int(bits_of(load(steps, 0, STRIP) > step))
    bits = 0
    for lane in range(count):
        bits |= (steps[lane] > step) << lane
    return bits


@inlined
def bundle(times: Pointer, sample: int, layer: Any, matrix: Any, scratch: Any) -> None:
    """Group a sample's spikes by phase, so that the rows of each group can be summed first.

    The lists start as zeros, and row 0 has no weights. The spikes of the earliest phase are left
    out: they are often the most, and as every source fires once, they bring what no other does.
    """
    counts, phases, members = _lists(scratch.bundles, sample, layer, matrix)
    cursors, shift, top = scratch.cursors, matrix.shift, sample % SLOTS
    for phase in range(layer.listens):
        cursors[phase] = 0  # the next free place in the phase's bundle
    for first in range(0, matrix.sources, STRIP):
        steps = advanced(times, matrix.column + first)
        left = _later(steps, matrix.sources - first, matrix.earliest - shift)
        while left:
            lane, left = lowest_bit(left), left & (left - 1)
            phase = steps[lane] + shift
            full = cursors[phase] & (BUNDLE - 1) == 0
            place = top * BUNDLE if full else cursors[phase]
            # No branch could be predicted, so the next bundle gets a phase even if it stays shut.
            phases[top], members[place] = phase, (1 + first + lane) * STRIP
            cursors[phase] = place + 1
            top += SLOTS * full
    counts[sample % SLOTS] = top // SLOTS


@inlined
def deliver_bundles(
    scratch: Any, sample: int, layer: Any, matrix: Any, tables: Tables, strips: Slots, apart: int
) -> None:
    """To each slot its sample's bundles, which lie `apart` by 1, or by 0 for a sample alone."""
    counts, phases, members = _lists(scratch.bundles, sample, layer, matrix)
    narrow = advanced(pointer(tables.narrow), matrix.narrow * STRIP)
    size = (1 + matrix.sources) * STRIP
    totals, inbox = advanced(pointer(tables.rows), matrix.total * STRIP), scratch.inbox
    scale = load(totals, 0, STRIP) * 0 + matrix.scale
    a = b = c = d = scale * 0  # all that each slot has been given
    for index in range(0, SLOTS * max(counts[0], counts[1], counts[2], counts[3]), SLOTS):
        lists = inbox, advanced(phases, index), advanced(members, index * BUNDLE), scale, apart
        a = a + _deliver_bundle(*lists, 0, advanced(narrow, strips[0] * size))
        b = b + _deliver_bundle(*lists, 1, advanced(narrow, strips[1] * size))
        c = c + _deliver_bundle(*lists, 2, advanced(narrow, strips[2] * size))
        d = d + _deliver_bundle(*lists, 3, advanced(narrow, strips[3] * size))
    for slot, delivered in enumerate((a, b, c, d)):
        rest = load(totals, strips[slot] * STRIP, STRIP) - delivered
        _add(advanced(inbox, slot * STRIP), matrix.earliest, rest)


@inlined
def _deliver_bundle(
    inbox: Pointer,
    phases: Pointer,
    members: Pointer,
    scale: Vector,
    apart: int,
    slot: int,
    rows: Pointer,
) -> Vector:
    pairs, total = in_pairs(advanced(members, slot * apart * BUNDLE)), scale * 0
    for pair in range(BUNDLE // 2):
        one, other = pairs[pair] >> 32, pairs[pair] & 0xFFFFFFFF
        total = total + load(rows, one, STRIP) + load(rows, other, STRIP)
    _add(advanced(inbox, slot * STRIP), phases[slot * apart], total * scale)
    return total * scale
