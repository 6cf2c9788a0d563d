"""The CPU simulator against a plain simulation of the whole chip."""

import numpy as np
import pytest
from loihi_oracle import Builder, firing_steps

from onespike.backends.cpu import Simulator
from onespike.compiler.maps import Shape


def flat(size):
    return Shape(1, 1, size)


def agree(builder, samples=7):
    graph, given = builder.graph(), builder.given(samples)
    times = Simulator(graph).run(given)
    assert times.dtype == np.int16
    np.testing.assert_array_equal(times, firing_steps(graph, given))
    return times


@pytest.mark.parametrize("period", [8, 16, 32, 128])
def test_dense_sparse_and_relays(period):
    b = Builder(period, period, flat(50))
    first = b.units(flat(70), (b.top, b.dense(b.top, 70), 0))
    relay = b.relay(first)
    second = b.units(flat(33), (first, b.dense(first, 33), -1), (first, b.sparse(first, 33), 1))
    b.units(flat(5), (second, b.dense(second, 5), 0), (relay, b.sparse(relay, 5), 0))
    times = agree(b)
    assert len(np.unique(times[:, b.graph().columns[first.name]])) > period // 4


@pytest.mark.parametrize("seed", range(20))
def test_convolutions(seed):
    rng = np.random.default_rng(seed)
    groups = int(rng.choice([1, 1, 2, 3, 35]))
    depth, width = (rng.choice([1, 2, 5, 16, 40] if groups < 35 else [1, 2]) for _ in range(2))
    b = Builder(seed, 16, Shape(*rng.integers(3, 7, 2), groups * depth))
    shape = Shape(*rng.integers(2, 7, 2), groups * width)
    geometry = {
        name: tuple(rng.integers(low, 3, 2))
        for name, low in {"strides": 1, "pads": 0, "dilations": 1, "spread": 1}.items()
    }
    conv = b.conv(b.top, shape, tuple(rng.integers(1, 4, 2)), groups, **geometry)
    b.pool(b.units(shape, (b.top, conv, -1), (b.top, b.sparse(b.top, shape.size), -1)))
    agree(b, 5)
