"""Frames: the steps in which a population handles one sample, and what reaches it in them.

A reset opens each frame, so samples do not affect each other and may be simulated in any order.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from onespike.backends.cpu.dynamics import FORGETFUL, ONE, RAW, step
from onespike.compiler.errors import GraphError, MisfireError
from onespike.compiler.loihi.chip import CLOCK, LOIHI, Lif, Pulse
from onespike.compiler.maps import Array, LinearMap
from onespike.compiler.spiking import Population, Projection, SpikingGraph

LAST_STEP = 2**15 - 1  # firing steps are `int16`


class Feed(NamedTuple):
    """A projection in weight units. A spike at step `t` arrives in phase `t + shift`."""

    columns: slice  # of the source
    synapses: LinearMap
    scale: int  # the weights are this times a number of 8 bits
    shift: int
    phases: slice  # in which its spikes can arrive


@dataclass(frozen=True, eq=False)
class Frame:
    """Phase `p` is step `start + p`. In phase `pulses[k]`, the clock delivers `drive[k]`."""

    population: Population
    lif: Lif
    start: int
    period: int
    feeds: tuple[Feed, ...]
    pulses: Array
    drive: Array

    @classmethod
    def of(cls, graph: SpikingGraph, population: Population, clock: Array) -> Frame:
        name, lif, period = population.name, _lif(population), int(graph.period)
        if lif.reset_interval != period:
            raise GraphError(
                f'population "{name}" must be reset once a period, every {period} steps'
            )
        first, _ = window(population)
        start = first - (first - lif.reset_offset) % period
        if start < 1:
            raise GraphError(f'population "{name}" is not reset before its window; open that later')
        projections = graph.into(name)
        feeds = tuple(_feed(graph, p, start) for p in projections if p.source != CLOCK)
        ticks = [p for p in projections if p.source == CLOCK]
        return cls(population, lif, start, period, feeds, *_drive(graph, name, ticks, clock, start))

    @cached_property
    def bias(self) -> Array:
        return _bias(self.lif)

    @cached_property
    def listens(self) -> int:
        """The number of phases up to the last in which a feed can arrive."""
        return max((feed.phases.stop for feed in self.feeds), default=0)

    @cached_property
    def _reach(self) -> tuple[Array, Array]:
        """The sums of each neuron's positive and of its negative weights, both 0 or more."""
        up = down = np.zeros(self.population.size)
        for feed in self.feeds:
            up = up + _totals(feed.synapses, np.maximum(feed.synapses.weights, 0))
            down = down + _totals(feed.synapses, np.maximum(-feed.synapses.weights, 0))
        return up, down

    @property
    def silent(self) -> int:
        """The first phases, with no pulse, if no input can make a neuron fire in them; else 0."""
        phases, lif = int(self.pulses.min(initial=self.listens)), self.lif
        rise = RAW * self._reach[0] * _sum_of_decay(lif.du + 1, phases)
        highest = rise + self.bias.clip(0) * _sum_of_decay(lif.dv, phases)
        return phases if highest.max() <= RAW * lif.vth else 0

    @property
    def rises(self) -> int:
        """The phase from which no feed arrives, and clock and bias take no state below 0."""
        if self.bias.min() < 0:
            return self.period
        lowers = RAW * self.drive < (-self.bias if self.lif.du == FORGETFUL else 0)
        return int((self.pulses[lowers.any(1)] + 1).max(initial=self.listens))

    @cached_property
    def _extremes(self) -> tuple[float, float, float, float]:
        """Bounds, for any input, on the size of a step's input and of `u`, and on `-v` and `v`.

        They rest on this: decay only shrinks a value, and a spike only resets a positive one.
        """
        up, down = self._reach
        shared = self.pulses[:, None] < self.listens
        most = np.maximum(up, (shared * up + self.drive).max(0, initial=0))
        least = np.maximum(down, (shared * down - self.drive).max(0, initial=0))
        arriving = max(most.max(), least.max() - 1)
        memory = _sum_of_decay(self.lif.dv, self.period)
        if self.lif.du == FORGETFUL:
            held = deepest = np.zeros(1)
            for gap, pulse in zip(np.diff(self.pulses, prepend=0), self.drive, strict=True):
                held = np.maximum(held * (1 - self.lif.dv / ONE) ** gap - pulse, 0)
                deepest = np.maximum(deepest, held)
            depth = down + deepest
        else:
            most, least = up + self.drive.clip(0).sum(0), down - self.drive.clip(max=0).sum(0)
            depth = least * memory
        return (
            arriving,
            RAW * max(most.max(), least.max()),
            (RAW * depth - self.bias.clip(max=0) * memory).max() + self.period,
            (RAW * (self.lif.vth + most) + self.bias).max(),
        )

    @property
    def can_overflow(self) -> bool:
        arriving, *states = self._extremes
        return arriving > LOIHI.accumulator or max(states) > LOIHI.potential

    @property
    def widest(self) -> float:
        """A bound on the size of a raw potential that decays: one past the threshold does not."""
        return max(self._extremes[2], RAW * self.lif.vth)

    def replay(self, times: Array) -> Iterator[State]:
        """Each step in full, unhurried and unbounded, for the sources' firing steps in `times`."""
        u = v = np.zeros((len(times), self.population.size), np.int64)
        fired = v != 0
        for phase in range(self.period):
            arriving = np.zeros_like(v) + self.drive[self.pulses == phase].sum(0)
            for feed in self.feeds:
                spikes = times[:, feed.columns] == phase - feed.shift
                if spikes.any():
                    arriving += feed.synapses.apply(spikes.astype(float)).astype(np.int64)
            u, v = step(u, v, fired, RAW * arriving, self.bias, self.lif.du, self.lif.dv)
            fired = v > RAW * self.lif.vth
            yield State(self.start + phase, arriving, u, v, fired)


