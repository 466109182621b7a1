"""Hold BLAS to one thread while our own threads fill the cores."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import scipy.linalg  # noqa: F401  Loads SciPy's BLAS, so that the limit finds it.
from threadpoolctl import ThreadpoolController

from skufldl._core.machine import cpu_count, threads_asked_for


class BlasLimit:
    """Holds BLAS to one thread, correctly under calls that overlap.

    MKL and OpenMP builds have a limit for each thread, which that thread restores.
    The others have one for the process, which the last holder restores.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders = 0
        self._shared_before: dict[Any, int] = {}

    @cached_property
    def _controller(self) -> ThreadpoolController:
        return ThreadpoolController().select(user_api="blas")

    def _read(self, per_thread: bool) -> dict[Any, int]:
        return {
            library: library.num_threads
            for library in self._controller.lib_controllers
            if per_thread
            == (
                library.internal_api == "mkl"
                or getattr(library, "threading_layer", "") == "openmp"
            )
        }

    def _write(self, counts: dict[Any, int]) -> None:
        if changes := {lib: n for lib, n in counts.items() if lib.num_threads != n}:
            for library, count in changes.items():
                library.set_num_threads(count)
            # threadpoolctl now ignores other threads, until this one leaves a limit.
            with self._controller.limit():
                pass

    def limit_this_thread(self) -> dict[Any, int]:
        """Set the calling thread's own limits to one, and return what they were."""
        before = self._read(per_thread=True)
        self._write(dict.fromkeys(before, 1))
        return before

    @contextmanager
    def hold(self) -> Iterator[int]:
        """Hold BLAS to one thread, and yield how many it was allowed before."""
        with self._lock:
            if self._holders == 0:
                self._shared_before = self._read(per_thread=False)
                self._write(dict.fromkeys(self._shared_before, 1))
            self._holders += 1
        own_before = self.limit_this_thread()
        try:
            # BLIS reports one thread unless told otherwise, and Accelerate nothing.
            counts = [
                count
                for library, count in (self._shared_before | own_before).items()
                if library.internal_api != "blis"
            ]
            yield min(cpu_count(), *(counts or [threads_asked_for() or cpu_count()]))
        finally:
            self._write(own_before)
            with self._lock:
                self._holders -= 1
                if self._holders == 0:
                    self._write(self._shared_before)

    def forget_holders(self) -> None:
        """Start afresh in a forked child, where the holders' threads are gone."""
        if self._holders:
            self._write(self._shared_before)
        self._lock, self._holders = threading.Lock(), 0


BLAS_LIMIT = BlasLimit()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=BLAS_LIMIT.forget_holders)
