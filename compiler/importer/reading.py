"""From a file to a `Source`: one self-contained graph that holds only what the outputs need."""

from __future__ import annotations

import difflib
import graphlib
import math
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import onnx
import onnx.inliner
from google.protobuf.message import DecodeError
from onnx import GraphProto, ModelProto, NodeProto, helper

from onespike.compiler.errors import ModelError
from onespike.compiler.importer import limits
from onespike.compiler.importer.protos import needed, reads, within
from onespike.compiler.importer.sessions import IR_VERSION, NEWEST_OPSET
from onespike.compiler.importer.weights import load_external_data, use_float32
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
    _check_names(whole)
    limits.NODES.check(_inlined_nodes(whole))
    if whole.functions:
        try:
            whole = onnx.inliner.inline_local_functions(whole)
        except (RuntimeError, onnx.checker.ValidationError) as error:
            raise ModelError(f"its functions are not valid ({error}); export it again") from None
    outputs = _outputs(whole.graph, output)
    makers = {name: node for node in whole.graph.node for name in node.output if name}
    scored = tuple(_scores_of(name, makers) for name in outputs)
    model = cut(whole, [*outputs, *scored])
    load_external_data(model, folder)
    use_float32(model)
    feeds, batch = _feeds(model.graph.input)
    return Source(model.SerializeToString(), feeds, outputs, scored, batch)


def cut(whole: ModelProto, outputs: Sequence[str]) -> ModelProto:
    """A copy of the part of the model that gives these tensors, without declared shapes."""
    nodes = needed(whole.graph, outputs)
    read = {name for node in nodes for name in reads(node)}.union(outputs)
    stored = [tensor for tensor in whole.graph.initializer if tensor.name in read]
    read -= {tensor.name for tensor in stored}
    inputs = {value.name: value for value in whole.graph.input if value.name in read}
    ends = [onnx.ValueInfoProto(name=name) for name in dict.fromkeys(outputs)]
    graph = helper.make_graph(nodes, "source", list(inputs.values()), ends, stored)
    for node in within(graph.node):
        node.domain = _domain(node.domain)
    used = {""} | {node.domain for node in within(graph.node)}
    opsets = {_domain(opset.domain): opset.version for opset in whole.opset_import}
    # onnx may write a newer opset than onnxruntime knows. What it adds is then refused by name.
    opsets[""] = min(opsets.get("", NEWEST_OPSET), NEWEST_OPSET)
    imports = [helper.make_opsetid(*opset) for opset in opsets.items() if opset[0] in used]
    return helper.make_model(graph, opset_imports=imports, ir_version=IR_VERSION)


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _check_names(model: ModelProto) -> None:
    """Protobuf gives bytes for a name that is not UTF-8."""
    graph = model.graph
    names = [value.name for value in (*graph.input, *graph.output, *graph.initializer)]
    names += [opset.domain for opset in model.opset_import]
    for node in within(graph.node):
        names += [node.name, node.op_type, node.domain, *node.input, *node.output]
    if not all(isinstance(name, str) for name in names):
        raise ModelError("a name in it is damaged; export or copy it again")


def _inlined_nodes(model: ModelProto) -> int:
    """The number of nodes once local functions are written out, found without doing so."""

    def calls(nodes: Sequence[NodeProto]) -> list[tuple[str, ...]]:
        return [(node.domain, node.op_type, node.overload) for node in within(nodes)]

    bodies = {(f.domain, f.name, f.overload): calls(f.node) for f in model.functions}
    sizes: dict[tuple[str, ...], int] = {}
    try:
        for function in graphlib.TopologicalSorter(bodies).static_order():
            sizes[function] = 1 + sum(sizes[call] for call in bodies.get(function, ()))
    except graphlib.CycleError:
        raise ModelError("one of its functions calls itself; export it again") from None
    return sum(sizes.get(call, 1) for call in calls(model.graph.node))


def _outputs(graph: GraphProto, output: str | None) -> tuple[str, ...]:
    declared = [value.name for value in graph.output]
    known = {name for node in graph.node for name in node.output if name}
    known.update(value.name for value in (*graph.input, *graph.initializer))
    outputs = tuple(dict.fromkeys(declared if output is None else [output]))
    for name in outputs:
        if name not in known:
            near = difflib.get_close_matches(str(name), known)
            others = [other for other in dict.fromkeys(near + declared) if other in known]
            way_on = f"choose from {_quoted(others)}" if others else "export it again"
            raise ModelError(f'it has no tensor "{name}"; {way_on}')
    return outputs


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
