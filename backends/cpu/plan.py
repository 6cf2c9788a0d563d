"""From frames to the kernel's tables."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from onespike.backends.cpu import leaps, wiring
from onespike.backends.cpu.formats import window
from onespike.backends.cpu.frames import Feed, Frame
from onespike.backends.cpu.tables import (
    BLOCK,
    BUNDLE,
    LINE,
    PHASE_BITS,
    SINGLE,
    SLOTS,
    STRIP,
    Layer,
    Matrix,
    Run,
    Source,
    Strip,
    Tables,
    records,
)
from onespike.backends.cpu.wiring import Wiring, by_strip, cut
from onespike.compiler.ir.maps import Array, Conv, Dense, Shape, Sparse
from onespike.compiler.ir.spiking import SpikingGraph
from onespike.compiler.targets.loihi.lif import RAW

# Measured on a Zen 5: a row takes 0.75 ns for each spike that is listed, and a single synapse 0.4.
_SINGLES_IN_A_ROW = 2  # fewer synapses than this for each row are delivered singly
_FULL = 0.4  # a sparse map that needs this share of a dense one's rows is faster as one
_TAP_PHASES = 64  # a tap takes time for each phase, and with more of them rows are faster


def plan(graph: SpikingGraph, names: Sequence[str], frames: Mapping[str, Frame]) -> Tables:
    """A layer for each of `names`. Those without a frame are given."""
    planner, layers = _Planner(), []
    schedule = np.zeros((len(names), int(graph.period)), np.int64)
    for name, phases in zip(names, schedule, strict=True):
        layer = Layer(graph.columns[name].start, graph[name].size, *window(graph[name]))
        if name in frames:
            phases[frames[name].pulses] = 1 + np.arange(len(frames[name].pulses))
            layer = planner.add(layer, frames[name], phases)
        layers.append(layer)
    return Tables(
        records(Layer, np.array(layers)),
        records(Strip, planner.strips.joined()),
        records(Run, planner.runs.joined()),
        np.concatenate(planner.singles),
        records(Source, planner.sources.joined()),
        records(Matrix, planner.matrices.joined()),
        planner.rows.joined(),
        planner.narrow.joined(),
        planner.drives.joined(),
        planner.keys.joined(),
        schedule,
    )


class _Pile:
    """Rows that are to become one table."""

    def __init__(self, width: int, dtype: type[np.number[Any]]) -> None:
        self.width, self.dtype, self.length = width, dtype, 0
        self.parts = [np.zeros(0, dtype)]

    def add(self, rows: Array) -> int:
        """The index of the first. Weights wrap to the table's type, as the accumulators do."""
        self.parts.append(rows.astype(self.dtype).ravel())
        first, self.length = self.length, self.length + rows.size // self.width
        return first

    def add_distinct(self, blocks: Array) -> Array:
        """The index of each block of rows. Equal ones stand once, and so stay in the cache."""
        kept, places = _distinct(blocks)
        return self.add(kept) + places * blocks.shape[1]

    def joined(self) -> Array:
        room = np.empty(self.length * self.width + LINE, self.dtype)
        aligned = room[-room.ctypes.data % LINE // room.itemsize :][: self.length * self.width]
        return np.concatenate(self.parts, out=aligned).reshape(-1, self.width)


def _distinct(blocks: Array) -> tuple[Array, Array]:
    """The blocks that differ, and the place of each block among them."""
    seen: dict[bytes, int] = {}
    firsts = [seen.setdefault(block.tobytes(), at) for at, block in enumerate(blocks)]
    kept, places = np.unique(firsts, return_inverse=True)
    return blocks[kept], places


def _columns(*columns: Array | int) -> Array:
    return np.column_stack(np.broadcast_arrays(*columns))


def _packed(values: Array, edges: Array, packs: int) -> Array:
    """The values by strip, and the last strip's again in each further place that it can take."""
    strips, width = by_strip(values, edges), edges[-1] - edges[-2]
    moved = (np.roll(strips[-1:], pack * width, axis=2) for pack in range(1, packs))
    return np.concatenate([strips, *moved]) if packs > 1 else strips


def _side_by_side(values: Array, edges: Array, packs: int) -> Array:
    """The values by strip, with the last strip's in all the places that it can take."""
    strips, last = _packed(values, edges, packs), len(edges) - 2
    strips[last] = strips[last:].sum(0)
    return strips[: last + 1]


class _Feeds(NamedTuple):
    """A population's feeds, by the way in which their spikes are delivered."""

    dense: list[Feed]
    rows: list[tuple[Feed, Wiring]]
    singles: list[tuple[Feed, Wiring]]
    taps: list[tuple[Feed, Wiring]]

    @classmethod
    def of(cls, frame: Frame, edges: Array) -> _Feeds:
        feeds = cls([], [], [], [])
        for feed in frame.feeds:
            synapses = feed.synapses
            if isinstance(synapses, Dense):
                feeds.dense.append(feed)
            elif not isinstance(synapses, Conv):
                feeds._add_sparse(feed, synapses.unrolled(), edges)
            elif (
                synapses.groups == synapses.source.channels == synapses.target.channels > STRIP // 2
                and frame.listens - frame.earliest <= _TAP_PHASES
            ):
                feeds.taps.append((feed, wiring.taps(synapses, edges)))
            else:
                feeds.rows.append((feed, wiring.conv_rows(synapses, edges)))
        return feeds

    def gain_by_leaping(self, frame: Frame, edges: Array, doubt: int, crossings: Array) -> bool:
        """By the nanoseconds for one strip, as fitted to the layers of published networks."""
        gaps = -np.diff(crossings, axis=1)
        if not gaps.any():
            return False
        strips = len(edges) - 1
        dense = sum(feed.synapses.size[0] for feed in self.dense)
        rows, singles, taps = (
            sum(wired.length.sum() for _, wired in kind) / strips
            for kind in (self.rows, self.singles, self.taps)
        )
        unsure = min(1.0, doubt / np.median(gaps[gaps > 0])) * edges[-1] / strips
        leaping = 0.15 * (dense + rows) + 0.35 * unsure * (dense + rows + singles + 15)
        return bool(leaping < frame.period + (0.3 + 0.8 / strips) * dense + 0.8 * rows + 10 * taps)

    def _add_sparse(self, feed: Feed, sparse: Sparse, edges: Array) -> None:
        pairs = np.sort(wiring.strips_of(sparse, edges) * sparse.inputs + sparse.sources)
        rows = np.count_nonzero(np.diff(pairs, prepend=-1))
        if len(pairs) <= _SINGLES_IN_A_ROW * rows:
            self.singles.append((feed, wiring.singles(sparse, edges)))
        elif rows < _FULL * sparse.inputs * (len(edges) - 1):
            self.rows.append((feed, wiring.sparse_rows(sparse, edges)))
        else:
            weights = np.zeros(sparse.size, sparse.weights.dtype)
            weights[sparse.sources, sparse.targets] = sparse.weights
            self.dense.append(feed._replace(synapses=Dense(weights)))


class _Planner:
    def __init__(self) -> None:
        self.strips = _Pile(len(Strip._fields), np.int64)
        self.runs = _Pile(len(Run._fields), np.int64)
        self.singles, self.single = [np.zeros(0, SINGLE)], 0
        self.sources = _Pile(len(Source._fields), np.int64)
        self.matrices = _Pile(len(Matrix._fields), np.int64)
        self.rows = _Pile(STRIP, np.int16)
        self.narrow = _Pile(STRIP, np.int8)
        self.drives = _Pile(STRIP, np.float32)
        self.keys = _Pile(STRIP, np.int32)
        self.rows.add(np.zeros(STRIP))

    def add(self, layer: Layer, frame: Frame, schedule: Array) -> Layer:
        if shift := frame.relayed:
            return layer._replace(shift=shift, source=self._add_sources(frame.feeds))
        convolved = any(isinstance(feed.synapses, Conv) for feed in frame.feeds)
        shape = frame.population.shape if convolved else Shape(1, 1, layer.neurons)
        edges = cut(shape)
        feeds = _Feeds.of(frame, edges)
        only_dense = len(feeds.dense) == len(frame.feeds)
        packs = min(STRIP // (edges[-1] - edges[-2]), BLOCK // SLOTS) if only_dense else 1
        # Strips of the same channels share their rows, so they follow each other.
        order = np.argsort(edges[:-1] % shape.channels * (not feeds.dense), kind="stable")
        layer, runs = self._with_runs(layer, feeds, order)
        drives = np.vstack([frame.bias, frame.bias + RAW * frame.drive], dtype=np.int32)
        drives = _side_by_side(drives, edges, packs)
        doubt, *keys = self._add_leap(frame, feeds, edges, drives, schedule)
        strips = _columns(
            layer.column + edges[:-1],
            np.diff(edges),
            *runs.T,
            self.rows.add_distinct(_side_by_side(frame.totals[None], edges, packs)),
            self.drives.add_distinct(drives),
            *keys,
        )
        layer = layer._replace(
            last=frame.start + frame.window.stop - 1,
            start=frame.start,
            silent=frame.silent,
            earliest=frame.earliest,
            listens=frame.listens,
            phases=frame.phases,
            drives=drives.shape[1],
            du=frame.lif.du,
            dv=frame.lif.dv,
            threshold=RAW * frame.lif.vth,
            strip=self.strips.add(strips[order]),
            strips=len(strips),
            packs=packs,
            sparing=len(feeds.singles) < len(frame.feeds),
            doubt=doubt,
        )
        return self._with_dense(layer, feeds.dense, edges) if feeds.dense else layer

    def _add_sources(self, feeds: Sequence[Feed]) -> int:
        sources = [Source(f.columns.start, f.synapses.size[0], f.shift) for f in feeds]
        return self.sources.add(np.array(sources))

    def _add_leap(
        self, frame: Frame, feeds: _Feeds, edges: Array, drives: Array, schedule: Array
    ) -> tuple[int, Array | int, Array | int]:
        """The layer's doubt, and each strip's rows of keys; zeros if it is not to leap."""
        if not leaps.can_leap(frame):
            return 0, 0, 0
        (offsets, doubt), phases = leaps.landings(frame), frame.window.stop - frame.listens
        used, later = np.unique(schedule[frame.listens + 1 :], return_inverse=True)
        kinds, kind = _distinct(drives[:, used])
        crossings = leaps.crossings(kinds, later, frame.lif.dv, RAW * frame.lif.vth, phases)
        if not len(crossings) or not feeds.gain_by_leaping(frame, edges, doubt, crossings):
            return 0, 0, 0
        first = self.keys.add(np.arange(phases)[:, None] - (crossings << PHASE_BITS))
        return doubt, self.keys.add_distinct(by_strip(offsets[None], edges)), first + kind * phases

    def _with_dense(self, layer: Layer, feeds: list[Feed], edges: Array) -> Layer:
        matrices, taken = list[Matrix](), 0
        for feed in feeds:
            weights = feed.synapses.weights
            narrow = np.vstack([0 * weights[:1], weights // feed.scale])
            room = len(weights) // BUNDLE + min(len(weights), layer.listens) + 2
            matrices.append(
                Matrix(
                    source=layer.listed + sum(matrix.sources for matrix in matrices),
                    column=feed.columns.start,
                    sources=len(weights),
                    shift=feed.shift,
                    scale=feed.scale,
                    narrow=self.narrow.add(_packed(narrow, edges, layer.packs)),
                    lists=taken,
                    room=room,
                )
            )
            taken += room
        first = self.matrices.add(np.array(matrices))
        listed = layer.listed + sum(matrix.sources for matrix in matrices)
        return layer._replace(matrix=first, matrices=len(matrices), room=taken, listed=listed)

    def _with_runs(self, layer: Layer, feeds: _Feeds, order: Array) -> tuple[Layer, Array]:
        """The layer with its sources, and each strip's first run of each kind."""
        rank = order.argsort()
        runs, listed = [np.zeros((0, 1 + len(Run._fields)), int)], 0
        kinds = feeds.rows, feeds.singles, feeds.taps
        for kind, wirings in enumerate(kinds):
            for feed, wired in wirings:
                if wirings is feeds.singles:
                    first, self.single = self.single, self.single + len(wired.table)
                    self.singles.append(wired.table)
                else:
                    first = self.rows.add(wired.table)
                sources = listed + wired.source, feed.columns.start + wired.source
                fields = *sources, wired.length, first + wired.first, feed.shift
                runs.append(_columns(3 * rank[wired.strip] + kind, *fields))
                listed += feed.synapses.size[0]
        ordered = [feed for wirings in kinds for feed, _ in wirings] + feeds.dense
        layer = layer._replace(
            source=self._add_sources(ordered), sources=len(ordered), listing=len(feeds.rows)
        )
        joined = np.concatenate(runs)
        counts = np.bincount(joined[:, 0], minlength=3 * len(order))
        first = self.runs.add(joined[np.argsort(joined[:, 0], kind="stable"), 1:])
        firsts = (first + counts.cumsum() - counts).reshape(-1, 3)
        return layer._replace(listed=listed, taps=counts[2]), firsts[rank]
