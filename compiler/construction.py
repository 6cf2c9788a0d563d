"""Temporal coding, for every target: from the layer graph to a circuit.

A layer listens during the window in which its sources fire, and fires in a window of its own.
Its sources must share that window, so those that are ready early wait for the last.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Generic, Protocol, TypeVar

from onespike.compiler.circuit import Circuit, Code
from onespike.compiler.layers import Layer, LayerGraph, Max, Units
from onespike.compiler.spiking import Population, Projection, SpikingGraph

C = TypeVar("C", bound=Code)


@dataclass(frozen=True)
class Part:
    """A piece of a spiking graph."""

    populations: tuple[Population, ...] = ()
    projections: tuple[Projection, ...] = ()


@dataclass(frozen=True)
class Stage(Generic[C]):
    """A layer as neurons. Its projections from other layers are yet to be given their delays."""

    code: C
    part: Part


class Target(Protocol[C]):
    """A kind of neuron, with its time grid and number format. Layers come in the graph's order.

    `opens` is the time at which the window of the layer's last source opens.
    """

    def source(self, layer: Layer) -> Stage[C]: ...

    def units(self, layer: Units, codes: Mapping[str, C], opens: float) -> Stage[C]: ...

    def maximum(self, layer: Max, code: C) -> Stage[C]: ...

    def wait(self, source: Population, time: float) -> tuple[Part, float]:
        """Relays, if any, that repeat `source` later, and how much of `time` is left to a delay."""

    def clock(self) -> tuple[Part, float]:
        """The neurons that keep time for all the stages so far, and the period."""


def construct(graph: LayerGraph, target: Target[C]) -> Circuit:
    codes: dict[str, C] = {}
    populations: dict[str, Population] = {}
    projections: list[Projection] = []

    def add(part: Part) -> None:
        """Relays that two readers share are added once."""
        projections.extend(p for p in part.projections if p.target not in populations)
        populations.update((p.name, p) for p in part.populations)

    def aligned(projection: Projection, opens: float) -> Projection:
        if projection.source not in codes:
            return projection
        early = opens - codes[projection.source].window.first
        relays, delay = target.wait(populations[projection.source], early)
        add(relays)
        source = relays.populations[-1].name if relays.populations else projection.source
        return replace(projection, source=source, delay=projection.delay + delay)

    for layer in graph.layers:
        opens = max((codes[source].window.first for source in layer.sources), default=0)
        if isinstance(layer, Units):
            stage = target.units(layer, codes, opens)
        elif isinstance(layer, Max):
            stage = target.maximum(layer, codes[layer.sources[0]])
        else:
            stage = target.source(layer)
        add(Part(stage.part.populations, tuple(aligned(p, opens) for p in stage.part.projections)))
        codes[layer.name] = stage.code

    clock, period = target.clock()
    spiking = SpikingGraph(
        (*clock.populations, *populations.values()), (*clock.projections, *projections), period
    )
    return Circuit(spiking, codes, graph.inputs, graph.outputs)
