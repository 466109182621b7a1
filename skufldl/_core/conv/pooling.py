"""Encode every window of every image, and pool the codes over a grid of cells.

Work is cut into tiles: several small images, or part of a large one. Each tile gives
its own sums or maxima for each cell, so memory does not grow with the images.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from skufldl._core.arrays import Array, like, namespace, on_host
from skufldl._core.conv.windows import Windows
from skufldl._core.data.threads import Workers

# A tile's windows and codes should stay in cache, or on a GPU make few, large calls.
_TILE_ENTRIES, _DEVICE_TILE_ENTRIES = 2**22, 2**28
# Matrix products lose speed on fewer windows than this.
_MIN_TILE_WINDOWS = 1024


class Tile(NamedTuple):
    """Pixels of some images, and where the cells begin and end among their windows."""

    pixels: Array  # (n, h, w) or (n, h, w, c)
    rows: list[tuple[int, int]]
    columns: list[tuple[int, int]]


class TilePooler(NamedTuple):
    """A function that does as `Pooling.reduce` does, from a tile's pixels."""

    pool: Callable[[Tile], Array]
    width: int  # How many entries it holds for each window.


@dataclass(frozen=True)
class Pooling:
    """The mean or the maximum over each cell of a grid of nearly equal cells."""

    windows: Windows
    grid: tuple[int, int]
    is_max: bool
    overlap: float  # The share of a cell's side that lies in the next cell too.

    def reduce(self, codes: Array, tile: Tile) -> Array:
        """Return sums or maxima shaped (n, cell rows, cell columns, k).

        `codes` has a row for each window of the tile, whose cells are never empty.
        """
        xp, (_, rows, columns) = namespace(codes), tile
        codes = xp.reshape(codes, (-1, rows[-1][1], columns[-1][1], codes.shape[1]))
        combine = xp.max if self.is_max else xp.sum
        bands = [combine(codes[:, a:b, ...], axis=1) for a, b in rows]
        codes = xp.stack(bands, axis=1)
        cells = [combine(codes[:, :, a:b, :], axis=2) for a, b in columns]
        return xp.stack(cells, axis=2)

    def fill(
        self,
        out: Array,
        stacks: list[Array],
        pooler: TilePooler,
        workers: Workers,
        advance: Callable[[int], Any],
    ) -> None:
        """Pool into `out`, which is shaped (images, cell rows, cell columns, k)."""
        xp, n_begun = namespace(out), 0

        def run(task: tuple[Tile, Any, Any]) -> tuple[Array, Any]:
            tile, place, sizes = task
            pooled = pooler.pool(tile)
            if not self.is_max:
                pooled /= like(out, sizes)
            return pooled, place

        for pooled, place in workers.map(run, self._tasks(stacks, pooler.width)):
            # Memory that is read before it is first written faults twice.
            out[n_begun : place[0].stop, ...] = -math.inf if self.is_max else 0.0
            n_begun = place[0].stop
            if self.is_max:
                out[place] = xp.maximum(out[place], pooled)
            else:
                out[place] += pooled
            advance(place[0].stop)

    def _tasks(
        self, stacks: list[Array], width: int
    ) -> Iterator[tuple[Tile, Any, np.ndarray]]:
        """Yield each tile, its place in the output, and the full sizes of its cells."""
        first = 0
        for stack in stacks:
            entries = _TILE_ENTRIES if on_host(stack) else _DEVICE_TILE_ENTRIES
            entries //= width + math.prod((*self.windows.shape, *stack.shape[3:]))
            budget = max(entries, _MIN_TILE_WINDOWS)
            n, (down, across) = stack.shape[0], self.windows.grid(*stack.shape[1:3])
            row_spans = self._spans(0, down, max(1, budget // across))
            column_spans = self._spans(1, across, budget)
            n_images = max(1, budget // (down * across))
            for start, rows, columns in itertools.product(
                range(0, n, n_images), row_spans, column_spans
            ):
                stop = min(start + n_images, n)
                pixels = stack[start:stop, rows.pixels, columns.pixels, ...]
                place = (
                    slice(first + start, first + stop),
                    rows.cells,
                    columns.cells,
                    ...,
                )
                sizes = np.outer(rows.sizes, columns.sizes)[:, :, None]
                yield Tile(pixels, rows.bounds, columns.bounds), place, sizes
            first += n

    def cells(self, axis: int, n_windows: int) -> list[tuple[int, int]]:
        """Return the first window of each cell along one axis, and the one past it."""
        n_cells, shift = self.grid[axis], 1 - self.overlap
        length = 1 + (n_cells - 1) * shift  # In sides of a cell.
        # The nudge keeps an edge that is a whole number from being rounded below it.
        return [
            (
                int(n_windows * i * shift / length + 1e-6),
                int(n_windows * (i * shift + 1) / length + 1e-6),
            )
            for i in range(n_cells)
        ]

    def _spans(self, axis: int, n_windows: int, longest: int) -> list["_Span"]:
        """Cut one axis of an image into runs of at most `longest` windows."""
        cells, stride = self.cells(axis, n_windows), self.windows.stride[axis]
        spans = []
        for start in range(0, n_windows, longest):
            stop = min(start + longest, n_windows)
            met = [i for i, (a, b) in enumerate(cells) if a < stop and b > start]
            among = slice(met[0], met[-1] + 1)
            spans.append(
                _Span(
                    pixels=slice(
                        start * stride, (stop - 1) * stride + self.windows.shape[axis]
                    ),
                    cells=among,
                    bounds=[
                        (max(a - start, 0), min(b, stop) - start)
                        for a, b in cells[among]
                    ],
                    sizes=np.diff(cells[among])[:, 0],
                )
            )
        return spans


class _Span(NamedTuple):
    pixels: slice
    cells: slice
    bounds: list[tuple[int, int]]
    sizes: np.ndarray
