"""Compiling for the ideal target: to a measured tolerance, or to a proven ε and δ."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from onespike.compiler.bounds import Interval
from onespike.compiler.circuit import Circuit
from onespike.compiler.construction import construct
from onespike.compiler.errors import AccuracyError, InputError
from onespike.compiler.ideal.calibrated import survey, widened
from onespike.compiler.ideal.guarantee import Guarantee, derive
from onespike.compiler.ideal.model import Noise, check_noise
from onespike.compiler.ideal.target import Design, IdealTarget
from onespike.compiler.layers import LayerGraph
from onespike.compiler.maps import per_unit
from onespike.compiler.ports import layer_values
from onespike.runtime.accuracy import Accuracy, Scores
from onespike.runtime.compiling.examiner import Examiner
from onespike.runtime.program import Program
from onespike.runtime.samples import count, take
from onespike.runtime.spread import chunks, spread

TOLERANCE = 1e-4
DELTA = 0.01

_SURVEYED = 300  # samples that are enough for ranges which are widened a thousandfold
_TRIALS = 5
_FLOAT32 = 1e-6  # the relative error that a model's own arithmetic commonly has
_SOURCE_NOISES = 2  # no program is asked to come nearer the source than so many times its noise


def check_options(
    target: str, period: int | None, noise: Noise | None, epsilon: float | None, delta: float | None
) -> None:
    if target != "ideal" and (noise, epsilon, delta) != (None, None, None):
        raise InputError('noise, epsilon and delta belong to the ideal target; add target="ideal"')
    if target == "ideal" and period is not None:
        raise InputError("the ideal target has no time steps; give a tolerance instead of a period")
    if noise is not None:
        check_noise(noise)
    if delta is not None and epsilon is None:
        raise InputError("delta is the chance of an error above epsilon; give epsilon too")


def compile_ideal(graph: LayerGraph, examiner: Examiner, noise: Noise, *, bounded: bool) -> Program:
    """The program whose measured error is within the examiner's tolerance.

    Unless the user has `bounded` the inputs, their range is as generous as every other.
    """
    evidence, tolerance = examiner.evidence, examiner.measure.mark
    examiner.measure = _above_source_noise(examiner, _exact_scores(graph, examiner))
    box = dict(evidence.box)
    if not bounded:
        for name, seen in _by_channel(graph, box).items():
            box[name] = Interval(*(per_unit(end, graph[name].shape.size) for end in widened(seen)))
    data = {name: x[:: -(-len(x) // _SURVEYED)] for name, x in evidence.fitted.items()}
    surveys = survey(graph, box, data)

    precision = min(max(tolerance, _FLOAT32), 1) / 4
    for _ in range(_TRIALS):
        designs = {name: found.design(precision, noise) for name, found in surveys.items()}
        program = examiner.examine(build(graph, box, designs, noise))
        error = program.accuracy.upper_bound
        if error <= tolerance:
            return program
        precision *= min(max(tolerance / error / 2, 0.01), 0.25)
    accuracy = program.accuracy
    raise AccuracyError(
        f"no ideal program meets the tolerance {tolerance:g}: the error stays at {error:.3g}, in "
        f"output {accuracy.parts[np.argmax(accuracy.errors)]}. Accept it with "
        f"tolerance={1.2 * error:.2g}, or set absolute_tolerance if that output is negligible"
    )


def compile_guaranteed(
    graph: LayerGraph, examiner: Examiner, noise: Noise, claim: Guarantee, tolerance: float | None
) -> Program:
    """The program that keeps the claim, and any `tolerance`, on the examiner's box of inputs."""
    exact = _exact_scores(graph, examiner)
    rounded = max(float(abs(exact[name] - want).max()) for name, want in examiner.want.items())
    # Half of ε is the spikes', and half is left to the source's own float32 arithmetic.
    if _SOURCE_NOISES * rounded > claim.epsilon / 2:
        raise AccuracyError(
            f"floating point cannot carry the bound: the model's own answers are rounded by "
            f"{rounded:.1g}; give an epsilon of {2.2 * _SOURCE_NOISES * rounded:.2g} or more"
        )
    spreads = np.concatenate([*examiner.measure.spreads.values()])
    epsilon, widest = min(claim.epsilon, (tolerance or np.inf) * spreads.min()), spreads.max()
    # The pass mark stands for an RMS difference of ε, in every part of the outputs alike.
    alike = {name: np.full_like(part, widest) for name, part in examiner.measure.spreads.items()}
    examiner.measure = replace(examiner.measure, mark=float(epsilon / widest), spreads=alike)
    box = examiner.evidence.box
    designs = derive(graph, box, noise, replace(claim, epsilon=epsilon / 2))
    return replace(examiner.examine(build(graph, box, designs, noise)), guarantee=claim)


def build(
    graph: LayerGraph, box: Mapping[str, Interval], designs: Mapping[str, Design], noise: Noise
) -> Circuit:
    return construct(graph, IdealTarget(_by_channel(graph, box), designs, noise))


def _by_channel(graph: LayerGraph, box: Mapping[str, Interval]) -> dict[str, Interval]:
    return {name: units.per_channel(graph[name].shape.channels) for name, units in box.items()}


def _exact_scores(graph: LayerGraph, examiner: Examiner) -> Scores:
    """The source's scores for the judged samples, in double precision."""
    judged = examiner.evidence.judged

    def scores(rows: slice) -> Scores:
        inputs = layer_values(graph.inputs, take(judged, rows))
        return graph.scores({name: x.astype(float) for name, x in inputs.items()})

    parts = list(spread(scores, chunks(count(judged), sum(x.shape.size for x in graph.layers))))
    return {name: np.concatenate([part[name] for part in parts]) for name in examiner.want}


def _above_source_noise(examiner: Examiner, exact: Scores) -> Accuracy:
    """The examiner's measure, eased for any part whose float32 noise is near the mark."""
    measure, spreads = examiner.measure, {}
    for name, part in measure.spreads.items():
        want = examiner.want[name].astype(float)
        # An element that is always zero has no size of its own, so the whole output's stands in.
        noise = np.where(want.any(0), ((exact[name] - want) ** 2).mean(0), _FLOAT32**2 * want.var())
        noise = noise.reshape(len(part), -1).mean(1)
        spreads[name] = np.maximum(part, _SOURCE_NOISES * np.sqrt(noise) / measure.mark)
    return replace(measure, spreads=spreads)
