"""Let temporary arrays reuse their memory, in a process that was told not to.

Dask starts its workers with ``MALLOC_TRIM_THRESHOLD_``. glibc then fetches every array
of over 128 kB from the kernel, and a pass over the rows takes up to thrice as long.
"""

import ctypes
import platform
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import psutil

# The parameters of `mallopt`, from malloc.h.
_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3
# What glibc would reach by itself.
_REUSING = {_TRIM_THRESHOLD: 2**26, _MMAP_THRESHOLD: 2**25}
_DEFAULT_MMAP_THRESHOLD = 2**17

_LOCK = threading.Lock()
_HOLDERS: list[int] = []


@cache
def _own_thresholds() -> dict[int, int]:
    """Return the thresholds that the process was started with, if it was given any."""
    # Not `os.environ`, which Dask also changes in the process that starts the workers.
    given = psutil.Process().environ() if platform.libc_ver()[0] == "glibc" else {}
    if not (trim := given.get("MALLOC_TRIM_THRESHOLD_", "")).isdigit():
        return {}
    mmap = given.get("MALLOC_MMAP_THRESHOLD_", _DEFAULT_MMAP_THRESHOLD)
    return {_TRIM_THRESHOLD: int(trim), _MMAP_THRESHOLD: int(mmap)}


def _set(thresholds: dict[int, int]) -> None:
    for parameter, value in thresholds.items():
        ctypes.CDLL(None).mallopt(parameter, value)


@contextmanager
def reusing_memory() -> Iterator[None]:
    """Raise glibc's thresholds. The last holder puts back the process's own."""
    if not (own := _own_thresholds()):
        yield
        return
    with _LOCK:
        _HOLDERS.append(threading.get_ident())
        _set(_REUSING)
    try:
        yield
    finally:
        with _LOCK:
            _HOLDERS.remove(threading.get_ident())
            if not _HOLDERS:
                _set(own)
                ctypes.CDLL(None).malloc_trim(0)
