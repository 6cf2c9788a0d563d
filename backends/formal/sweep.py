"""The general method: follow each neuron's potential from event to event.

Between two knots of the responses under way the potential is straight, so a crossing of the
threshold is solved for exactly. A sample's spikes lie in one row, where neuron `n` owns the
places from `places[n]` to `places[n + 1]`; those not used hold infinity.
"""

from __future__ import annotations

import heapq
import math
from typing import NamedTuple

from onespike.backends.formal.firing import Rule, branch, crossing, jit, patience_of
from onespike.compiler.maps import Array

# A response under way: the time of its next knot, that knot, its last knot, the time of its
# spike's arrival, its weight, and its part of the potential's slope.
Event = tuple[float, int, int, float, float, float]


class Wiring(NamedTuple):
    """A population's synapses: neuron `n` has those from `firsts[n]` to `firsts[n + 1]`.

    Shape `s` has the knots from `knots[s]` to `knots[s + 1]`. Shape 0 is the neurons' recovery.
    """

    thresholds: Array
    firsts: Array
    sources: Array
    weights: Array
    delays: Array
    shapes: Array
    knots: Array
    times: Array
    values: Array


@jit
def _after(array: Array, low: int, high: int, shift: float, t: float) -> int:
    """The first index from `low` to `high` whose element, shifted, comes after `t`."""
    while low < high:
        middle = (low + high) // 2
        if array[middle] + shift > t:
            high = middle
        else:
            low = middle + 1
    return low


@jit
def _begin(
    events: list[Event], wiring: Wiring, shape: int, arrival: float, weight: float, t: float
) -> tuple[float, float]:
    """Queue a response as it stands at `t`, and give its value and its slope there."""
    times, values = wiring.times, wiring.values
    first, end = wiring.knots[shape], wiring.knots[shape + 1]
    knot = _after(times, first, end, arrival, t)
    if knot == end:
        return 0.0, 0.0
    value = slope = 0.0
    if knot > first:
        since = arrival + times[knot - 1]
        slope = weight * (values[knot] - values[knot - 1]) / (arrival + times[knot] - since)
        value = weight * values[knot - 1] + slope * (t - since)
    heapq.heappush(events, (arrival + times[knot], knot, end - 1, arrival, weight, slope))
    return value, slope


@jit
def _pass_knot(events: list[Event], wiring: Wiring) -> tuple[float, float]:
    """Take the next event, and give the jump that it makes in the potential and in its slope."""
    times, values = wiring.times, wiring.values
    t, knot, last, arrival, weight, before = heapq.heappop(events)
    left = knot
    while left < last and arrival + times[left + 1] <= t:
        left += 1
    slope = 0.0
    if left < last:
        # From the rounded times, so that the steepest piece still ends at its knot's value.
        until = arrival + times[left + 1]
        slope = weight * (values[left + 1] - values[left]) / (until - t)
        heapq.heappush(events, (until, left + 1, last, arrival, weight, slope))
    return weight * (values[left] - values[knot]), slope - before


@jit
def sweep(
    wiring: Wiring,
    rule: Rule,
    keys: Array,
    first_neuron: int,
    spikes: Array,
    places: Array,
    own: int,
    fired: Array,
    patience: Array,
    start: float,
    stop: float,
) -> bool:
    """Advance a population from `start` to `stop` in every sample; False if places ran out.

    `keys` are the samples' random streams. The population starts at `first_neuron` in the graph
    and at `own` in `places`. `fired` counts its spikes; `patience` is negative until drawn.
    """
    thresholds, firsts, sources, weights, delays, shapes, knots, times, _ = wiring
    events = [(0.0, 0, 0, 0.0, 0.0, 0.0)]
    for sample in range(len(spikes)):
        row = spikes[sample]
        for neuron in range(len(thresholds)):
            key = branch(keys[sample], first_neuron + neuron)
            while True:
                count = fired[sample, neuron]
                place = places[own + neuron] + count
                last = row[place - 1] if count else -math.inf
                t = max(start, last + rule.refractory)
                if t >= stop:
                    break
                events.clear()
                potential, slope = _begin(events, wiring, 0, last + rule.refractory, -1.0, t)
                for synapse in range(firsts[neuron], firsts[neuron + 1]):
                    shape, delay = shapes[synapse], delays[synapse]
                    low, high = places[sources[synapse]], places[sources[synapse] + 1]
                    low = _after(row, low, high, delay + times[knots[shape + 1] - 1], t)
                    if rule.forgets:
                        low = _after(row, low, high, 0.0, last)
                    while low < high and row[low] + delay < stop:
                        value, trend = _begin(
                            events, wiring, shape, row[low] + delay, weights[synapse], t
                        )
                        potential, slope, low = potential + value, slope + trend, low + 1
                left = patience[sample, neuron]
                if left < 0:
                    left = patience_of(rule, key, count)
                while True:
                    until = min(events[0][0], stop) if len(events) else stop
                    spike, left = crossing(
                        rule, key, left, t, until, potential - thresholds[neuron], slope
                    )
                    if spike < stop or until == stop:
                        break
                    jump, bend = _pass_knot(events, wiring)
                    potential += slope * (until - t) + jump
                    slope, t = slope + bend, until
                if spike >= stop:
                    patience[sample, neuron] = left
                    break
                if place == places[own + neuron + 1]:
                    return False
                row[place] = spike
                fired[sample, neuron], patience[sample, neuron] = count + 1, -1.0
    return True
