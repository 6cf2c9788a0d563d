"""From a file to a `Source`: one self-contained graph that holds only what the outputs need."""

from __future__ import annotations

import graphlib
import os
from collections.abc import Sequence
from pathlib import Path

import onnx
import onnx.inliner
from google.protobuf.message import DecodeError
from onnx import ModelProto, NodeProto, helper

from onespike.compiler.errors import ModelError
from onespike.compiler.importer import limits
from onespike.compiler.importer.protos import needed, reads, within
from onespike.compiler.importer.sessions import IR_VERSION, NEWEST_OPSET, Session
from onespike.compiler.importer.signature import feeds_of, outputs_of, scores_of
from onespike.compiler.importer.weights import load_external_data, use_float32
from onespike.compiler.source import Source


def read_source(
    model: str | os.PathLike[str] | ModelProto, output: str | None, samples: object
) -> Source:
    if isinstance(model, ModelProto):
        return _source(model, None, output, samples)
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
        return _source(onnx.load_model_from_string(path.read_bytes()), path.parent, output, samples)
    except OSError as error:
        raise ModelError(f"{path}: {error.strerror}; give the path of an ONNX model") from None
    except DecodeError:
        raise ModelError(
            f"{path}: it is not an ONNX model, or it is cut short; export or copy it again"
        ) from None
    except ModelError as error:
        raise ModelError(f"{path}: {error}") from None


def _source(whole: ModelProto, folder: Path | None, output: str | None, samples: object) -> Source:
    if not (whole.graph.output and whole.opset_import):
        raise ModelError("it is empty, cut short or not an ONNX model; export or copy it again")
    _check_names(whole)
    limits.NODES.check(_inlined_nodes(whole))
    if whole.functions:
        try:
            whole = onnx.inliner.inline_local_functions(whole)
        except (RuntimeError, onnx.checker.ValidationError) as error:
            raise ModelError(f"its functions are not valid ({error}); export it again") from None
    outputs = outputs_of(whole.graph, output)
    makers = {name: node for node in whole.graph.node for name in node.output if name}
    scored = tuple(scores_of(name, makers) for name in outputs)
    model = _cut(whole, [*outputs, *scored])
    load_external_data(model, folder)
    use_float32(model)
    feeds, batch = feeds_of(model.graph.input, samples)
    return Source(model.SerializeToString(), feeds, outputs, scored, batch)


def model_of(source: Source) -> ModelProto:
    """A source's model. The source may come from a program's file, which anyone can edit."""
    try:
        model = onnx.load_model_from_string(source.model)
    except DecodeError:
        raise ModelError("the program's source model is damaged; compile it again") from None
    load_external_data(model, None)  # refuses any, so that no other file is ever read
    return model


def scoring_session(source: Source) -> Session:
    """onnxruntime on the part of a source that gives its scores."""
    return Session(_cut(model_of(source), source.scored))


def _cut(whole: ModelProto, outputs: Sequence[str]) -> ModelProto:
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
