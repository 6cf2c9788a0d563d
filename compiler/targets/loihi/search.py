"""Compiling for Loihi: the cheapest program within a tolerance, or the best at a period."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from itertools import count

import numpy as np

from onespike.compiler.analysis.accuracy import USELESS, Accuracy
from onespike.compiler.analysis.calibration import ENOUGH
from onespike.compiler.analysis.ranges import Profile, profile_layers
from onespike.compiler.analysis.samples import take
from onespike.compiler.errors import AccuracyError
from onespike.compiler.ir.activations import IDENTITY
from onespike.compiler.ir.layers import Units
from onespike.compiler.ir.ports import layer_values
from onespike.compiler.passes.centre_outputs import centre_outputs
from onespike.compiler.progress import Progress
from onespike.compiler.targets.hardware import Chip
from onespike.compiler.targets.loihi.code import Grid
from onespike.compiler.targets.loihi.lowering import LoihiLowering
from onespike.compiler.targets.loihi.planning import Estimate, Planner
from onespike.compiler.targets.loihi.sensitivity import probe
from onespike.compiler.targets.target import Candidate, Problem

_PROBED_PERIOD = 128
_TRIALS = 8  # programs to build at most, unless none of them passes
_SAVING = 0.95  # a further trial must promise to cost less than this share of the best so far
_TIE = 1.02  # costs this near count as equal, and the more accurate plan wins
_OUTLIER = 0.25  # if one sample holds this share of the squared error, ranges are tried
_STRETCH = 1.5  # so much wider,
_GAIN = 0.9  # and kept if they leave less than this share of the error
_CENTRING = 256  # samples on which the outputs' mean error is taken
_MARGIN = 1.2  # of a period's pass mark over its error's bound, for data that differs a little


class Search:
    """Builds the planner's plans, and has the evaluator measure their spikes."""

    def __init__(self, problem: Problem) -> None:
        assert isinstance(problem.hardware, Chip)
        graph, evaluator = problem.graph, problem.evaluator
        self._problem, self._graph, self._chip = problem, graph, problem.hardware
        self._calibration = calibration = evaluator.calibration
        data = layer_values(graph.inputs, calibration.fitted)
        self._fitted = data | dict(graph.state_values(data)) if graph.states else data
        self._profiles = profile_layers(graph, calibration.box, calibration.profiled)
        grid, errors = Grid.of(_PROBED_PERIOD), evaluator.metric.squared_errors
        self._planner = Planner(graph, probe(self._chip, graph, self._profiles, data, grid, errors))

        self._centring = take(calibration.fitted, slice(_CENTRING))
        outputs = {port.layer for port in graph.outputs}
        self._linear_outputs = {
            layer.name: values
            for layer, _, values in graph.walk(layer_values(graph.inputs, self._centring))
            if layer.name in outputs and isinstance(layer, Units) and layer.activation is IDENTITY
        }

    def at_period(self, period: int) -> Candidate:
        """The program of this period, whose pass mark follows from its error."""
        options, tolerance = self._problem.options, self._problem.options.tolerance
        estimate = self._planner.at_period(period)
        program = self._build(estimate, self._profiles)
        mark = max(_MARGIN * program.accuracy.upper_bound, 1e-6)
        floor = (options.absolute_tolerance or 0) / mark
        spreads = {name: s.clip(floor) for name, s in program.accuracy.spreads.items()}
        accuracy = replace(program.accuracy, spreads=spreads)
        error, most = (accuracy.upper_bound, tolerance) if tolerance else (accuracy.error, USELESS)
        if error > most:
            what = f"at period {period} the error is {_stated(accuracy)}, above {most:g}"
            raise self._refusal(what, estimate, accuracy, "let the compiler choose the period")
        return Candidate(program.circuit, replace(accuracy, mark=min(mark, most)))

    def within_tolerance(self) -> Candidate:
        """The cheapest program whose error, with its margin, is at most the tolerance.

        Each measurement corrects the planner's predictions, which then pick the next plan.
        """
        frontier, tolerance = self._planner.frontier(), self._problem.evaluator.metric.mark
        costs, predicted = np.array([(estimate.cost, estimate.error) for estimate in frontier]).T
        failed, correction, aim = -1, 1.0, tolerance
        cheapest, budget = None, np.inf
        strained = None  # within the tolerance, but with too little room under the row limit
        misses: list[tuple[Accuracy, Estimate]] = []
        with Progress("Searching") as advance:
            for trial in count():
                pick = min(int(np.sum(predicted * correction > aim)), len(frontier) - 1)
                pick = max(int(np.sum(costs <= _TIE * costs[pick])) - 1, failed + 1)
                if pick == len(frontier) or costs[pick] > budget or (cheapest and trial >= _TRIALS):
                    break
                program = self._widened(frontier[pick], tolerance)
                error = max(program.accuracy.upper_bound, program.accuracy.row_strain * tolerance)
                correction = error / max(predicted[pick], 1e-30)
                if program.accuracy.upper_bound <= tolerance:
                    strained = strained or program
                if error <= tolerance:
                    cheapest, budget, aim = program, _SAVING * costs[pick], tolerance
                else:
                    # Repeated misses mean an error that the planner cannot see, so aim ever lower.
                    failed, aim = pick, tolerance if cheapest else aim * 0.8 ** len(misses)
                    misses.append((program.accuracy, frontier[pick]))
                advance()
        if found := cheapest or strained:
            return found
        accuracy, estimate = min(misses, key=lambda miss: miss[0].upper_bound)
        what = (
            f"no program meets the tolerance {tolerance:g}: the best, of period "
            f"{estimate.plan.grid.period}, has an error of {_stated(accuracy)}"
        )
        raise self._refusal(what, estimate, accuracy, 'use target="ideal"')

    def _widened(self, estimate: Estimate, tolerance: float) -> Candidate:
        """The plan's program, with wider ranges if it misses on account of a few samples.

        Where those clip, no finer plan would help. Ranges that pay are kept for later plans.
        """
        program = self._build(estimate, self._profiles)
        while self._calibration.real and program.accuracy.upper_bound > tolerance:
            if program.accuracy.peak < _OUTLIER * program.accuracy.samples:
                break
            profiles = {name: p.stretched(_STRETCH) for name, p in self._profiles.items()}
            wider = self._build(estimate, profiles)
            if wider.accuracy.upper_bound > _GAIN * program.accuracy.upper_bound:
                break
            program, self._profiles = wider, profiles
        return program

    def _build(self, estimate: Estimate, profiles: Mapping[str, Profile]) -> Candidate:
        evaluator, real = self._problem.evaluator, self._calibration.real
        lowering = LoihiLowering(
            self._chip, self._graph, profiles, self._fitted, real, estimate.plan
        )
        circuit = self._problem.assemble(self._graph, lowering)
        run = evaluator.simulate(circuit)
        if real and self._linear_outputs:
            circuit = centre_outputs(circuit, run(self._centring), self._linear_outputs)
        return Candidate(circuit, evaluator.measure(circuit.scores(run(self._calibration.judged))))

    def _refusal(
        self, what: str, estimate: Estimate, accuracy: Accuracy, last_way: str
    ) -> AccuracyError:
        errors = np.array(accuracy.errors)
        worst = np.argsort(-errors)[: min(3, np.sum(errors > errors.max() / 2))]
        outputs = ", ".join(f"{accuracy.parts[part]} ({errors[part]:.3g})" for part in worst)
        shares = np.stack([estimate.levels[:, worst[0]], estimate.weights[:, worst[0]]], axis=1)
        shares = shares.ravel() / max(shares.sum(), 1e-300)
        causes = ", ".join(
            f'the {("levels", "weights")[cause % 2]} of "{self._graph.layers[cause // 2].name}" '
            f"({shares[cause]:.0%})"
            for cause in np.argsort(-shares)[:3]
        )
        ways = [
            f"accept it with tolerance={1.1 * accuracy.upper_bound:.2g}",
            "set absolute_tolerance if those outputs are too small to matter",
            last_way,
        ]
        if not accuracy.real:
            ways.insert(
                0, f"give {ENOUGH} or more independent calibration samples, as bounds are loose"
            )
        return AccuracyError(
            f"{what}. The worst outputs are {outputs}; by estimate, the error comes from {causes}. "
            f"Ways on: {'; '.join(ways)}"
        )


def _stated(accuracy: Accuracy) -> str:
    judged = "samples" if accuracy.real else "points of the input range"
    margin = (
        f"{accuracy.upper_bound:.3g} with the margin for the {accuracy.samples:,} {judged} judged"
    )
    return f"{accuracy.error:.3g} ({margin})"
