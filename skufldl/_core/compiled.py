"""The compiler settings that all kernels share.

Numba takes a quarter of a second to import, so that waits for the first kernel.
"""

import threading
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])

# Fast maths lets sums vectorise. It assumes finite input, which callers check.
_OPTIONS: dict[str, Any] = {"fastmath": True, "error_model": "numpy"}

_LOCK = threading.Lock()
_KERNELS: dict[Callable[..., Any], Any] = {}
_NEW_STEPS: list[Callable[..., Any]] = []


def _compiled(function: Callable[..., Any]) -> Any:
    import numba.extending

    import skufldl._core.lanes_lowering  # noqa: F401

    # Steps allocate nothing, so they need not count references to arrays.
    inline = numba.extending.register_jitable(**_OPTIONS, forceinline=True, _nrt=False)
    with _LOCK:  # Threads that arrive together would each compile their own.
        while _NEW_STEPS:
            inline(_NEW_STEPS.pop())
        if function not in _KERNELS:
            _KERNELS[function] = numba.njit(nogil=True, **_OPTIONS)(function)
            with suppress(RuntimeError):  # Raised where no folder is writable.
                _KERNELS[function].enable_caching()
    return _KERNELS[function]


def kernel(function: Function) -> Function:
    """Compile on first use and cache on disk; the result releases the GIL."""

    @wraps(function)
    def call(*arguments: Any) -> Any:
        return (_KERNELS.get(function) or _compiled(function))(*arguments)

    return cast(Function, call)


def step(function: Function) -> Function:
    """Let kernels call this function, which must not allocate or return arrays."""
    _NEW_STEPS.append(function)
    return function
