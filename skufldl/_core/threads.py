"""Run tasks on Python threads while BLAS is held to one thread."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property
from typing import Any, TypeVar

import scipy.linalg  # noqa: F401  Loads SciPy's BLAS, so that the limit finds it.
from joblib import cpu_count, effective_n_jobs
from threadpoolctl import ThreadpoolController

Task = TypeVar("Task")
Result = TypeVar("Result")


class _BlasLimit:
    """One reference-counted limit: overlapping ones would restore the wrong value."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders = 0
        self._threads_allowed = 1
        self._limiter: Any = None

    @cached_property
    def _controller(self) -> ThreadpoolController:
        return ThreadpoolController().select(user_api="blas")

    @contextmanager
    def hold(self) -> Iterator[int]:
        """Hold BLAS to one thread, and yield how many it was allowed before."""
        with self._lock:
            if self._holders == 0:
                counts = [lib.num_threads for lib in self._controller.lib_controllers]
                self._threads_allowed = min(counts) if counts else cpu_count()
                self._limiter = self._controller.limit(limits=1)
            self._holders += 1
        try:
            yield self._threads_allowed
        finally:
            with self._lock:
                self._holders -= 1
                if self._holders == 0:
                    self._limiter.restore_original_limits()

    def forget_holders(self) -> None:
        """Start afresh in a forked child, where the holders' threads are gone."""
        if self._holders:
            self._limiter.restore_original_limits()
        self._lock, self._holders = threading.Lock(), 0


_BLAS_LIMIT = _BlasLimit()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_BLAS_LIMIT.forget_holders)


class Workers:
    """A pool of threads that hands back results in the order of their tasks."""

    def __init__(self, n_threads: int = 1) -> None:
        self._n_threads = n_threads
        self._pool = ThreadPoolExecutor(n_threads) if n_threads > 1 else None

    def map(
        self, function: Callable[[Task], Result], tasks: Iterable[Task]
    ) -> Iterator[Result]:
        """Yield each task's result, with few of them in memory at a time."""
        tasks = list(tasks)
        if self._pool is None or len(tasks) == 1:
            yield from map(function, tasks)
            return
        running: deque[Future[Result]] = deque()
        for task in tasks:
            running.append(self._pool.submit(function, task))
            if len(running) > 2 * self._n_threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()

    def close(self) -> None:
        """Drop the tasks that have not started, and wait for the others."""
        if self._pool is not None:
            self._pool.shutdown(cancel_futures=True)


@contextmanager
def start_workers(n_jobs: int | None) -> Iterator[Workers]:
    """Provide `n_jobs` threads; None gives as many as BLAS may use."""
    with _BLAS_LIMIT.hold() as allowed:
        workers = Workers(allowed if n_jobs is None else effective_n_jobs(n_jobs))
        try:
            yield workers
        finally:
            workers.close()
