"""The structure that both graphs share: named nodes, and edges of which some close a loop."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import networkx as nx

from onespike.compiler.errors import GraphError


class Edge(NamedTuple):
    """An edge that `closes_loop` carries what its source gave for the frame before."""

    source: str
    target: str
    closes_loop: bool = False


def topology(names: Sequence[str], edges: Iterable[Edge], kind: str) -> nx.MultiDiGraph:
    """The graph of these nodes, which messages call a `kind`. Edges are keyed by their place."""
    for name, uses in Counter(names).items():
        if uses > 1:
            raise GraphError(f'two {kind}s are named "{name}"; rename one')
    graph = nx.MultiDiGraph()
    graph.add_nodes_from((name, {"place": place}) for place, name in enumerate(names))
    for key, (source, target, closes_loop) in enumerate(edges):
        if source not in graph or target not in graph:
            raise GraphError(
                f'the edge from "{source}" to "{target}" names a {kind} that is absent'
            )
        graph.add_edge(source, target, key, closes_loop=closes_loop)
    return graph


def backward(graph: nx.MultiDiGraph) -> list[Edge]:
    """The unmarked edges whose source does not come first. Without any, each cycle is marked."""
    place = dict(graph.nodes(data="place"))
    edges = map(Edge._make, graph.edges(data="closes_loop"))
    return [e for e in edges if not e.closes_loop and place[e.source] >= place[e.target]]


def upstream(graph: nx.DiGraph, ends: Iterable[object]) -> set[object]:
    """The `ends`, and every node from which a path leads to one."""
    ends = set(ends)
    return ends.union(*(nx.ancestors(graph, end) for end in ends))
