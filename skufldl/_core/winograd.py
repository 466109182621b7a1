"""Filter contrast-normalised windows with fewer multiplications (Winograd 1980).

A strip of 8 pixel rows holds ``m = 9 - r`` rows of windows of height ``r``. Seen as
polynomials down the strip and multiplied at 8 points, they take 8 products with one
row of a filter, in place of ``m * r``.
"""

import math

import numpy as np

from skufldl._core.compiled import kernel, step
from skufldl._core.lanes import LANES, Vector, filled, load, padded, store
from skufldl._core.pieces import Pieces, add_response, move_to_cells, totals_shape
from skufldl._core.windows import Windows

_POINTS = 8
# The products of this many columns of windows and this many filters stay in cache.
_COLUMNS, _MAX_FILTERS = 4, 400
# At other heights, or with fewer filters, plain products are as fast.
_HEIGHTS, _MIN_FILTERS = range(3, 7), 32
# A window is rounded relative to the whole image, and then divided by its own contrast.
# Up to this ratio of the two, float32 keeps about four digits.
_MAX_AMPLIFICATION = 200


def _evaluation(n_terms: int) -> np.ndarray:
    """Return the matrix that evaluates polynomials at the points.

    Spread evenly on the projective line, the points keep it well conditioned.
    """
    angles, powers = np.pi * np.arange(_POINTS)[:, None] / _POINTS, np.arange(n_terms)
    return np.sin(angles) ** powers * np.cos(angles) ** powers[::-1]


