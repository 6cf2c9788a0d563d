"""Operators that only move elements. onnxruntime runs them on the elements' numbers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

import numpy as np

from onespike.compiler.importer.arithmetic import scale
from onespike.compiler.importer.expressions import Affine, Refusal
from onespike.compiler.importer.nodes import Node, Operator, Value, finite
from onespike.compiler.importer.tensors import Tensor, moved
from onespike.compiler.maps import Array, Shape


def move(node: Node, **attributes: Any) -> list[Tensor]:
    x = node.variable()
    others = [None if y is None else node.constant(i) for i, y in enumerate(node.inputs) if i]
    return moved([x], lambda numbers: node.run([numbers, *others], **attributes))


def _pad(node: Node) -> Value:
    if node.opset < 11:
        fill, (x,) = finite(node.get("value", 0)), move(node, value=0.0)
    else:
        inputs = (*node.inputs[:2], None, *node.inputs[3:])
        fill, (x,) = node.weights(2, 0), move(replace(node, inputs=inputs))
    if not fill.any():
        return x
    border = np.concatenate([x.cells < 0] * x.batch, x.axis)
    inside = node.variable()
    if (inside.cells < 0).any():  # zeros of an earlier Pad, which keep their value
        return _pad(replace(node, inputs=(scale(node.network, inside, 1), *node.inputs[1:])))
    return scale(node.network, x, 1, border * fill.item())


def _concat(node: Node) -> Sequence[Value]:
    """The parts' expressions are stacked, channels after channels, and then only cells move."""
    parts = [x for x in node.operands if math.prod(x.shape)]
    model = next(x for x in parts if isinstance(x, Tensor))
    tensors = [x if isinstance(x, Tensor) else _lifted(model, x) for x in parts]
    if any(x.value is not model.value for x in tensors):
        tensors = _stacked(node, tensors)
    return moved(tensors, lambda *numbers: node.run(numbers))


def _lifted(like: Tensor, constant: Array) -> Tensor:
    values = finite(like.one_sample(constant))
    value = Affine("constant", Shape(1, 1, values.size), (), values.ravel())
    return like.holding(value, np.arange(values.size).reshape(values.shape))


def _stacked(node: Node, tensors: Sequence[Tensor]) -> list[Tensor]:
    network = node.network
    parts = {x.expression: network.affine(x.expression) for x in tensors}
    planes = {part.shape[:2] for part in parts.values()}
    height, width = planes.pop() if len(planes) == 1 else (1, 1)
    depths = [part.shape.size // (height * width) for part in parts.values()]
    shape = Shape(height, width, sum(depths))
    units = np.arange(shape.size).reshape(-1, shape.channels)
    places, spread = {}, []
    for (value, part), depth, end in zip(parts.items(), depths, accumulate(depths), strict=True):
        place = units[:, end - depth : end].ravel()
        order = np.full(shape.size, -1)
        order[place] = np.arange(len(place))
        spread.append(network.selected(part, order, shape))
        places[value] = np.append(place, -1)
    whole = network.summed(spread)
    return [x.holding(whole, places[x.expression][x.cells]) for x in tensors]


def _resize(node: Node) -> Sequence[Value]:
    if node.get("mode", "nearest") != "nearest":
        raise Refusal("only its nearest mode is supported")
    return move(node)


def _shape(node: Node) -> Value:
    return np.array(node.variable().shape[node.get("start", 0) : node.get("end")], np.int64)


OPERATORS: dict[str, Operator] = {
    "ArrayFeatureExtractor": move,
    "Concat": _concat,
    "DepthToSpace": move,
    "Expand": move,
    "Flatten": move,
    "Gather": move,
    "GatherElements": move,
    "GatherND": move,
    "Pad": _pad,
    "Reshape": move,
    "Resize": _resize,
    "Shape": _shape,
    "Size": lambda node: np.array(math.prod(node.variable().shape), np.int64),
    "Slice": move,
    "SpaceToDepth": move,
    "Split": move,
    "Squeeze": move,
    "Tile": move,
    "Transpose": move,
    "Unsqueeze": move,
    "Upsample": _resize,
}
