"""Run tasks on Python threads while BLAS is held to one thread."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property
from itertools import chain, islice
from typing import Any, TypeVar

import scipy.linalg  # noqa: F401  Loads SciPy's BLAS, so that the limit finds it.
from threadpoolctl import ThreadpoolController

from skufldl._core.machine import cpu_count, threads_asked_for

Task = TypeVar("Task")
Result = TypeVar("Result")


class _BlasLimit:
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


_BLAS_LIMIT = _BlasLimit()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_BLAS_LIMIT.forget_holders)

_THIS_THREAD = threading.local()


def _enter_worker() -> None:
    _THIS_THREAD.is_worker = True
    _BLAS_LIMIT.limit_this_thread()


def _work(function: Callable[[Task], Result], task: Task) -> Future[Result]:
    """Do a task on this thread, as a worker would."""
    done: Future[Result] = Future()
    _THIS_THREAD.is_worker = True
    try:
        done.set_result(function(task))
    finally:
        _THIS_THREAD.is_worker = False
    return done


class Workers:
    """A pool of threads that hands back results in the order of their tasks.

    The caller's thread is one of them: waking one that only waits costs 0.1 ms a task.
    """

    def __init__(self, n_threads: int = 1) -> None:
        self.n_threads = n_threads
        self._pool = (
            ThreadPoolExecutor(n_threads - 1, initializer=_enter_worker)
            if n_threads > 1
            else None
        )

    def map(
        self, function: Callable[[Task], Result], tasks: Iterable[Task]
    ) -> Iterator[Result]:
        """Yield each task's result, with few of them in memory at a time."""
        tasks = iter(tasks)
        first_two = list(islice(tasks, 2))
        tasks = chain(first_two, tasks)
        # In a nested call, the outer one already fills the cores.
        is_nested = getattr(_THIS_THREAD, "is_worker", False)
        if self._pool is None or len(first_two) < 2 or is_nested:
            yield from map(function, tasks)
            return
        queue: deque[tuple[Future[Result], Task]] = deque()
        while True:
            for task in islice(tasks, 3 * self.n_threads - len(queue)):
                queue.append((self._pool.submit(function, task), task))
            if not queue:
                return
            for place in range(len(queue)):
                future, task = queue[place]
                if not queue[0][0].done() and future.cancel():
                    queue[place] = _work(function, task), task
            yield queue.popleft()[0].result()

    def run(self, function: Callable[[Task], Any], tasks: Iterable[Task]) -> None:
        """Do every task."""
        deque(self.map(function, tasks), maxlen=0)

    def close(self) -> None:
        """Drop the tasks that have not started, and let the others end unwatched."""
        if self._pool is not None:
            self._pool.shutdown(wait=False, cancel_futures=True)


ONE_THREAD = Workers()


@contextmanager
def start_workers(n_jobs: int | None) -> Iterator[Workers]:
    """Provide `n_jobs` threads; None gives as many as BLAS may use."""
    with _BLAS_LIMIT.hold() as allowed:
        if n_jobs is not None and n_jobs < 0:
            n_jobs = max(1, cpu_count() + 1 + n_jobs)
        workers = Workers(n_jobs or allowed)
        try:
            yield workers
        finally:
            workers.close()