@step
def _cut_strip(
    lines: np.ndarray,
    run_stride: int,
    mixing: np.ndarray,
    mixed: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fill `out` (points, columns, run) from up to 8 lines of pixels."""
    for point in range(_POINTS):
        mixed.fill(0)
        for i in range(len(lines)):
            for j in range(min(len(mixed), lines.shape[1])):
                mixed[j] += mixing[point, i] * lines[i, j]
        for column in range(out.shape[1]):
            for j in range(out.shape[2]):
                out[point, column, j] = mixed[np.uint64(column * run_stride + j)]


@kernel
def _window_gains(
    lines: np.ndarray, run: int, run_stride: int, epsilon: float, out: np.ndarray
) -> None:
    """Fill `out` (n, down, across) with ``1 / sqrt(var + epsilon)`` of each window."""
    n, down, across = out.shape
    height = lines.shape[1] - down + 1
    for image, row in np.ndindex(n, down):
        sums, squares = np.zeros(lines.shape[2]), np.zeros(lines.shape[2])
        for i in range(row, row + height):
            for j in range(len(sums)):
                sums[j] += lines[image, i, j]
                squares[j] += np.float64(lines[image, i, j]) ** 2
        for column in range(across):
            total = energy = 0.0
            for j in range(column * run_stride, column * run_stride + run):
                total += sums[np.uint64(j)]
                energy += squares[np.uint64(j)]
            variance = (energy - total**2 / (height * run)) / (height * run)
            out[image, row, column] = 1 / np.sqrt(variance + epsilon)


@step
def _add_products(sums: tuple, pixel: float, low: Vector, high: Vector) -> tuple:
    return sums[0] + pixel * low, sums[1] + pixel * high


@step
def _multiply(
    strip: np.ndarray, left: int, filters: np.ndarray, out: np.ndarray
) -> None:
    """Put ``strip[left : left + 4] @ filters`` in `out`; BLAS is slow on so few."""
    zero = filled(out.dtype.type(0))
    for unit in range(0, filters.shape[1], 2 * LANES):
        a = b = c = d = zero, zero
        for j in range(len(filters)):
            low, high = load(filters, (j, unit)), load(filters, (j, unit + LANES))
            a = _add_products(a, strip[left, j], low, high)
            b = _add_products(b, strip[left + 1, j], low, high)
            c = _add_products(c, strip[left + 2, j], low, high)
            d = _add_products(d, strip[left + 3, j], low, high)
        for column, (low, high) in enumerate((a, b, c, d)):
            store(out, (column, unit), low)
            store(out, (column, unit + LANES), high)


@step
def _add_windows(
    products: np.ndarray,
    shares: np.ndarray,
    gains: np.ndarray,
    bias: np.ndarray,
    top: int,
    left: int,
    pieces: Pieces,
    totals: np.ndarray,
) -> None:
    """Turn a strip's products into its windows' responses, and pool those."""
    level, is_max = pieces.threshold, pieces.is_max
    for column in range(min(products.shape[1], gains.shape[1] - left)):
        for row in range(min(len(shares), len(gains) - top)):
            i, j = pieces.of_row[top + row], pieces.of_column[left + column]
            gain = gains[top + row, left + column]
            share = (
                shares[row, 0], shares[row, 1], shares[row, 2], shares[row, 3],
                shares[row, 4], shares[row, 5], shares[row, 6], shares[row, 7],
            )  # fmt: skip
            for unit in range(len(bias)):
                z = bias.dtype.type(0)
                for point in range(_POINTS):
                    z += share[point] * products[point, column, unit]
                add_response(totals, i, j, unit, gain * z + bias[unit], level, is_max)


@kernel
def _filter_and_pool(
    lines: np.ndarray,
    run_stride: int,
    gains: np.ndarray,
    mixing: np.ndarray,
    filters: np.ndarray,
    shares: np.ndarray,
    bias: np.ndarray,
    pieces: Pieces,
    out: np.ndarray,
) -> None:
    (n, down, across), (_, _, run, k) = gains.shape, filters.shape
    n_columns = _COLUMNS * math.ceil(across / _COLUMNS)
    mixed = np.empty((n_columns - 1) * run_stride + run, lines.dtype)
    strip = np.empty((_POINTS, n_columns, run), lines.dtype)
    products = np.empty((_POINTS, _COLUMNS, k), lines.dtype)
    totals = np.zeros(totals_shape(pieces, k), bias.dtype)
    for block in range(len(filters)):
        aligned = filters[block].copy()  # Numba aligns what it allocates.
        for image in range(n):
            for top in range(0, down, len(shares)):
                part = lines[image, top : top + _POINTS]
                _cut_strip(part, run_stride, mixing, mixed, strip)
                for left in range(0, across, _COLUMNS):
                    for point in range(_POINTS):
                        _multiply(
                            strip[point],
                            left,
                            aligned[point],
                            products[point],
                        )
                    _add_windows(
                        products, shares, gains[image], bias[block],
                        top, left, pieces, totals,
                    )  # fmt: skip
            move_to_cells(totals, pieces, out[image], block * k)


class StripFilters:
    """Thresholds and pools ``[normalize_contrast(x), 1] @ weights`` over windows."""

    def __init__(self, weights: np.ndarray, windows: Windows, epsilon: float) -> None:
        (height, _), k, dtype = windows.shape, weights.shape[1], weights.dtype
        self._epsilon, self._run = epsilon, (len(weights) - 1) // height
        n_blocks = math.ceil(k / _MAX_FILTERS)
        size = 2 * padded(math.ceil(k / n_blocks / 2))
        weights = np.pad(weights, [(0, 0), (0, n_blocks * size - k)])
        self._bias = weights[-1].reshape(n_blocks, size).copy()
        # Filters that sum to zero ignore a window's mean.
        filters = weights[:-1] - weights[:-1].mean(axis=0, dtype=np.float64)
        filters = _evaluation(height) @ filters.reshape(height, -1)
        filters = filters.reshape(_POINTS, self._run, n_blocks, size)
        self._filters = np.moveaxis(filters, 2, 0).astype(dtype, order="C")
        self._mixing = np.linalg.inv(_evaluation(_POINTS).T).astype(dtype, order="C")
        self._shares = _evaluation(_POINTS + 1 - height).T.astype(dtype, order="C")

    @staticmethod
    def saves_time(weights: np.ndarray, windows: Windows) -> bool:
        """Tell whether strips beat one plain product for these shapes."""
        is_wide = weights.shape[1] >= _MIN_FILTERS
        return is_wide and windows.shape[0] in _HEIGHTS and windows.stride[0] == 1

    def is_accurate(self, lines: np.ndarray) -> bool:
        """Tell whether rounding stays small for these pixels."""
        spread = float(lines.max()) - float(lines.min())
        return spread < _MAX_AMPLIFICATION * math.sqrt(self._epsilon)

    def pool(
        self, lines: np.ndarray, run_stride: int, pieces: Pieces, out: np.ndarray
    ) -> None:
        """Pool the codes of `lines` (n, h, w * c) into zeros, as `Pieces` says."""
        lines = lines - lines[:, :1, :1]
        shape = len(lines), len(pieces.of_row), len(pieces.of_column)
        gains = np.empty(shape, lines.dtype)
        _window_gains(lines, self._run, run_stride, self._epsilon, gains)
        _filter_and_pool(
            lines, run_stride, gains,
            self._mixing, self._filters, self._shares, self._bias, pieces, out,
        )  # fmt: skip
