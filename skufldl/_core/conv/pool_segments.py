"""Compiled steps that threshold responses and pool them.

The edges of overlapping cells cut an image's windows into disjoint segments. Each
window is added to its segment, and each segment to the cells that hold it. A segment
has two rows of totals, for the two signs, in whole vectors.
"""

from typing import NamedTuple

import numpy as np

from skufldl._core.conv.pooling import Tile
from skufldl._core.kernels.simd import Vector, larger, load, store
from skufldl._core.kernels.step import step


class Segments(NamedTuple):
    """How one tile is pooled, in a form that kernels can read."""

    of_row: np.ndarray  # For each row of windows, its row of segments.
    of_column: np.ndarray
    cell_rows: np.ndarray  # For each row of cells, its range of rows of segments.
    cell_columns: np.ndarray
    threshold: float  # A NumPy scalar, in the precision of the responses.
    is_max: bool


def cut_into_segments(tile: Tile, threshold: float, is_max: bool) -> Segments:
    """Describe the pooling of a tile."""
    numbers, ranges = [], []
    for cells in (tile.rows, tile.columns):
        edges = np.unique(cells)
        numbers.append(np.repeat(np.arange(len(edges) - 1), np.diff(edges)))
        ranges.append(np.searchsorted(edges, cells))
    return Segments(numbers[0], numbers[1], ranges[0], ranges[1], threshold, is_max)


@step
def _number(segments: Segments, i: int, j: int) -> int:
    return i * (segments.of_column[-1] + 1) + j


@step
def segment_of(segments: Segments, row: int, column: int) -> int:
    """Return the number of a window's segment."""
    return _number(segments, segments.of_row[row], segments.of_column[column])


@step
def count_totals(segments: Segments) -> int:
    """Return how many rows of totals an image has."""
    return 2 * (segment_of(segments, -1, -1) + 1)


@step
def add_responses(
    totals: np.ndarray, segments: Segments, segment: int, unit: int, z: Vector
) -> None:
    """Pool a window's ``max(0, z - threshold)``, and the same for ``-z``."""
    for sign, excess in enumerate((z - segments.threshold, -segments.threshold - z)):
        place = 2 * segment + sign, unit
        total, code = load(totals, place), larger(excess, 0)
        store(totals, place, larger(total, code) if segments.is_max else total + code)


@step
def move_to_cells(totals: np.ndarray, segments: Segments, out: np.ndarray) -> None:
    """Move totals to `out`, which is shaped (cell rows, cell columns, signs, k)."""
    n_rows, n_columns, n_signs, k = out.shape
    for a, b, sign in np.ndindex(n_rows, n_columns, n_signs):
        cell = out[a, b, sign]
        cell.fill(0)
        for i in range(segments.cell_rows[a, 0], segments.cell_rows[a, 1]):
            for j in range(segments.cell_columns[b, 0], segments.cell_columns[b, 1]):
                segment = totals[2 * _number(segments, i, j) + sign]
                for unit in range(k):
                    total, part = cell[unit], segment[unit]
                    cell[unit] = max(total, part) if segments.is_max else total + part
    totals.fill(0)
