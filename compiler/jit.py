"""How loops are compiled: once for each machine, and so that threads can run them side by side."""

import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.extending import register_jitable

F = TypeVar("F", bound=Callable[..., Any])


def jit(function: F) -> F:
    """The code is cached under a name that changes with any module in the function's folder.

    numba watches only the function's own file, and would keep code inlined from an older neighbour.
    """
    function.__qualname__ += f"_{_checksum(Path(function.__code__.co_filename).parent):08x}"
    compiled = numba.njit(function, nogil=True, error_model="numpy")
    with suppress(RuntimeError):  # no folder can be written, so each process compiles anew
        compiled.enable_caching()
    return cast(F, compiled)


@cache
def _checksum(folder: Path) -> int:
    return zlib.crc32(b"".join(path.read_bytes() for path in sorted(folder.glob("*.py"))))


def inlined(function: F) -> F:
    """Plain Python that compiled callers take in, so that constant arguments prune its branches.

    It counts no references, and so cannot allocate.
    """
    return cast(F, register_jitable(forceinline=True, _nrt=False, error_model="numpy")(function))


def called(function: F) -> F:
    """As `inlined`, but compiled once for all its callers, and with the registers to itself."""
    return cast(F, register_jitable(forceinline=False, _nrt=False, error_model="numpy")(function))
