"""Scan and Loop: their bodies, as the steps of a recurrence."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import count
from typing import Protocol

import numpy as np
from onnx import GraphProto, NodeProto, ValueInfoProto, helper

from onespike.compiler.frontend import limits
from onespike.compiler.frontend.expressions import Refusal
from onespike.compiler.frontend.nodes import Node, Value
from onespike.compiler.frontend.protos import reads
from onespike.compiler.frontend.recurrences import Recurrence, Results, moved_axis, operate
from onespike.compiler.frontend.sessions import IR_VERSION, Session
from onespike.compiler.frontend.tensors import Tensor
from onespike.compiler.ir.maps import Array

_STEPS = limits.Limit(100_000, "steps in a Loop")


class Scope(Protocol):
    """What a body needs of the tracer."""

    values: dict[str, Value]

    def call(self, graph: GraphProto, given: Mapping[str, Value]) -> None:
        """Traces the graph's nodes on these values, and leaves the results in `values`."""

    def recur(self, node: Node, recurrence: Recurrence) -> Results: ...


def scan(node: Node, scope: Scope) -> list[Value]:
    if node.opset < 9:
        raise Refusal("a Scan of opset 8 is not supported", "export the model with a later opset")
    body, scanned = node.get("body"), node.get("num_scan_inputs")
    carried, ends = len(node.inputs) - scanned, _names(body.output)

    def setting(name: str, size: int) -> list[int]:
        return list(node.get(f"scan_{name}", [0] * size))

    backward = setting("input_directions", scanned)
    sequences = [
        _reversed_if(node, moved_axis(x, axis, 0), way != backward[0])
        for x, axis, way in zip(
            node.operands[carried:], setting("input_axes", scanned), backward, strict=True
        )
    ]
    (length,) = {x.shape[0] for x in sequences}

    def step(_: int, state: list[Value], frames: list[Value]) -> Results:
        scope.call(body, dict(zip(_names(body.input), [*state, *frames], strict=True)))
        results = [scope.values[name] for name in ends]
        return results[:carried], results[carried:]

    uniform = not _reads_a_tensor(scope, body.node, ends, _names(body.input))
    recurrence = Recurrence(
        length, node.operands[:carried], sequences, step, bool(backward[0]), uniform
    )
    last, outputs = scope.recur(node, recurrence)
    axes, ways = (setting(name, len(outputs)) for name in ("output_axes", "output_directions"))
    return last + [
        moved_axis(_reversed_if(node, y, way != backward[0]), 0, axis)
        for y, axis, way in zip(outputs, axes, ways, strict=True)
    ]


def _reversed_if(node: Node, x: Value, reverse: bool) -> Value:
    return operate(node, "Gather", x, np.arange(x.shape[0])[::-1].copy()) if reverse else x


