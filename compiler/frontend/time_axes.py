"""Recurrent nodes with `layout=1`, which ONNX allows and onnxruntime does not run."""

from __future__ import annotations

from onnx import ModelProto, NodeProto, helper

from onespike.compiler.frontend.protos import graphs

_SWAP = (1, 0, 2)
_INPUTS = (0, 5, 6)  # the places of the sequence and of the initial state
_OUTPUTS = ((2, 0, 1, 3), _SWAP, _SWAP)  # how the axes of each output move


def put_time_first(model: ModelProto) -> None:
    """Rewrites each such node in the default layout, between transposes."""
    for graph in reversed(graphs(model.graph)):  # a body before the node that holds it
        if any(map(_is_batch_first, graph.node)):
            nodes = [new for node in graph.node for new in _time_first(node)]
            graph.ClearField("node")
            graph.node.extend(nodes)


def _is_batch_first(node: NodeProto) -> bool:
    recurrent = node.op_type in ("RNN", "GRU", "LSTM") and not node.domain
    return recurrent and any(each.name == "layout" and each.i for each in node.attribute)


def _time_first(given: NodeProto) -> list[NodeProto]:
    node, before, after = NodeProto(), [], []
    node.CopyFrom(given)
    if not _is_batch_first(node):
        return [node]
    next(each for each in node.attribute if each.name == "layout").i = 0
    node.name = node.name or max(given.output, default="")
    for place, name in enumerate(given.input):
        if name and place in _INPUTS:
            node.input[place] = f"{max(given.output, default='')} input {place}"
            before.append(helper.make_node("Transpose", [name], [node.input[place]], perm=_SWAP))
    for place, (name, perm) in enumerate(zip(given.output, _OUTPUTS, strict=False)):
        if name:
            node.output[place] = f"{name} with time first"
            after.append(helper.make_node("Transpose", [node.output[place]], [name], perm=perm))
    return [*before, node, *after]
