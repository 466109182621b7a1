"""The one place that decides how a pass over the rows is cut up and run.

Every pass is a function of one block of rows, whose results are summed or stacked.
Block boundaries and the order of sums depend on the data's shape alone, so results
do not depend on the number of threads.
"""

import math
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, override

import numpy as np
from scipy import sparse

from skufldl._core.arrays import (
    Array,
    beside,
    cast,
    float_dtype,
    namespace,
    on_host,
    stack_rows,
    take_rows,
    to_csr,
    to_dense,
)
from skufldl._core.data.threads import Workers
from skufldl._core.memory import allocate
from skufldl._core.sparse_block import SparseBlock, is_very_sparse

# A block's working arrays should stay in a cache of 1 to 2 MB.
_BLOCK_ENTRIES = 2**18
# Matrix products lose speed on fewer rows than this.
_MIN_BLOCK_ROWS = 512
# Each block has a fixed cost in Python, so work that is split for the sake of threads
# gets blocks of at least this many entries, and at most this many blocks.
_SHARED_ENTRIES, _ENOUGH_BLOCKS = 2**17, 32
# Very wide rows, such as sparse text, still come in blocks of bounded size.
_MAX_BLOCK_ENTRIES = 2**24
# A sparse block has a cost for each column too, which this many rows repay.
_COLUMNS_PER_SPARSE_ROW = 32
# A GPU wants few, large calls. This many float32 entries take 256 MB.
_DEVICE_BLOCK_ENTRIES = 2**26
# Above this many entries, preparing each block again beats holding a copy.
MAX_CACHED_ENTRIES = 2**26
# Mini-batches are drawn without replacement from samples of up to this many rows.
_PASS_ROWS = 2**18

type Sums = tuple[Any, ...]


def _unchanged(block: Array) -> Array:
    return block


def _is_mapped(array: Any) -> bool:
    return isinstance(array, np.memmap) or (
        isinstance(array, np.ndarray) and _is_mapped(array.base)
    )


def add_up(results: Iterator[Sums]) -> Sums:
    """Add up tuples entry by entry, into the arrays of the first."""
    return reduce(
        lambda totals, parts: tuple(map(operator.iadd, totals, parts)), results
    )


