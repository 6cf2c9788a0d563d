"""Arguments of the wrong type, refused where they are given and not deep inside."""

import math
import os
from numbers import Integral, Real
from types import UnionType

from onespike.compiler.errors import InputError


def check_type(value: object, kind: type | UnionType, wanted: str) -> None:
    if not isinstance(value, kind):
        raise InputError(f"expected {wanted}, not a value of type {type(value).__name__}")


def check_path(value: object) -> None:
    check_type(value, str | os.PathLike, "a path")


def check_number(name: str, value: object, *, zero: bool = False) -> None:
    """Refuse all but a finite number above zero, or at zero if that is allowed."""
    if not (isinstance(value, Real) and math.isfinite(value)):
        raise InputError(f"{name} is {value!r}; it must be a finite number")
    if float(value) < 0 or (float(value) == 0 and not zero):
        raise InputError(f"{name} is {value!r}; it must be {'0 or more' if zero else 'above 0'}")


def check_count(name: str, value: object, least: int = 1) -> None:
    if not (isinstance(value, Integral) and int(value) >= least):
        raise InputError(f"{name} is {value!r}; it must be a whole number, {least} or more")
