"""Compiling for Loihi: the cheapest program within a tolerance, or the best at a period."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from itertools import count

import numpy as np

from onespike.backends.cpu import Simulator
from onespike.compiler.activations import IDENTITY
from onespike.compiler.circuit import Circuit
from onespike.compiler.construction import construct
from onespike.compiler.errors import AccuracyError
from onespike.compiler.layers import LayerGraph, Units
from onespike.compiler.loihi.code import Grid
from onespike.compiler.loihi.planning import Estimate, Planner
from onespike.compiler.loihi.sensitivity import probe
from onespike.compiler.loihi.target import LoihiTarget
from onespike.compiler.ranges import Profile, profile_layers
from onespike.runtime.accuracy import USELESS, Accuracy
from onespike.runtime.compiling.evidence import ENOUGH
from onespike.runtime.compiling.examiner import Examiner
from onespike.runtime.program import Program
from onespike.runtime.progress import Progress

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
    """Builds the planner's plans, and has the examiner measure their spikes."""

    def __init__(self, graph: LayerGraph, examiner: Examiner) -> None:
        self._graph, self._examiner, self._evidence = graph, examiner, examiner.evidence
        box, data, real = self._evidence.box, self._evidence.fitted, self._evidence.real
        self._profiles = profile_layers(graph, box, data if real else None)
        grid = Grid.of(_PROBED_PERIOD)
        probed = probe(graph, self._profiles, data, grid, examiner.measure.squared_errors)
        self._planner = Planner(graph, probed)

    def at_period(self, period: int, tolerance: float | None) -> Program:
        """The program of this period, whose pass mark follows from its error."""
        estimate = self._planner.at_period(period)
        program = self._build(estimate, self._profiles)
        accuracy = self._examiner.marked(program.accuracy, _MARGIN)
        error, most = (accuracy.upper_bound, tolerance) if tolerance else (accuracy.error, USELESS)
        if error > most:
            what = f"at period {period} the error is {_stated(accuracy)}, above {most:g}"
            raise self._refusal(what, estimate, accuracy, "let the compiler choose the period")
        return replace(program, accuracy=replace(accuracy, mark=min(accuracy.mark, most)))

    def within(self, tolerance: float) -> Program:
        """The cheapest program whose error, with its margin, is at most `tolerance`.

        Each measurement corrects the planner's predictions, which then pick the next plan.
        """
        frontier = self._planner.frontier()
        costs, predicted = np.array([(estimate.cost, estimate.error) for estimate in frontier]).T
        failed, correction, aim = -1, 1.0, tolerance
        cheapest, budget = None, np.inf
        misses: list[tuple[Accuracy, Estimate]] = []
        with Progress("Searching") as advance:
            for trial in count():
                pick = min(int(np.sum(predicted * correction > aim)), len(frontier) - 1)
                pick = max(int(np.sum(costs <= _TIE * costs[pick])) - 1, failed + 1)
                if pick == len(frontier) or costs[pick] > budget or (cheapest and trial >= _TRIALS):
                    break
                program = self._widened(frontier[pick], tolerance)
                correction = program.accuracy.upper_bound / max(predicted[pick], 1e-30)
                if program.accuracy.upper_bound <= tolerance:
                    cheapest, budget, aim = program, _SAVING * costs[pick], tolerance
                else:
                    # Repeated misses mean an error that the planner cannot see, so aim ever lower.
                    failed, aim = pick, tolerance if cheapest else aim * 0.8 ** len(misses)
                    misses.append((program.accuracy, frontier[pick]))
                advance()
        if cheapest:
            return cheapest
        accuracy, estimate = min(misses, key=lambda miss: miss[0].upper_bound)
        what = (
            f"no program meets the tolerance {tolerance:g}: the best, of period "
            f"{estimate.plan.grid.period}, has an error of {_stated(accuracy)}"
        )
        raise self._refusal(what, estimate, accuracy, 'use target="ideal"')

    def _widened(self, estimate: Estimate, tolerance: float) -> Program:
        """The plan's program, with wider ranges if it misses on account of a few samples.

        Where those clip, no finer plan would help. Ranges that pay are kept for later plans.
        """
        program = self._build(estimate, self._profiles)
        while self._evidence.real and program.accuracy.upper_bound > tolerance:
            if program.accuracy.peak < _OUTLIER * program.accuracy.samples:
                break
            profiles = {name: p.stretched(_STRETCH) for name, p in self._profiles.items()}
            wider = self._build(estimate, profiles)
            if wider.accuracy.upper_bound > _GAIN * program.accuracy.upper_bound:
                break
            program, self._profiles = wider, profiles
        return program

    def _build(self, estimate: Estimate, profiles: Mapping[str, Profile]) -> Program:
        samples, real = self._evidence.fitted, self._evidence.real
        target = LoihiTarget(self._graph, profiles, samples, real, estimate.plan)
        circuit = construct(self._graph, target)
        return self._examiner.examine(self._centred(circuit) if real else circuit)

    def _centred(self, circuit: Circuit) -> Circuit:
        """The circuit with the mean error of its linear outputs taken off their codes.

        The fit does not see the potentials' truncation, which shows where outputs vary little.
        """
        samples = {name: x[:_CENTRING] for name, x in self._evidence.fitted.items()}
        given = {name: circuit.codes[name].encode(x) for name, x in samples.items()}
        times, codes = Simulator(circuit.graph).run(given), dict(circuit.codes)
        outputs = {port.layer for port in circuit.outputs}
        for layer, _, values in self._graph.walk(samples):
            if layer.name in outputs and isinstance(layer, Units) and layer.activation is IDENTITY:
                code = codes[layer.name]
                errors = code.decode(times[:, circuit.graph.columns[layer.name]]) - values
                shift = errors.reshape(-1, layer.shape.channels).mean(0)
                codes[layer.name] = replace(code, low=code.low - shift, high=code.high - shift)
        return replace(circuit, codes=codes)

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
            ways.insert(0, f"give {ENOUGH} or more calibration samples, as bounds are loose")
        return AccuracyError(
            f"{what}. The worst outputs are {outputs}; by estimate, the error comes from {causes}. "
            f"Ways on: {'; '.join(ways)}"
        )


def _stated(accuracy: Accuracy) -> str:
    margin = f"{accuracy.upper_bound:.3g} with the margin for {accuracy.samples} samples"
    return f"{accuracy.error:.3g} ({margin})"
