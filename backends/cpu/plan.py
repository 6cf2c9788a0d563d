"""From frames to the kernel's tables."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from onespike.backends.cpu.formats import window
from onespike.backends.cpu.frames import Feed, Frame
from onespike.backends.cpu.tables import (
    BLOCK,
    BUNDLE,
    LINE,
    SLOTS,
    STRIP,
    Layer,
    Matrix,
    Run,
    Strip,
    Tables,
    records,
)
from onespike.backends.cpu.wiring import by_strip, cut, wire
from onespike.compiler.ir.maps import Array, Conv, Dense, Shape
from onespike.compiler.ir.spiking import SpikingGraph
from onespike.compiler.targets.loihi.lif import DECAY_ONE, RAW


def plan(graph: SpikingGraph, names: Sequence[str], frames: Mapping[str, Frame]) -> Tables:
    """A layer for each of `names`. Those without a frame are given."""
    planner, layers = _Planner(), []
    schedule = np.zeros((len(names), int(graph.period)), np.int64)
    for name, phases in zip(names, schedule, strict=True):
        layer = Layer(graph.columns[name].start, graph[name].size, *window(graph[name]))
        if name in frames:
            layer = planner.add(layer, frames[name])
            phases[frames[name].pulses] = 1 + np.arange(len(frames[name].pulses))
        layers.append(layer)
    return Tables(
        records(Layer, np.array(layers)),
        records(Strip, planner.strips.joined()),
        records(Run, planner.runs.joined()),
        records(Matrix, planner.matrices.joined()),
        planner.rows.joined(),
        planner.narrow.joined(),
        planner.drives.joined(),
        schedule,
    )


class _Pile:
    """Rows that are to become one table."""

    def __init__(self, width: int, dtype: type[np.integer[Any]]) -> None:
        self.width, self.dtype, self.length = width, dtype, 0
        self.parts = [np.zeros(0, dtype)]

    def add(self, rows: Array) -> int:
        """The index of the first. Weights wrap to the table's type, as the accumulators do."""
        self.parts.append(rows.astype(self.dtype).ravel())
        first, self.length = self.length, self.length + rows.size // self.width
        return first

    def joined(self) -> Array:
        room = np.empty(self.length * self.width + LINE, self.dtype)
        aligned = room[-room.ctypes.data % LINE // room.itemsize :][: self.length * self.width]
        return np.concatenate(self.parts, out=aligned).reshape(-1, self.width)


def _columns(*columns: Array | int) -> Array:
    return np.column_stack(np.broadcast_arrays(*columns))


def _packed(values: Array, edges: Array, packs: int) -> Array:
    """The values by strip, and the last strip's again in each further place that it can take."""
    strips, width = by_strip(values, edges), edges[-1] - edges[-2]
    moved = (np.roll(strips[-1:], pack * width, axis=2) for pack in range(1, packs))
    return np.concatenate([strips, *moved])


class _Planner:
    def __init__(self) -> None:
        self.strips = _Pile(len(Strip._fields), np.int64)
        self.runs = _Pile(len(Run._fields), np.int64)
        self.matrices = _Pile(len(Matrix._fields), np.int64)
        self.rows = _Pile(STRIP, np.int16)
        self.narrow = _Pile(STRIP, np.int8)
        self.drives = _Pile(STRIP, np.int32)

    def add(self, layer: Layer, frame: Frame) -> Layer:
        dense = [feed for feed in frame.feeds if isinstance(feed.synapses, Dense)]
        others = [feed for feed in frame.feeds if not isinstance(feed.synapses, Dense)]
        convolved = any(isinstance(feed.synapses, Conv) for feed in others)
        edges = cut(frame.population.shape if convolved else Shape(1, 1, layer.neurons))
        strips = _columns(layer.column + edges[:-1], np.diff(edges), *self._wire(others, edges))
        packs = 1 if others else min(STRIP // (edges[-1] - edges[-2]), BLOCK // SLOTS)
        drives = _packed(np.vstack([frame.bias, frame.bias + RAW * frame.drive]), edges, packs)
        drives[len(strips) - 1] = drives[len(strips) - 1 :].sum(0)
        layer = layer._replace(
            last=min(layer.last, frame.start + frame.period - 1),
            start=frame.start,
            silent=frame.silent,
            listens=frame.listens,
            rises=frame.rises,
            du=frame.lif.du,
            dv=frame.lif.dv,
            threshold=RAW * frame.lif.vth,
            gentle=frame.lif.dv * frame.widest + DECAY_ONE < 2**31,
            strip=self.strips.add(strips),
            strips=len(strips),
            packs=packs,
            drive=self.drives.add(drives[: len(strips)]),
            drives=drives.shape[1],
        )
        return self._with_dense(layer, dense, edges) if dense else layer

    def _with_dense(self, layer: Layer, feeds: list[Feed], edges: Array) -> Layer:
        matrices, taken = [], 0
        for feed in feeds:
            weights = feed.synapses.weights
            narrow = np.vstack([0 * weights[:1], weights // feed.scale])
            room = len(weights) // BUNDLE + min(len(weights), layer.listens) + 2
            matrices.append(
                Matrix(
                    column=feed.columns.start,
                    sources=len(weights),
                    shift=feed.shift,
                    earliest=feed.phases.start,
                    scale=feed.scale,
                    narrow=self.narrow.add(_packed(narrow, edges, layer.packs)),
                    total=self.rows.add(_packed(weights.sum(0)[None], edges, layer.packs)),
                    lists=taken,
                    room=room,
                )
            )
            taken += room
        first = self.matrices.add(np.array(matrices))
        return layer._replace(matrix=first, matrices=len(matrices), room=taken)

    def _wire(self, feeds: list[Feed], edges: Array) -> tuple[Array, Array]:
        """Each strip's first run, and its number of runs."""
        owners, runs = [np.zeros(0, int)], [np.zeros((0, len(Run._fields)), int)]
        for feed in feeds:
            wiring = wire(feed.synapses, edges)
            column, row = (
                feed.columns.start + wiring.source,
                self.rows.add(wiring.rows) + wiring.row,
            )
            owners.append(wiring.strip)
            runs.append(_columns(column, wiring.sources, row, feed.shift))
        owner = np.concatenate(owners)
        counts = np.bincount(owner, minlength=len(edges) - 1)
        first = self.runs.add(np.concatenate(runs)[np.argsort(owner, kind="stable")])
        return first + counts.cumsum() - counts, counts