class State(NamedTuple):
    """A population at one step. `v` is the raw potential before a spike resets it."""

    step: int
    arriving: Array
    u: Array
    v: Array
    fired: Array

    def overflows(self) -> Iterator[tuple[Array, str]]:
        """For each of the chip's registers, the neurons that overflow it, and that in words."""
        yield (
            np.maximum(self.arriving, -1 - self.arriving) > LOIHI.accumulator,
            f"overflowed its 16-bit input accumulator at step {self.step}",
        )
        for value, word in (self.u, "current"), (self.v, "potential"):
            yield abs(value) > LOIHI.potential, f"overflowed its 24-bit {word} at step {self.step}"


def window(population: Population) -> tuple[int, int]:
    """The first and the last step at which a neuron may fire."""
    if population.window is None:
        raise GraphError(f'population "{population.name}" needs a window in which to fire')
    first, last = population.window
    if not (0 <= first <= last <= LAST_STEP and first % 1 == last % 1 == 0):
        raise GraphError(
            f'population "{population.name}" has the window {first} to {last}; the simulator '
            f"counts whole steps up to {LAST_STEP}, so a deep network needs a shorter period"
        )
    return int(first), int(last)


def run_clock(graph: SpikingGraph) -> Array:
    """The step at which each clock neuron fires, once it is seen to do so in every period."""
    clock, period = graph[CLOCK], int(graph.period)
    lif = _lif(clock)
    bias = _bias(lif)
    if lif.reset_interval or any(p.source != CLOCK for p in graph.into(CLOCK)):
        raise GraphError("the clock must run by itself, with no reset and no other input")
    loops = [(int(p.delay), _scaled(p).unrolled()) for p in graph.into(CLOCK)]
    u, v = np.zeros(clock.size, np.int64), lif.v.astype(np.int64)
    pending = np.zeros((2 + max((delay for delay, _ in loops), default=0), clock.size), np.int64)
    states, after = [], []
    fired = u != 0
    for now in range(1, 2 * period + 1):
        u, v = step(u, v, fired, RAW * pending[0], bias, lif.du, lif.dv)
        fired = v > RAW * lif.vth
        states.append((pending[0], u, v, fired))
        pending = np.concatenate([pending[1:], np.zeros_like(pending[:1])])
        for delay, loop in loops:
            active = fired[loop.sources]
            np.add.at(pending[delay], loop.targets[active], loop.weights[active])
        if now % period == 0:
            after.append(np.vstack([u, v, pending]))
    history = State(0, *map(np.array, zip(*states, strict=True)))
    spikes = history.fired.reshape(2, period, -1)
    faults = {
        "overflows": np.any([mask.any(0) for mask, _ in history.overflows()], axis=0),
        "does not fire exactly once a period": spikes[0].sum(0) != 1,
        "does not repeat itself": (spikes[0] != spikes[1]).any(0) | (after[0] != after[1]).any(0),
    }
    for cause, neurons in faults.items():
        if neurons.any():
            raise MisfireError(
                f'population "{CLOCK}", neuron {neurons.argmax()} {cause}; compile the model again'
            )
    return np.asarray(1 + spikes[0].argmax(0))


