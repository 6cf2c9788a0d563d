"""Which neurons' spikes pass through which of a chip's few adapters, and in which run."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from onespike.backends.lava.bundle.watch import RunError

Table = Mapping[str, Any]  # network.json or one of its entries, or the arrays of an .npz file


class Piece(NamedTuple):
    """The neurons from `start` up to `stop` of the population with this index."""

    population: int
    start: int
    stop: int

    @property
    def size(self) -> int:
        return self.stop - self.start


End = list[Piece]  # what passes between host and network in one place, line by line

PROBE = -1  # stands among the populations' indices for the lines that time the adapters
_PING, _ECHOES = Piece(PROBE, 0, 1), Piece(PROBE, 0, 2)


class Plan(NamedTuple):
    """The ends that lead into the network, and for each run those that lead out of it."""

    inward: list[End]
    runs: list[list[End]]


def direct(network: Table, copies: int = 1) -> Plan:
    """On the CPU each population has an end of its own, and one run records all."""
    read = {projection["source"] for projection in network["projections"]}
    inward, outward = [], []
    for index, population in enumerate(network["populations"]):
        whole = [Piece(index, 0, population["size"] * copies)]
        if population["neuron"] and population["recorded"]:
            outward.append(whole)
        elif not population["neuron"] and index in read:
            inward.append(whole)
    return Plan(inward, [outward])


def adapted(network: Table, copies: int = 1, inputs_each: int | None = None) -> Plan:
    """On a chip each end is an adapter. The inputs take as few as they can, and outputs the rest.

    Every run has the same inputs, and records as many more neurons as its adapters have room for.
    """
    adapters, lines = network["adapters"], network["adapter_lines"]
    inputs, (recorded,) = direct(network, copies)
    inward = _cut([_PING, *(piece for (piece,) in inputs)], inputs_each or lines)
    if len(inward) >= adapters:
        needed = sum(piece.size for (piece,) in inputs)
        raise RunError(
            f"the network has {needed:,} input neurons, and a chip's adapters take "
            f"{(adapters - 1) * (inputs_each or lines) - _PING.size:,}; compile a model with fewer "
            "inputs, or at a longer --period, which needs fewer neurons for each. "
            f"`run.py --adapter-inputs {needed + _PING.size}` tries them all on one adapter"
        )
    room = (adapters - len(inward)) * lines - _ECHOES.size
    runs = _cut((piece for (piece,) in recorded), room)
    return Plan(inward, [_cut([_ECHOES, *run], lines) for run in runs])


def _cut(pieces: Iterable[Piece], width: int) -> list[list[Piece]]:
    """The pieces in order, in groups of `width` neurons but for the last."""
    groups: list[list[Piece]] = [[]]
    room = width
    for population, start, stop in pieces:
        while start < stop:
            if not room:
                groups.append([])
                room = width
            piece = Piece(population, start, min(stop, start + room))
            groups[-1].append(piece)
            start, room = piece.stop, room - piece.size
    return groups
