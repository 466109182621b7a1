"""The compiler settings that all kernels share.

Numba takes a quarter of a second to import, so that waits for the first kernel.
"""

import hashlib
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import wraps
from pathlib import Path
from typing import Any, cast

import numpy as np

from skufldl._core.kernels.step import UNREGISTERED_STEPS

# Fast maths lets sums vectorise. It assumes finite input, which callers check.
_OPTIONS: dict[str, Any] = {"fastmath": True, "error_model": "numpy"}

_LOCK = threading.Lock()
_KERNELS: dict[Callable[..., Any], Any] = {}


def _digest_of_sources() -> str:
    """Hash all of `_core`, where kernels find their steps and constants."""
    paths = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, paths))).hexdigest()[:16]


# Taken now, since an upgrade may replace the files while this code is running.
_SOURCES = _digest_of_sources()


def _compile(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    import numba.extending

    import skufldl._core.kernels.simd_llvm  # noqa: F401
    from skufldl._core.kernels.cache import KernelCache

    if vars(numba.config)["DISABLE_JIT"]:  # Compiled code does not warn either.
        return _KERNELS.setdefault(function, np.errstate(all="ignore")(function))
    # Steps allocate nothing, so they need not count references to arrays.
    inline = numba.extending.register_jitable(**_OPTIONS, forceinline=True, _nrt=False)
    with _LOCK:  # Threads that arrive together would each compile their own.
        while UNREGISTERED_STEPS:
            inline(UNREGISTERED_STEPS.pop())
        if function not in _KERNELS:
            compiled = numba.njit(nogil=True, **_OPTIONS)(function)
            with suppress(RuntimeError):  # Raised where no folder is writable.
                compiled._cache = KernelCache(function, _SOURCES)
            compiled.compile(tuple(map(numba.typeof, arguments)))
            _KERNELS[function] = compiled
    return _KERNELS[function]


def _compile_aside(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    """Compile on another thread, where Ctrl-C cannot leave Numba half imported."""
    pool = ThreadPoolExecutor(1)
    try:
        return pool.submit(_compile, function, arguments).result()
    finally:
        pool.shutdown(wait=False)


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile on first use and cache on disk; the result releases the GIL."""

    @wraps(function)
    def call(*arguments: Any) -> Any:
        compiled = _KERNELS.get(function) or _compile_aside(function, arguments)
        return compiled(*arguments)

    return cast(Function, call)
