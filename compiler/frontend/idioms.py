"""Groups of nodes that cannot be compiled one by one, rewritten as what they stand for.

The source keeps its own nodes, so the import's check against onnxruntime covers each rewrite.
"""

from __future__ import annotations

import numpy as np
from onnx import ModelProto, NodeProto, helper, numpy_helper

from onespike.compiler.frontend.protos import needed, reads
from onespike.compiler.ir.maps import Array

_GUARD = 1e-6  # a least divisor up to this only keeps a norm from zero
_MINUS_INFINITY = -1e30
_NEVER_NEGATIVE = ("Abs", "Exp", "Relu", "Sigmoid", "Softplus")


def rewrite_idioms(model: ModelProto) -> None:
    graph = _Graph(model)
    for node in model.graph.node:
        if node.op_type == "Div" and len(node.input) == 2 and (head := _normalized(graph, node)):
            node.CopyFrom(head)
        elif node.op_type == "Pad" and _pads_a_maximum(graph, node):
            # A window that holds some padding also holds the edge beside it.
            kept = [each for each in node.attribute if each.name == "pads"]
            node.ClearField("attribute")
            node.attribute.extend([*kept, helper.make_attribute("mode", "edge")])
            node.input[2:3] = [""] * (len(node.input) > 2)
    used = {name for node in needed(model.graph, graph.outputs) for name in node.output}
    for place in reversed(range(len(graph.nodes))):
        if used.isdisjoint(graph.nodes[place].output):
            del graph.nodes[place]


class _Graph:
    def __init__(self, model: ModelProto) -> None:
        self.nodes, self.outputs = model.graph.node, [each.name for each in model.graph.output]
        self.opset = max(
            (each.version for each in model.opset_import if not each.domain), default=0
        )
        self._makers = {name: node for node in self.nodes for name in node.output if node.input}
        self._stored = {tensor.name: tensor for tensor in model.graph.initializer}
        for node in self.nodes:
            if node.op_type == "Constant" and node.attribute and node.attribute[0].HasField("t"):
                self._stored.update(dict.fromkeys(node.output, node.attribute[0].t))

    def maker(self, name: str, *operators: str) -> NodeProto | None:
        """The node that gives this tensor, if it is one of the operators."""
        node = self._makers.get(name)
        return node if node and node.op_type in operators else None

    def setting(self, node: NodeProto, attribute: str, index: int | None = None) -> Array | None:
        """An attribute or, as in later opsets, an input: None if it is unknown, empty if absent."""
        for each in node.attribute:
            if each.name == attribute:
                return np.ravel(each.ints or each.f or each.i)
        name = node.input[index] if index is not None and index < len(node.input) else ""
        if name in self._stored:
            return np.ravel(numpy_helper.to_array(self._stored[name]))
        return None if name else np.zeros(0)

    def number(self, node: NodeProto, attribute: str, index: int | None = None) -> float:
        """A setting that is one number; else NaN."""
        value = self.setting(node, attribute, index)
        usable = value is not None and value.size == 1 and value.dtype.kind in "fi"
        return float(value[0]) if usable and value is not None else np.nan

    def reduction(self, name: str, *operators: str) -> tuple[NodeProto, int] | None:
        """The reduction that gives this tensor, and its one axis, which it must keep."""
        node = self.maker(name, *operators)
        if not node or self.number(node, "keepdims") == 0:
            return None
        axis = self.number(node, "axes", 1)
        return (node, int(axis)) if np.isfinite(axis) else None


def _normalized(graph: _Graph, division: NodeProto) -> NodeProto | None:
    """The one node for a tensor over its own norm or sum: a normalization or a softmax."""
    x, divisor = division.input
    if spread := graph.maker(divisor, "Expand"):
        divisor = spread.input[0]
    guard = graph.maker(divisor, "Clip")
    if (
        guard
        and graph.number(guard, "min", 1) <= _GUARD
        and not graph.number(guard, "max", 2) < 1e38
    ):
        divisor = guard.input[0]
    found = graph.reduction(divisor, "ReduceL1", "ReduceL2", "ReduceSum")
    if not found:
        return None
    total, axis = found
    reduced, summed = total.input[0], total.op_type == "ReduceSum"
    if summed and not graph.maker(reduced, *_NEVER_NEGATIVE):
        return None
    if reduced != x and not ((size := graph.maker(reduced, "Abs")) and size.input[0] == x):
        return None
    powers = graph.maker(x, "Exp")
    if summed and powers and (graph.opset >= 13 or axis == -1):
        logits = _unshifted(graph, powers.input[0], axis)
        return helper.make_node("Softmax", [logits], division.output, division.name, axis=axis)
    p = 2 if total.op_type == "ReduceL2" else 1
    return helper.make_node("LpNormalization", [x], division.output, division.name, axis=axis, p=p)


def _unshifted(graph: _Graph, logits: str, axis: int) -> str:
    """The logits before their maximum was taken from them, which a softmax does not notice."""
    shift = graph.maker(logits, "Sub")
    found = shift and graph.reduction(shift.input[-1], "ReduceMax")
    return shift.input[0] if shift and found and found[1] == axis else logits


def _pads_a_maximum(graph: _Graph, pad: NodeProto) -> bool:
    """Whether the padding is minus infinity, and only max pools without gaps read it."""
    if not graph.number(pad, "value", 2) <= _MINUS_INFINITY or {*pad.output} & {*graph.outputs}:
        return False
    readers = [node for node in graph.nodes if {*pad.output} & {*reads(node)}]
    gaps = (max(a.ints, default=1) for n in readers for a in n.attribute if a.name == "dilations")
    constant = all(each.s == b"constant" for each in pad.attribute if each.name == "mode")
    return constant and all(n.op_type == "MaxPool" for n in readers) and max(gaps, default=1) == 1
