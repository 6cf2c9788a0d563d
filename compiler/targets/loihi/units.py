"""A layer of units as one population: scales, whole weights and drive, proven safe."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np

from onespike.compiler.errors import ModelError
from onespike.compiler.ir.maps import Array, LinearMap
from onespike.compiler.targets.loihi import weights as weighing
from onespike.compiler.targets.loihi.fitting import Fit
from onespike.compiler.targets.loihi.neuron import Drive, FiringCurve, Reach
from onespike.compiler.targets.loihi.proof import is_safe

_ATTEMPTS = 40
# The weight units that a level should span, as the clock's pulses are whole. At about 1, a
# published separable network had twice the error that its levels explain.
_UNITS_PER_LEVEL = 4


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
    """The result, with the sums `(samples, neurons)` that its weights really give."""

    synapses: list[Synapses]
    drive: Drive
    thresholds: Array
    sums: Array


def lower_units(
    name: str,
    feeds: Sequence[Feed],
    mean: Array,
    curve: FiringCurve,
    copies: int,
    two_digits: bool,
) -> Neurons:
    """Neurons whose sums have this `mean`, `(positions, channels)`, over the samples.

    Each copy of a unit is a channel of its own, in these arguments too, with its own scale.
    """
    channels, gain, chip = mean.shape[1], curve.grid.gain, curve.chip
    # What each weight would be stored as at a scale of 1, all copies of its source together.
    maps = [f.fit.map.with_weights(-f.fit.map.weights / gain).repeated(1, copies) for f in feeds]
    typical = [feed.delivered.mean(0, dtype=float)[None] for feed in feeds]
    offset = mean + gain * _summed(maps, typical).reshape(mean.shape)  # with all inputs at level 0
    vth, scale = curve.largest_scale(Reach.of(maps, channels), offset)

    limit = (chip.digit + 1) ** 2 - 1 if two_digits else chip.digit
    level = np.ptp(curve.thresholds, axis=0) / curve.grid.top / copies
    exponents, spare = [], np.log2(max(np.median(scale * level) / _UNITS_PER_LEVEL, 1))
    leading = max(maps, key=lambda weights: weights.synapses)
    for feed, weights in zip(feeds, maps, strict=True):
        largest = weighing.largest_weights(weights, channels) / feed.copies
        exponent = weighing.exponent_for(
            chip, weights, scale * largest * chip.digit / limit, weights is leading, spare
        )
        exponents.append(min(exponent, 0) if two_digits else exponent)
        scale = np.minimum(scale, limit * 2.0 ** (exponents[-1] + 1) / largest.clip(1e-30))

    for _ in range(_ATTEMPTS):
        scale = curve.snapped(vth, scale)
        synapses, effective = [], []
        for feed, weights, exponent in zip(feeds, maps, exponents, strict=True):
            per_step = weights.target_of_weights(scale) / 2.0 ** (exponent + 1)
            whole = feed.fit.rounded(weights.weights * per_step, limit * feed.copies)
            effective.append(weights.with_weights(-gain * whole / per_step))
            stored = weighing.shared_out(weights.with_weights(whole), feed.copies)
            synapses += [Synapses(feed.source, *d) for d in weighing.digits(chip, stored, exponent)]

        offset = mean - _summed(effective, typical).reshape(mean.shape)
        reach = Reach.of(
            [s.map.with_weights(s.map.weights * 2.0**s.exponent) for s in synapses], channels
        )
        drive, thresholds, offset = curve.drive(vth, scale, reach, offset)
        safe = is_safe(chip, curve.grid, drive, reach).all(0)
        if safe.all():
            sums = _summed(effective, [feed.delivered for feed in feeds])
            return Neurons(synapses, drive, thresholds, sums + offset.ravel().astype(sums.dtype))
        scale = np.where(safe, scale, 0.85 * scale)
    raise ModelError(
        f'layer "{name}": no scale keeps its sums within the chip\'s '
        f"{chip.accumulator.bit_length() + 1}-bit input; check the model's weights and input range"
    )


def _summed(maps: Sequence[LinearMap], inputs: Sequence[Array]) -> Array:
    return reduce(np.add, (weights.apply(x) for weights, x in zip(maps, inputs, strict=True)))
