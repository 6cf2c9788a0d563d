"""Between the program's objects and the schema's records.

A record stands for one class, and lists that class's fields in their order, under the names that
files use. So a field can be renamed without any change to the format.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar

import msgspec
import numpy as np

from onespike.compiler.ir.maps import Array

Int = Annotated[int, msgspec.Meta(ge=-(2**53), le=2**53)]
Number = Int | float


class Record(msgspec.Struct, tag_field="kind", forbid_unknown_fields=True):
    stands_for: ClassVar[type]


class Stored(msgspec.Struct, forbid_unknown_fields=True):
    """An array of the archive, by its key."""

    array: str


class Bytes(msgspec.Struct, forbid_unknown_fields=True):
    """Bytes, as an array of the archive."""

    bytes: str


def to_records(value: Any, arrays: dict[str, Array], schema: Mapping[type, type[Record]]) -> Any:
    """`value` as records. Its arrays go into `arrays`."""
    if isinstance(value, np.ndarray | bytes):
        key = str(len(arrays))
        arrays[key] = np.frombuffer(value, np.uint8) if isinstance(value, bytes) else value
        return Bytes(key) if isinstance(value, bytes) else Stored(key)
    if record := next((schema[kind] for kind in type(value).__mro__ if kind in schema), None):
        if dataclasses.is_dataclass(value):
            value = [getattr(value, field.name) for field in dataclasses.fields(value)]
        return record(*(to_records(item, arrays, schema) for item in value))
    if isinstance(value, Mapping):
        return {key: to_records(item, arrays, schema) for key, item in value.items()}
    if isinstance(value, tuple):
        return tuple(to_records(item, arrays, schema) for item in value)
    return value.item() if isinstance(value, np.generic) else value


def from_records(value: Any, arrays: dict[str, Array]) -> Any:
    """The objects, each of which checks itself as it is built.

    An array is taken out of `arrays` as it is used, so a small file cannot stand for a vast tree.
    """
    if isinstance(value, Stored):
        return _taken(arrays, value.array)
    if isinstance(value, Bytes):
        return _taken(arrays, value.bytes).tobytes()
    if isinstance(value, Record):
        return value.stands_for(*from_records(msgspec.structs.astuple(value), arrays))
    if isinstance(value, dict):
        return {key: from_records(item, arrays) for key, item in value.items()}
    if isinstance(value, tuple):
        return tuple(from_records(item, arrays) for item in value)
    return value


def _taken(arrays: dict[str, Array], key: str) -> Array:
    if key not in arrays or arrays[key].dtype.kind not in "biufU":
        raise ValueError(f"the array {key!r} is missing, or of the wrong type")
    array = arrays.pop(key)
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        raise ValueError(f"the array {key!r} holds NaN or an infinity")
    return array.astype(array.dtype.newbyteorder("="), "C", copy=False)
