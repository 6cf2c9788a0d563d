"""Proven bounds on every unit's sum, over a box of inputs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from onespike.compiler.layers import LayerGraph, Max, Units
from onespike.compiler.maps import Array


class Interval(NamedTuple):
    low: Array
    high: Array

    def per_channel(self, channels: int) -> Interval:
        """The hull of each channel's units."""
        return Interval(
            self.low.reshape(-1, channels).min(0), self.high.reshape(-1, channels).max(0)
        )


def bound_sums(graph: LayerGraph, box: Mapping[str, Interval]) -> dict[str, Interval]:
    """Bounds on each layer's sums (an input's or a max's values), given each input unit's."""
    sums, values = dict(box), dict(box)
    for layer in graph.layers:
        if isinstance(layer, Units):
            middle, radius = layer.bias.astype(float), np.zeros(layer.shape.size)
            for source, weights in layer.terms:
                low, high = values[source]
                middle += weights.apply((high + low)[None] / 2)[0]
                radius += weights.with_weights(abs(weights.weights)).apply((high - low)[None] / 2)[
                    0
                ]
            sums[layer.name] = Interval(middle - radius, middle + radius)
            values[layer.name] = Interval(*map(layer.activate, sums[layer.name]))
        elif isinstance(layer, Max):
            pooled = layer.pool(np.stack(values[layer.sources[0]]))
            sums[layer.name] = values[layer.name] = Interval(*pooled)
    return sums
