"""Error against the source model: its measure, and what a number of samples can show of it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from onespike.compiler.maps import Array
from onespike.compiler.ports import OutputPort

Scores = Mapping[str, Array]  # by output, `(samples, elements)`

USELESS = 0.5  # an error may pass this only if a tolerance allows it

_FEW = 32  # up to this many elements of an output are judged one by one
_FLOAT_NOISE = 1e-6  # of an output's size; the source's own answer is no better than this
_GAUSSIAN_VARIATION, _GAUSSIAN_PEAK = 1.4, 12.0  # of the squares of a normal error


@dataclass(frozen=True, eq=False)
class Tally:
    """Sums over samples, which add up across chunks. All are relative to the spreads."""

    samples: int
    errors: Array  # squared errors, for each part that is judged
    values: Array  # the source's scores, for each element
    squares: Array  # and their squares

    def __add__(self, other: Tally) -> Tally:
        return Tally(
            self.samples + other.samples,
            self.errors + other.errors,
            self.values + other.values,
            self.squares + other.squares,
        )

    @property
    def error(self) -> float:
        return float(np.sqrt(self.errors.max() / self.samples))


@dataclass(frozen=True, eq=False)
class Accuracy:
    """A program's pass mark, and the error that it had when it was compiled.

    Error is the RMS difference from the source over the RMS spread of the source's outputs, for
    the worst part. `spreads` hold one value for each part of an output: an element, or the whole.
    `variation` and `peak` are the standard deviation and the largest of the samples' squared
    errors, over their mean.
    """

    spreads: Mapping[str, Array]
    mark: float
    real: bool  # whether the samples were calibration data, or points of the input range
    samples: int = 0
    errors: tuple[float, ...] = ()  # of each part
    variation: float = _GAUSSIAN_VARIATION
    peak: float = _GAUSSIAN_PEAK

    @classmethod
    def against(
        cls,
        ports: Sequence[OutputPort],
        groups: Sequence[Scores],
        mark: float,
        absolute: float,
        real: bool,
    ) -> Accuracy:
        """The measure for a source that gave these scores, by the group in which they vary least.

        No spread is so small that an RMS difference of `absolute` would miss the mark.
        """
        spreads = {}
        for port in ports:
            scores = [np.asarray(group[port.name], float) for group in groups]
            variances = np.stack([s.var(0) for s in scores])
            squares = (scores[0] ** 2).mean(0)
            if port.pooled or len(squares) > _FEW:
                variances, squares = variances.mean(1, keepdims=True), squares.mean(keepdims=True)
            least = np.where(variances > 0, variances, variances.max(0)).min(0)
            if least.any():  # a constant element has no spread, so it borrows the smallest
                least[least == 0] = least[least > 0].min()
            floor = np.maximum(max(absolute, 1e-30), _FLOAT_NOISE * np.sqrt(squares))
            spreads[port.name] = np.maximum(np.sqrt(least), floor / mark)
        return cls(spreads, mark, real)

    @property
    def parts(self) -> list[str]:
        """A name for each part that is judged."""
        return [
            f'"{name}"' + (f"[{i}]" if len(spread) > 1 else "")
            for name, spread in self.spreads.items()
            for i in range(len(spread))
        ]

    def squared_errors(self, got: Scores, want: Scores) -> Array:
        """Each sample's squared error in each part, `(samples, parts)`."""
        squares = [
            (((got[name] - want[name]) / spread) ** 2).reshape(len(want[name]), len(spread), -1)
            for name, spread in self.spreads.items()
        ]
        return np.concatenate([part.mean(2) for part in squares], axis=1)

    def measured(self, got: Scores, want: Scores) -> Accuracy:
        squares = self.squared_errors(got, want)
        means = squares.mean(0)
        # Parts far under the worst cannot decide a verdict, however uneven they are.
        relative = squares / max(means.max(), 1e-300)
        return replace(
            self,
            samples=len(squares),
            errors=tuple(np.sqrt(means).tolist()),
            variation=max(float(relative.std(0).max()), _GAUSSIAN_VARIATION),
            peak=max(float(relative.max()), _GAUSSIAN_PEAK),
        )

    @property
    def error(self) -> float:
        return max(self.errors, default=0.0)

    @property
    def upper_bound(self) -> float:
        """The measured error, with a margin for how few the samples were.

        The margin is two standard errors of the mean square, and one more sample like the worst.
        """
        margin = 2 * self.variation / np.sqrt(self.samples) + self.peak / self.samples
        return self.error * float(np.sqrt(1 + margin))

    def tally(self, got: Scores, want: Scores) -> Tally:
        errors = self.squared_errors(got, want)
        values = np.concatenate([want[name] / s for name, s in self.spreads.items()], axis=1)
        return Tally(len(errors), errors.sum(0), values.sum(0), (values**2).sum(0))

    def lower_bound(self, tally: Tally, among: int | None = None) -> float:
        """The least error that a program could have, and still plausibly give this tally.

        `among` counts further samples, of no error. The allowance has the form of Bernstein's
        inequality. Samples that are alike also err alike, so they count as fewer.
        """
        variety = np.mean(tally.squares / tally.samples - (tally.values / tally.samples) ** 2)
        samples = among or tally.samples
        distinct = max(1.0, samples - tally.samples * (1 - min(float(variety), 1.0)))
        allowance = 1 + 3 * self.variation / np.sqrt(distinct) + 2 * self.peak / distinct
        return float(np.sqrt(tally.errors.max() / samples / allowance))