def _feed(graph: SpikingGraph, projection: Projection, start: int) -> Feed:
    source, target = graph.columns[projection.source], graph.columns[projection.target]
    if source.start >= target.start:
        raise GraphError(f"{_name(projection)} runs backwards; put each source before its targets")
    synapses, shift = _scaled(projection), 1 + int(projection.delay) - start
    first, last = (end + shift for end in window(graph[projection.source]))
    if first < 0 or last >= graph.period:
        raise MisfireError(
            f"spikes of {_name(projection)} arrive at steps {start + first} to {start + last}, "
            f"outside the target's frame of {graph.period} steps from step {start}, and would "
            "count for another sample; compile the model again"
        )
    return Feed(source, synapses, _scale(projection), shift, slice(first, last + 1))


def _drive(
    graph: SpikingGraph, name: str, projections: list[Projection], clock: Array, start: int
) -> tuple[Array, Array]:
    """The phases in which the clock reaches a population, and what each neuron then receives."""
    ticks = []
    for projection in projections:
        synapses = _scaled(projection).unrolled()
        phases = clock[synapses.sources] + 1 + int(projection.delay) - start
        if (phases >= graph.period).any():
            raise MisfireError(
                f"spikes of {_name(projection)} come too late for the first sample; "
                "compile the model again"
            )
        ticks.append((phases % int(graph.period), synapses))
    used = np.zeros(int(graph.period), bool)
    for phases, _ in ticks:
        used[phases] = True
    drive = np.zeros((used.sum(), graph[name].size), np.int32)
    for phases, synapses in ticks:
        np.add.at(drive, ((used.cumsum() - 1)[phases], synapses.targets), synapses.weights)
    return np.flatnonzero(used), drive


def _sum_of_decay(rate: int, steps: int) -> float:
    """The sum over some steps of a unit that decays at `rate`."""
    return float(((1 - rate / ONE) ** np.arange(steps)).sum())


def _totals(synapses: LinearMap, weights: Array) -> Array:
    """As `LinearMap.totals`, but with no need of scipy, which is slow to import."""
    targets = getattr(synapses, "targets", None)
    if targets is None:
        return synapses.totals(weights)
    return np.bincount(targets, weights, synapses.size[1])


def _bias(lif: Lif) -> Array:
    return np.asarray(lif.bias_mantissa.astype(np.int64) << lif.bias_exponent.astype(np.int64))


def _name(projection: Projection) -> str:
    return f'the projection from "{projection.source}" to "{projection.target}"'


def _lif(population: Population) -> Lif:
    lif, where = population.neuron, f'population "{population.name}"'
    if not isinstance(lif, Lif):
        raise GraphError(f"{where} is not of Loihi's neurons; use the backend of its own target")
    if any(
        np.shape(a) != (population.size,) for a in (lif.bias_mantissa, lif.bias_exponent, lif.v)
    ):
        raise GraphError(f"{where} needs one bias and one initial potential for each neuron")
    _require(where, "du and dv", [lif.du, lif.dv], 0, ONE - 1)
    _require(where, "vth", lif.vth, 0, LOIHI.threshold)
    _require(where, "bias mantissas", lif.bias_mantissa, ~LOIHI.bias_mantissa, LOIHI.bias_mantissa)
    _require(where, "bias exponents", lif.bias_exponent, 0, LOIHI.bias_exponent)
    return lif


def _scale(projection: Projection) -> int:
    where, pulse = _name(projection), projection.response
    if not isinstance(pulse, Pulse):
        raise GraphError(f"{where} is not of Loihi's synapses; use the backend of its own target")
    _require(where, "exponent", pulse.exponent, LOIHI.exponent_min, LOIHI.exponent_max)
    return 1 << int(pulse.exponent + 1)


def _scaled(projection: Projection) -> LinearMap:
    """The synapses with their exponent multiplied in."""
    where, synapses, scale = _name(projection), projection.synapses, _scale(projection)
    _require(where, "delay", projection.delay, 0, LOIHI.delay)
    halves = synapses.weights / np.float32(2)
    _require(where, "halved weights", halves, LOIHI.weight_min // 2, LOIHI.weight_max // 2)
    return synapses.with_weights(halves.astype(np.int32) * scale)


def _require(where: str, what: str, values: Array | list[int] | float, low: int, high: int) -> None:
    """Lava would round or clip other numbers in silence."""
    if not np.array_equal(values, np.clip(np.rint(values), low, high)):
        raise GraphError(
            f"{where}: on Loihi, the {what} must be whole and from {low} to {high}; "
            "compile the model again"
        )
