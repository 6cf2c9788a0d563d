"""Spike delivery: each spike adds a row of weights to the phase in which it arrives.

The `inbox` holds a tile's 16-bit accumulators, `(phases, SLOTS, STRIP)`. An add to memory must
wait for the last one to the same place, so the slots take turns.

The spikes of a layer's earliest phase, where zeros fire, are often the most. They may be left out:
as every source fires once, they bring the weight that no other does, which `deliver_rest` adds.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from onespike.backends.cpu.stepping import LANES
from onespike.backends.cpu.tables import BUNDLE, LINE, SLOTS, STRIP, TILE, Slots, Tables
from onespike.backends.cpu.vectors import (
    Pointer,
    Vector,
    advanced,
    any_of,
    bits_of,
    in_pairs,
    load,
    lowest_bit,
    pointer,
    prefetch,
    store,
)
from onespike.compiler.jit import inlined

_HALF = STRIP // 2
_AHEAD = 1 << 15  # bytes of a strip's weights; past their end, those of the next tile follow
_PLACE = 24  # a listed spike has its place in the inbox in this many bits, and its row above them


class Scratch(NamedTuple):
    inbox: Pointer  # `(period + 1, TILE)`; all zeros between tiles
    tallies: Pointer  # `(TILE,)`
    bundles: Pointer  # for each sample of a block
    cursors: Pointer  # `(period,)`
    spikes: Pointer  # listed for the samples of a tile, in the order of their neurons
    starts: Pointer  # for each listed neuron, the number of spikes before its own
    taps: Pointer  # `(taps, 2, TILE)`: phases and weights
    remains: Pointer  # this and the rest are for leaps: `(SLOTS, listed)`
    sums: Pointer  # `(TILE,)`
    places: Pointer  # in the firing steps, of the neuron that waits in each lane
    drives: Pointer  # of those neurons, laid out as for four strips


@inlined
def _add(inbox: Pointer, phase: int, weights: Vector) -> None:
    store(inbox, phase * TILE, load(inbox, phase * TILE, STRIP) + weights)


@inlined
def list_spikes(
    times: Pointer, stride: int, samples: int, layer: Any, tables: Tables, scratch: Scratch
) -> None:
    """List the spikes after the earliest phase, for runs of rows. Each sample has its own slot."""
    spikes, starts, top, listed = scratch.spikes, scratch.starts, 0, 0
    for source in tables.sources[layer.source : layer.source + layer.listing]:
        steps, earliest = advanced(times, source.column), layer.earliest - source.shift
        neurons, start = source.neurons, source.shift * TILE + (listed * STRIP << _PLACE)
        for neuron in range(neurons):
            starts[listed + neuron] = top
            for slot in range(samples):
                step = advanced(steps, slot * stride)[neuron]
                spikes[top] = start + step * TILE + slot * STRIP
                top += step > earliest
            start += STRIP << _PLACE
        listed += neurons
    starts[listed] = top


@inlined
def deliver_rows(inbox: Pointer, strip: Any, tables: Tables, scratch: Scratch) -> None:
    """The listed spikes, by a strip's runs of rows."""
    for index in range(strip.rows, strip.singles):
        run = tables.runs[index]
        rows = advanced(pointer(tables.rows), (run.first - run.source) * STRIP)
        for at in range(scratch.starts[run.source], scratch.starts[run.source + run.length]):
            spike = scratch.spikes[at]
            place, row = (
                advanced(inbox, spike & ((1 << _PLACE) - 1)),
                advanced(rows, spike >> _PLACE),
            )
            # Two halves, which a later add to the same place can read back sooner than a whole.
            store(place, 0, load(place, 0, _HALF) + load(row, 0, _HALF))
            store(place, _HALF, load(place, _HALF, _HALF) + load(row, _HALF, _HALF))


