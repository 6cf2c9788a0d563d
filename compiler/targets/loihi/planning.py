"""Plans in order of cost, each spending on precision where the error comes from."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from onespike.compiler.ir.layers import Input, LayerGraph, Max, State, Units
from onespike.compiler.ir.maps import Array
from onespike.compiler.targets.loihi.code import Grid
from onespike.compiler.targets.loihi.lowering import Plan
from onespike.compiler.targets.loihi.sensitivity import Sensitivity

PERIODS = (8, 16, 32, 64, 128, 256, 512, 1024)

_COPIES = np.array([1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64])
_SYNAPSES = 2e7  # copies may grow a network to this many synapses, or to four times its own
_FAN_IN = 16_000  # and a neuron's inputs to about the axons of a Loihi 2 core
_SECOND_DIGIT = 0.8  # synapses that it adds, for each of the first digit's
_FALL = 1.85  # squared error falls with this power of the levels, as finer codes take wider ranges


@dataclass(frozen=True, eq=False)
class Estimate:
    """A plan's neuron updates plus synaptic operations, and its squared errors by layer."""

    plan: Plan
    cost: float
    levels: Array
    weights: Array

    @property
    def error(self) -> float:
        return float(np.sqrt((self.levels + self.weights).sum(0).max()))


class Planner:
    """Predicts cost and error from a state: each layer's place in `_COPIES`, then its digits."""

    def __init__(self, graph: LayerGraph, probed: Sensitivity) -> None:
        self._probed, self._layers = probed, graph.layers
        place = {layer.name: i for i, layer in enumerate(graph.layers)}
        self._owner = np.arange(len(place))  # maxima and states have their sources' copies
        for i, layer in enumerate(graph.layers):
            if isinstance(layer, Max):
                self._owner[i] = self._owner[place[layer.sources[0]]]
            elif isinstance(layer, State):
                self._owner[i] = place[layer.feedback]
        sums = [layer for layer in graph.layers if isinstance(layer, Units)]
        terms = [
            (place[s], place[layer.name], m.synapses) for layer in sums for s, m in layer.terms
        ]
        self._sources, self._targets, self._synapses = np.array(terms, int).reshape(-1, 3).T
        self._leading = np.arange(len(place))  # the source of each layer's largest term
        for source, target, _ in sorted(terms, key=lambda term: term[2]):
            self._leading[target] = source
        self._sizes = np.array([layer.shape.size for layer in graph.layers])
        self._stepped = np.array([not isinstance(layer, Input) for layer in graph.layers])
        self._hidden = np.isin(np.arange(len(place)), self._owner[self._sources]) & self._stepped

    def frontier(self) -> list[Estimate]:
        """Over all periods, the plans that no cheaper one matches, cheapest first."""
        frontier: list[Estimate] = []
        estimates = (e for period in PERIODS for e in self._path(period, hidden_copies=True))
        for estimate in sorted(estimates, key=lambda e: e.cost):
            if not frontier or estimate.error < 0.98 * frontier[-1].error:
                frontier.append(estimate)
        return frontier

    def at_period(self, period: int) -> Estimate:
        """One neuron for each hidden unit, and whatever else pays about as well as a period."""
        path = self._path(period, hidden_copies=False)
        return min(path, key=lambda estimate: estimate.error**2 * estimate.cost)

    def _path(self, period: int, hidden_copies: bool) -> Iterator[Estimate]:
        """From the plainest plan on, keep taking the steps that gain most for their cost."""
        grid, count = Grid.of(period), len(self._layers)
        most = np.where(self._hidden & (not hidden_copies), 0, len(_COPIES) - 1)
        most = np.concatenate([most, np.ones(count, int)])
        state, moves = np.zeros(2 * count, int), np.eye(2 * count, dtype=int)
        while True:
            yield self._estimate(grid, state)
            states = np.vstack([state, np.minimum(state + moves, most)])
            costs, allowed = self._costs(period, states)
            levels, weights = self._shares(grid, states)
            errors = levels @ self._probed.levels + weights @ self._probed.weights
            badness = np.log(np.linalg.norm(errors, 4, axis=1) + 1e-300)
            gains = (badness[0] - badness[1:]) * allowed[1:]
            if gains.max() < 0.01 / count:
                return
            worth = gains / (costs[1:] - costs[0]).clip(1)
            state = state + (worth >= 0.9 * worth.max())

    def _copies_and_digits(self, states: Array) -> tuple[Array, Array]:
        places, digits = np.split(states, 2, axis=1)
        return _COPIES[places[:, self._owner]], digits

    def _costs(self, period: int, states: Array) -> tuple[Array, Array]:
        """Each state's cost, and whether it is within the limits."""
        copies, digits = self._copies_and_digits(states)
        read = (
            self._synapses
            * copies[:, self._sources]
            * (1 + _SECOND_DIGIT * digits[:, self._targets])
        )
        synapses = (read * copies[:, self._targets]).sum(1)
        fan_in = read / self._sizes[self._targets]
        allowed = ((fan_in <= _FAN_IN) | (read == self._synapses)).all(1)
        allowed &= synapses <= max(_SYNAPSES, 4 * self._synapses.sum())
        return synapses + period * (period + copies @ (self._sizes * self._stepped)), allowed

    def _shares(self, grid: Grid, states: Array) -> tuple[Array, Array]:
        """How much of each layer's probed errors each state leaves."""
        copies, digits = self._copies_and_digits(states)
        levels = (self._probed.grid.top / (grid.top * copies)) ** _FALL
        return levels, np.maximum((1 - digits) / copies[:, self._leading] ** 2, self._probed.floor)

    def _estimate(self, grid: Grid, state: Array) -> Estimate:
        (copies,), (digits,) = self._copies_and_digits(state[None])
        (levels,), (weights,) = self._shares(grid, state[None])
        names = [layer.name for layer in self._layers]
        plan = Plan(
            grid,
            {name: int(k) for name, k in zip(names, copies, strict=True)},
            frozenset(name for name, second in zip(names, digits, strict=True) if second),
        )
        return Estimate(
            plan,
            float(self._costs(grid.period, state[None])[0][0]),
            levels[:, None] * self._probed.levels,
            weights[:, None] * self._probed.weights,
        )
