"""The simulation's inner loops: deliver the spikes, step the neurons, collect their spikes.

They work on a tile: four strips of neurons, whose state stays in registers for a whole frame.
The four are one strip in four samples where possible, and then share each row of weights.
`inbox` holds the tile's 16-bit accumulators for every phase; stepping leaves it empty again.
"""

from __future__ import annotations

from typing import Any

import numba
import numpy as np

from onespike.backends.cpu.dynamics import FORGETFUL, fire, inlined, integrate
from onespike.backends.cpu.vectors import Pointer, Vector, bits_of, load, pointer, store, zeros
from onespike.compiler.maps import Array

STRIP = 32
SLOTS = 4
TILE = SLOTS * STRIP  # enough independent vectors to hide the latency of a step
BLOCK = 32  # samples that pass through a strip while its weights are in the cache
LINE = 64  # bytes; a vector that straddles two cache lines costs double
SPIKE = 1 << 20  # a tally grows by this plus the phase: it counts spikes, and times a single one

GIVEN, NARROW, WIDE = range(3)  # whether a population is simulated, and in 32 or in 64 bits
LAYER = np.dtype(
    [
        (field, np.int64)
        for field in ("kind", "strip", "strips", "start", "first", "last", "du", "dv", "vth")
    ]
)
STRIPS = np.dtype([(field, np.int64) for field in ("column", "neurons", "run", "runs")])
RUN = np.dtype([(field, np.int32) for field in ("column", "count", "row", "shift")])


def scratch(period: int) -> Array:
    """Room for `simulate`'s inbox and lanes, wherever the cache lines fall."""
    return np.zeros((period + 2) * TILE + LINE, np.int16)


@inlined
def _deliver(
    inbox: Pointer,
    slot: int,
    times: Pointer,
    origin: int,
    stride: int,
    samples: int,
    strip: Any,
    runs: Array,
    rows: Pointer,
) -> None:
    """Add each spike's row of weights to the phase in which it arrives, for a few samples."""
    for index in range(strip.run, strip.run + strip.runs):
        run = runs[index]
        column, row = origin + run.column, run.row * STRIP
        base = run.shift * TILE + slot * STRIP
        for source in range(run.count):
            weights = load(rows, row + source * STRIP, STRIP)
            for sample in range(samples):
                at = base + times[column + source + sample * stride] * TILE + sample * STRIP
                store(inbox, at, load(inbox, at, STRIP) + weights)


@inlined
def _step(
    inbox: Pointer,
    heard: Pointer,
    period: int,
    lanes: Pointer,
    zero: Vector,
    du: int,
    dv: int,
    vth: int,
) -> None:
    """Step a tile through its frame. `lanes` holds the biases before, and the tallies after."""
    bias = load(lanes, 0, TILE)
    u = v = zero
    tally = zeros(32, TILE)
    for phase in range(period):
        if heard[phase]:
            u, v = integrate(u, v, zero + load(inbox, phase * TILE, TILE), bias, du, dv)
            store(inbox, phase * TILE, zero)
        else:
            u, v = integrate(u, v, zero, bias, du, dv)
        fired, v = fire(v, vth)
        tally = np.where(fired, tally + (SPIKE + phase), tally)
    store(lanes, 0, tally)


@inlined
def _collect(
    lanes: Pointer, slot: int, times: Pointer, origin: int, strip: Any, layer: Any
) -> bool:
    """Write a strip's firing steps, and tell whether any neuron misfired.

    Such a neuron gets a step inside the window, lest its spike be delivered outside the inbox.
    """
    steps = load(lanes, slot * STRIP, STRIP) + (layer.start - SPIKE)
    wrong = (steps < layer.first) | (steps > layer.last)
    steps = np.where(wrong, layer.first, steps)
    if strip.neurons == STRIP:
        store(times, origin + strip.column, steps)
    else:
        store(lanes, slot * STRIP, steps)
        for lane in range(strip.neurons):
            times[origin + strip.column + lane] = lanes[slot * STRIP + lane]
    return bool(bits_of(wrong) & ((1 << strip.neurons) - 1))


@inlined
def _admit(times: Pointer, origin: int, strip: Any, layer: Any) -> bool:
    """As `_collect`, for given firing steps."""
    first, last, moved = np.int16(layer.first), np.int16(layer.last), np.int16(0)
    for at in range(origin + strip.column, origin + strip.column + strip.neurons):
        inside = min(max(times[at], first), last)
        moved |= inside ^ times[at]
        times[at] = inside
    return bool(moved)


@numba.njit(cache=True, nogil=True, error_model="numpy")
def simulate(
    times: Array,
    room: Array,
    layers: Array,
    strips: Array,
    runs: Array,
    rows: Array,
    biases: Array,
    heard: Array,
) -> tuple[int, int]:
    """Complete `times`, which holds the clock's and the given steps.

    Returns the first sample that misfired and its first such layer, or the number of samples.
    """
    samples, stride = times.shape
    period = heard.shape[1]
    skip = -np.int64(room.ctypes.data) % LINE // 2
    lanes, inbox = pointer(room[skip:].view(np.int32)), pointer(room[skip + 2 * TILE :])
    steps = pointer(times)
    fault = samples * len(layers)
    done = 0
    while done < samples:
        left = samples - done
        block = left if left < SLOTS else min(left - left % SLOTS, BLOCK)
        for number in range(len(layers)):
            layer = layers[number]
            if layer.kind == GIVEN:
                for sample in range(done, done + block):
                    if _admit(steps, sample * stride, strips[layer.strip], layer):
                        fault = min(fault, sample * len(layers) + number)
                continue
            index, sample = layer.strip, done
            while index < layer.strip + layer.strips:
                used, at, of = 0, index, sample
                while used < SLOTS and at < layer.strip + layer.strips:
                    store(lanes, used * STRIP, load(pointer(biases), at * STRIP, STRIP))
                    wiring = strips[at], runs, pointer(rows)
                    if block < SLOTS:
                        _deliver(inbox, used, steps, of * stride, stride, 1, *wiring)
                    elif used == 0:
                        _deliver(inbox, 0, steps, of * stride, stride, SLOTS, *wiring)
                    used += 1
                    at, of = (at, of + 1) if of + 1 < done + block else (at + 1, done)

                frame = inbox, pointer(heard[number]), period, lanes
                if layer.kind == WIDE:
                    _step(*frame, zeros(64, TILE), layer.du, layer.dv, layer.vth)
                elif layer.du != FORGETFUL:
                    _step(*frame, zeros(32, TILE), layer.du, 0, layer.vth)
                elif layer.dv == 0:
                    _step(*frame, zeros(32, TILE), FORGETFUL, 0, layer.vth)
                else:
                    _step(*frame, zeros(32, TILE), FORGETFUL, layer.dv, layer.vth)

                for slot in range(used):
                    if _collect(lanes, slot, steps, sample * stride, strips[index], layer):
                        fault = min(fault, sample * len(layers) + number)
                    more = sample + 1 < done + block
                    index, sample = (index, sample + 1) if more else (index + 1, done)
        done += block
    return divmod(fault, len(layers))
