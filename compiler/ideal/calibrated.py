"""Scales from samples: generous ranges, and a precision relative to how much each layer varies."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from onespike.compiler.activations import Activation
from onespike.compiler.bounds import Interval, bound_sums
from onespike.compiler.ideal.curves import Curve
from onespike.compiler.ideal.model import Noise
from onespike.compiler.ideal.target import Design
from onespike.compiler.layers import LayerGraph, Units, Values
from onespike.compiler.maps import Array

GENEROSITY = 1000  # times the range that the samples showed; it costs three of sixteen digits
_OPEN = 1e-6  # an end is open if values can pass it by this much of their variation


class Survey(NamedTuple):
    """A layer's range of sums by channel, and the standard deviations of its sums and values."""

    activation: Activation
    sums: Interval
    open_ends: Array
    sums_vary: float
    values_vary: float

    def design(self, precision: float, noise: Noise) -> Design:
        curve = Curve.following(self.activation, self.sums, precision * self.values_vary, precision)
        return Design(curve, noise.band() / (precision * self.sums_vary) or 1.0, self.open_ends)


def widened(seen: Interval, at_least: Array | float = 0.0) -> Interval:
    """A generous range for each channel. One that never moved gets a typical channel's."""
    widths = np.maximum(seen.high - seen.low, at_least)
    typical = np.median(widths[widths > 0]) if widths.any() else abs(seen.high).max() or 1.0
    reach = (GENEROSITY - 1) / 2 * np.where(widths > 0, widths, typical)
    return Interval(seen.low - reach, seen.high + reach)


def survey(graph: LayerGraph, box: Mapping[str, Interval], data: Values) -> dict[str, Survey]:
    """Proven bounds over the box of input units, cut back where they far outreach the samples."""
    bounds = bound_sums(graph, box)
    return {
        layer.name: _survey(layer, bounds[layer.name], sums, values)
        for layer, sums, values in graph.walk(data)
        if isinstance(layer, Units)
    }


def _survey(layer: Units, bounds: Interval, sums: Array, values: Array) -> Survey:
    activation = layer.activation
    proven, seen, gave = (
        Interval(low.astype(float), high.astype(float)).per_channel(layer.shape.channels)
        for low, high in (bounds, (sums.min(0), sums.max(0)), (values.min(0), values.max(0)))
    )

    def cut_to(cap: Interval) -> Interval:
        return Interval(np.fmax(proven.low, cap.low), np.fmin(proven.high, cap.high))

    # An activation that outgrows its argument, as Exp does, is cut back by its values too.
    caps = np.stack(widened(gave, at_least=seen.high - seen.low))
    kept = activation.inverse(caps, *cut_to(widened(seen)))
    beyond = activation(np.stack(cut_to(widened(widened(seen)))))
    open_ends = abs(beyond - activation(kept)) > _OPEN * _variation(values)
    return Survey(activation, Interval(*kept), open_ends, _variation(sums), _variation(values))


def _variation(samples: Array) -> float:
    return float(np.sqrt(samples.var(0, dtype=float).mean()) or abs(samples).max() or 1.0)
