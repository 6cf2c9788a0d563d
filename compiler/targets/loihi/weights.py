"""A layer's weights: refitted to what the spikes below deliver, and rounded to the chip's."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from onespike.compiler.ir.maps import Array, Conv, Dense, LinearMap
from onespike.compiler.targets.hardware import Chip
from onespike.compiler.targets.loihi.kernels import keeps_kernel

_BLOCK = 1024  # inputs whose covariance is taken together; time grows with its square
_RUN = 64  # inputs that take the errors of all earlier runs in one matrix product
_ROWS = 1 << 24  # elements of a convolution's patches that a fit reads
_DAMPING = 0.005  # of the mean variance; keeps the fit off what the samples never vary
_ROWS_PER_INPUT = 8  # at which a correlation of signal and noise is half believed
_SHRINKAGE = 0.3  # of each variance, with as many rows as inputs


class Block(NamedTuple):
    """Inputs in the order of their rounding, and how each one's error passes to those after."""

    inputs: Array
    feedback: Array


@dataclass(frozen=True, eq=False)
class Fit:
    """A map, with what is known of its inputs. Without blocks, weights round to the nearest."""

    map: LinearMap
    blocks: tuple[Block, ...] = ()

    def rounded(self, weights: Array, limit: int) -> Array:
        """Whole weights, each rounding error made up for by the inputs that vary with its own."""
        whole = np.rint(weights).clip(-limit, limit)
        if not self.blocks:
            return np.asarray(whole)
        wanted, chosen = (w.reshape(-1, w.shape[-1]) for w in (weights, whole))
        for inputs, feedback in self.blocks:
            errors = np.zeros((len(inputs), wanted.shape[1]))
            for start in range(0, len(inputs), _RUN):
                rows = inputs[start : start + _RUN]
                aims = wanted[rows] + feedback[start : start + _RUN, :start] @ errors[:start]
                for i, (row, aim) in enumerate(zip(rows, aims, strict=True), start):
                    nearest = np.rint(aim + feedback[i, start:i] @ errors[start:i])
                    chosen[row] = nearest.clip(-limit, limit) * (wanted[row] != 0)
                    errors[i] = wanted[row] - chosen[row]
        return np.asarray(chosen.reshape(weights.shape))


def refit(weights: LinearMap, exact: Array, delivered: Array) -> Fit:
    """The map that best gives, from the delivered inputs, what `weights` gives from the exact."""
    if isinstance(weights, Conv) and weights.groups == 1:
        fan_in = weights.weights[..., 0].size
        count = max(1, _ROWS // (weights.target.positions * fan_in))
        exact, delivered = (
            weights.patches(x[:count]).reshape(-1, fan_in) for x in (exact, delivered)
        )
    elif not isinstance(weights, Dense):
        return Fit(weights)

    matrix = weights.weights.reshape(exact.shape[1], -1).copy()
    blocks = []
    for start in range(0, len(matrix), _BLOCK):
        part = slice(start, start + _BLOCK)
        covariance, with_noise = _moments(exact[:, part], delivered[:, part])
        change = np.linalg.solve(covariance, with_noise @ matrix[part])
        matrix[part] -= change * (matrix[part] != 0)  # a pruned synapse stays pruned
        order = np.argsort(-covariance.diagonal())
        # Least squares moves the later weights by these multiples of each earlier one's error.
        root = np.linalg.cholesky(covariance[np.ix_(order[::-1], order[::-1])])[::-1, ::-1]
        blocks.append(Block(start + order, np.ascontiguousarray((root / root.diagonal()).T)))
    return Fit(weights.with_weights(matrix.reshape(weights.weights.shape)), tuple(blocks))


def _moments(exact: Array, delivered: Array) -> tuple[Array, Array]:
    """The delivered inputs' covariance, damped, and their covariance with their own noise.

    With few rows, most of the correlation between signal and noise is chance, and fitting it
    does harm. It is therefore trusted only as far as the rows outnumber the inputs.
    """
    rows, inputs = exact.shape
    signal = exact - exact.mean(0)
    noise = delivered - delivered.mean(0) - signal
    trust = rows / (rows + _ROWS_PER_INPUT * inputs)
    cross = trust * (signal.T @ noise).astype(float)
    with_noise = noise.T @ noise + cross
    covariance = signal.T @ signal + with_noise + cross.T
    variances = covariance.diagonal()
    damping = _DAMPING * variances.mean() + _SHRINKAGE * inputs / rows * variances + 1e-6
    return covariance + np.diag(damping), with_noise


def exponent_for(chip: Chip, weights: LinearMap, needed: Array, leading: bool) -> int:
    """A projection's exponent, given the largest stored weight that each channel would like.

    The leading projection rounds down, so that most channels use all of a weight's bits. The
    others round up, so that they seldom hold the scale back.
    """
    if keeps_kernel(weights):
        return 0
    bits = np.log2(needed[needed > 0] / chip.weight_max)
    if not bits.size:
        return 0
    chosen = np.floor(np.quantile(bits, 0.25)) if leading else np.ceil(np.quantile(bits, 0.9))
    return int(np.clip(chosen, chip.exponent_min, chip.exponent_max))


def largest_weights(weights: LinearMap, channels: int) -> Array:
    """The largest magnitude among each target channel's weights."""
    magnitudes, largest = abs(weights.weights), np.zeros(channels)
    if magnitudes.ndim > 1:
        magnitudes = magnitudes.reshape(-1, magnitudes.shape[-1]).max(0)
    np.maximum.at(largest, weights.target_of_weights(np.arange(channels)), magnitudes)
    return largest


def shared_out(whole: LinearMap, copies: int) -> LinearMap:
    """Each whole weight divided as evenly as can be among the copies of its source."""
    spread = whole.repeated(copies, 1)
    copy = spread.source_of_weights(np.arange(copies))
    totals = spread.weights.astype(np.int64)
    ends = [(totals * n + copies // 2) // copies for n in (copy, copy + 1)]
    return spread.with_weights(ends[1] - ends[0])


def digits(chip: Chip, whole: LinearMap, exponent: int) -> Iterator[tuple[LinearMap, int]]:
    """Stored weights and their exponents: one projection, or two if a digit cannot hold them."""
    coarse = np.trunc(whole.weights / (chip.digit + 1))
    yield (
        whole.with_weights((2 * (whole.weights - coarse * (chip.digit + 1))).astype(np.int16)),
        exponent,
    )
    if coarse.any():
        yield whole.with_weights((2 * coarse).astype(np.int16)), exponent + chip.digit.bit_length()
