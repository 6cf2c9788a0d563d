"""Import: tracing an ONNX model, and the passes that tidy its layers without any data."""

from __future__ import annotations

from dataclasses import dataclass

from onespike.compiler.errors import ModelError
from onespike.compiler.frontend.refusals import Refused, listed
from onespike.compiler.frontend.source import Source
from onespike.compiler.frontend.tracing import trace
from onespike.compiler.ir.layers import LayerGraph
from onespike.compiler.passes.activate_before_max import activate_before_max
from onespike.compiler.passes.dead_layers import drop_dead_layers

TIDYING = (drop_dead_layers, activate_before_max)


@dataclass(frozen=True)
class Inspection:
    """A model's layer graph, or else every node that cannot be compiled."""

    graph: LayerGraph | None
    refused: tuple[Refused, ...] = ()

    @property
    def host(self) -> dict[str, tuple[str, ...]]:
        """For each output, the operators that run on the host after decoding."""
        ports = self.graph.outputs if self.graph else ()
        return {port.name: tuple(head.operator for head in port.heads) for port in ports}


def _traced(source: Source) -> LayerGraph | list[Refused]:
    # A free batch is traced with two samples, the fewest that show any mixing of them.
    graph = trace(source, source.batch or 2)
    if isinstance(graph, list) and not source.batch:
        single = trace(source, 1)
        if isinstance(single, LayerGraph) and not source.takes_batches:
            graph = single
    return graph


def trace_layers(source: Source) -> LayerGraph:
    """The model as layers, every activation non-decreasing; `ModelError` lists all refusals."""
    graph = _traced(source)
    if isinstance(graph, list):
        raise ModelError(listed(graph))
    return graph


def import_model(source: Source) -> LayerGraph:
    return _tidied(trace_layers(source))


def inspect_model(source: Source) -> Inspection:
    graph = _traced(source)
    return Inspection(None, tuple(graph)) if isinstance(graph, list) else Inspection(_tidied(graph))


def _tidied(graph: LayerGraph) -> LayerGraph:
    for tidy in TIDYING:
        graph = tidy(graph)
    return graph
