"""The loihi target, as the pipeline sees it."""

from __future__ import annotations

from onespike.compiler.errors import InputError
from onespike.compiler.ir.spiking import SpikingGraph
from onespike.compiler.targets.hardware import Chip
from onespike.compiler.targets.loihi.cost import Cost, check_fit
from onespike.compiler.targets.loihi.planning import PERIODS
from onespike.compiler.targets.loihi.proof import prove_one_spike
from onespike.compiler.targets.loihi.search import Search
from onespike.compiler.targets.options import Options
from onespike.compiler.targets.target import Candidate, Problem, Target


class Loihi(Target):
    name = "loihi"
    options = frozenset({"period"})
    tolerance = 0.05
    hardware = Chip()
    stepped = True

    def check_options(self, options: Options) -> None:
        if options.period is not None and options.period not in PERIODS:
            raise InputError(
                f"period is {options.period!r}, but the chip resets its neurons at a power of two; "
                f"choose one of {', '.join(map(str, PERIODS))}"
            )

    def search(self, problem: Problem) -> Candidate:
        search, period = Search(problem), problem.options.period
        return search.within_tolerance() if period is None else search.at_period(int(period))

    def prove(self, graph: SpikingGraph) -> None:
        check_fit(graph)
        prove_one_spike(graph)

    def cost(self, graph: SpikingGraph) -> Cost:
        return Cost.of(graph)


LOIHI = Loihi()
