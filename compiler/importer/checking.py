"""The importer's check of its own work."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from onespike.compiler.errors import ModelError
from onespike.compiler.layers import LayerGraph
from onespike.compiler.maps import Array
from onespike.compiler.source import Source

_SAMPLES = 16
_TOLERANCE = 1e-3  # of the outputs' spread
_NUDGE = 4  # units in the last place


def check_import(source: Source, graph: LayerGraph, inputs: Mapping[str, Array]) -> None:
    """Raises `ModelError` unless the layers reproduce onnxruntime on the first few samples."""
    inputs = source.cast({name: x[:_SAMPLES] for name, x in inputs.items()})
    wanted = source.scores(inputs)
    got = graph.scores({p.layer: p.units(inputs[p.name].astype(float)) for p in graph.inputs})
    for name, want in wanted.items():
        if not np.isfinite(want).all():
            sample = int(np.argmin(np.isfinite(want).all(1)))
            raise ModelError(
                f'the model itself gives NaN or infinity in "{name}" for sample {sample}; '
                "check the scale of the samples or of the input range"
            )
        allowed = _TOLERANCE * want.std(0).max() + 1e-4 * abs(want).max()
        if got[name].shape != want.shape or not np.all(abs(got[name] - want) <= allowed):
            raise ModelError(
                f'the imported layers do not reproduce onnxruntime in "{name}", so nothing was '
                "compiled; this is a fault in onespike: please report it with the model"
            )
