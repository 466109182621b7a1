"""Compiled steps that threshold responses and pool them.

The edges of the cells cut an image's windows into pieces. Each window is added to its
one piece, and each piece to the cells that hold it. A piece has two rows of totals,
for the two signs, in whole vectors.
"""

from typing import NamedTuple

import numpy as np

from skufldl._core.compiled import step
from skufldl._core.lanes import Vector, larger, load, store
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
def _number(pieces: Pieces, i: int, j: int) -> int:
    return i * (pieces.of_column[-1] + 1) + j


@step
def piece_of(pieces: Pieces, row: int, column: int) -> int:
    """Return the number of a window's piece."""
    return _number(pieces, pieces.of_row[row], pieces.of_column[column])


@step
def count_totals(pieces: Pieces) -> int:
    """Return how many rows of totals an image has."""
    return 2 * (piece_of(pieces, -1, -1) + 1)


@step
def add_responses(
    totals: np.ndarray, pieces: Pieces, piece: int, unit: int, z: Vector
) -> None:
    """Pool a window's ``max(0, z - threshold)``, and the same for ``-z``."""
    for sign, excess in enumerate((z - pieces.threshold, -pieces.threshold - z)):
        place = 2 * piece + sign, unit
        total, code = load(totals, place), larger(excess, 0)
        store(totals, place, larger(total, code) if pieces.is_max else total + code)


@step
def move_to_cells(totals: np.ndarray, pieces: Pieces, out: np.ndarray) -> None:
    """Move totals to `out`, which is shaped (cell rows, cell columns, signs, k)."""
    n_rows, n_columns, n_signs, k = out.shape
    for a, b, sign in np.ndindex(n_rows, n_columns, n_signs):
        cell = out[a, b, sign]
        cell.fill(0)
        for i in range(pieces.cell_rows[a, 0], pieces.cell_rows[a, 1]):
            for j in range(pieces.cell_columns[b, 0], pieces.cell_columns[b, 1]):
                piece = totals[2 * _number(pieces, i, j) + sign]
                for unit in range(k):
                    total, part = cell[unit], piece[unit]
                    cell[unit] = max(total, part) if pieces.is_max else total + part
    totals.fill(0)
