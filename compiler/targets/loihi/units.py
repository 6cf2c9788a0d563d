"""A layer of units as one population: scales, whole weights and drive, proven safe."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from onespike.compiler.errors import ModelError
from onespike.compiler.ir.maps import Array, LinearMap
from onespike.compiler.targets.loihi import weights as weighing
from onespike.compiler.targets.loihi.neuron import Drive, FiringCurve, Reach
from onespike.compiler.targets.loihi.proof import is_safe
from onespike.compiler.targets.loihi.weights import Fit

_ATTEMPTS = 40


class Feed(NamedTuple):
    """One term of the layer, from fractions of its source's ranges to the layer's sums."""

    source: str
    copies: int
    fit: Fit
    delivered: Array


class Synapses(NamedTuple):
    source: str
    map: LinearMap
    exponent: int


@dataclass(frozen=True, eq=False)
class Neurons:
    """The result, with the sums `(samples, positions, channels)` that its weights really give."""

    synapses: list[Synapses]
    drive: Drive
    thresholds: Array
    sums: Array


def lower_units(
    name: str,
    feeds: Sequence[Feed],
    offset: Array,
    mean: Array,
    curve: FiringCurve,
    copies: int,
    two_digits: bool,
) -> Neurons:
    """Neurons for sums that are `offset` with all inputs at level 0, and `mean` over the samples.

    Each copy of a unit is a channel of its own, in these arguments too, with its own scale.
    """
    channels, gain, chip = offset.shape[1], curve.grid.gain, curve.chip
    # What each weight would be stored as at a scale of 1, all copies of its source together.
    maps = [f.fit.map.with_weights(-f.fit.map.weights / gain).repeated(1, copies) for f in feeds]
    vth, scale = curve.largest_scale(Reach.of(maps, channels), offset)

    limit = (chip.digit + 1) ** 2 - 1 if two_digits else chip.digit
    exponents = []
    leading = max(maps, key=lambda weights: weights.synapses)
    for feed, weights in zip(feeds, maps, strict=True):
        largest = weighing.largest_weights(weights, channels) / feed.copies
        exponent = weighing.exponent_for(
            chip, weights, scale * largest * chip.digit / limit, weights is leading
        )
        exponents.append(min(exponent, 0) if two_digits else exponent)
        scale = np.minimum(scale, limit * 2.0 ** (exponents[-1] + 1) / largest.clip(1e-30))

    for _ in range(_ATTEMPTS):
        scale = curve.snapped(vth, scale)
        synapses, sums = [], offset.ravel().astype(np.float32)
        for feed, weights, exponent in zip(feeds, maps, exponents, strict=True):
            per_step = weights.target_of_weights(scale) / 2.0 ** (exponent + 1)
            whole = feed.fit.rounded(weights.weights * per_step, limit * feed.copies)
            sums = sums + weights.with_weights(-gain * whole / per_step).apply(feed.delivered)
            stored = weighing.shared_out(weights.with_weights(whole), feed.copies)
            synapses += [Synapses(feed.source, *d) for d in weighing.digits(chip, stored, exponent)]

        sums = sums.reshape(-1, *offset.shape)
        shift = mean - sums.mean((0, 1), dtype=float)
        reach = Reach.of(
            [s.map.with_weights(s.map.weights * 2.0**s.exponent) for s in synapses], channels
        )
        drive, thresholds = curve.drive(vth, scale, reach, offset + shift)
        safe = is_safe(chip, curve.grid, drive, reach).all(0)
        if safe.all():
            return Neurons(synapses, drive, thresholds - shift, sums)
        scale = np.where(safe, scale, 0.85 * scale)
    raise ModelError(
        f'layer "{name}": no scale keeps its sums within the chip\'s '
        f"{chip.accumulator.bit_length() + 1}-bit input; check the model's weights and input range"
    )
