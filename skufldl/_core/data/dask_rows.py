"""Rows that stay on Dask workers: a function goes out, and its sums come back.

Tasks are pure and their chunks have a lineage, so Dask reruns what a dead worker loses.
"""

import copy
import math
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice
from typing import Any, NamedTuple, override

import dask
import numpy as np
from dask.base import get_scheduler

from skufldl._core.arrays import Array
from skufldl._core.data.heap import reusing_memory
from skufldl._core.data.rows import MAX_CACHED_ENTRIES, Rows, Sums, add_up
from skufldl._core.data.threads import Workers, start_workers

# Above this many chunks, workers add up the sums, so that the client gets few of them.
_FAN_IN = 16
# Each chunk in a mini-batch costs a task, but too few could all be of one class.
_CHUNKS_PER_BATCH = 8
# Fewer entries than this do not repay a round of tasks, and are fetched.
_ROUND_ENTRIES = 2**22
# Small mini-batches are cut from fetched pools. The first holds this many batches, and
# later ones double, up to this many entries. Each reads about this many chunks.
_FIRST_POOL_BATCHES, _POOL_ENTRIES, _CHUNKS_PER_POOL = 32, 2**24, 32
# Fetching a row costs about as much as learning from it, and it is worth two visits.
_PASSES_PER_POOL = 2


class _Part(NamedTuple):
    chunk: Any  # A delayed array.
    numbers: range | np.ndarray  # Which of its rows count.


def _on_part(
    task: Callable[[Rows], Sums],
    prepare: Callable[[Array], Array],
    chunk: Array,
    numbers: range | np.ndarray,
) -> Sums:
    if isinstance(numbers, range):
        chunk = chunk[numbers.start : numbers.stop : numbers.step]
    else:
        chunk = chunk[numbers]
    # Dask has a thread for each core already.
    with start_workers(1) as workers, reusing_memory():
        return task(Rows(chunk, workers, prepare))


def _opaque(value: Any) -> Any:
    """Put a value in the graph once, without Dask's search inside it."""
    return dask.delayed(value, traverse=False, pure=False)


def compute(*tasks: Any) -> tuple[Any, ...]:
    """Run delayed tasks on the scheduler in use."""
    # Parameters travel in the graph. Scattered, they would die with their worker.
    with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1TB"}):
        return dask.compute(*tasks, optimize_graph=False, traverse=False)


