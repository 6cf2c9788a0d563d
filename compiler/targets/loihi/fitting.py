"""A layer's weights: refitted to what the spikes below deliver, pruned, and rounded.

All three work on a map as a stack of matrices, `(groups, inputs, outputs)`, with the covariance of
each group's inputs. Only a grouped convolution has more than one group.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from onespike.compiler.ir.maps import Array, Conv, LinearMap, Sparse
from onespike.compiler.targets.loihi.pruning import pruned

_BLOCK = 1024  # inputs whose covariance is taken together; time grows with its square
_RUN = 64  # inputs that take the errors of all earlier runs in one matrix product
_PATCHES = 1 << 24  # elements of a convolution's patches that a fit reads at most
_FEWEST_ROWS, _AMPLE_ROWS = 8192, 24  # patches that it reads: at least, and for each input
_ROWS_PER_INPUT = 8  # at which a correlation of signal and noise is half believed
_GAINS = 0.8, 1.25  # a sum that needs more to restore it is mostly noise, or mostly pruned
_DAMPING = 0.001  # of the mean variance; a tenth of it changed nothing, but it keeps a fit stable
# Further damping where rows are few, measured by the energy of published models at one tolerance.
# These two are for as many rows as inputs, and shares of each variance and of their mean.
_SHRINKAGE = 0.2  # a tenth of it cost 17% more
_FLOOR = 0.08  # without it, the cost was the same, but the rarest rows' errors were larger
_LONE_ROW = 0.3  # of a row in which a rare input alone is at its extreme; a tenth cost 10% more
_USUAL_SPAN = 40  # an input whose range, squared, is more than so many variances is rare


class Block(NamedTuple):
    """Inputs in the order of their rounding, and how each one's error passes to those after.

    `pivots` are the variances that each input has left, given those after it.
    """

    inputs: Array
    feedback: Array
    pivots: Array

    @classmethod
    def of(cls, start: int, covariance: Array) -> Block:
        rising = np.argsort(covariance.diagonal(0, 1, 2))
        groups = np.arange(len(rising))[:, None, None]
        root = np.linalg.cholesky(covariance[groups, rising[:, :, None], rising[:, None]])
        root = root[:, ::-1, ::-1]
        # Least squares moves the later weights by these multiples of each earlier one's error.
        diagonal = root.diagonal(0, 1, 2)
        feedback = np.ascontiguousarray((root / diagonal[:, None]).swapaxes(1, 2), np.float32)
        return cls(start + rising[:, ::-1, None], feedback, diagonal**2)

    def harm(self, errors: Array) -> Array:
        """The variance that these errors of its weights, in its order, give each output."""
        return np.asarray(self.pivots[:, None] @ (self.feedback @ errors.astype(np.float32)) ** 2)

    def own_share(self, variances: Array) -> Array:
        """For each group, the typical share of an input's variance that the others do not have."""
        ordered = np.sort(variances)[:, ::-1]
        logs = (ordered * np.log(self.pivots / ordered)).sum(1) / ordered.sum(1)
        return np.asarray(np.exp(logs))[:, None, None]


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
        stack, chosen = _stacked(self.map, weights), _stacked(self.map, whole).copy()
        for block in self.blocks:
            wanted, nearest = (np.take_along_axis(w, block.inputs, 1) for w in (stack, chosen))
            errors = _fed_back(wanted, block.feedback, limit)
            # Pruned weights take no feedback, so a sparse neuron may be better off without any.
            better = block.harm(errors) < block.harm(wanted - nearest)
            best = np.where(better, np.rint(wanted - errors), nearest)
            np.put_along_axis(chosen, block.inputs, best, 1)
        return _unstacked(chosen, weights.shape)


def _fed_back(wanted: Array, feedback: Array, limit: int) -> Array:
    """The rounding errors, of weights that each make up for those of the inputs before."""
    from onespike.compiler.targets.loihi.feedback import round_in_turn  # numba is slow to import

    errors = np.zeros(wanted.shape)
    for start in range(0, wanted.shape[1], _RUN):
        run = slice(start, start + _RUN)
        aims = wanted[:, run] + feedback[:, run, :start] @ errors[:, :start]
        errors[:, run] = round_in_turn(
            wanted[:, run].copy(), aims, feedback[:, run, run].copy(), limit
        )
    return errors


def refit(weights: LinearMap, exact: Array, delivered: Array, cuts: Array) -> Fit:
    """The map that best gives, from the delivered inputs, what `weights` gives from the exact.

    A synapse stays only if it saves its target's sum more variance than that channel's `cuts`.
    """
    cuts = weights.target_of_weights(cuts)
    if isinstance(weights, Sparse):
        stays = saliencies(weights, exact) >= cuts
        return Fit(weights.with_weights(weights.weights * stays))
    stack, blocks = _stacked(weights, weights.weights).astype(float), []
    cuts = cuts.reshape(len(stack), 1, -1)
    for part, (signal, heard) in _inputs(weights, exact, delivered):
        # With few rows, most of the correlation between signal and noise is chance, and fitting
        # it does harm. It is therefore trusted only as far as the rows outnumber the inputs.
        noise, (_, rows, inputs) = heard - signal, signal.shape
        trust = rows / (rows + _ROWS_PER_INPUT * inputs)
        covariance = _damped(_moments(heard), rows)
        old, block = stack[:, part], Block.of(part.start, covariance)
        sums, errors = (x @ old.astype(x.dtype) for x in (signal, noise))
        pull = (noise + trust * signal).swapaxes(1, 2) @ errors / rows
        best = old - np.linalg.solve(covariance, pull)
        share = block.own_share(covariance.diagonal(0, 1, 2))
        new = pruned(best, covariance, share, np.where(old != 0, cuts, np.inf))
        stack[:, part] = new * _restoring(sums, heard @ new.astype(heard.dtype))
        blocks.append(block)
    return Fit(weights.with_weights(_unstacked(stack, weights.weights.shape)), tuple(blocks))


