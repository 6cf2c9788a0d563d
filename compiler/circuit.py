"""A circuit: a spiking graph, with the codes and ports that give its spikes their meaning."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass

from onespike.compiler.maps import Array
from onespike.compiler.ports import InputPort, OutputPort
from onespike.compiler.spiking import SpikingGraph, Window


@dataclass(frozen=True, eq=False)
class Code(ABC):
    """How a population's firing times stand for the values of a layer's units.

    `low` and `high` hold each channel's range. `open_ends`, of `(2, channels)`, tells whether the
    source network can go below and above it, so that a value there may have been clipped.
    """

    window: Window
    low: Array
    high: Array
    open_ends: Array

    @abstractmethod
    def encode(self, values: Array) -> Array:
        """Firing times `(samples, neurons)` for values `(samples, units)`, clipped to the range."""

    @abstractmethod
    def decode(self, times: Array) -> Array:
        """Values `(samples, units)` for firing times `(samples, neurons)`."""

    @abstractmethod
    def unclipped(self, units: int) -> tuple[Array, Array]:
        """Each neuron's earliest and latest firing time that cannot stand for a clipped value."""


@dataclass(frozen=True, eq=False)
class Circuit:
    """Every layer has a population and a code of its own name; clocks and relays have no code."""

    graph: SpikingGraph
    codes: Mapping[str, Code]
    inputs: tuple[InputPort, ...]
    outputs: tuple[OutputPort, ...]

    def units(self, layer: str) -> int:
        """The number of a layer's units, each of which may be several neurons."""
        return self.graph[layer].shape.positions * len(self.codes[layer].low)
