"""From a file to a `Source`: one self-contained graph that holds only what the outputs need."""

from __future__ import annotations

import difflib
import graphlib
import math
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import onnx
import onnx.inliner
from google.protobuf.message import DecodeError
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, external_data_helper, helper

from onespike.compiler.errors import ModelError
from onespike.compiler.importer import limits
from onespike.compiler.importer.sessions import IR_VERSION
from onespike.compiler.source import Feed, Source


def read_source(model: str | os.PathLike[str] | ModelProto, output: str | None) -> Source:
    if isinstance(model, ModelProto):
        return _source(model, None, output)
    if not isinstance(model, str | os.PathLike):
        raise ModelError(
            f"a model is the path of an ONNX file or an onnx.ModelProto, not a "
            f"{type(model).__name__}; export it to ONNX first"
        )
    path = Path(model)
    try:
        if path.exists() and not path.is_file():
            raise ModelError("it is not a file; give the path of an ONNX model")
        limits.BYTES.check(path.stat().st_size)
        return _source(onnx.load_model_from_string(path.read_bytes()), path.parent, output)
    except OSError as error:
        raise ModelError(f"{path}: {error.strerror}; give the path of an ONNX model") from None
    except DecodeError:
        raise ModelError(
            f"{path}: it is not an ONNX model, or it is cut short; export or copy it again"
        ) from None
    except ModelError as error:
        raise ModelError(f"{path}: {error}") from None


def _source(whole: ModelProto, folder: Path | None, output: str | None) -> Source:
    if not (whole.graph.output and whole.opset_import):
        raise ModelError("it is empty, cut short or not an ONNX model; export or copy it again")
    limits.NODES.check(_inlined_nodes(whole))
    if whole.functions:
        try:
            whole = onnx.inliner.inline_local_functions(whole)
        except (RuntimeError, onnx.checker.ValidationError) as error:
            raise ModelError(f"its functions are not valid ({error}); export it again") from None
    graph = whole.graph
    outputs = [value.name for value in graph.output] if output is None else [output]
    makers = {name: node for node in graph.node for name in node.output if name}
    nodes = _needed(graph, makers, outputs)
    read = {name for node in nodes for name in reads(node)}.union(outputs)
    stored = [tensor for tensor in graph.initializer if tensor.name in read]
    read -= {tensor.name for tensor in stored}
    inputs = [value for value in graph.input if value.name in read]
    feeds, batch = _feeds(inputs)
    scored = [_scores_of(name, makers) for name in outputs]
    ends = [onnx.ValueInfoProto(name=name) for name in dict.fromkeys(scored)]
    used = {node.domain for inner in _within(nodes) for node in inner} | {"", "ai.onnx"}
    model = helper.make_model(
        helper.make_graph(nodes, "source", inputs, ends, stored),
        opset_imports=[opset for opset in whole.opset_import if opset.domain in used],
        ir_version=IR_VERSION,
    )
    _load_external_data(model, folder)
    return Source(model.SerializeToString(), feeds, tuple(outputs), tuple(scored), batch)


