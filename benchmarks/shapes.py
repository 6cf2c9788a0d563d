"""Networks of well-known shapes with seeded random weights, and samples for them."""

import math
import runpy
from pathlib import Path
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto, helper

from onespike.compiler.ir.maps import Array

# By path, since lava-nc installs a package named "tests".
Builder = runpy.run_path(str(Path(__file__).parents[1] / "tests" / "networks.py"))["Builder"]

_INK = 0.2  # about the share of MNIST's pixels that are not blank


def dense() -> ModelProto:
    """784-200×6-10 with sigmoids. The biases centre each sum, so that no layer is constant."""
    net, x, inputs, mean = Builder(), "x", 784, 0.375 * _INK
    for outputs in [200] * 6 + [10]:
        weights = net.rng.normal(0, 5 / np.sqrt(inputs), (inputs, outputs))
        x = net.op("Gemm", x, weights, -mean * weights.sum(0))
        x, inputs, mean = net.op("Sigmoid", x) if outputs > 10 else x, outputs, 0.5
    return net.model((784,), x)


def conv() -> ModelProto:
    """The MNIST network of onnxruntime's examples: two 5×5 convolutions with max pools."""
    net, x = Builder(), "x"
    for inputs, outputs, pool in (1, 8, [2, 2]), (8, 16, [3, 3]):
        x = net.op("Relu", net.conv(x, inputs, outputs, 5, pads=[2] * 4))
        x = net.op("MaxPool", x, kernel_shape=pool, strides=pool)
    return net.model((1, 28, 28), net.dense(net.op("Flatten", x), 256, 10))


def resnet() -> ModelProto:
    """ResNet-20 for 32×32 colour images."""
    net, inputs = Builder(), 16
    x = net.op("Relu", net.conv("x", 3, inputs, pads=[1] * 4))
    for outputs in [16] * 3 + [32] * 3 + [64] * 3:
        strides = [outputs // inputs] * 2
        y = net.op("Relu", net.conv(x, inputs, outputs, pads=[1] * 4, strides=strides))
        y = net.conv(y, outputs, outputs, pads=[1] * 4)
        skip = x if outputs == inputs else net.conv(x, inputs, outputs, 1, strides=strides)
        x, inputs = net.op("Relu", net.op("Add", y, skip)), outputs
    x = net.op("Flatten", net.op("GlobalAveragePool", x))
    return net.model((3, 32, 32), net.dense(x, inputs, 10))


def pruned() -> ModelProto:
    """784-512-512-10 with rectifiers, and three weights in four at 0."""
    net, x, inputs = Builder(), "x", 784
    for outputs in 512, 512, 10:
        weights = net.rng.normal(0, np.sqrt(8 / inputs), (inputs, outputs))
        x = net.op("MatMul", x, weights * (net.rng.random(weights.shape) < 0.25))
        x, inputs = net.op("Relu", x) if outputs > 10 else x, outputs
    return net.model((784,), x)


def _grouped(net: Any, x: str, channels: int, groups: int, stride: int = 1) -> str:
    depth = channels // groups
    weights = net.rng.normal(0, np.sqrt(2 / (9 * depth)), (channels, depth, 3, 3))
    return net.op(
        "Relu", net.op("Conv", x, weights, group=groups, pads=[1] * 4, strides=[stride] * 2)
    )


def separable() -> ModelProto:
    """Four depthwise and 1×1 convolutions of 64 channels, as keyword spotters have, on 48×12."""
    net = Builder()
    x = net.op("Relu", net.conv("x", 1, 64, pads=[1] * 4, strides=[2, 2]))
    for _ in range(4):
        x = net.op("Relu", net.conv(_grouped(net, x, 64, 64), 64, 64, 1))
    return net.model(
        (1, 48, 12), net.dense(net.op("Flatten", net.op("GlobalAveragePool", x)), 64, 12)
    )


def inverted() -> ModelProto:
    """Six of MobileNetV2's blocks, each widened around a depthwise convolution, on 3×64×64."""
    net, inputs = Builder(), 16
    x = net.op("Relu", net.conv("x", 3, inputs, pads=[1] * 4, strides=[2, 2]))
    for outputs in 24, 24, 32, 32, 64, 64:
        y = net.op("Relu", net.conv(x, inputs, 6 * inputs, 1))
        y = _grouped(net, y, 6 * inputs, 6 * inputs, 1 if inputs == outputs else 2)
        y = net.conv(y, 6 * inputs, outputs, 1)
        x, inputs = net.op("Add", x, y) if inputs == outputs else y, outputs
    x = net.op("Flatten", net.op("GlobalAveragePool", net.op("Relu", net.conv(x, inputs, 256, 1))))
    return net.model((3, 64, 64), net.dense(x, 256, 10))


def grouped() -> ModelProto:
    """Three convolutions of 64 channels in 8 groups, each between 1×1 ones, on 3×16×16."""
    net = Builder()
    x = net.op("Relu", net.conv("x", 3, 64, 1))
    for _ in range(3):
        x = net.op("Relu", net.conv(_grouped(net, x, 64, 8), 64, 64, 1))
    return net.model(
        (3, 16, 16), net.dense(net.op("Flatten", net.op("GlobalAveragePool", x)), 64, 10)
    )


def _cell(net: Any, gates: int, inputs: int, units: int) -> list[Array]:
    """A recurrent node's weights for its input and its state, and its biases."""
    weights = [net.rng.normal(0, 1.5 / np.sqrt(n), (1, gates * units, n)) for n in (inputs, units)]
    return [*weights, net.rng.normal(0, 0.2, (1, 2 * gates * units))]


def gru() -> ModelProto:
    """A GRU of 128 over 28 frames of 28 values, and ten classes from its last state."""
    net = Builder()
    x = net.op("Transpose", "x", perm=[1, 0, 2])
    states = net.op("GRU", x, *_cell(net, 3, 28, 128), hidden_size=128, linear_before_reset=1)
    last = net.op("Reshape", net.op("Gather", states, np.array(27)), [-1, 128])
    return net.model((28, 28), net.dense(last, 128, 10))


def lstm() -> tuple[ModelProto, dict[str, str]]:
    """One frame of an LSTM of 128, from 64 values to a mask for them; and its `state` option."""
    net, state = Builder(), {"next_h": "h", "next_c": "c"}
    x = net.op("Unsqueeze", "x", [0])
    net.op("LSTM", x, *_cell(net, 4, 64, 128), "", *state.values(), hidden_size=128)
    net.nodes[-1].output[:] = ["", *state]
    mask = net.op("Sigmoid", net.dense(net.op("Squeeze", "next_h", [0]), 128, 64))
    model = net.model((64,), mask)
    for ends, names in (model.graph.input, state.values()), (model.graph.output, state):
        ends.extend(
            helper.make_tensor_value_info(n, TensorProto.FLOAT, [1, "samples", 128]) for n in names
        )
    return model, state


def samples(model: ModelProto, count: int) -> Array:
    """Values from 0 to 1, most of them 0, in samples of varied brightness."""
    shape = [axis.dim_value for axis in model.graph.input[0].type.tensor_type.shape.dim[1:]]
    rng = np.random.default_rng(0)
    ink = (1 - rng.random((count, math.prod(shape))) / _INK).clip(0)
    return (ink * rng.uniform(0.5, 1, (count, 1))).reshape(count, *shape).astype(np.float32)