@inlined
def deliver_singles(
    inbox: Pointer, times: Pointer, stride: int, samples: int, strip: Any, tables: Tables
) -> None:
    """The spikes of some samples, each to its own slot, by a strip's single synapses."""
    for index in range(strip.singles, strip.taps):
        run = tables.runs[index]
        phases, steps = advanced(inbox, run.shift * TILE), advanced(times, run.column)
        for single in tables.singles[run.first : run.first + run.length]:
            source, lane, weight = single.source, advanced(phases, single.lane), single.weight
            for slot in range(samples):
                lane[advanced(steps, slot * stride)[source] * TILE + slot * STRIP] += weight


@inlined
def deliver_taps(
    scratch: Scratch, times: Pointer, stride: int, strips: Slots, layer: Any, tables: Tables
) -> None:
    """The spikes of a depthwise convolution, where each lane has a source of its own.

    A row would carry a single synapse, so each phase instead picks the lanes that spike in it.
    The slots' samples lie `stride` apart.
    """
    inbox, taps = scratch.inbox, scratch.taps
    for slot in range(SLOTS):
        first, steps = (
            tables.strips[layer.strip + strips[slot]].taps,
            advanced(times, slot * stride),
        )
        for tap in range(layer.taps):
            run, at = tables.runs[first + tap], 2 * tap * TILE + slot * STRIP
            store(taps, at, load(steps, run.column, STRIP) + run.shift)
            store(taps, at + TILE, load(pointer(tables.rows), run.first * STRIP, STRIP))
    latest = load(taps, 0, TILE)
    for tap in range(1, layer.taps):
        phases = load(taps, 2 * tap * TILE, TILE)
        latest = np.where(phases > latest, phases, latest)
    for phase in range(layer.earliest + 1, layer.listens, 2):  # in pairs, which share their loads
        if not any_of(latest >= phase):
            break
        for lane in range(0, TILE, LANES):
            at = phase * TILE + lane
            now, then = load(inbox, at, LANES), load(inbox, at + TILE, LANES)
            for tap in range(lane, 2 * layer.taps * TILE, 2 * TILE):
                phases, weights = load(taps, tap, LANES), load(taps, tap + TILE, LANES)
                now = now + np.where(phases == phase, weights, 0)
                then = then + np.where(phases == phase + 1, weights, 0)
            store(inbox, at, now)
            store(inbox, at + TILE, then)


@inlined
def deliver_rest(inbox: Pointer, totals: Vector, layer: Any) -> None:
    """To the earliest phase, all of each neuron's total weight that no later one has been given."""
    rest = totals
    for phase in range(layer.earliest + 1, layer.listens):
        rest = rest - load(inbox, phase * TILE, TILE)
    store(inbox, layer.earliest * TILE, rest)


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
    return int(bits_of(load(steps, 0, STRIP) > step) & (1 << min(count, STRIP)) - 1)


