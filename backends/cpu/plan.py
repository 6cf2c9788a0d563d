"""A graph as the flat tables that the kernel reads, so that one call runs the whole network."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from onespike.backends.cpu import kernel
from onespike.backends.cpu.dynamics import FORGETFUL
from onespike.backends.cpu.frames import Frame, window
from onespike.backends.cpu.wiring import Wiring, by_strip, cut, wire
from onespike.compiler.loihi.chip import CLOCK, LOIHI
from onespike.compiler.maps import Array, Conv, Shape
from onespike.compiler.spiking import SpikingGraph


class Plan(NamedTuple):
    """Layers own strips, strips own runs, and runs point at rows of weights."""

    layers: Array
    strips: Array
    runs: Array
    rows: Array
    biases: Array  # (strips, STRIP)
    heard: Array  # (layers, period): whether anything can arrive in a phase


def plan(
    graph: SpikingGraph, names: Sequence[str], frames: Mapping[str, Frame], clock: Array
) -> Plan:
    """A layer for each of `names`. Those without a frame are given."""
    layers, strips, biases = [], [], []
    runs, rows = [np.zeros((0, 4), int)], [np.zeros((0, kernel.STRIP), int)]
    heard = np.zeros((len(names), int(graph.period)), np.uint8)
    strip = run = row = 0
    for name, phases in zip(names, heard, strict=True):
        population, frame = graph[name], frames.get(name)
        if frame is None:
            edges, counts = np.array([0, population.size]), np.zeros(1, int)
            layers.append((kernel.GIVEN, strip, 1, 0, *window(population), 0, 0, 0))
            biases.append(np.zeros((1, kernel.STRIP), int))
        else:
            convolved = any(isinstance(feed.synapses, Conv) for feed in frame.feeds)
            edges = cut(population.shape if convolved else Shape(1, 1, population.size))
            sources = [(f.columns.start, f.shift, wire(f.synapses, edges)) for f in frame.feeds]
            if len(frame.pulses):
                shifts = np.tile(frame.pulses - clock[0], len(edges) - 1)
                sources.append((graph.columns[CLOCK].start, shifts, _pulses(frame, edges)))
            table = [np.zeros((0, 5), int)]
            for column, shift, w in sources:
                fields = w.strip, column + w.source, w.count, row + w.row, shift
                table.append(np.column_stack(np.broadcast_arrays(*fields)))
                rows.append(w.rows.astype(np.int16))  # the accumulators wrap in the same way
                row += len(w.rows)
            owned = np.concatenate(table)
            runs.append(owned[np.argsort(owned[:, 0], kind="stable"), 1:])
            counts = np.bincount(owned[:, 0], minlength=len(edges) - 1)
            biases.append(by_strip(frame.bias[None], edges)[:, 0])
            for reached in (frame.pulses, *(feed.phases for feed in frame.feeds)):
                phases[reached] = True
            first, last = window(population)
            timing = frame.start, first, min(last, frame.start + frame.period - 1)
            neuron = frame.lif.du, frame.lif.dv, frame.lif.vth
            layers.append((_kind(frame), strip, len(counts), *timing, *neuron))
        columns = graph.columns[name].start + edges[:-1]
        strips.append(
            np.column_stack([columns, np.diff(edges), run + counts.cumsum() - counts, counts])
        )
        strip, run = strip + len(counts), run + counts.sum()
    return Plan(
        np.array(layers, kernel.LAYER),
        _joined(strips, np.int64).view(kernel.STRIPS).ravel(),
        _joined(runs, np.int32).view(kernel.RUN).ravel(),
        _joined(rows, np.int16),
        _joined(biases, np.int32),
        heard,
    )


def _pulses(frame: Frame, edges: Array) -> Wiring:
    """The drive as runs of one row, all timed from the spike of the clock's first neuron."""
    rows = by_strip(frame.drive, edges).reshape(-1, kernel.STRIP)
    row = np.arange(len(rows))
    return Wiring(row // len(frame.pulses), np.zeros_like(row), np.ones_like(row), row, rows)


def _kind(frame: Frame) -> int:
    """32 bits serve where only one of current and potential decays, and its product fits."""
    lif, (_, current, potential) = frame.lif, frame.extremes
    rate, extreme = (lif.dv, potential) if lif.du == FORGETFUL else (lif.du + 1, current)
    fits = rate * min(extreme, LOIHI.potential) + LOIHI.decay_one < 2**31
    return kernel.NARROW if fits and (lif.du == FORGETFUL or lif.dv == 0) else kernel.WIDE


def _joined(parts: list[Array], dtype: type[np.integer]) -> Array:
    """The parts' rows in one array that starts on a cache line."""
    size = sum(part.size for part in parts)
    room = np.empty(size + kernel.LINE, dtype)
    aligned = room[-room.ctypes.data % kernel.LINE // room.itemsize :][:size]
    return np.concatenate(parts, out=aligned.reshape(-1, parts[0].shape[1]), casting="unsafe")
