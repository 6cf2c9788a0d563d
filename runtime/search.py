"""Compiling for Loihi: the cheapest program within a tolerance, or the best at a period."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from onespike.compiler.construction import construct
from onespike.compiler.errors import AccuracyError
from onespike.compiler.layers import LayerGraph
from onespike.compiler.loihi.code import Grid
from onespike.compiler.loihi.noise import probe_noise
from onespike.compiler.loihi.planning import Estimate, Planner, choose_bend
from onespike.compiler.loihi.target import LoihiTarget
from onespike.compiler.ranges import profile_layers
from onespike.runtime.accuracy import Accuracy
from onespike.runtime.evidence import ENOUGH
from onespike.runtime.examiner import Examiner
from onespike.runtime.program import Program
from onespike.runtime.progress import Progress
import os

_USELESS = 0.5  # a period's error may pass this only if a tolerance allows it
_PROBED_PERIOD = 128
_TRIALS = 6  # programs that are built and measured, at most, once one has passed
_SAVING = 0.95  # a further trial must promise to cost less than this share of the best so far
_MARGIN = (
    1.2  # of a period's pass mark over the error's upper bound, for data that differs a little
)


class Search:
    def __init__(self, graph: LayerGraph, examiner: Examiner) -> None:
        self._graph, self._examiner, self._evidence = graph, examiner, examiner.evidence
        data = self._evidence.fitted
        self._profiles = profile_layers(
            graph, self._evidence.box, data if self._evidence.real else None
        )
        bend = float(os.environ.get("BEND", 0)) or choose_bend(graph)
        grid = Grid.bent(_PROBED_PERIOD, bend)
        noise = probe_noise(graph, self._profiles, data, grid, examiner.measure.squared_errors)
        self._planner = Planner(graph, noise, bend)

    def at_period(self, period: int, tolerance: float | None) -> Program:
        """The program of this period, whose pass mark follows from its error."""
        estimate = self._planner.at_period(period)
        program = self._build(estimate)
        accuracy = self._examiner.marked(program.accuracy, _MARGIN)
        most = _USELESS if tolerance is None else tolerance
        if accuracy.upper_bound > most:
            what = f"at period {period} the error is {_stated(accuracy)}, above {most:g}"
            raise self._refusal(what, estimate, accuracy, "let the compiler choose the period")
        return replace(program, accuracy=replace(accuracy, mark=min(accuracy.mark, most)))

    def within(self, tolerance: float) -> Program:
        """The cheapest program whose error, with its margin, is at most `tolerance`.

        Each measurement corrects the planner's predictions, which then pick the next plan.
        """
        frontier = self._planner.frontier()
        predicted = np.array([estimate.error for estimate in frontier])
        failed, passed, correction = -1, len(frontier), 1.0
        cheapest, misses = None, []
        with Progress("Searching") as advance:
            while passed - failed > 1 and not (cheapest and len(misses) >= _TRIALS):
                # Repeated misses mean an error that the planner cannot see, so aim ever lower.
                aim = tolerance * (1 if cheapest else 0.9 ** (2 ** len(misses) // 2 - bool(misses)))
                pick = int(
                    np.clip(np.sum(predicted * correction > aim), failed + 1, len(frontier) - 1)
                )
                if cheapest and (
                    pick >= passed or frontier[pick].cost > _SAVING * frontier[passed].cost
                ):
                    break
                program = self._build(frontier[pick])
                correction = program.accuracy.upper_bound / max(predicted[pick], 1e-30)
                if program.accuracy.upper_bound <= tolerance:
                    passed, cheapest = pick, program
                else:
                    failed = pick
                    misses.append((program.accuracy, frontier[pick]))
                advance()
        if cheapest:
            return cheapest
        accuracy, estimate = min(misses, key=lambda miss: miss[0].upper_bound)
        asked = (
            f"no program meets the tolerance {tolerance:g}: the best, of period "
            f"{estimate.plan.grid.period}, has an error of {_stated(accuracy)}"
        )
        raise self._refusal(asked, estimate, accuracy, 'use target="ideal"')

    def _build(self, estimate: Estimate) -> Program:
        evidence = self._evidence
        target = LoihiTarget(
            self._graph, self._profiles, evidence.fitted, evidence.real, estimate.plan
        )
        program = self._examiner.examine(construct(self._graph, target))
        if os.environ.get("V"):
            print(
                "  ",
                estimate.plan.grid,
                list(estimate.plan.copies.values()),
                len(estimate.plan.two_digits),
                f"cost {estimate.cost:.3g} pred {estimate.error:.4f} got {program.accuracy.error:.4f} {program.accuracy.upper_bound:.4f}",
            )
        return program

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
                0, f"give calibration data, {ENOUGH} samples or more, as bounds alone are loose"
            )
        return AccuracyError(
            f"{what}. The worst outputs are {outputs}; by estimate, the error comes from {causes}. "
            f"Ways on: {'; '.join(ways)}"
        )


def _stated(accuracy: Accuracy) -> str:
    margin = f"{accuracy.upper_bound:.3g} with the margin for {accuracy.samples} samples"
    return f"{accuracy.error:.3g} ({margin})"
