import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # each core has a test process, and idle threads spin

import onespike  # isort: skip  # first, so that onnxruntime loads with its telemetry off
from pathlib import Path
from typing import NamedTuple

import networks
import numpy as np
import onnx
import pytest


class Case(NamedTuple):
    """A model, its program, and samples that the compiler has not seen."""

    model: onnx.ModelProto
    program: object
    x: np.ndarray


def compiled(model, **options):
    program = onespike.compile(model, calibration=networks.uniform(model, 600), **options)
    return Case(model, program, networks.uniform(model, 200, seed=1))


@pytest.fixture(scope="session")
def dense():
    """A 6-12-3 sigmoid network at period 16."""
    return compiled(networks.mlp(), period=16)


@pytest.fixture(scope="session")
def residual():
    """Convolutions, a skip and a max pool, at period 16."""
    return compiled(networks.resnet(), period=16)


@pytest.fixture(scope="session")
def frozen():
    """A stored program of `residual`'s shape, for tests that count on its very neurons."""
    program, model = onespike.load(Path(__file__).parent / "version1/loihi.spk"), networks.resnet()
    return Case(model, program, networks.uniform(model, 200, seed=1))
