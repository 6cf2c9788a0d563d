"""Noticing samples that lie outside what a program's codes can carry."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from onespike.compiler.circuit import Circuit
from onespike.compiler.layers import Values
from onespike.compiler.maps import Array, per_unit

_FLAGGED = 0.02  # the share of ordinary samples that may draw a second look
_SLACK = 1e-4  # of an input's range; less than this past its end is not clipping


class Clipping:
    """Counts, in each layer, the inputs past their range and the neurons at an open end of it."""

    def __init__(self, circuit: Circuit) -> None:
        self.layers = list(circuit.codes)
        self._limits = []
        inputs = {port.layer: len(port.order) for port in circuit.inputs}
        for place, (name, code) in enumerate(circuit.codes.items()):
            if name in inputs:
                slack = _SLACK * (code.high - code.low) + 1e-6 * abs(code.high)
                low, high = (
                    per_unit(end, inputs[name]) for end in (code.low - slack, code.high + slack)
                )
                self._limits.append((place, name, None, low, high))
            elif code.open_ends.any():
                units = circuit.graph[name].shape.positions * len(code.low)
                self._limits.append(
                    (place, name, circuit.graph.columns[name], *code.unclipped(units))
                )

    def count(self, inputs: Values, times: Array) -> Array:
        """The counts `(samples, layers)`, for the input layers' values and all firing times."""
        counts = np.zeros((len(times), len(self.layers)), int)
        for place, name, columns, low, high in self._limits:
            watched = inputs[name] if columns is None else times[:, columns]
            counts[:, place] = np.count_nonzero((watched < low) | (watched > high), axis=1)
        return counts

    def usual(self, counts: Array) -> Mapping[str, int]:
        """The counts that few of these ordinary samples exceed, in any layer."""
        most = np.quantile(counts, 1 - _FLAGGED / len(self.layers), axis=0, method="lower")
        return dict(zip(self.layers, most.tolist(), strict=True))
