"""Measuring a circuit against its source, on samples that its fit has not seen."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from onespike.compiler.circuit import Circuit
from onespike.compiler.errors import InputError
from onespike.compiler.layers import LayerGraph
from onespike.compiler.maps import Array
from onespike.compiler.source import Source
from onespike.runtime.accuracy import Accuracy, Scores
from onespike.runtime.compiling.evidence import Evidence
from onespike.runtime.program import Chunk, Program
from onespike.runtime.suspects import Usual, mean_limits


class Examiner:
    """`measure` is the yardstick for `tolerance`, with nothing measured yet."""

    def __init__(
        self,
        source: Source,
        graph: LayerGraph,
        evidence: Evidence,
        tolerance: float,
        absolute: float,
    ) -> None:
        self.source, self.evidence, self._absolute = source, evidence, absolute
        self.want = source.scores(evidence.judged)
        for name, scores in self.want.items():
            if not np.isfinite(scores).all():
                raise InputError(
                    f'the model\'s output "{name}" is not finite for some of these inputs; '
                    "check the calibration data and the input range"
                )
        self._means = mean_limits(evidence.judged)
        kinds = [_rows(self.want, rows) for rows in evidence.kinds]
        self.measure = Accuracy.against(graph.outputs, kinds, tolerance, absolute, evidence.real)

    def examine(self, circuit: Circuit) -> Program:
        """The circuit as a program, with the error and the clipping that its spikes showed."""
        program = Program(circuit, self.source, self.measure, Usual({}, {}))
        scores, counts = zip(*program.simulate(self.evidence.judged, _read, seed=0), strict=True)
        got = {name: np.concatenate([chunk[name] for chunk in scores]) for name in self.want}
        usual = Usual(program.clipping.usual(np.concatenate(counts)), self._means)
        # Samples that the fit saw can only speak against a program, never for it.
        measurements = (
            self.measure.measured(_rows(got, rows), _rows(self.want, rows))
            for rows in (self.evidence.unseen, slice(None))
        )
        return Program(circuit, self.source, max(measurements, key=lambda m: m.upper_bound), usual)

    def marked(self, accuracy: Accuracy, margin: float) -> Accuracy:
        """`accuracy` with a pass mark that follows from its own error."""
        mark = max(margin * accuracy.upper_bound, 1e-6)
        spreads = {name: s.clip(self._absolute / mark) for name, s in accuracy.spreads.items()}
        return replace(accuracy, mark=mark, spreads=spreads)


def _rows(scores: Scores, rows: slice) -> Scores:
    return {name: y[rows] for name, y in scores.items()}


def _read(program: Program, chunk: Chunk) -> tuple[Scores, Array]:
    return program.scores(chunk.times), program.clipping.count(chunk.inputs, chunk.times)
