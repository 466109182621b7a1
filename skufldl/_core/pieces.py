"""Compiled steps that threshold responses and pool them.

The edges of the cells cut an image's windows into pieces. Each window is added to its
one piece, shaped (2, k) for the two signs, and each piece to the cells that hold it.
"""

from typing import NamedTuple

import numpy as np

from skufldl._core.compiled import step
from skufldl._core.pooling import Tile


class Pieces(NamedTuple):
    """How one tile is pooled, in a form that kernels can read."""

    of_row: np.ndarray  # For each row of windows, its row of pieces.
    of_column: np.ndarray
    cell_rows: np.ndarray  # For each row of cells, its range of rows of pieces.
    cell_columns: np.ndarray
    threshold: float  # A NumPy scalar, in the precision of the responses.
    is_max: bool


def cut_into_pieces(tile: Tile, threshold: float, is_max: bool) -> Pieces:
    """Describe the pooling of a tile."""
    numbers, ranges = [], []
    for cells in (tile.rows, tile.columns):
        edges = np.unique(cells)
        numbers.append(np.repeat(np.arange(len(edges) - 1), np.diff(edges)))
        ranges.append(np.searchsorted(edges, cells))
    return Pieces(numbers[0], numbers[1], ranges[0], ranges[1], threshold, is_max)


@step
def _combine(total: float, value: float, is_max: bool) -> float:
    return max(total, value) if is_max else total + value


@step
def totals_shape(pieces: Pieces, k: int) -> tuple[int, int, int, int]:
    """Return the shape of one image's totals."""
    return pieces.of_row[-1] + 1, pieces.of_column[-1] + 1, 2, k


@step
def add_response(
    totals: np.ndarray, i: int, j: int, unit: int, z: float, level: float, is_max: bool
) -> None:
    """Add ``max(0, z - level)`` and ``max(0, -z - level)`` to piece (i, j)."""
    above, below = max(z, level) - level, max(-z, level) - level
    totals[i, j, 0, unit] = _combine(totals[i, j, 0, unit], above, is_max)
    totals[i, j, 1, unit] = _combine(totals[i, j, 1, unit], below, is_max)


@step
def move_to_cells(
    totals: np.ndarray, pieces: Pieces, out: np.ndarray, first: int
) -> None:
    """Move totals to `out` (cell rows, cell columns, signs, k), from unit `first`."""
    n_rows, n_columns, n_signs, k = out.shape
    for a, b, sign in np.ndindex(n_rows, n_columns, n_signs):
        cell = out[a, b, sign, first:]
        for i in range(pieces.cell_rows[a, 0], pieces.cell_rows[a, 1]):
            for j in range(pieces.cell_columns[b, 0], pieces.cell_columns[b, 1]):
                for unit in range(min(k - first, totals.shape[3])):
                    piece = totals[i, j, sign, unit]
                    cell[unit] = _combine(cell[unit], piece, pieces.is_max)
    totals.fill(0)
