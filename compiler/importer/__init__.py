"""Import: from an ONNX model to the layer graph."""

from __future__ import annotations

from dataclasses import dataclass

from onespike.compiler.errors import ModelError
from onespike.compiler.importer.checking import check_import
from onespike.compiler.importer.passes import activate_before_max, prune
from onespike.compiler.importer.refusals import Refused, listed
from onespike.compiler.importer.tracing import trace
from onespike.compiler.layers import LayerGraph
from onespike.compiler.source import Source

__all__ = ["Inspection", "Refused", "check_import", "import_model", "inspect_model"]

_PASSES = (prune, activate_before_max)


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


def inspect_model(source: Source) -> Inspection:
    # A free batch is traced with two samples, the fewest that show any mixing of them.
    graph = trace(source, source.batch or 2)
    if isinstance(graph, list) and not source.batch:
        single = trace(source, 1)
        if isinstance(single, LayerGraph) and not source.takes_batches:
            graph = single
    if isinstance(graph, list):
        return Inspection(None, tuple(graph))
    for tidy in _PASSES:
        graph = tidy(graph)
    return Inspection(graph)


def import_model(source: Source) -> LayerGraph:
    """The model as layers, every activation non-decreasing; `ModelError` lists all refusals."""
    inspection = inspect_model(source)
    if inspection.graph is None:
        raise ModelError(listed(inspection.refused))
    return inspection.graph