@dataclass(frozen=True)
class DaskRows(Rows):
    """The rows of a Dask array. `data` is only its first row, as an example."""

    parts: tuple[_Part, ...] = ()
    is_kept: bool = True  # If not, each pass computes the chunks anew.

    @staticmethod
    def of(X: Array, workers: Workers) -> "DaskRows":
        """Return the rows of an array whose chunks hold whole rows.

        A cluster's workers keep the chunks. With no cluster, so does this process if
        they are few, and otherwise each pass makes them again.
        """
        # Under new names, so that an earlier call cannot release them.
        chunks = list(map(_opaque(lambda chunk: chunk), X.to_delayed().ravel()))
        sizes, is_kept = X.chunks[0], _has_cluster()
        if not is_kept and np.isnan(sizes).any():
            sizes = compute(*(chunk.shape[0] for chunk in chunks))
        if is_kept := is_kept or sum(sizes) * X.shape[1] <= MAX_CACHED_ENTRIES:
            chunks = dask.persist(*chunks, optimize_graph=False)
            sizes = compute(*(chunk.shape[0] for chunk in chunks))
        if not any(sizes):
            raise ValueError("X has no rows; at least 1 is required.")
        parts = tuple(map(_Part, chunks, map(range, sizes)))
        first_row = DaskRows(None, workers, parts=parts)._chosen(np.arange(1))
        (first,) = first_row.reduce(lambda part: (part.data,))
        return DaskRows(first, workers, parts=parts, is_kept=is_kept)

    @override
    def sparsely(self, if_so: bool = True) -> Rows:
        return self  # A task that `reduce` runs can ask that of its own rows.

    @cached_property
    def _starts(self) -> np.ndarray:
        return np.cumsum([0, *(len(part.numbers) for part in self.parts)])

    @override
    def __len__(self) -> int:
        return int(self._starts[-1])

    @override
    def _slices(self, width: int, shared_rows: int | None) -> list[slice]:
        raise TypeError("The rows of a Dask array are not here to be sliced.")

    def _tasks(self, task: Callable[[Rows], Any]) -> list[Any]:
        shared = _opaque(partial(_on_part, task, self.prepare))
        run = _opaque(operator.call)
        return [run(shared, *part) for part in self.parts if len(part.numbers)]

    @override
    def reduce(self, task: Callable[[Rows], Sums]) -> Sums:
        sums = self._tasks(task)
        while len(sums) > _FAN_IN:
            groups = (sums[i : i + _FAN_IN] for i in range(0, len(sums), _FAN_IN))
            sums = [_opaque(_add_copies)(*group) for group in groups]
        return _add_copies(*compute(*sums))

    @override
    def map(
        self,
        function: Callable[[Array], Any],
        width: int = 0,
        shared_rows: int | None = None,
    ) -> Iterator[Any]:
        return iter(
            self.reduce(lambda rows: (list(rows.map(function, width, shared_rows)),))[0]
        )

    @override
    def sum(
        self,
        function: Callable[[Array], Sums],
        width: int = 0,
        shared_rows: int | None = None,
    ) -> Sums:
        return self.reduce(lambda rows: rows.sum(function, width, shared_rows))

    @override
    def cached(self) -> Rows:
        if len(self) * self.data.shape[1] > MAX_CACHED_ENTRIES:
            return self
        chunks = dask.persist(*self._tasks(lambda rows: rows.cached().gather()))
        numbers = (range(size) for size in np.diff(self._starts) if size)
        parts = tuple(map(_Part, chunks, numbers))
        return DaskRows(self.first(), self.workers, parts=parts)

    def _is_fetched(self, n_rows: int) -> bool:
        most = _ROUND_ENTRIES if self.is_kept else _POOL_ENTRIES
        return n_rows * self.data.shape[1] <= most

    def _fetched(self) -> Rows:
        return Rows(self.gather(), self.workers)

    @override
    def take(self, numbers: np.ndarray) -> Rows:
        rows = self._chosen(numbers)
        return rows._fetched() if self._is_fetched(len(rows)) else rows

    def _chosen(self, numbers: np.ndarray) -> "DaskRows":
        numbers = np.sort(numbers)
        groups = np.split(numbers, np.searchsorted(numbers, self._starts[1:-1]))
        parts = []
        for (chunk, own), start, group in zip(
            self.parts, self._starts, groups, strict=False
        ):
            if isinstance(own, range):
                parts.append(_Part(chunk, own.start + own.step * (group - start)))
            else:
                parts.append(_Part(chunk, own[group - start]))
        return replace(self, parts=tuple(parts))

    @override
    def thinned(self, stride: int) -> Rows:
        parts = (
            _Part(chunk, numbers[-int(start) % stride :: stride])
            for (chunk, numbers), start in zip(self.parts, self._starts, strict=False)
        )
        return replace(self, parts=tuple(parts))

    @override
    def gather(self) -> Array:
        return np.concatenate(compute(*self._tasks(Rows.gather)))

    @override
    def batches(
        self, size: int, rng: np.random.Generator, without: Any = ()
    ) -> Iterator[Rows]:
        most = _POOL_ENTRIES // self.data.shape[1]
        if not self._is_fetched(min(size, len(self))):
            while True:
                yield self._draw(size, _CHUNKS_PER_BATCH, rng, without)
        if len(self) <= most:
            yield from self._fetched().batches(size, rng, without)
        pool_size = _FIRST_POOL_BATCHES * size
        while True:
            pool_size = min(pool_size, most)
            pool = self._draw(pool_size, _CHUNKS_PER_POOL, rng, without)._fetched()
            n_batches = _PASSES_PER_POOL * math.ceil(len(pool) / size)
            yield from islice(pool.batches(size, rng), n_batches)
            pool_size *= 2

    def _draw(
        self, size: int, n_chunks: int, rng: np.random.Generator, without: Any
    ) -> "DaskRows":
        """Draw about `size` rows, from as few as `n_chunks` chunks if they suffice."""
        n_filled = int(np.count_nonzero(sizes := np.diff(self._starts)))
        shares = sizes / len(self)
        if n_filled > (n_chunks := max(n_chunks, size * n_filled // len(self))):
            # One from each equal stretch of the rows, so that sorted ones are mixed.
            places = (np.arange(n_chunks) + rng.random(n_chunks)) * len(self) / n_chunks
            shares = np.histogram(places, self._starts)[0] / n_chunks
        counts = np.minimum(sizes, np.maximum(shares > 0, (size * shares).astype(int)))
        numbers = [
            self._starts[i] + rng.choice(sizes[i], counts[i], replace=False)
            for i in np.flatnonzero(counts)
        ]
        return self._chosen(np.setdiff1d(np.concatenate(numbers), without))


def _has_cluster() -> bool:
    scheduler = getattr(get_scheduler(), "__self__", None)
    return type(scheduler).__module__.startswith("distributed")


def _add_copies(*results: Sums) -> Sums:
    """Add up without touching the terms, which a worker may hand out again."""
    return add_up(iter([copy.deepcopy(results[0]), *results[1:]]))