def _subgraphs(node: NodeProto) -> list[GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def _within(nodes: Sequence[NodeProto]) -> Iterator[Sequence[NodeProto]]:
    """The nodes, and those of each graph inside them. Protobuf bounds the nesting."""
    yield nodes
    for node in nodes:
        for graph in _subgraphs(node):
            yield from _within(graph.node)


def reads(node: NodeProto) -> list[str]:
    """The names that a node reads, with those read inside its subgraphs."""
    return [name for nodes in _within([node]) for inner in nodes for name in inner.input if name]


def _inlined_nodes(model: ModelProto) -> int:
    """The number of nodes once local functions are written out, found without doing so."""

    def calls(nodes: Sequence[NodeProto]) -> list[tuple[str, ...]]:
        return [(n.domain, n.op_type, n.overload) for inner in _within(nodes) for n in inner]

    bodies = {(f.domain, f.name, f.overload): calls(f.node) for f in model.functions}
    sizes: dict[tuple[str, ...], int] = {}
    try:
        for function in graphlib.TopologicalSorter(bodies).static_order():
            sizes[function] = 1 + sum(sizes[call] for call in bodies.get(function, ()))
    except graphlib.CycleError:
        raise ModelError("one of its functions calls itself; export it again") from None
    return sum(sizes.get(call, 1) for call in calls(model.graph.node))


def _needed(graph: GraphProto, makers: dict[str, NodeProto], outputs: list[str]) -> list[NodeProto]:
    """The nodes that the outputs need, each after those it reads."""
    known = makers.keys() | {value.name for value in (*graph.input, *graph.initializer)}
    for name in outputs:
        if name not in known:
            near = difflib.get_close_matches(name, map(str, known))
            others = dict.fromkeys([*near, *(value.name for value in graph.output)])
            raise ModelError(f'it has no tensor "{name}"; choose from {_quoted(others)}')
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


def _quoted(names: Iterable[str]) -> str:
    return ", ".join(f'"{name}"' for name in names)


def _feeds(inputs: Sequence[onnx.ValueInfoProto]) -> tuple[tuple[Feed, ...], int]:
    """The inputs, and their batch size."""
    feeds, batches = [], set()
    for value in inputs:
        tensor = value.type.tensor_type
        known = tensor.elem_type in helper.get_all_tensor_dtypes()
        if not known or (dtype := helper.tensor_dtype_to_np_dtype(tensor.elem_type)).kind in "OVc":
            raise ModelError(f'input "{value.name}" is not a tensor of numbers; encode it first')
        sizes = [max(dim.dim_value, 0) for dim in tensor.shape.dim]
        if not tensor.HasField("shape") or 0 in sizes[1:]:
            raise ModelError(
                f'input "{value.name}" has no fixed shape; export the model with only its first '
                "axis free, or use python -m onnxruntime.tools.make_dynamic_shape_fixed"
            )
        batched = len(sizes) > 1 or sizes in ([0], [1])
        batches.add(sizes[0] if batched else 1)
        feeds.append(Feed(value.name, tuple(sizes[batched:]), dtype.name, batched))
        limits.UNITS.check(math.prod(sizes[batched:]))
        limits.ELEMENTS.check(math.prod(sizes))
    if not feeds:
        raise ModelError("no input reaches its outputs; choose another tensor with --output")
    if len(batches - {0}) > 1:
        raise ModelError(
            f"its inputs {_quoted(feed.name for feed in feeds)} differ in their first axis; "
            "export it with the samples along the first axis of each"
        )
    return tuple(feeds), max(batches)


def _scores_of(name: str, makers: dict[str, NodeProto]) -> str:
    """The floats from which the labels in `name` are chosen, or that a ZipMap there holds."""
    waiting, seen = [name], set()
    while waiting:
        tensor = waiting.pop()
        node = makers.get(tensor)
        if node is None or tensor in seen or node.op_type == "Shape":
            continue
        seen.add(tensor)
        if node.op_type in ("ArgMax", "ArgMin", "ZipMap") and node.input:
            return str(node.input[0])
        if node.op_type == "LinearClassifier" and tensor == node.output[0]:
            return str(node.output[-1])
        waiting += node.input
    return name


def _tensors(model: ModelProto) -> Iterator[TensorProto]:
    yield from model.graph.initializer
    for nodes in _within(model.graph.node):
        for node in nodes:
            yield from (attribute.t for attribute in node.attribute if attribute.HasField("t"))
            yield from (tensor for graph in _subgraphs(node) for tensor in graph.initializer)


def _load_external_data(model: ModelProto, folder: Path | None) -> None:
    size, outside = model.ByteSize(), []
    for tensor in filter(external_data_helper.uses_external_data, _tensors(model)):
        entries = {entry.key: entry.value for entry in tensor.external_data}
        where = f'the weights "{tensor.name}" are in "{entries.get("location", "")}"'
        if folder is None:
            raise ModelError(f"{where}, which was not loaded; pass the model's path")
        try:
            path = (folder / entries.get("location", "")).resolve()
            if not path.is_relative_to(folder.resolve()):
                raise ModelError(f"{where}, outside the model's folder; copy the file into it")
            if not path.is_file():
                raise ModelError(f"{where}, which is missing; put that file beside the model")
            offset, held = int(entries.get("offset", 0)), path.stat().st_size
            length = int(entries.get("length", held - offset))
        except (TypeError, ValueError):
            raise ModelError(f"{where}, at no valid place; export the model again") from None
        if not 0 <= offset <= offset + length <= held:
            raise ModelError(f"{where}, which is cut short; export or copy it again")
        size += length
        outside.append((tensor, path, offset, length))
    limits.BYTES.check(size)
    for tensor, path, offset, length in outside:
        with path.open("rb") as file:
            file.seek(offset)
            tensor.raw_data = file.read(length)
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")
