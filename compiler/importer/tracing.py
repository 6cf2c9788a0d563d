"""Tracing: the model's nodes in turn, on constants and on tensors that vary."""

from __future__ import annotations

import math
from collections import Counter, deque
from dataclasses import dataclass, field

import numpy as np
import onnx
from onnx import numpy_helper

from onespike.compiler.errors import ModelError
from onespike.compiler.importer import limits
from onespike.compiler.importer.expressions import Affine, Refusal
from onespike.compiler.importer.network import Layout, Network, Relayout
from onespike.compiler.importer.nodes import Node, Value
from onespike.compiler.importer.operators import OPERATORS
from onespike.compiler.importer.operators.heads import after_head, hosted
from onespike.compiler.importer.reading import reads
from onespike.compiler.importer.refusals import Refused, unsupported
from onespike.compiler.importer.selections import Selection
from onespike.compiler.importer.tensors import Tensor, mixing
from onespike.compiler.layers import Input, LayerGraph
from onespike.compiler.maps import Shape
from onespike.compiler.ports import InputPort, OutputPort
from onespike.compiler.source import Feed, Source

_COLOURS = 4  # the most channels that mark an image's channel axis
_SMALLEST_IMAGE = 8


def trace(source: Source, batch: int) -> LayerGraph | list[Refused]:
    """The layers of the model run on `batch` samples, or all that stands in their way."""
    model = onnx.load_model_from_string(source.model)
    layouts: dict[str, Layout | None] = {}
    while True:
        try:
            with np.errstate(all="ignore"):  # what is not finite is refused where it is used
                return _Tracer(model, batch, Network(layouts)).graph(source)
        except Relayout:
            continue


