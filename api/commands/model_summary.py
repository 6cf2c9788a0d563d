"""What `inspect` says of an ONNX model."""

from __future__ import annotations

from typing import Any

from onespike.compiler.frontend.source import Source
from onespike.compiler.passes.importing import Inspection
from onespike.runtime.text import Summary, Table


def model_dict(source: Source, inspection: Inspection) -> dict[str, Any]:
    """Plain values for JSON, under keys that later releases keep."""
    return {
        "supported": inspection.graph is not None,
        "inputs": {feed.name: feed.shape for feed in source.inputs},
        "outputs": source.outputs,
        "host": inspection.host,
        "layers": [
            {
                "name": layer.name,
                "kind": layer.kind,
                "units": layer.shape.size,
                "synapses": sum(term.map.synapses for term in layer.terms),
            }
            for layer in (inspection.graph.layers if inspection.graph else ())
        ],
        "refused": [refused._asdict() for refused in inspection.refused],
    }


def of_model(model: dict[str, Any]) -> Summary:
    """The words for a `model_dict`."""
    on_host = [f'{", ".join(heads)} for "{name}"' for name, heads in model["host"].items() if heads]
    facts = {
        "Inputs": ", ".join(f'"{name}" {shape}' for name, shape in model["inputs"].items()),
        "Outputs": ", ".join(f'"{name}"' for name in model["outputs"]),
        "On the host": "; ".join(on_host) or "nothing but encoding and decoding",
    }
    rows: list[tuple[str, ...]] = [
        (layer["name"], layer["kind"], f"{layer['units']:,}", f"{layer['synapses']:,}")
        for layer in model["layers"]
    ]
    table = Table(("Layer", "Kind", "Units", "Synapses"), rows)
    return Summary("Every node of the model has a single-spike form", facts, table)
