import numpy as np
import pytest

from onespike.compiler.ir.maps import Conv, Dense, Shape, Sparse

rng = np.random.default_rng(0)
MAPS = {
    "dense": Dense(rng.normal(size=(12, 6))),
    "sparse": Dense(rng.normal(size=(12, 6)) * (rng.random((12, 6)) < 0.3)).unrolled(),
    "grouped": Conv(
        rng.normal(size=(3, 2, 2, 6)),
        Shape(5, 4, 4),
        Shape(3, 4, 6),
        (2, 1),
        (1, 1),
        (1, 2),
        groups=2,
    ),
    "transposed": Conv(
        rng.normal(size=(3, 3, 2, 3)), Shape(3, 3, 2), Shape(5, 5, 3), pads=(1, 1), spread=(2, 2)
    ),
}


def matrix(weights):
    return weights.apply(np.eye(weights.size[0]))


@pytest.mark.parametrize("weights", MAPS.values(), ids=MAPS)
def test_unrolling_keeps_the_map_and_counts_its_synapses(weights):
    unrolled = weights.unrolled()
    assert isinstance(unrolled, Sparse)
    assert np.allclose(matrix(unrolled), matrix(weights))
    assert weights.synapses == np.count_nonzero(matrix(weights))


@pytest.mark.parametrize("weights", MAPS.values(), ids=MAPS)
def test_copies_repeat_rows_and_columns(weights):
    assert np.allclose(matrix(weights.repeated(2, 3)), np.kron(matrix(weights), np.ones((2, 3))))


@pytest.mark.parametrize("weights", MAPS.values(), ids=MAPS)
def test_scaling_by_channel_scales_rows_and_columns(weights):
    before, after = np.array([2.0, 3.0]), np.array([5.0, 7.0, 11.0])
    scales = weights.source_of_weights(before) * weights.target_of_weights(after)
    expected = matrix(weights) * np.outer(*map(np.resize, (before, after), weights.size))
    assert np.allclose(matrix(weights.with_weights(weights.weights * scales)), expected)
