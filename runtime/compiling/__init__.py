"""From a model to a program."""

from __future__ import annotations

import math
from dataclasses import replace
from numbers import Real
from typing import TYPE_CHECKING, Any

from onespike.compiler.errors import InputError
from onespike.compiler.ideal.guarantee import Guarantee
from onespike.compiler.ideal.model import Noise
from onespike.compiler.importer import check_import, import_model
from onespike.compiler.loihi.cost import check_fit
from onespike.compiler.loihi.planning import PERIODS
from onespike.compiler.source import Source
from onespike.runtime.arguments import check_type
from onespike.runtime.compiling import ideal
from onespike.runtime.compiling.doubts import with_doubts
from onespike.runtime.compiling.evidence import gather
from onespike.runtime.compiling.examiner import Examiner
from onespike.runtime.compiling.search import Search
from onespike.runtime.formats.files import PathLike
from onespike.runtime.program import Program
from onespike.runtime.samples import take, with_features

if TYPE_CHECKING:
    from onnx import ModelProto

_TOLERANCE = 0.05


def compile(
    model: PathLike | ModelProto,
    calibration: Any = None,
    *,
    input_range: Any = None,
    target: str = "loihi",
    tolerance: float | None = None,
    absolute_tolerance: float | None = None,
    period: int | None = None,
    output: str | None = None,
    noise: Noise | None = None,
    epsilon: float | None = None,
    delta: float | None = None,
) -> Program:
    """Compile an ONNX model to neurons that each fire once.

    Give `calibration` samples, an `input_range` of `(low, high)`, or both. The result is the
    cheapest program whose error is within `tolerance` (0.05), where an RMS difference below
    `absolute_tolerance` always passes; or, with `period`, the best one of so many steps a sample.
    `output` names the one tensor to compute.

    The `target` "ideal" has continuous time, a `tolerance` of 1e-4, and neurons with `noise`.
    With `epsilon`, each input in range is proven within it, but for a chance of `delta` (0.01).
    """
    _check_options(target, tolerance, absolute_tolerance, period)
    check_type(output, str | None, "the name of one tensor as output")
    ideal.check_options(target, period, noise, epsilon, delta)
    claim = None if epsilon is None else Guarantee(epsilon, ideal.DELTA if delta is None else delta)
    source = Source.read(model, output, calibration)
    graph = import_model(source)
    graph = replace(graph, inputs=with_features(graph.inputs, calibration))
    evidence = gather(graph, calibration, input_range)
    # Points of the box are judged as the model reads them: whole, where it takes integers.
    evidence = replace(evidence, judged=take(source.cast(evidence.judged), slice(None)))
    check_import(source, graph, evidence.judged)

    mark = tolerance or (ideal.TOLERANCE if target == "ideal" else _TOLERANCE)
    examiner = Examiner(source, graph, with_doubts(source, evidence), mark, absolute_tolerance or 0)
    if claim:
        return ideal.compile_guaranteed(graph, examiner, noise or Noise(), claim, tolerance)
    if target == "ideal":
        return ideal.compile_ideal(
            graph, examiner, noise or Noise(), bounded=input_range is not None
        )
    search = Search(graph, examiner)
    program = search.within(mark) if period is None else search.at_period(int(period), tolerance)
    check_fit(program.circuit.graph)
    return program


def _check_options(
    target: str, tolerance: float | None, absolute_tolerance: float | None, period: int | None
) -> None:
    if target not in ("loihi", "ideal"):
        raise InputError(f'there is no target {target!r}; choose "loihi" or "ideal"')
    if tolerance is not None and not (isinstance(tolerance, Real) and 0 < tolerance < math.inf):
        raise InputError(f"tolerance is {tolerance!r}; give a number above 0, such as 0.05")
    absolute = absolute_tolerance
    if absolute is not None and not (isinstance(absolute, Real) and 0 <= absolute < math.inf):
        raise InputError(f"absolute_tolerance is {absolute!r}; give a number, 0 or more")
    if period is not None and period not in PERIODS:
        raise InputError(
            f"period is {period!r}, but the chip resets its neurons at a power of two; "
            f"choose one of {', '.join(map(str, PERIODS))}"
        )
