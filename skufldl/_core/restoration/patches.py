"""Read the patches of an array, and average estimates of them, tile by tile.

A patch is a few runs of neighbouring values, one for each of its rows. Kernels move a
run as whole vectors, so each flat array has a vector to spare at its end.
"""

import itertools
import math
from collections.abc import Callable, Iterable
from functools import lru_cache, reduce
from typing import NamedTuple

import numpy as np

from skufldl._core.kernels.jit import kernel
from skufldl._core.kernels.simd import SINGLES, load, padded, store
from skufldl._core.kernels.step import step
from skufldl._core.restoration.work import Work

type Shape = tuple[int, ...]

# A tile has about this many patches: enough to hide Python's overhead, and few enough
# to share a small picture among threads.
_TILE_PATCHES = 1024


class Runs(NamedTuple):
    """Where a patch's values lie in a flat array, and how much each counts."""

    offsets: np.ndarray  # Of each run, from the patch's first value.
    length: int
    taper: np.ndarray  # A row for each run, padded with zeros.


def flat(array: np.ndarray) -> np.ndarray:
    """Return a flat copy, with a vector to spare."""
    values = np.zeros(array.size + SINGLES, np.float32)
    values[: array.size].reshape(array.shape)[...] = array
    return values


def flat_places(shape: Shape, axes: Iterable[np.ndarray]) -> np.ndarray:
    """Return the flat index of each combination of the axes' coordinates."""
    return np.ravel_multi_index(np.ix_(*axes), shape).ravel()


@lru_cache(64)
def runs_of(shape: Shape, patch_shape: Shape, taper: float = 0.0) -> Runs:
    """Lay out patches in an array, with a Kaiser window whose beta is `taper`."""
    offsets = flat_places(shape, map(np.arange, (*patch_shape[:2], 1, 1)))
    window = reduce(np.multiply.outer, (np.kaiser(n, taper) for n in patch_shape))
    length = patch_shape[2] * shape[3]
    weights = np.zeros((len(offsets), padded(length)), np.float32)
    weights[:, :length] = window.reshape(len(offsets), -1).repeat(shape[3], axis=1)
    return Runs(offsets, length, weights)


@step
def read_patch(
    values: np.ndarray, start: int, runs: Runs, patches: np.ndarray, row: int
) -> None:
    """Copy a patch into a row of flat `patches`. It spills into the next row."""
    for run, offset in enumerate(runs.offsets):
        place = (row * len(runs.offsets) + run) * runs.length
        for i in range(0, runs.length, SINGLES):
            store(patches, place + i, load(values, start + offset + i))


@step
def add_patch(
    sums: np.ndarray,
    start: int,
    runs: Runs,
    patches: np.ndarray,
    row: int,
    weight: float,
) -> None:
    """Add a weighted row of `patches` to `sums[0]`, and the weights to `sums[1]`."""
    for run, offset in enumerate(runs.offsets):
        place = (row * len(runs.offsets) + run) * runs.length
        for i in range(0, runs.length, SINGLES):
            weights, at = load(runs.taper, (run, i)) * weight, start + offset + i
            values = weights * load(patches, place + i)
            store(sums, (0, at), load(sums, (0, at)) + values)
            store(sums, (1, at), load(sums, (1, at)) + weights)


@kernel
def _add_patches(
    sums: np.ndarray,
    starts: np.ndarray,
    runs: Runs,
    patches: np.ndarray,
    weights: np.ndarray,
) -> None:
    for row, start in enumerate(starts):
        add_patch(sums, start, runs, patches, row, weights[row])


def patches_at(array: np.ndarray, patch_shape: Shape, corners: tuple) -> np.ndarray:
    """Return the patches at the given corners, shaped (n, *patch_shape, channels)."""
    shape = (*patch_shape, array.shape[3])
    windows = np.lib.stride_tricks.sliding_window_view(array, shape)
    return windows[*corners, 0]


