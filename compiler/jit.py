"""How loops are compiled: once for each machine, and so that threads can run them side by side."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.extending import register_jitable

F = TypeVar("F", bound=Callable[..., Any])


def jit(function: F) -> F:
    return cast(F, numba.njit(function, cache=True, nogil=True, error_model="numpy"))


def inlined(function: F) -> F:
    """Plain Python that compiled callers take in, so that constant arguments prune its branches.

    It counts no references, and so cannot allocate.
    """
    return cast(F, register_jitable(forceinline=True, _nrt=False, error_model="numpy")(function))
