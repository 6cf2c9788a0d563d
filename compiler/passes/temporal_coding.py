"""Temporal coding, for every target: each layer becomes a population that fires in a window.

A layer listens during the window of its latest source, and fires in a window of its own. The
circuit that this gives does not keep time yet: the relays and the clock are later passes.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from onespike.compiler.ir.circuit import Circuit, Code
from onespike.compiler.ir.layers import Input, LayerGraph, Max, Units, unknown_kind
from onespike.compiler.ir.spiking import Hardware, Population, Projection, SpikingGraph

C = TypeVar("C", bound=Code)


class Part(NamedTuple):
    """A piece of a spiking graph."""

    populations: tuple[Population, ...] = ()
    projections: tuple[Projection, ...] = ()


@dataclass(frozen=True)
class Lowered(Generic[C]):
    """A layer as neurons, with its `projections` from layers and its `pulses` from the clock."""

    code: C
    population: Population
    projections: tuple[Projection, ...] = ()
    pulses: tuple[Projection, ...] = ()


class Lowering(Protocol[C]):
    """How a target builds one program. It is given the layers in the graph's order.

    `opens` is the time at which the window of a layer's latest source opens.
    """

    @property
    def hardware(self) -> Hardware | None: ...

    @property
    def period(self) -> float: ...

    def source(self, layer: Input) -> Lowered[C]: ...

    def units(self, layer: Units, codes: Mapping[str, C], opens: float) -> Lowered[C]: ...

    def maximum(self, layer: Max, code: C) -> Lowered[C]: ...

    def wait(self, source: Population, time: float) -> tuple[Part, float]:
        """Relays, if any, that repeat `source` later, and how much of `time` is left to a delay."""

    def clock(self) -> Part:
        """The neurons that keep time."""


class Coded(NamedTuple):
    """A circuit without its clock, and the pulses that its neurons need from one."""

    circuit: Circuit
    pulses: tuple[Projection, ...]


def code_in_time(graph: LayerGraph, lowering: Lowering[Any]) -> Coded:
    codes: dict[str, Code] = {}
    parts = []
    for layer in graph.layers:
        if isinstance(layer, Units):
            opens = max(codes[source].window.first for source in layer.sources)
            part = lowering.units(layer, codes, opens)
        elif isinstance(layer, Max):
            part = lowering.maximum(layer, codes[layer.sources[0]])
        elif isinstance(layer, Input):
            part = lowering.source(layer)
        else:
            raise unknown_kind(layer, "temporal coding")
        codes[layer.name] = part.code
        parts.append(part)
    spiking = SpikingGraph(
        tuple(part.population for part in parts),
        tuple(projection for part in parts for projection in part.projections),
        lowering.period,
        lowering.hardware,
    )
    pulses = tuple(pulse for part in parts for pulse in part.pulses)
    return Coded(Circuit(spiking, codes, graph.inputs, graph.outputs), pulses)
