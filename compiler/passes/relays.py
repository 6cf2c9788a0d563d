"""Making early spikes wait, so that all of a population's sources reach it in one window."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from onespike.compiler.ir.circuit import Circuit
from onespike.compiler.ir.spiking import Population, Projection
from onespike.compiler.passes.temporal_coding import Part

Wait = Callable[[Population, float], tuple[Part, float]]


def insert_relays(circuit: Circuit, wait: Wait) -> Circuit:
    """Each projection from an early source gets a delay, behind relays where that is too long."""
    graph = circuit.graph
    opens = {name: code.window.first for name, code in circuit.codes.items()}
    populations: dict[str, Population] = {}
    projections: list[Projection] = []
    for population in graph.populations:
        arriving = graph.into(population.name)
        latest = max((opens[projection.source] for projection in arriving), default=0)
        for projection in arriving:
            relays, delay = wait(graph[projection.source], latest - opens[projection.source])
            # Relays are named by their source and their wait, so two readers share them.
            projections += [p for p in relays.projections if p.target not in populations]
            populations.update((relay.name, relay) for relay in relays.populations)
            source = relays.populations[-1].name if relays.populations else projection.source
            projections.append(replace(projection, source=source, delay=projection.delay + delay))
        populations[population.name] = population
    graph = replace(graph, populations=(*populations.values(),), projections=tuple(projections))
    return replace(circuit, graph=graph)
