"""Pruning synapses: the weights that minimise their error plus a price for each that is not 0.

The method is ADMM with hard thresholding. On three layers of published models it came within 3% of
removing weights one at a time with an exact refit (optimal brain surgeon), in far less time.
"""

from __future__ import annotations

import numpy as np

from onespike.compiler.ir.maps import Array

# The penalties of the two stages, over an input's own share of variance. With one stage, the sum
# of error and price was up to 38% larger; with six, at most 4% smaller.
_PENALTIES = (0.7, 2.8)
_STEPS = 7  # of each stage, and of the last refit
_EASING = 4  # the first steps, over which the prices rise to their full size


def pruned(weights: Array, covariance: Array, own_share: Array, prices: Array) -> Array:
    """Sparse weights `(groups, inputs, outputs)` whose sums are near those of `weights`.

    Each that stays saves more variance than its price. `own_share` is the typical share of an
    input's variance that the others do not predict.
    """
    if not prices.any():
        return weights
    deviations = np.sqrt(covariance.diagonal(0, 1, 2))[..., None]
    correlation = covariance * (1 / deviations) * (1 / deviations).swapaxes(1, 2)
    scale = abs(weights * deviations).max(1, keepdims=True) + 1e-100  # keeps float32 in range
    dense = (weights * deviations / scale).astype(np.float32)
    bars = (np.sqrt(prices / own_share) / scale).clip(max=1e10).astype(np.float32)

    # The iteration works on the differences from the dense weights.
    change, dual = np.zeros_like(dense), np.zeros_like(dense)
    for stage, penalty in enumerate(_PENALTIES):
        pull = _inverse(correlation / (penalty * own_share) + np.eye(weights.shape[1]))
        dual *= _PENALTIES[0] / penalty
        for step in range(_STEPS):
            eased = min(1, (stage * _STEPS + step + 1) / _EASING)
            moved = dense + dual + pull @ (change - dual) if stage or step else dense
            sparse = moved * (abs(moved) > eased / penalty**0.5 * bars)
            change, dual = sparse - dense, moved - sparse
    return np.asarray(_refitted(sparse, dense, correlation.astype(np.float32)) * scale / deviations)


def _inverse(matrices: Array) -> Array:
    """Of positive definite matrices, in float32, and in a quarter of the time of numpy's own."""
    root = _lower_inverse(np.linalg.cholesky(matrices).astype(np.float32))
    return np.asarray(root.swapaxes(1, 2) @ root)


def _lower_inverse(lower: Array) -> Array:
    if (half := lower.shape[1] // 2) < 24:
        return np.linalg.inv(lower)
    inverse, first, second = np.zeros_like(lower), slice(half), slice(half, None)
    for part in first, second:
        inverse[:, part, part] = _lower_inverse(lower[:, part, part])
    corner = inverse[:, second, second] @ lower[:, second, first] @ inverse[:, first, first]
    inverse[:, second, first] = -corner
    return inverse


def _refitted(sparse: Array, dense: Array, correlation: Array) -> Array:
    """Conjugate gradients towards the best weights with the same zeros, for all outputs at once."""

    def dot(a: Array, b: Array) -> Array:
        return np.asarray(np.einsum("gio,gio->go", a, b))[:, None]

    stays = sparse != 0
    direction = residual = correlation @ (dense - sparse) * stays
    for _ in range(_STEPS):
        turned, before = correlation @ direction * stays, dot(residual, residual)
        length = before / (dot(direction, turned) + 1e-20)
        sparse, residual = sparse + length * direction, residual - length * turned
        direction = residual + dot(residual, residual) / (before + 1e-20) * direction
    return sparse
