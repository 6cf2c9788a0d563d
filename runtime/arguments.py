"""Arguments of the wrong type, refused where they are given and not deep inside."""

import os
from types import UnionType

from onespike.compiler.errors import InputError


def check_type(value: object, kind: type | UnionType, wanted: str) -> None:
    if not isinstance(value, kind):
        raise InputError(f"expected {wanted}, not a value of type {type(value).__name__}")


def check_path(value: object) -> None:
    check_type(value, str | os.PathLike, "a path")
