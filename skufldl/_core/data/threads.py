"""Run tasks on Python threads while BLAS is held to one thread."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from itertools import chain, islice
from typing import Any

from skufldl._core.data.blas_limit import BLAS_LIMIT
from skufldl._core.machine import cpu_count

# Enough to keep every thread busy while the oldest task ends.
_QUEUED_PER_THREAD = 3

_THIS_THREAD = threading.local()


def _enter_worker() -> None:
    _THIS_THREAD.is_worker = True
    BLAS_LIMIT.limit_this_thread()


class Workers:
    """A pool of threads that hands back results in the order of their tasks."""

    def __init__(self, n_threads: int = 1) -> None:
        self.n_threads = n_threads
        self._pool = ThreadPoolExecutor(n_threads, initializer=_enter_worker)

    def map[Task, Result](
        self, function: Callable[[Task], Result], tasks: Iterable[Task]
    ) -> Iterator[Result]:
        """Yield each task's result, with few of them in memory at a time."""
        tasks = iter(tasks)
        first_two = list(islice(tasks, 2))
        tasks = chain(first_two, tasks)
        # In a nested call, the outer one already fills the cores.
        is_nested = getattr(_THIS_THREAD, "is_worker", False)
        if self.n_threads == 1 or len(first_two) < 2 or is_nested:
            yield from map(function, tasks)
            return
        queue: deque[Future[Result]] = deque()
        for task in tasks:
            queue.append(self._pool.submit(function, task))
            if len(queue) == _QUEUED_PER_THREAD * self.n_threads:
                yield queue.popleft().result()
        while queue:
            yield queue.popleft().result()

    def run[Task](self, function: Callable[[Task], Any], tasks: Iterable[Task]) -> None:
        """Do every task."""
        deque(self.map(function, tasks), maxlen=0)

    def close(self) -> None:
        """Drop the tasks that have not started, and let the others end unwatched."""
        self._pool.shutdown(wait=False, cancel_futures=True)


ONE_THREAD = Workers()


@contextmanager
def start_workers(n_jobs: int | None) -> Iterator[Workers]:
    """Provide `n_jobs` threads; None gives as many as BLAS may use."""
    with BLAS_LIMIT.hold() as allowed:
        if n_jobs is not None and n_jobs < 0:
            n_jobs = max(1, cpu_count() + 1 + n_jobs)
        workers = Workers(n_jobs or allowed)
        try:
            yield workers
        finally:
            workers.close()
