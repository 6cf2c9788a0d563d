"""The spiking graph: populations of neurons and the projections between them.

It is all that a backend sees. A target supplies the kinds of neuron and of response.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from onespike.compiler.errors import GraphError
from onespike.compiler.maps import Conv, LinearMap, Shape

CLOCK = "clock"  # the population that keeps time in a compiled graph; no layer has this name


class Window(NamedTuple):
    """The first and the last time at which a neuron may fire, on its sample's own clock."""

    first: float
    last: float


@dataclass(frozen=True, eq=False)
class Neuron:
    """How a population's neurons turn what they receive into spikes."""


@dataclass(frozen=True, eq=False)
class Given(Neuron):
    """Input neurons, whose firing times come from outside."""


@dataclass(frozen=True, eq=False)
class Response:
    """What one spike does to the potential, for each unit of weight."""


@dataclass(frozen=True, eq=False)
class Population:
    """Neurons of one kind. With a `window`, each must fire exactly once a sample, inside it."""

    name: str
    shape: Shape
    neuron: Neuron
    window: Window | None = None

    @property
    def size(self) -> int:
        return self.shape.size


@dataclass(frozen=True, eq=False)
class Projection:
    source: str
    target: str
    synapses: LinearMap
    response: Response
    delay: float = 0

    def __str__(self) -> str:
        return f'the projection from "{self.source}" to "{self.target}"'


@dataclass(frozen=True, eq=False)
class SpikingGraph:
    """Populations and projections. A new sample may start every `period`.

    In a compiled graph the clock comes first, and every other population after its sources.
    """

    populations: tuple[Population, ...]
    projections: tuple[Projection, ...]
    period: float

    def __post_init__(self) -> None:
        if len(self._by_name) < len(self.populations):
            raise GraphError("two populations have the same name; rename one")
        for projection in self.projections:
            if not {projection.source, projection.target} <= self._by_name.keys():
                raise GraphError(f"{projection} names a population that the graph lacks")
            source, target = self[projection.source], self[projection.target]
            synapses = projection.synapses
            fits = synapses.size == (source.size, target.size)
            if isinstance(synapses, Conv):
                fits = (synapses.source, synapses.target) == (source.shape, target.shape)
            if not fits:
                raise GraphError(
                    f"{projection} joins {synapses.size[0]} neurons to {synapses.size[1]}, "
                    f"but their shapes are {tuple(source.shape)} and {tuple(target.shape)}"
                )
            if not projection.delay >= 0:
                raise GraphError(
                    f"{projection} has the delay {projection.delay}; it must be 0 or more"
                )

    @cached_property
    def _by_name(self) -> dict[str, Population]:
        return {population.name: population for population in self.populations}

    def __getitem__(self, name: str) -> Population:
        return self._by_name[name]

    def into(self, name: str) -> list[Projection]:
        return [projection for projection in self.projections if projection.target == name]

    @property
    def neurons(self) -> int:
        return sum(population.size for population in self.populations)

    @cached_property
    def columns(self) -> dict[str, slice]:
        """Each population's place in a backend's firing times, `(samples, neurons)`."""
        ends = accumulate(population.size for population in self.populations)
        return {
            p.name: slice(end - p.size, end) for p, end in zip(self.populations, ends, strict=True)
        }