@dataclass(frozen=True)
class Rows:
    """The rows of an array, each block passing through `prepare` when it is read."""

    data: Array
    workers: Workers
    prepare: Callable[[Array], Array] = _unchanged
    chosen: np.ndarray | None = None  # The numbers of the rows that count, if not all.
    is_very_sparse: bool | None = None  # None has it measured, once.
    keeps_sparse: bool = False  # Whether passes get each block as a `SparseBlock`.
    n_columns: int | None = None  # Set if `prepare` drops some.

    def __post_init__(self) -> None:
        if self.is_very_sparse is None:
            object.__setattr__(self, "is_very_sparse", is_very_sparse(self.data))

    def __len__(self) -> int:
        return int(self.data.shape[0]) if self.chosen is None else len(self.chosen)

    @property
    def width(self) -> int:
        """How many columns a block has."""
        return self.n_columns or int(self.data.shape[1])

    def _slices(self, width: int, shared_rows: int | None) -> list[slice]:
        n_columns = self.width if self.is_very_sparse else self.data.shape[1]
        width += 1 if self.keeps_sparse else n_columns
        if on_host(self.data):
            size = max(_MIN_BLOCK_ROWS, _BLOCK_ENTRIES // width)
            if shared_rows is not None:
                least = max(shared_rows, _SHARED_ENTRIES // width)
                size = min(size, max(least, len(self) // _ENOUGH_BLOCKS))
            if self.keeps_sparse:
                size = max(size, n_columns // _COLUMNS_PER_SPARSE_ROW)
            size = min(size, max(4, _MAX_BLOCK_ENTRIES // width))
            count = math.ceil(len(self) / size)
            # An even number of equal blocks leaves fewer threads idle at the end.
            count = min(count + count % 2, len(self)) if count > 1 else 1
        else:
            count = math.ceil(len(self) / max(1, _DEVICE_BLOCK_ENTRIES // width))
        edges = [len(self) * i // count for i in range(count + 1)]
        return list(map(slice, edges, edges[1:]))

    def _read(self, span: slice) -> Array:
        if self.chosen is None:
            block = self.data[span, ...]
        else:
            block = take_rows(self.data, beside(self.data, self.chosen[span]))
        dtype = float_dtype(self.data)
        if self.is_very_sparse:
            block = self.prepare(SparseBlock.of(block, dtype))
            return block if self.keeps_sparse else to_dense(block)
        block = to_dense(block)
        if on_host(block):  # One memory order, so that sums round in one way.
            return self.prepare(np.ascontiguousarray(block, dtype))
        return self.prepare(cast(block, dtype))

    def map(
        self,
        function: Callable[[Array], Any],
        width: int = 0,
        shared_rows: int | None = None,
    ) -> Iterator[Any]:
        """Yield the function's result for each block, in order.

        `width` is how many entries the function holds for each row. One that is
        slow for its width sets `shared_rows`: a small input is cut that finely, so
        that threads share it.
        """
        return self.workers.map(
            lambda span: function(self._read(span)), self._slices(width, shared_rows)
        )

    def sum(
        self,
        function: Callable[[Array], Sums],
        width: int = 0,
        shared_rows: int | None = None,
    ) -> Sums:
        """Add up the tuples of new arrays that the function returns."""
        return add_up(self.map(function, width, shared_rows))

    def reduce(self, task: Callable[["Rows"], Sums]) -> Sums:
        """Run a task on the rows of each machine that has some, and add up.

        It suits a task with a set-up of its own, or with several stages.
        """
        return task(self)

    def stack(
        self,
        function: Callable[[Array], Array],
        width: int,
        shared_rows: int | None = None,
        dtype: Any = None,
    ) -> Array:
        """Stack results of `width` columns, in the blocks' float dtype unless told."""
        dtype = float_dtype(self.data) if dtype is None else dtype
        remedy = "pass fewer rows at a time, or lower n_components"
        out = allocate(self.data, (len(self), width), dtype, remedy)
        self.fill(out, function, shared_rows)
        return out

    def fill(
        self,
        out: Array,
        function: Callable[[Array], Array],
        shared_rows: int | None = None,
    ) -> None:
        """Write each block's result to its rows of `out`, which may be the data."""

        def write(span: slice) -> None:
            result = cast(function(self._read(span)), out.dtype)
            if sparse.issparse(result):
                result.toarray(out=out[span])
            else:
                out[span, ...] = result

        self.workers.run(write, self._slices(out.shape[1], shared_rows))

    def prepared(self, prepare: Callable[[Array], Array]) -> "Rows":
        """Return the rows read through `prepare` too, which may get a `SparseBlock`."""
        earlier = self.prepare
        return replace(self, prepare=lambda block: prepare(earlier(block)))

    def only_columns(self, columns: np.ndarray) -> "Rows":
        """Return the same rows on the host, with these columns alone."""
        rows = self.prepared(lambda block: block.take(columns, axis=1))
        return replace(rows, n_columns=len(columns))

    def sparsely(self, if_so: bool = True) -> "Rows":
        """Return rows whose blocks come as `SparseBlock`, if they are very sparse."""
        is_kept = bool(if_so and self.is_very_sparse)
        if is_kept == self.keeps_sparse:
            return self
        return replace(self, keeps_sparse=is_kept)

    def cached(self) -> "Rows":
        """Prepare every row once, unless they are too many, sparse or a whole file."""
        if on_host(self.data) and (
            sparse.issparse(self.data)
            or (_is_mapped(self.data) and self.chosen is None)
            or len(self) * self.width > MAX_CACHED_ENTRIES
        ):
            return self
        first = self.first()
        copy = self.stack(_unchanged, first.shape[1], dtype=first.dtype)
        return Rows(copy, self.workers)

    def for_visits(self, n_visits: int) -> "Rows":
        """Return `cached` rows, if that many reads of a row would repay the copy."""
        return self.cached() if n_visits > 1.5 * len(self) else self

    def first(self) -> Array:
        """Return a block of one row, which shows width, dtype and device."""
        return self._read(slice(0, 1))

    def sample(self, size: int, rng: np.random.Generator) -> "Rows":
        """Draw rows without replacement; all of them if there are too few."""
        if size >= len(self):
            return self
        return self.take(rng.choice(len(self), size, replace=False))

    def batches(
        self, size: int, rng: np.random.Generator, without: Any = ()
    ) -> Iterator["Rows"]:
        """Yield nearly equal batches of at most `size`, pass after shuffled pass."""
        while True:
            n_drawn = min(len(self), max(_PASS_ROWS, size))
            numbers = rng.choice(len(self), n_drawn, replace=False)
            numbers = numbers[~np.isin(numbers, without)] if len(without) else numbers
            if len(numbers) == len(self) <= size:
                yield self
            elif count := math.ceil(len(numbers) / size):
                yield from map(self.take, np.array_split(numbers, count))

    def take(self, numbers: np.ndarray) -> "Rows":
        """Return the rows with these numbers, in the data's order."""
        chosen = numbers if self.chosen is None else self.chosen[numbers]
        return replace(self, chosen=np.sort(chosen))

    def sum_with(
        self,
        labels: Array,
        function: Callable[[Array, Array], Sums],
        width: int,
    ) -> Sums:
        """Do as `sum` does, for a function that also takes the block's labels."""
        return add_up(
            self.workers.map(
                lambda span: function(self._read(span), labels[span]),
                self._slices(width, None),
            )
        )

    def thinned(self, stride: int) -> "Rows":
        """Return every `stride`-th row; a view, if the array is dense."""
        if self.chosen is not None:
            return replace(self, chosen=self.chosen[::stride].copy())
        return replace(self, data=self.data[::stride, :]) if stride > 1 else self

    def gather(self) -> Array:
        """Return all the rows as one array. Meant for a sample."""
        return self._read(slice(0, len(self)))

    def copy(self) -> Array:
        """Return the rows as a new array, which is sparse if the data is."""
        if sparse.issparse(self.data):
            return stack_rows(list(self.sparsely().map(to_csr)))
        return namespace(self.data).asarray(self.gather(), copy=True)


class OneBlock(Rows):
    """Rows that every pass reads all at once."""

    @override
    def _slices(self, width: int, shared_rows: int | None) -> list[slice]:
        return [slice(0, len(self))]
