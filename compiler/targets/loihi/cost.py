"""What a spiking graph takes on the chip: cores, and estimates of time and energy.

Intel's compiler does the real placement. This one gives each core a run of adjacent neurons of one
population, and stores a convolution's weights wherever they are used, so it errs on the large side.
"""

from __future__ import annotations

import math
import warnings
from dataclasses import dataclass

import numpy as np

from onespike.compiler.errors import ModelError
from onespike.compiler.ir.maps import Array, Conv, LinearMap, Sparse
from onespike.compiler.ir.spiking import Population, SpikingGraph
from onespike.compiler.targets.hardware import chip_of
from onespike.compiler.targets.loihi.lif import Lif


@dataclass(frozen=True)
class Placement:
    """A population's cores, the most that any of them holds, and the limit that decided it."""

    population: str
    cores: int
    neurons: int
    synapses: int
    axons_in: int
    axons_out: int
    limit: str


@dataclass(frozen=True)
class Cost:
    """`seconds` and `joules` are for one streamed sample: estimates, which leave out the host."""

    placements: tuple[Placement, ...]
    cores: int
    chips: int
    seconds: float
    joules: float

    @classmethod
    def of(cls, graph: SpikingGraph) -> Cost:
        chip, placements = chip_of(graph), place(graph)
        cores = sum(placement.cores for placement in placements)
        # Cores work side by side, and every step waits for the slowest.
        busiest = max(
            p.neurons * graph.period * chip.update_seconds + p.synapses * chip.synop_seconds
            for p in placements
        )
        return cls(
            placements,
            cores,
            math.ceil(cores / chip.cores),
            busiest + graph.period * chip.barrier_seconds,
            graph.synapses * chip.synop_joules + graph.updates * chip.update_joules,
        )


def check_fit(graph: SpikingGraph) -> None:
    """Report each layer with a neuron that needs more than a whole core."""
    chip = chip_of(graph)
    for placement in place(graph):
        for limit, (what, advice) in _LIMITS.items():
            needed, held = getattr(placement, limit), getattr(chip, limit)
            if needed <= held:
                continue
            message = (
                f'layer "{placement.population}" does not fit on Loihi 2: one neuron needs '
                f"{needed:,} {what}, and a core has about {held:,}; {advice}"
            )
            if limit == "synapses":
                raise ModelError(message)
            # Loihi 2's axon limits are not published, so they are no ground for a refusal.
            warnings.warn(message, stacklevel=2)


_LIMITS = {
    "synapses": ("synapses", "pool or narrow the layer before it"),
    "axons_in": ("input axons", "pool or narrow the layer before it"),
    "axons_out": ("output axons", "narrow the layers that read it"),
}


def place(graph: SpikingGraph) -> tuple[Placement, ...]:
    """Split each population of the chip's neurons over cores; the inputs stay on the host."""
    # A neuron needs an axon to each core that it feeds, so readers are placed before sources.
    fan_out = {p.name: np.zeros(p.size, np.int64) for p in graph.populations}
    placements = []
    for population in reversed(graph.populations):
        if isinstance(population.neuron, Lif):
            placement = _split(graph, population, fan_out[population.name])
            for projection in graph.into(population.name):
                fan_out[projection.source] += _axons(projection.synapses, placement.neurons)[1]
            placements.append(placement)
    return tuple(reversed(placements))


def _split(graph: SpikingGraph, population: Population, fan_out: Array) -> Placement:
    """As many neurons to a core as the limits allow, or one where even that is too many."""
    chip = chip_of(graph)
    maps = [projection.synapses for projection in graph.into(population.name)]
    fan_in = sum((m.totals(m.weights != 0) for m in maps), np.zeros(population.size))
    neurons, limit = min(population.size, chip.neurons), "neurons"
    while True:
        starts = np.arange(0, population.size, neurons)
        synapses = np.add.reduceat(fan_in, starts)
        axons_in = sum((_axons(m, neurons)[0] for m in maps), np.zeros(len(starts)))
        used = {
            "synapses": int(synapses.max()),
            "axons_in": int(np.minimum(axons_in, synapses).max()),
            "axons_out": int(np.add.reduceat(fan_out, starts).max()),
        }
        room, tightest = min((getattr(chip, k) / max(n, 1), k) for k, n in used.items())
        if room >= 1 or neurons == 1:
            return Placement(population.name, len(starts), neurons, **used, limit=limit)
        neurons, limit = max(1, int(neurons * room)), tightest


def _axons(synapses: LinearMap, per_core: int) -> tuple[Array, Array]:
    """The sources that each target core hears, and the target cores that each source reaches."""
    inputs, outputs = synapses.size
    cores, bundle = math.ceil(outputs / per_core), 1
    if isinstance(synapses, Sparse):
        sources, core = synapses.sources, synapses.targets // per_core
    elif isinstance(synapses, Conv):
        # All channels of a position are heard together. A core's share changes at `cuts` only.
        channels, bundle = synapses.target.channels, synapses.source.channels
        cuts = np.union1d(np.arange(0, outputs, channels), np.arange(0, outputs, per_core))
        taps = synapses.taps()[cuts // channels]
        sources, core = taps[taps >= 0], cuts[np.nonzero(taps >= 0)[0]] // per_core
    else:
        return np.full(cores, inputs), np.full(inputs, cores)
    source, core = np.divmod(np.unique(sources.astype(np.int64) * cores + core), cores)
    return (
        np.bincount(core, minlength=cores) * bundle,
        np.bincount(source, minlength=inputs // bundle).repeat(bundle),
    )
