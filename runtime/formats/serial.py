"""Trees of frozen records as JSON and arrays, and back. Only listed classes are ever built."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Mapping
from functools import cache
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

import numpy as np

from onespike.compiler.maps import Array

Kinds = Mapping[str, type]  # by the name that files use

_INT, _FLOAT = 2**53, sys.float_info.max  # the largest of each


def flatten(root: object, kinds: Kinds) -> tuple[Any, dict[str, Array]]:
    """A tree for JSON, and the arrays that it names."""
    names = {kind: name for name, kind in kinds.items()}
    arrays: dict[str, Array] = {}

    def stored(array: Array) -> str:
        key = str(len(arrays))
        arrays[key] = array
        return key

    def node(value: Any) -> Any:
        if type(value) in names:
            fields = {field: node(getattr(value, field)) for field in _fields(value.__class__)}
            return {names[type(value)]: fields}
        if isinstance(value, np.ndarray):
            return {"array": stored(value)}
        if isinstance(value, bytes):
            return {"bytes": stored(np.frombuffer(value, np.uint8))}
        if isinstance(value, Mapping):
            return {"mapping": {key: node(item) for key, item in value.items()}}
        if type(value) is tuple:
            return [node(item) for item in value]
        if isinstance(value, np.generic):
            return value.item()
        if value is None or isinstance(value, int | float | str):
            return value
        raise TypeError(f"{type(value)} is not among the kinds that can be stored")

    return node(root), arrays


def rebuild(tree: Any, arrays: Mapping[str, Array], kinds: Kinds) -> object:
    """What `flatten` was given. Each field is checked against its annotation."""
    unused = dict(arrays)  # each serves once, so that a small file cannot stand for a vast tree

    def value(node: Any) -> object:
        if isinstance(node, list):
            return tuple(map(value, node))
        if isinstance(node, int | float) and not abs(node) <= (
            _FLOAT if type(node) is float else _INT
        ):
            raise ValueError(f"the number {node!r:.20} is out of range")
        if not isinstance(node, dict):
            return node
        [(kind, content)] = node.items()
        if kind in ("array", "bytes"):
            if content not in unused or unused[content].dtype.kind not in "biufU":
                raise ValueError(f"the array {content!r} is missing, or of the wrong type")
            array = unused.pop(content)
            if array.dtype.kind == "f" and not np.isfinite(array).all():
                raise ValueError(f"the array {content!r} holds NaN or an infinity")
            native = array.astype(array.dtype.newbyteorder("="), "C", copy=False)
            return native if kind == "array" else native.tobytes()
        parts = {key: value(item) for key, item in content.items()}
        if kind == "mapping":
            return parts
        if kind not in kinds:
            raise ValueError(f"{kind!r} is not a known kind")
        hints = _fields(kinds[kind])
        for field, part in parts.items():
            if field not in hints or not _conforms(part, hints[field]):
                raise ValueError(f"the field {field!r} of a {kind} is not what it must be")
        return kinds[kind](**parts)

    return value(tree)


@cache
def _fields(kind: Any) -> dict[str, Any]:
    """The annotation of each argument of a dataclass or a named tuple."""
    hints = get_type_hints(kind)
    if dataclasses.is_dataclass(kind):
        return {field.name: hints[field.name] for field in dataclasses.fields(kind) if field.init}
    return hints


def _conforms(value: object, hint: Any) -> bool:
    origin, parts = get_origin(hint), get_args(hint)
    if hint == Array:
        return isinstance(value, np.ndarray)
    if origin in (Union, UnionType):
        return any(_conforms(value, part) for part in parts)
    if origin is Literal:
        return value in parts
    if origin is tuple and isinstance(value, tuple):
        parts = parts[:1] * len(value) if parts[-1] is ... else parts
        return len(parts) == len(value) and all(map(_conforms, value, parts))
    if origin in (dict, Mapping) and isinstance(value, dict):
        return all(_conforms(item, parts[1]) for item in value.values())
    if isinstance(value, bool):
        return hint is bool
    return origin is None and isinstance(value, int | float if hint is float else hint)
