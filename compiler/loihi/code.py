"""Values as firing steps, on the grid that a leaky neuron sums exactly."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from onespike.compiler.circuit import Code
from onespike.compiler.loihi.chip import LOIHI
from onespike.compiler.maps import Array, per_unit


@dataclass(frozen=True)
class Grid:
    """The levels `n = 0..T` of a period, for neurons that keep `a = 1 - leak/4096` each step.

    A spike of level `n` arrives at phase `n`, so at phase `T` it has left `a**(T - n)` of its
    weight. That is affine in the level's fraction of the range, `(a**(T - n) - a**T) / gain`.
    Late is large, and the levels lie closest at the low end.
    """

    period: int
    leak: int

    @classmethod
    def of(cls, period: int) -> Grid:
        """The grid on which half a spike is left after `T` steps.

        A stronger bend helps rectifiers a little and harms sigmoids; a weaker one, the reverse.
        """
        return cls(period, round(LOIHI.decay_one * (1 - 0.5 ** (1 / (period // 2 - 1)))))

    @property
    def top(self) -> int:
        """T, the highest level."""
        return self.period // 2 - 1

    @property
    def decay(self) -> float:
        return 1 - self.leak / LOIHI.decay_one

    @property
    def gain(self) -> float:
        return 1 - self.decay**self.top

    @cached_property
    def fractions(self) -> Array:
        return (self.decay ** np.arange(self.top, -1, -1) - self.decay**self.top) / self.gain

    def thresholds(self, copies: int) -> Array:
        """The fractions at which each copy moves up a level, `(T, copies)`.

        They are staggered, so the mean of the copies has `copies` times the resolution.
        """
        stagger = (np.arange(copies) + 0.5) / copies
        return np.asarray(self.fractions[:-1, None] + np.diff(self.fractions)[:, None] * stagger)

    def step(self, fraction: Array) -> Array:
        """The distance between levels near a fraction."""
        return -math.log(self.decay) * (fraction + self.decay**self.top / self.gain)


@dataclass(frozen=True, eq=False)
class GridCode(Code):
    """Each unit is `copies` adjacent neurons, and level `n` fires `n` steps into the window."""

    grid: Grid
    copies: int

    @cached_property
    def _per_span(self) -> Array:
        span = self.high - self.low
        return np.asarray(np.divide(1, span, out=np.zeros_like(span), where=span > 0))

    def fractions(self, values: Array) -> Array:
        """Values `(samples, units)` as fractions of their channel's range, unclipped."""
        images = values.reshape(len(values), -1, len(self.low))
        low, per_span = self.low.astype(values.dtype), self._per_span.astype(values.dtype)
        return np.asarray((images - low) * per_span).reshape(values.shape)

    @cached_property
    def _search(self) -> tuple[Array, Array, Array, Array]:
        thresholds = np.append(self.grid.thresholds(self.copies), np.inf)
        cells = 4 << len(thresholds).bit_length()  # by a power of two, fractions scale exactly
        hints = np.searchsorted(thresholds, np.arange(cells + 1) / cells, "right")
        low, per_span = self.low.astype(float), self._per_span.astype(float)
        return low, per_span, thresholds, hints.astype(np.uint32)

    def encode(self, values: Array) -> Array:
        from onespike.compiler.loihi.levels import firing_steps  # numba is slow to import

        return firing_steps(values, *self._search, self.copies, int(self.window.first))

    def decode(self, times: Array) -> Array:
        fractions = self.grid.fractions.take(times - int(self.window.first))
        sums = np.add.reduce(fractions.reshape(len(times), -1, len(self.low), self.copies), 3)
        values = self.low + (self.high - self.low) * (sums / self.copies)
        return np.asarray(values).reshape(len(times), -1)

    def unclipped(self, units: int) -> tuple[Array, Array]:
        # A unit is at an end of its range only when its last copy to get there is.
        below, above = per_unit(self.open_ends, units)[..., None]
        copy = np.arange(self.copies)
        earliest = self.window.first + (below & (copy == 0))
        latest = self.window.last - (above & (copy == self.copies - 1))
        return earliest.ravel().astype(np.int16), latest.ravel().astype(np.int16)
