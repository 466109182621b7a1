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
from skufldl._core.data.rows import MAX_CACHED_ENTRIES, Rows, Sums, add_up
from skufldl._core.data.threads import Workers, start_workers

# Above this many chunks, workers add up the sums, so that the client gets few of them.
_FAN_IN = 16
# Each chunk in a mini-batch costs a task, but too few could all be of one class.
_CHUNKS_PER_BATCH = 8
# With no cluster, one pass fetches this many entries to draw mini-batches from.
_FETCHED_ENTRIES = 2**24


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
    with start_workers(1) as workers:  # Dask has a thread for each core already.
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
        first_row = DaskRows(None, workers, parts=parts).take(np.arange(1))
        (first,) = first_row.reduce(lambda part: (part.data,))
        return (DaskRows if is_kept else _StreamedRows)(first, workers, parts=parts)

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

    @override
    def take(self, numbers: np.ndarray) -> Rows:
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
        return np.concatenate(self.reduce(lambda rows: ([rows.gather()],))[0])

    @override
    def _draw_pass(self, batch_size: int, rng: np.random.Generator) -> np.ndarray:
        filled = np.flatnonzero(sizes := np.diff(self._starts))
        if len(filled) <= _CHUNKS_PER_BATCH:
            return super()._draw_pass(batch_size, rng)
        # One chunk from each equal stretch of the rows, so that sorted ones are mixed.
        n_chunks = max(_CHUNKS_PER_BATCH, batch_size * len(filled) // len(self))
        places = (np.arange(n_chunks) + rng.random(n_chunks)) * len(self) / n_chunks
        shares = np.histogram(places, self._starts)[0] / n_chunks
        counts = np.minimum(
            sizes, np.maximum(shares > 0, (batch_size * shares).astype(int))
        )
        return np.concatenate(
            [
                self._starts[i] + rng.choice(sizes[i], counts[i], replace=False)
                for i in np.flatnonzero(counts)
            ]
        )


class _StreamedRows(DaskRows):
    """Rows that each pass computes anew. So small samples are fetched once."""

    def _fits_here(self, n_rows: int) -> bool:
        return n_rows * self.data.shape[1] <= _FETCHED_ENTRIES

    @override
    def take(self, numbers: np.ndarray) -> Rows:
        rows = super().take(numbers)
        return Rows(rows.gather(), self.workers) if self._fits_here(len(rows)) else rows

    @override
    def batches(
        self, size: int, rng: np.random.Generator, without: Any = ()
    ) -> Iterator[Rows]:
        pool_size = min(len(self), max(size, _FETCHED_ENTRIES // self.data.shape[1]))
        while True:
            pool = self.take(
                np.setdiff1d(rng.choice(len(self), pool_size, False), without)
            )
            yield from islice(pool.batches(size, rng), math.ceil(len(pool) / size))


def _has_cluster() -> bool:
    scheduler = getattr(get_scheduler(), "__self__", None)
    return type(scheduler).__module__.startswith("distributed")


def _add_copies(*results: Sums) -> Sums:
    """Add up without touching the terms, which a worker may hand out again."""
    return add_up(iter([copy.deepcopy(results[0]), *results[1:]]))
