"""Walks over ONNX's protobuf messages. Protobuf itself bounds how deep they nest."""

from __future__ import annotations

import graphlib
from collections.abc import Iterator, Sequence

from onnx import GraphProto, NodeProto, TensorProto

from onespike.compiler.errors import ModelError


def _subgraphs(node: NodeProto) -> list[GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def within(nodes: Sequence[NodeProto]) -> Iterator[NodeProto]:
    """The nodes, and those of each graph inside them."""
    for node in nodes:
        yield node
        for graph in _subgraphs(node):
            yield from within(graph.node)


def graphs(graph: GraphProto) -> list[GraphProto]:
    """The graph, and each graph inside it."""
    return [graph, *(inner for node in within(graph.node) for inner in _subgraphs(node))]


def tensors(graph: GraphProto) -> Iterator[TensorProto]:
    """Every stored tensor."""
    attributes = [attribute for node in within(graph.node) for attribute in node.attribute]
    sparse = [each.sparse_tensor for each in attributes if each.HasField("sparse_tensor")]
    for inner in graphs(graph):
        yield from inner.initializer
        sparse += inner.sparse_initializer
    yield from (each.t for each in attributes if each.HasField("t"))
    yield from (part for each in sparse for part in (each.values, each.indices))


def reads(node: NodeProto) -> list[str]:
    """The names that a node reads, with those read inside its subgraphs."""
    ends = (end.name for inner in within([node]) for g in _subgraphs(inner) for end in g.output)
    return [*(name for inner in within([node]) for name in inner.input if name), *ends]


def needed(graph: GraphProto, outputs: Sequence[str]) -> list[NodeProto]:
    """The nodes that the outputs need, each after those it reads."""
    index = {name: i for i, node in enumerate(graph.node) for name in node.output if name}
    before: dict[int, list[int]] = {}
    waiting = [index[name] for name in outputs if name in index]
    while waiting:
        if (i := waiting.pop()) not in before:
            before[i] = [index[name] for name in reads(graph.node[i]) if name in index]
            waiting += before[i]
    if all(j < i for i in before for j in before[i]):
        return [graph.node[i] for i in sorted(before)]
    try:
        return [graph.node[i] for i in graphlib.TopologicalSorter(before).static_order()]
    except graphlib.CycleError:
        raise ModelError("its nodes form a cycle, which ONNX forbids; export it again") from None