def _restoring(wanted: Array, got: Array) -> Array:
    """The gain for each output at which the sums `got` follow those `wanted` with a slope of 1.

    Least squares and pruning both shrink a sum. Noise averages out over later layers, and that
    loss adds up: without this gain, a ResNet-18's scores faded by an eighth.
    """
    own, shared = (np.einsum("gro,gro->go", wanted, x, dtype=float) for x in (wanted, got))
    gains = np.divide(own, shared, out=np.ones_like(own), where=shared > 0)
    return np.asarray(gains.clip(*_GAINS)[:, None])


def saliencies(weights: LinearMap, x: Array) -> Array:
    """For each weight, about the variance that pruning it would add to its sum, for inputs `x`."""
    if isinstance(weights, Sparse):
        variances = x.var(0)
        return np.asarray(
            weights.weights**2 * (variances + _DAMPING * variances.mean())[weights.sources]
        )
    stack = _stacked(weights, weights.weights**2).copy()
    for part, (signal,) in _inputs(weights, x):
        covariance = _damped(_moments(signal), signal.shape[1])
        variances = covariance.diagonal(0, 1, 2)
        # Others make up for the first weights to go, and ever less for later ones.
        stack[:, part] *= variances[..., None] * Block.of(0, covariance).own_share(variances) ** 0.5
    return _unstacked(stack, weights.weights.shape)


def lone_row(variances: Array, rows: int) -> Array:
    """The variance to add to inputs that are seldom active, since few rows show what they do.

    All variances are those of fractions of a range.
    """
    return np.asarray(_LONE_ROW * (1 - _USUAL_SPAN * variances).clip(0) / rows)


def _stacked(layout: LinearMap, weights: Array) -> Array:
    groups = layout.groups if isinstance(layout, Conv) else 1
    return weights.reshape(-1, groups, weights.shape[-1] // groups).swapaxes(0, 1)


def _unstacked(stack: Array, shape: tuple[int, ...]) -> Array:
    return stack.swapaxes(0, 1).reshape(shape)


def _inputs(weights: LinearMap, *samples: Array) -> Iterator[tuple[slice, list[Array]]]:
    """Blocks of a map's inputs, with their values `(groups, rows, inputs)`.

    Each neuron has a bias of its own, so each unit's mean is taken off.
    """
    centred = (x - x.mean(0) for x in samples)
    rows = [_patches(weights, x) if isinstance(weights, Conv) else x[None] for x in centred]
    inputs = rows[0].shape[2]
    size = -(-inputs // -(-inputs // _BLOCK))  # blocks of equal size
    for start in range(0, inputs, size):
        part = slice(start, start + size)
        yield part, [x[..., part] for x in rows]


def _patches(conv: Conv, x: Array) -> Array:
    """What a convolution reads at positions that are drawn, always alike, from all samples."""
    taps, (depth, channels) = conv.taps(), (conv.weights.shape[2], conv.source.channels)
    enough = max(_FEWEST_ROWS, _AMPLE_ROWS * taps.shape[1] * depth)
    count = min(enough, _PATCHES // (taps.shape[1] * channels) + 1, len(x) * len(taps))
    drawn = np.sort(np.random.default_rng(0).choice(len(x) * len(taps), count, replace=False))
    sample, position = np.divmod(drawn, len(taps))
    reads = taps[position]
    patches = x.reshape(-1, channels).take(sample[:, None] * conv.source.positions + reads, 0)
    patches[reads < 0] = 0
    patches /= math.sqrt((taps >= 0).mean() or 1)  # an absent tap takes no synapse, and so no price
    grouped = patches.reshape(count, -1, conv.groups, depth).transpose(2, 0, 1, 3)
    return np.ascontiguousarray(grouped).reshape(conv.groups, count, -1)


def _moments(x: Array) -> Array:
    return np.asarray(x.swapaxes(1, 2) @ x / x.shape[1], float)


def _damped(covariance: Array, rows: int) -> Array:
    variances, each = covariance.diagonal(0, 1, 2), np.arange(covariance.shape[1])
    scarcity, mean = len(each) / rows, variances.mean(1, keepdims=True)
    floor = (_DAMPING + _FLOOR * min(scarcity, 1)) * mean + lone_row(variances, rows) + 1e-9
    covariance[:, each, each] += floor + _SHRINKAGE * scarcity * variances
    return covariance