def loop(node: Node, scope: Scope) -> list[Value]:
    """A Loop whose count of steps is known. Its counters are worked out apart from its tensors.

    Where it only gathers frame `t` of a tensor at step `t`, that tensor is a sequence.
    """
    body = node.get("body")
    starts, ends = _names(body.input), _names(body.output)
    inputs = [np.array(0), node.constant(1, True), *(x for x in node.inputs[2:] if x is not None)]
    initial, following = (
        dict(zip(starts, inputs, strict=True)),
        dict(zip(starts[1:], ends, strict=False)),
    )

    changing = _downstream(body.node, starts)
    fixed = [each for each in body.node if changing.isdisjoint(each.output)]
    scope.call(helper.make_graph(fixed, "fixed", [], [], body.initializer), {})
    outer = {
        name: scope.values[name]
        for name in {*_read(body.node), *ends} - changing
        if name in scope.values
    }
    varying = {name for name, x in (outer | initial).items() if isinstance(x, Tensor)}
    while True:
        varying = _downstream(body.node, varying)
        if not (fed := {start for start, end in following.items() if end in varying} - varying):
            break
        varying |= fed
    if ends[0] in varying:
        raise Refusal("its number of steps depends on the input", "export it with a fixed length")

    moving = [each for each in body.node if not changing.isdisjoint(each.output)]
    counting = [each for each in moving if varying.isdisjoint(each.output)]
    traced = [each for each in moving if not varying.isdisjoint(each.output)]
    wanted = sorted({*_read(traced), *ends} & (changing - varying))
    constants = {n: np.asarray(x) for n, x in (outer | initial).items() if n not in varying}
    counters = list(_counted(node, counting, constants, following, wanted))
    if not counters:
        raise Refusal("it takes no step", "leave it out of the export")

    gathers = [each for each in traced if _takes_frames(each, outer, counters)]
    traced = [each for each in traced if each not in gathers]
    carried = [start for start in starts[2:] if start in varying]
    scanned, graph = ends[len(starts) - 1 :], helper.make_graph(traced, "step", [], [])

    def step(t: int, state: list[Value], frames: list[Value]) -> Results:
        names = [*carried, *(each.output[0] for each in gathers)]
        scope.call(graph, outer | counters[t] | dict(zip(names, [*state, *frames], strict=True)))
        return [scope.values[following[n]] for n in carried], [scope.values[n] for n in scanned]

    used = [*(following[name] for name in carried), *scanned]
    steady = all(
        np.array_equal(each[name], counters[0][name])
        for name in {*_read(traced), *used}.intersection(wanted)
        for each in counters
    )
    own = [*starts, *(each.output[0] for each in gathers)]
    sequences = [moved_axis(outer[each.input[0]], _axis(each), 0) for each in gathers]
    uniform = steady and not _reads_a_tensor(scope, traced, used, own)
    recurrence = Recurrence(
        len(counters), [initial[name] for name in carried], sequences, step, uniform=uniform
    )
    last, outputs = scope.recur(node, recurrence)
    final = outer | counters[-1] | dict(zip(used, last, strict=False))
    return [*(final[following[start]] for start in starts[2:]), *outputs]


def _counted(
    node: Node,
    nodes: Sequence[NodeProto],
    values: dict[str, Array],
    following: Mapping[str, str],
    wanted: Sequence[str],
) -> Iterator[dict[str, Array]]:
    """For each step of a Loop, the `wanted` values of the nodes that no input affects."""
    body, most = node.get("body"), node.constant(0, np.inf).item()
    iteration, condition = _names(body.input)[:2]
    made = [name for each in nodes for name in each.output if name]
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), None)
        for name, x in values.items()
    ]
    graph = helper.make_graph(nodes, "counters", inputs, [ValueInfoProto(name=n) for n in made])
    opsets = [helper.make_opsetid(*item) for item in node.opsets.items()]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)
    session = Session(model) if made else None
    for t in count():
        if t >= most or not values[condition].all():
            return
        _STEPS.check(t + 1)
        values[iteration] = np.array(t)
        now = values | dict(zip(made, session.run(made, values) if session else (), strict=True))
        yield {name: now[name] for name in wanted}
        values.update((start, now[end]) for start, end in following.items() if start in values)


def _takes_frames(
    node: NodeProto, outer: Mapping[str, Value], counters: Sequence[Mapping[str, Array]]
) -> bool:
    """Whether the node gathers frame `t` of an outer tensor at each step `t`, and so all of it."""
    if node.op_type != "Gather" or not isinstance(x := outer.get(node.input[0]), Tensor):
        return False
    indices = [each.get(node.input[1]) for each in counters]
    return np.array_equal(np.array(indices), np.arange(x.shape[_axis(node)]))


def _axis(gather: NodeProto) -> int:
    return next((int(each.i) for each in gather.attribute if each.name == "axis"), 0)


def _names(values: Iterable[ValueInfoProto]) -> list[str]:
    return [value.name for value in values]


def _read(nodes: Iterable[NodeProto]) -> set[str]:
    return {name for node in nodes for name in reads(node)}


def _downstream(nodes: Iterable[NodeProto], names: Iterable[str]) -> set[str]:
    """The names, and all that the nodes compute from them."""
    reached = set(names)
    for node in nodes:
        if not reached.isdisjoint(reads(node)):
            reached.update(filter(None, node.output))
    return reached


def _reads_a_tensor(
    scope: Scope, nodes: Sequence[NodeProto], ends: Iterable[str], given: Iterable[str]
) -> bool:
    """Whether a body reads something that varies, other than what each step is `given`."""
    made = {name for node in nodes for name in node.output}
    outside = _read(nodes).union(ends) - made.union(given)
    return any(isinstance(scope.values.get(name), Tensor) for name in outside)