def sample_patches(
    array: np.ndarray, patch_shape: Shape, n_patches: int, rng: np.random.Generator
) -> np.ndarray:
    """Return up to `n_patches` different patches, as `patches_at` shapes them."""
    grid = tuple(np.subtract(array.shape[:3], patch_shape) + 1)
    chosen = rng.choice(math.prod(grid), min(n_patches, math.prod(grid)), replace=False)
    return patches_at(array, patch_shape, np.unravel_index(np.sort(chosen), grid))


class Tile(NamedTuple):
    """A box of an array, and a grid of patches in it."""

    box: tuple[slice, ...]
    shape: Shape
    grid: list[np.ndarray]  # Where patches begin along each axis of the box.

    @property
    def corners(self) -> tuple[np.ndarray, ...]:
        """The coordinates of every patch."""
        return tuple(axis.ravel() for axis in np.meshgrid(*self.grid, indexing="ij"))

    def empty_sums(self) -> np.ndarray:
        """Return zeros for `add_patch` to add to."""
        return np.zeros((2, math.prod(self.shape) + SINGLES), np.float32)

    def sums_of(
        self, patches: np.ndarray, weights: np.ndarray, runs: Runs
    ) -> np.ndarray:
        """Add up an estimate of each of the tile's patches."""
        starts = flat_places(self.shape, [*self.grid, np.arange(1)])
        _add_patches(sums := self.empty_sums(), starts, runs, flat(patches), weights)
        return sums


def _corners(length: int, side: int, stride: int, shift: int) -> np.ndarray:
    """Return where patches begin along an axis, so that they cover all of it."""
    stride, last = min(stride, side), length - side
    return np.unique(np.r_[0, np.arange(shift % stride, last, stride), last])


def window_starts(corners: np.ndarray, n_corners: int, window: int) -> np.ndarray:
    """Centre a window on each corner along an axis, and move it inwards at an edge."""
    return np.clip(corners - window // 2, 0, n_corners - window)


def _span(corners: np.ndarray, length: int, side: int, window: int) -> slice:
    starts = window_starts(corners, length - side + 1, window)
    return slice(int(starts[0]), int(starts[-1]) + window + side - 1)


def tiles_of(
    shape: Shape,
    patch_shape: Shape,
    stride: int,
    shifts: Shape = (0, 0, 0),
    window: Shape = (1, 1, 1),
) -> list[Tile]:
    """Divide a grid of patches among tiles that hold a search `window` for each."""
    grid = list(map(_corners, shape[:3], patch_shape, [stride] * 3, shifts))
    n_parts = np.ones(3, int)
    while (sizes := np.divide(list(map(len, grid)), n_parts)).prod() > _TILE_PATCHES:
        n_parts[sizes.argmax()] += 1
    tiles = []
    for corners in itertools.product(*map(np.array_split, grid, n_parts)):
        box = tuple(map(_span, corners, shape[:3], patch_shape, window))
        inner = [axis - span.start for axis, span in zip(corners, box, strict=True)]
        sides = (span.stop - span.start for span in box)
        tiles.append(Tile(box, (*sides, shape[3]), inner))
    return tiles


def average(
    shape: Shape,
    tiles: list[Tile],
    sums_of: Callable[[Tile], np.ndarray],
    work: Work,
) -> np.ndarray:
    """Return the weighted mean of the estimates, or zero where there are none."""
    totals, weights = np.zeros(shape, np.float32), np.zeros(shape[:3], np.float32)
    for tile, sums in zip(tiles, work.map(sums_of, tiles), strict=True):
        total, weight = sums[:, :-SINGLES].reshape(2, *tile.shape)
        totals[tile.box] += total
        weights[tile.box] += weight[..., 0]
    return np.divide(
        totals, weights[..., None], out=totals, where=weights[..., None] > 0
    )


def n_dimensions(shape: Shape) -> int:
    """Return 1 for a signal, 2 for a picture and 3 for a volume."""
    return sum(length > 1 for length in shape[:3])


def fitting_shape(shape: Shape, sides: Shape) -> Shape:
    """Return a patch shape for an array, given the side for 1, 2 and 3 dimensions.

    A patch takes up to half of an axis, so that it has others to be compared with.
    """
    side = sides[n_dimensions(shape) - 1]
    return tuple(min(side, length, max(2, length // 2)) for length in shape[:3])