@inlined
def bundle(times: Pointer, sample: int, layer: Any, matrix: Any, scratch: Scratch) -> None:
    """Group a sample's spikes by phase, so that the rows of each group can be summed first.

    The lists start as zeros, and row 0 has no weights. Spikes of the earliest phase are left out.
    """
    counts, phases, members = _lists(scratch.bundles, sample, layer, matrix)
    cursors, shift, top = scratch.cursors, matrix.shift, sample % SLOTS
    for phase in range(layer.listens):
        cursors[phase] = 0  # the next free place in the phase's bundle
    for first in range(0, matrix.sources, STRIP):
        steps = advanced(times, matrix.column + first)
        left = _later(steps, matrix.sources - first, layer.earliest - shift)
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
    scratch: Scratch,
    sample: int,
    layer: Any,
    matrix: Any,
    tables: Tables,
    strips: Slots,
    apart: int,
) -> None:
    """To each slot its sample's bundles, which lie `apart` by 1, or by 0 for a sample alone."""
    counts, phases, members = _lists(scratch.bundles, sample, layer, matrix)
    narrow = advanced(pointer(tables.narrow), matrix.narrow * STRIP)
    size = (1 + matrix.sources) * STRIP
    inbox, scale = scratch.inbox, load(scratch.inbox, 0, STRIP) * 0 + matrix.scale
    most = max(counts[0], counts[1], counts[2], counts[3])
    fetched, pace = min(size, _AHEAD), size // max(most, 1) + 1
    due = fetched
    for index in range(0, SLOTS * most, SLOTS):
        # A sample alone reads each weight once, and out of order, so they are fetched ahead of it.
        due += pace
        while fetched < due and not apart:
            at = strips[0] * size + fetched + (SLOTS - 1) * size * (fetched >= size)
            for slot in range(SLOTS):
                prefetch(advanced(narrow, at + slot * size))
            fetched += LINE
        lists = inbox, advanced(phases, index), advanced(members, index * BUNDLE), scale, apart
        _deliver_bundle(*lists, 0, advanced(narrow, strips[0] * size))
        _deliver_bundle(*lists, 1, advanced(narrow, strips[1] * size))
        _deliver_bundle(*lists, 2, advanced(narrow, strips[2] * size))
        _deliver_bundle(*lists, 3, advanced(narrow, strips[3] * size))


@inlined
def _deliver_bundle(
    inbox: Pointer,
    phases: Pointer,
    members: Pointer,
    scale: Vector,
    apart: int,
    slot: int,
    rows: Pointer,
) -> None:
    pairs, total = in_pairs(advanced(members, slot * apart * BUNDLE)), scale * 0
    for pair in range(BUNDLE // 2):
        one, other = pairs[pair] >> 32, pairs[pair] & 0xFFFFFFFF
        total = total + load(rows, one, STRIP) + load(rows, other, STRIP)
    _add(advanced(inbox, slot * STRIP), phases[slot * apart], total * scale)


@inlined
def deliver_to_lane(
    inbox: Pointer, times: Pointer, index: int, lane: int, layer: Any, tables: Tables
) -> None:
    """To `inbox[phase * TILE]`, one sample's spikes for one neuron of the layer's strip `index`.

    The earliest phase gets the neuron's total weight, which `deliver_rest` must then correct.
    """
    strip, rows = tables.strips[layer.strip + index], advanced(pointer(tables.rows), lane)
    for matrix in tables.matrices[layer.matrix : layer.matrix + layer.matrices]:
        first = matrix.narrow + index * (1 + matrix.sources) + 1
        weights = advanced(pointer(tables.narrow), first * STRIP + lane)
        steps = advanced(times, matrix.column)
        _deliver_column(inbox, steps, matrix.sources, matrix.shift, weights, matrix.scale, layer)
    for at in range(strip.rows, strip.singles):
        run = tables.runs[at]
        steps, own = advanced(times, run.column), advanced(rows, run.first * STRIP)
        _deliver_column(inbox, steps, run.length, run.shift, own, 1, layer)
    for run in tables.runs[strip.singles : strip.taps]:
        for single in tables.singles[run.first : run.first + run.length]:
            if single.lane == lane:
                inbox[(times[run.column + single.source] + run.shift) * TILE] += single.weight
    for run in tables.runs[strip.taps : strip.taps + layer.taps]:
        inbox[(times[run.column + lane] + run.shift) * TILE] += rows[run.first * STRIP]
    inbox[layer.earliest * TILE] = rows[strip.total * STRIP]


@inlined
def _deliver_column(
    inbox: Pointer, steps: Pointer, count: int, shift: int, weights: Pointer, scale: int, layer: Any
) -> None:
    """The spikes of neighbouring neurons, by one lane of consecutive rows."""
    phases = advanced(inbox, shift * TILE)
    for first in range(0, count, STRIP):
        left = _later(advanced(steps, first), count - first, layer.earliest - shift)
        while left:
            source, left = first + lowest_bit(left), left & (left - 1)
            phases[steps[source] * TILE] += weights[source * STRIP] * scale
