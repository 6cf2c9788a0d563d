"""The range of values that each channel's code should cover."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from onespike.compiler.analysis.bounds import Box, Interval, bound_sums, bound_sums_tightly
from onespike.compiler.ir.activations import IDENTITY, Activation
from onespike.compiler.ir.layers import Input, LayerGraph, Max, Units, Values
from onespike.compiler.ir.maps import Array

_RANKS = 28  # sums kept from each half of a channel's samples
_RARITIES = np.arange(0.5, 13)  # unseen sums are assumed that are exp(this) rarer than any seen,
_HEAVINESS = 0.1  # along a generalised Pareto tail of this shape
_CLIPPING = 1.5  # it counts for more than rounding, as units tend to clip on the same samples
_OPEN = 0.05  # an end is open if the network can pass it by this much of the range
_GENEROSITY = 1000  # a generous range is this many times the data's; it costs 3 of 16 digits
_BARELY = 1e-6  # a generous range's end is open if values can pass it by this much of their spread


def tail_length(descending: Array) -> Array:
    """How far each column's few largest values lie, on average, above the next one."""
    count = min(len(descending) - 1, max(4, round(len(descending) ** (1 / 3))))
    return np.asarray((descending[:count] - descending[count]).sum(0) / max(count, 1))


def widened(seen: Interval, at_least: Array | float = 0.0) -> Interval:
    """A generous range for each channel. One that never moved gets a typical channel's."""
    widths = np.maximum(seen.high - seen.low, at_least)
    typical = np.median(widths[widths > 0]) if widths.any() else abs(seen.high).max() or 1.0
    reach = (_GENEROSITY - 1) / 2 * np.where(widths > 0, widths, typical)
    return Interval(seen.low - reach, seen.high + reach)


@dataclass(frozen=True, eq=False)
class Profile:
    """What is known of a layer's sums, by channel.

    `bounds` are proven. `points` `(points, channels)` stand for the sums that data gives, with
    probabilities `weights`; they are densest in the tails, and reach past all that were seen.
    """

    activation: Activation
    bounds: Interval
    points: Array | None = None
    weights: Array | None = None

    @classmethod
    def observed(cls, activation: Activation, bounds: Interval, sums: Array) -> Profile:
        ordered = np.sort(np.ascontiguousarray(sums.T)).T
        count = len(ordered)
        edges = np.unique(np.geomspace(1, count // 2 + 1, _RANKS).astype(int)) - 1
        ranks = (edges[:-1] + edges[1:] - 1) // 2
        beyond = np.expm1(_HEAVINESS * _RARITIES[:, None]) / _HEAVINESS
        top = ordered[-1] + beyond * tail_length(ordered[::-1])
        bottom = ordered[0] - beyond * tail_length(-ordered[: count // 2 + 1])
        points = np.concatenate([bottom[::-1], ordered[ranks], ordered[-1 - ranks][::-1], top])
        half = np.concatenate([np.exp(-_RARITIES[::-1]), np.diff(edges)]) / count
        return cls(activation, bounds, points.clip(*bounds), np.concatenate([half, half[::-1]]))

    def deviation(self, function: Callable[[Array], Array] = IDENTITY) -> Array:
        """Each channel's standard deviation of `function` of its sums."""
        assert self.points is not None
        assert self.weights is not None
        values, weights = function(self.points), self.weights / self.weights.sum()
        return np.asarray(np.sqrt(weights @ (values - weights @ values) ** 2))

    def generous(self) -> tuple[Interval, Array]:
        """A range of sums far wider than the data's, within the proven bounds, and its open ends.

        It suits a code whose precision hardly depends on its range.
        """
        assert self.points is not None
        seen = Interval(self.points[len(_RARITIES)], self.points[-1 - len(_RARITIES)])

        def cut_to(cap: Interval) -> Interval:
            return Interval(np.fmax(self.bounds.low, cap.low), np.fmin(self.bounds.high, cap.high))

        # An activation that outgrows its argument, as Exp does, is cut back by its values too.
        caps = np.stack(widened(Interval(*map(self.activation, seen)), seen.high - seen.low))
        kept = self.activation.inverse(caps, *cut_to(widened(seen)))
        beyond = self.activation(np.stack(cut_to(widened(widened(seen)))))
        return Interval(*kept), abs(beyond - self.activation(kept)) > _BARELY * self.variation(True)

    def variation(self, activated: bool) -> float:
        """How much the layer's sums, or its values, vary in all; their size, if they never do."""
        assert self.points is not None
        function = self.activation if activated else IDENTITY
        deviation = np.sqrt(np.mean(self.deviation(function) ** 2))
        size = abs(function(self.points)).max()
        return float(deviation if deviation > 1e-12 * size else size or 1.0)

    def stretched(self, factor: float) -> Profile:
        """The profile of sums that lie so many times farther from their median."""
        if self.points is None:
            return self
        median = self.points[len(self.points) // 2]
        return replace(self, points=(median + factor * (self.points - median)).clip(*self.bounds))

    def choose(self, step: Callable[[Array], Array]) -> tuple[Interval, Array]:
        """The range at which clipping and rounding together do least harm, and its open ends.

        `step` gives the distance between levels near a fraction of the range, as such a fraction.
        """
        least, most = map(self.activation, self.bounds)
        if self.points is None or self.weights is None:
            return Interval(least, most), np.zeros((2, len(least)), bool)
        values, weights = self.activation(self.points), self.weights

        def harm(low: Array, high: Array) -> Array:
            clipped = values.clip(low, high)
            span = high - low
            rounding = span * step((clipped - low) / np.where(span > 0, span, 1))
            inside = (values > low) & (values < high)
            return np.asarray(
                weights @ (_CLIPPING * (values - clipped) ** 2 + inside * rounding**2 / 12)
            )

        def best(harms: list[Array], choices: Array) -> Array:
            return np.asarray(choices[np.argmin(harms, axis=0), np.arange(len(least))])

        lows, highs = np.split(values, 2)
        high = best([harm(lows[0], high) for high in highs], highs)
        low = best([harm(low, high) for low in lows], lows)

        # A unit that never moved still gets a sliver of range, so that its moving is noticed.
        scatter = self.deviation()
        sliver = 0.01 * (self.activation(scatter) - self.activation(-scatter))
        sliver = np.where(sliver + high - low > 0, sliver, np.minimum(most - least, 1e-3))
        high = np.maximum(high, np.minimum(low + sliver, most))
        low = np.minimum(low, np.maximum(high - sliver, least))
        return Interval(low, high), np.stack([low - least, most - high]) > _OPEN * (high - low)


def profile_layers(graph: LayerGraph, box: Box, data: Values | None) -> dict[str, Profile]:
    """The profile of each layer but the maxima. Without data, and for inputs, bounds are all."""
    bounds = bound_sums(graph, box) if data else bound_sums_tightly(graph, box)
    profiles = {
        layer.name: Profile(
            layer.activation if isinstance(layer, Units) else IDENTITY,
            bounds[layer.name].per_channel(layer.shape.channels),
        )
        for layer in graph.layers
        if isinstance(layer, Input | Units)
    }
    outputs = {port.layer for port in graph.outputs}
    for layer, sums, _ in graph.walk(data) if data else ():
        if isinstance(layer, Units):
            readers = graph.readers(layer.name)
            if len(readers) == 1 and isinstance(readers[0], Max) and layer.name not in outputs:
                sums = readers[0].pool(sums)  # only the winners matter
            profiles[layer.name] = Profile.observed(
                layer.activation,
                profiles[layer.name].bounds,
                sums.reshape(-1, layer.shape.channels),
            )
    return profiles