@dataclass
class _Tracer:
    model: onnx.ModelProto
    batch: int
    network: Network
    values: dict[str, Value] = field(default_factory=dict)
    refused: list[Refused] = field(default_factory=list)
    tainted: set[str] = field(default_factory=set)  # what follows a refused node
    folded: int = 0

    def graph(self, source: Source) -> LayerGraph | list[Refused]:
        inputs = tuple(map(self._input, source.inputs))
        self._store(self.model.graph)
        waiting = deque(self.model.graph.node)
        uses = Counter(name for proto in waiting for name in reads(proto))
        uses.update([*source.outputs, *source.scored])
        while waiting:
            proto = waiting.popleft()
            branch = self._branch(proto)
            if branch:
                waiting.extendleft(reversed(branch))
                uses.update(name for inner in branch for name in reads(inner))
                continue
            self._node(proto)
            uses.subtract(proto.input)
            for name in proto.input:
                if not uses[name]:
                    self.values.pop(name, None)
        outputs = []
        for name in source.outputs:
            try:
                if name not in self.tainted:
                    outputs.append(self._output(name))
            except Refusal as refusal:
                way_on = refusal.way_on or "choose another tensor with --output"
                self.refused.append(Refused(name, "output", str(refusal), way_on))
        if self.refused:
            return self.refused
        return LayerGraph(tuple(self.network.layers.values()), inputs, tuple(outputs))

    def _store(self, graph: onnx.GraphProto) -> None:
        for tensor in graph.initializer:
            self.values[tensor.name] = _array(tensor)

    def _input(self, feed: Feed) -> InputPort:
        name = InputPort(feed.name, (), np.empty(0)).layer
        shape, order = self.network.layouts.get(name) or _usual_layout(feed.shape)
        cells = np.argsort(order).reshape((1,) * feed.batched + feed.shape)
        value = self.network.add(Input(name, shape, ()))
        self.values[feed.name] = Tensor(value, cells, 0, self.batch)
        return InputPort(feed.name, feed.shape, order)

    def _branch(self, proto: onnx.NodeProto) -> list[onnx.NodeProto]:
        """The nodes that stand for an If whose condition is known."""
        condition = (
            self.values.get(proto.input[0]) if proto.op_type == "If" and proto.input else None
        )
        if not isinstance(condition, np.ndarray):
            return []
        name = "then_branch" if condition.any() else "else_branch"
        graph = next((each.g for each in proto.attribute if each.name == name), onnx.GraphProto())
        self._store(graph)
        ends = zip(graph.output, proto.output, strict=False)
        return [*graph.node, *(onnx.helper.make_node("Identity", [a.name], [b]) for a, b in ends)]

    def _node(self, proto: onnx.NodeProto) -> None:
        if proto.domain == "ai.onnx":
            proto.domain = ""
        opsets = {
            "" if o.domain == "ai.onnx" else o.domain: o.version for o in self.model.opset_import
        }
        node = Node(proto, tuple(map(self.values.get, proto.input)), opsets, self.network)
        label = str(proto.name or next(iter(proto.output), ""))
        self.network.label = f"{proto.op_type}_{label}" if label.isdigit() else label
        absent = [name for name in proto.input if name and name not in self.values]
        follows = not self.tainted.isdisjoint(proto.input)
        if follows:
            self.tainted.update(proto.output)
        varies = bool(absent) or any(isinstance(x, Tensor) for x in node.inputs)
        try:
            if refusal := unsupported(proto, varies, proto.op_type in OPERATORS):
                raise refusal
            if absent and not follows:
                raise ValueError(f'nothing gives its input "{absent[0]}"')
            if not absent:
                results = self._results(node) if varies else self._folded(node)
                self.values.update((n, y) for n, y in zip(proto.output, results, strict=False) if n)
        except limits.Exceeded:
            raise
        except Refusal as refusal:
            self._refuse(node, label, str(refusal), refusal.way_on)
        except ModelError as error:
            self._refuse(node, label, *str(error).rsplit("; ", 1))
        except (ArithmeticError, LookupError, TypeError, ValueError) as error:
            reason = f"it is not valid ({' '.join(str(error).split())[:300]})"
            self._refuse(node, label, reason, "export the model again")

    def _results(self, node: Node) -> list[Value]:
        results = after_head(node) or OPERATORS[node.operator](node)
        results = [results] if isinstance(results, Tensor | np.ndarray) else list(results)
        for result in results:
            limits.UNITS.check(result.cells.size if isinstance(result, Tensor) else 0)
        return results

    def _folded(self, node: Node) -> list[Value]:
        if node.operator == "Constant" and node.get("value") is not None:
            return [_array(node.get("value"))]
        results = node.run(
            [None if x is None else node.constant(i) for i, x in enumerate(node.inputs)]
        )
        self.folded += sum(result.size for result in results)
        limits.CONSTANTS.check(self.folded)
        return list(results)

    def _refuse(self, node: Node, label: str, reason: str, way_on: str = "") -> None:
        """Records the refusal. Fresh inputs stand in for the results, so that tracing goes on."""
        proto = node.proto
        sound = [
            name
            for name, x in zip(proto.input, node.inputs, strict=True)
            if isinstance(x, Tensor)
            and name not in self.tainted
            and name not in self.network.layers
        ]
        if not way_on:
            way_on = (
                f"keep the layers before it with --output {sound[0]}"
                if sound
                else "replace it, and export the model again"
            )
        self.refused.append(Refused(label, str(proto.op_type), reason, way_on))
        self.tainted.update(proto.output)
        try:
            known = all(name in self.values for name in proto.input if name)
            shapes = node.shapes(node.inputs) if known else []
        except (LookupError, ValueError):
            return
        for name, shape in zip(proto.output, shapes, strict=False):
            if shape and shape[0] % self.batch == 0 and 0 < math.prod(shape) <= limits.UNITS.most:
                cells = np.arange(math.prod(shape) // self.batch).reshape(-1, *shape[1:])
                layer = Input(self.network.free_name(name), Shape(1, 1, cells.size), ())
                self.values[name] = Tensor(self.network.add(layer), cells, 0, self.batch)

    def _output(self, name: str) -> OutputPort:
        """The last scale, offset and order are left to decoding, where they cost nothing."""
        x = self.values.get(name)
        if not isinstance(x, Tensor):
            raise Refusal("it does not depend on the model's inputs")
        if self.batch > 1 and math.prod(x.cells.shape[: x.axis]) > 1:
            raise mixing()
        self.network.label = name
        result = hosted(self.network, x)
        value = self.network.affine(result.expression)
        selection = self._plain(value) or self._plain(value := self.network.held(value))
        assert selection is not None
        shape = x.cells.shape[1:] if x.cells.shape[:1] == (1,) else x.cells.shape
        order, gains, bias = (each[result.order] for each in (*selection, value.bias))
        return OutputPort(
            name, shape, value.terms[0].source, order.clip(0), gains, bias, result.heads
        )

    def _plain(self, value: Affine) -> Selection | None:
        if len(value.terms) != 1 or isinstance(self.network.layers[value.terms[0].source], Input):
            return None
        return Selection.of(value.terms[0].map)


def _array(tensor: onnx.TensorProto) -> np.ndarray:
    try:
        array = numpy_helper.to_array(tensor)
    except (LookupError, TypeError, ValueError) as error:
        raise ModelError(
            f'the weights "{tensor.name}" are damaged ({error}); export again'
        ) from None
    return array


def _usual_layout(shape: tuple[int, ...]) -> Layout:
    """An image if the shape shows one, since its pixels should share a range; else flat."""
    numbers = np.arange(math.prod(shape)).reshape(shape)
    image = numbers.squeeze()
    if image.ndim == 3:
        image = image if image.shape[2] <= _COLOURS < image.shape[0] else np.moveaxis(image, 0, 2)
        return Layout(Shape(*image.shape), image.ravel())
    if (
        image.ndim == 2
        and min(image.shape) >= _SMALLEST_IMAGE
        and (len(shape) > 2 or len(set(shape)) == 1)
    ):
        return Layout(Shape(*image.shape, 1), image.ravel())
    return Layout(Shape(1, 1, numbers.size), numbers.ravel())
