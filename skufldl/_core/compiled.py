"""The compiler settings that all kernels share."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

# Fast maths lets sums vectorise. It assumes finite input, which callers check.
_OPTIONS: dict[str, Any] = {"fastmath": True, "error_model": "numpy"}
# Parts are never called from Python, and their wrappers would be slow to compile.
_INLINED: dict[str, Any] = {
    "forceinline": True,
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
}


def kernel(function: Function) -> Function:
    """Compile on first use and cache on disk; the result releases the GIL."""
    compiled: Any = numba.njit(nogil=True, **_OPTIONS)(function)
    with suppress(RuntimeError):  # Raised where no folder is writable.
        compiled.enable_caching()
    return cast(Function, compiled)


def step(function: Function) -> Function:
    """Compile a part of a kernel. Inlining saves counting references to arrays."""
    return cast(Function, numba.njit(**_OPTIONS, **_INLINED)(function))
