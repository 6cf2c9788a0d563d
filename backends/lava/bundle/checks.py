"""The self-test's networks: one for each thing that only a chip can confirm, as tiny as can be."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from onespike.backends.lava.bundle.adapters import Table

_RAW = 64  # raw potential for each unit of weight


class Trial:
    """A network in the bundle's own form, and the `raster` of `(steps, lines)` that it is sent.

    Population 0 is the input. Lava is stopped and resumed after every `burst` steps.
    """

    def __init__(self, bundle: Table) -> None:
        self.bundle, self.random, self.burst = bundle, np.random.default_rng(0), 1 << 30
        limits = {key: bundle[key] for key in ("adapters", "adapter_lines")}
        self.network: dict[str, Any] = {"period": 1, "populations": [], "projections": [], **limits}
        self.arrays: dict[str, Any] = {}

    def send(self, steps: int, *shape: int, rate: float = 0.3) -> None:
        self.raster = self.random.random((steps, math.prod(shape))) < rate
        self._add(shape, None)

    def neurons(self, *shape: int, **given: Any) -> int:
        """By default they forget their input's current at once, and never leak."""
        index, size = len(self.network["populations"]), math.prod(shape)
        for key in "bias_mant", "bias_exp", "v":
            self.arrays[f"population{index}.{key}"] = np.zeros(size, np.int32) + given.pop(key, 0)
        self._add(shape, {"du": 4095, "dv": 0, "vth": 1, **given})
        return index

    def _add(self, shape: tuple[int, ...], neuron: Table | None) -> None:
        population = {"size": math.prod(shape), "shape": shape, "neuron": neuron, "recorded": True}
        self.network["populations"].append(population)

    def connect(self, source: int, target: int, weights: Any, **how: Any) -> None:
        """`weights` are `(targets, sources)`, or with `conv` a kernel."""
        parts = {"kernel" if "conv" in how else "matrix": weights}
        if how.pop("sparse", False):
            targets, sources = np.nonzero(weights)
            parts = {"weights": weights[targets, sources], "targets": targets, "sources": sources}
        index = len(self.network["projections"])
        self.arrays |= {f"projection{index}.{key}": values for key, values in parts.items()}
        plain = {"source": source, "target": target, "exponent": 0, "delay": 0, "conv": None}
        self.network["projections"].append(plain | how)

    def weights(self, largest: int, *shape: int) -> Any:
        """Even, and more often positive, so that the neurons fire."""
        return 2 * self.random.integers(-largest // 4, largest // 2 + 1, shape, np.int32)


def _repeat(lines: int) -> Any:
    return 2 * np.eye(lines, dtype=np.int32)


def _adapters(trial: Trial) -> None:
    lines = trial.bundle["adapter_inputs"] + 8  # so that two adapters lead in
    trial.send(6, lines)
    trial.raster[:2] = True
    trial.connect(0, trial.neurons(lines), _repeat(lines), sparse=True)


def _arithmetic(trial: Trial) -> None:
    """Under so low a threshold, one raw unit of error soon moves a spike."""
    trial.send(40, 4)
    biases = trial.random.integers(-40, 40, 256)
    fine = trial.neurons(256, du=1500, dv=700, vth=3, bias_mant=biases)
    trial.connect(0, fine, trial.weights(4, 256, 4))
    trial.connect(0, trial.neurons(32, dv=100, vth=40_000), trial.weights(254, 32, 4), exponent=5)


def _biases(trial: Trial) -> None:
    trial.send(24, 1)
    mantissas, exponents = trial.random.integers(2048, 4096, 256), np.arange(256) % 5 + 3
    biased = trial.neurons(256, dv=200, vth=8000, bias_mant=mantissas, bias_exp=exponents)
    trial.connect(0, biased, trial.weights(254, 256, 1))


def _resets(trial: Trial, period: int = 0) -> None:
    """Each neuron climbs at its own rate, and the resets cut its climb short."""
    period = trial.network["period"] = period or trial.bundle["period"]
    trial.send(period + 12, 1)
    for offset in 1, period // 2 + 1:
        rates = np.arange(1, 33)
        own = {"reset_interval": period, "reset_offset": offset, "bias_mant": _RAW * rates}
        trial.connect(0, trial.neurons(32, vth=40, **own), trial.weights(8, 32, 1))


def _resuming(trial: Trial) -> None:
    _resets(trial, 8)
    trial.burst = 3


def _delays(trial: Trial) -> None:
    trial.send(68, 4)
    for how in {}, {"sparse": True}, {"delay": 1}, {"delay": 62}:
        trial.connect(0, trial.neurons(4), _repeat(4), **how)


def _weights(trial: Trial, exponents: tuple[int, ...] = (0, 6)) -> None:
    """Each weight has two neurons: its input lifts one to the threshold, and one just past it."""
    trial.send(6, 2, rate=0)
    trial.raster[[0, 1, 2], [0, 1, 1]] = True
    weights = np.column_stack([np.arange(-256, 256, 2).repeat(2), np.full(512, 254)])
    for exponent in exponents:
        lifted = ((weights @ [1, 2]) * _RAW * 2.0**exponent).astype(np.int32)
        twins = trial.neurons(512, v=_RAW - lifted + np.arange(512) % 2)
        trial.connect(0, twins, weights.astype(np.int32), exponent=exponent)


def _exponents(trial: Trial) -> None:
    _weights(trial, (-1, 7))


def _sums(trial: Trial) -> None:
    trial.send(16, 8)
    summing = trial.neurons(64, vth=1500)
    for how in {"exponent": 0}, {"exponent": 2, "sparse": True}, {"exponent": 1, "sparse": True}:
        trial.connect(0, summing, trial.weights(254, 64, 8), **how)


def _conv(trial: Trial, kernel: Any = (3, 3), stride: Any = (2, 1), padding: Any = (1, 1)) -> int:
    trial.send(8, 9, 8, 2)
    sides = (np.array([9, 8]) + 2 * np.array(padding) - kernel) // stride + 1
    target = trial.neurons(*map(int, sides), 3, vth=600)
    conv = {"stride": stride, "padding": padding}
    trial.connect(0, target, trial.weights(254, *kernel, 3, 2), conv=conv)
    return target


def _conv_beside_sparse(trial: Trial) -> None:
    target = _conv(trial)
    weights = trial.weights(30, trial.network["populations"][target]["size"], 9 * 8 * 2)
    trial.connect(0, target, weights * (trial.random.random(weights.shape) < 0.2), sparse=True)


def _conv_shapes(trial: Trial) -> None:
    _conv(trial, (7, 4), (3, 7), (3, 2))


def _cores(trial: Trial) -> None:
    """More synapses than a core holds, and more neurons than an adapter reads."""
    trial.send(6, 64)
    size = trial.bundle["adapter_lines"] + 8
    trial.connect(0, trial.neurons(size, vth=1500), trial.weights(254, size, 64))


class Check(NamedTuple):
    """It is tried only if the check that it `needs` holds. `way_on` is for when it fails."""

    claim: str
    build: Callable[[Trial], object]
    way_on: str = "no option avoids this"
    needs: str = "adapters"


_WRITE_OUT = "--write-out avoids this, with more cores"

CHECKS = {
    "adapters": Check("adapters lose no spike, and each kind has one latency", _adapters),
    "arithmetic": Check("neurons leak and fire as on the CPU, bit for bit", _arithmetic),
    "biases": Check(
        "biases of up to 19 bits are kept",
        _biases,
        "compile with a longer --period: each doubling about halves the biases",
    ),
    "resets": Check(
        "resets fall on the same steps as on the CPU, at this network's period",
        _resets,
        "compile with a shorter --period, and test that bundle",
    ),
    "resuming": Check("a run resumes with its count of steps intact", _resuming, needs="resets"),
    "delays": Check("synapses take one step, and their delay of up to 62", _delays),
    "weights": Check("even weights from -256 to 254 are kept", _weights),
    "exponents": Check(
        "weight exponents -1 and 7 are kept",
        _exponents,
        "--plain-exponents avoids this, with more synapses",
        "weights",
    ),
    "sums": Check("projections of different exponents add up", _sums, needs="weights"),
    "conv": Check("Conv is exact, with reshaped ports at its ends", _conv, _WRITE_OUT),
    "conv beside sparse": Check(
        "Conv and Sparse may feed one population", _conv_beside_sparse, _WRITE_OUT, "conv"
    ),
    "conv shapes": Check(
        "Conv takes kernels and strides of up to 7", _conv_shapes, _WRITE_OUT, "conv"
    ),
    "cores": Check("a population may span cores and adapters", _cores),
}
