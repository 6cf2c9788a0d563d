"""Maass's formal model of noisy spiking neurons in continuous time.

A neuron's potential is `P(t) = Σ w·ε(t − s)` over its synapses and their earlier spikes `s`.
Without noise it fires as soon as `P(t)` reaches `Θ(t − t')`, where `t'` is its own last spike.
The sign of a weight in a map stands for the sign of the paper's response: negative is inhibitory.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from onespike.compiler.arguments import check_number
from onespike.compiler.errors import GraphError, InputError
from onespike.compiler.ir.maps import Array, Sparse, holds
from onespike.compiler.ir.spiking import Neuron, Population, Projection, Response, SpikingGraph

NOISE_KINDS = ("random", "early", "late", "mixed")
SILENCE = 40.0  # temperatures below the threshold at which the firing rate, 4e-18, counts as zero


@dataclass(frozen=True)
class Noise:
    """Bounded noise on the potential and on the threshold, and stochastic firing.

    `potential` and `threshold` bound the size of the two noises. Their `kind` is "random"
    (uniform, drawn anew every `interval`), or systematic at the bounds: all neurons pushed to fire
    "early", all "late", or "mixed", each neuron one way for a whole trial.

    At a `temperature` above zero, a neuron whose noisy potential is `D` above its noisy threshold
    fires at the rate `exp(D / temperature)`, so its chance of firing in any stretch of time goes
    from 0 to 1 with `D`.
    """

    potential: float = 0.0
    threshold: float = 0.0
    temperature: float = 0.0
    kind: str = "random"
    interval: float = 0.1

    def __post_init__(self) -> None:
        for name in ("potential", "threshold", "temperature"):
            check_number(f"the noise's {name}", getattr(self, name), zero=True)
        check_number("the noise's interval", self.interval)
        if self.kind not in NOISE_KINDS:
            raise InputError(f"no noise is of the kind {self.kind!r}; choose from {NOISE_KINDS}")

    def band(self, temperatures: float = SILENCE) -> float:
        """The distance from the threshold that both bounds and so many temperatures add up to."""
        return self.potential + self.threshold + temperatures * self.temperature

    def deciding_band(self, risk: float, duration: float, moment: float) -> float:
        """A distance from the threshold past which the potential decides, but for `risk`.

        A neuron that far below it stays silent for `duration`, and one that far above it fires
        within `moment`; each fails with a probability of at most `risk`.
        """
        silent = math.log(duration) - math.log(risk)
        prompt = math.log(-math.log(risk) / moment)
        return self.band(max(silent, prompt, 0))


NO_NOISE = Noise()


def check_noise(noise: object) -> None:
    if not isinstance(noise, Noise):
        raise InputError(f"noise is {noise!r}; give a onespike.Noise(potential=..., ...)")


@dataclass(frozen=True, eq=False)
class Piecewise(Response):
    """A response that runs straight from knot to knot, and is zero before and after them.

    `times` and `values` are `(rows, knots)`; neuron `i` receives row `i % rows`, so that a
    channel can share one. Where two knots have one time, the response jumps to the later value.
    """

    times: Array
    values: Array

    def __post_init__(self) -> None:
        times, values = self.times, self.values
        if times.ndim != 2 or times.shape != values.shape or times.size < 2 * max(len(times), 1):
            raise GraphError("a response needs two knots or more, each with a time and a value")
        if not (np.isfinite(times).all() and np.isfinite(values).all()):
            raise GraphError("a response's times and values must be finite")
        if times.min() < 0 or (np.diff(times) < 0).any():
            raise GraphError("a response's times must start at 0 or later, and never fall")
        if values[:, [0, -1]].any():
            raise GraphError("a response must start and end at the value 0")

    def check(self, projection: Projection, graph: SpikingGraph) -> None:
        arrays = self.times, self.values, projection.synapses.weights
        if graph.hardware or not all(array.dtype == np.float64 for array in arrays):
            raise GraphError(f"{projection} needs continuous time, and numbers of double precision")

    @property
    def onset(self) -> float:
        return float(self.times.min())

    @property
    def end(self) -> float:
        return float(self.times.max())

    def __call__(self, t: Array) -> Array:
        """The first row's values at the times `t` after a spike's arrival."""
        return np.asarray(np.interp(t, self.times[0], self.values[0]))


@dataclass(frozen=True, eq=False)
class Delayed(Sparse):
    """Synapses that each add a delay of their own, `delays[k]`, to their projection's."""

    delays: Array


@dataclass(frozen=True, eq=False)
class Pacemaker(Neuron):
    """Auxiliary neurons locked to the stimulus: they fire at `times`, and are free of noise."""

    times: Array

    def check(self, population: Population, graph: SpikingGraph) -> None:
        _check_neurons(population, graph, self.times)
        if graph.into(population.name):
            raise GraphError(f"{population} fires at fixed times, so no projection may lead to it")


@dataclass(frozen=True, eq=False)
class Formal(Neuron):
    """The paper's neuron, with one resting `threshold` each.

    After a spike it is silent for the absolute `refractory` period. `recovery` starts where that
    ends and is added to the threshold: the relative refractory period. The INM neuron uses the
    rest: one that `forgets` counts only the spikes fired after its own last, one that `averages`
    divides its potential by its number of synapses, and a `synchronous` one fires at whole times.
    """

    threshold: Array
    refractory: float
    recovery: Piecewise | None = None
    noise: Noise = NO_NOISE
    forgets: bool = False
    averages: bool = False
    synchronous: bool = False

    def __post_init__(self) -> None:
        check_number("the absolute refractory period", self.refractory)
        if not isinstance(self.recovery, Piecewise | None):
            raise InputError("recovery must be a response, such as piecewise([0, 5], [1, 0])")
        check_noise(self.noise)
        if (
            self.threshold.ndim != 1
            or not (np.isfinite(self.threshold) & (self.threshold > 0)).all()
        ):
            raise GraphError("thresholds must be finite and above 0, one for each neuron")

    def check(self, population: Population, graph: SpikingGraph) -> None:
        _check_neurons(population, graph, self.threshold)


def _check_neurons(population: Population, graph: SpikingGraph, numbers: Array) -> None:
    if graph.hardware or not holds(numbers, "float64", population.size):
        raise GraphError(f"{population} needs continuous time, and one number for each neuron")
