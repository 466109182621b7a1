"""Filter contrast-normalised windows with fewer multiplications (Winograd 1980).

A strip of 8 pixel rows holds ``m = 9 - r`` rows of windows of height ``r``. Seen as
polynomials down the strip and multiplied at 8 points, they take 8 products with one
row of a filter, in place of ``m * r``. Taller filters are cut into bands, whose
products add up. `transform` is 1.2 to 1.5 times as fast as with one plain product.
"""

import math

import numpy as np

from skufldl._core.conv.pool_segments import (
    Segments,
    add_responses,
    count_totals,
    move_to_cells,
    segment_of,
)
from skufldl._core.conv.windows import Windows
from skufldl._core.kernels.jit import kernel
from skufldl._core.kernels.simd import aligned_zeros, filled, lanes_in, load, store
from skufldl._core.kernels.step import step

# More points save more products, but round worse in float32.
_POINTS = 8
# The products of this many columns of windows and this many filters stay in cache.
_COLUMNS, _UNITS = 4, 160
# With lower filters or fewer, plain products are as fast.
_MIN_HEIGHT, _MIN_FILTERS = 3, 32
# Lower or taller bands save too few products.
_BAND_HEIGHTS = range(3, 7)
# A window is rounded relative to the whole image, and then divided by its own contrast.
# Up to this ratio of the two, float32 keeps about four digits.
_MAX_AMPLIFICATION = 200


def _evaluation(n_terms: int) -> np.ndarray:
    """Return the matrix that evaluates polynomials at the points.

    Spread evenly on the projective line, the points keep it well conditioned.
    """
    angles, powers = np.pi * np.arange(_POINTS)[:, None] / _POINTS, np.arange(n_terms)
    return np.sin(angles) ** powers * np.cos(angles) ** powers[::-1]


def _choose_bands(height: int) -> tuple[int, int]:
    """Return the number of bands, and their height, that need the fewest products."""
    cuts = [(math.ceil(height / each), each) for each in _BAND_HEIGHTS]
    return min(cuts, key=lambda cut: (cut[0] / (_POINTS + 1 - cut[1]), cut[0]))


@step
def _cut_strip(
    lines: np.ndarray,
    run_stride: int,
    mixing: np.ndarray,
    mixed: np.ndarray,
    places: range,
    out: np.ndarray,
) -> None:
    """Fill these `places` of `out` (points, columns, :) from up to 8 lines."""
    for point in range(_POINTS):
        mixed.fill(0)
        for i in range(len(lines)):
            for j in range(min(len(mixed), lines.shape[1])):
                mixed[j] += mixing[point, i] * lines[i, j]
        for column in range(out.shape[1]):
            shift = column * run_stride - places.start
            for j in places:
                out[point, column, np.uint64(j)] = mixed[np.uint64(shift + j)]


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
def _multiply(
    strip: np.ndarray, left: int, filters: np.ndarray, out: np.ndarray
) -> None:
    """Put ``strip[:, left : left + 4] @ filters`` in `out`; BLAS is slow on so few."""
    for point in range(_POINTS):
        for vector in range(len(filters)):
            a = b = c = d = filled(out.dtype.type(0))
            for j in range(filters.shape[2]):
                weights = load(filters, (vector, point, j, 0))
                a += strip[point, left, j] * weights
                b += strip[point, left + 1, j] * weights
                c += strip[point, left + 2, j] * weights
                d += strip[point, left + 3, j] * weights
            for column, total in enumerate((a, b, c, d)):
                store(out, (column, (vector * _POINTS + point) * lanes_in(out)), total)


@step
def _add_windows(
    products: np.ndarray,
    shares: np.ndarray,
    gains: np.ndarray,
    bias: np.ndarray,
    corner: tuple[int, int],
    units: range,
    segments: Segments,
    totals: np.ndarray,
) -> None:
    """Turn a strip's products into its windows' responses, and pool those."""
    (top, left), n_lanes = corner, lanes_in(products)
    for row in range(min(len(shares), len(gains) - top)):
        share = (
            shares[row, 0], shares[row, 1], shares[row, 2], shares[row, 3],
            shares[row, 4], shares[row, 5], shares[row, 6], shares[row, 7],
        )  # fmt: skip
        for column in range(min(_COLUMNS, gains.shape[1] - left)):
            gain = gains[top + row, left + column]
            segment = segment_of(segments, top + row, left + column)
            for unit in range(units.start, units.stop, n_lanes):
                z, first = filled(bias.dtype.type(0)), (unit - units.start) * _POINTS
                for point in range(_POINTS):
                    z += share[point] * load(
                        products, (column, first + point * n_lanes)
                    )
                add_responses(
                    totals, segments, segment, unit, gain * z + load(bias, unit)
                )


@kernel
def _filter_and_pool(
    lines: np.ndarray,
    run: int,
    run_stride: int,
    gains: np.ndarray,
    mixing: np.ndarray,
    filters: np.ndarray,
    shares: np.ndarray,
    bias: np.ndarray,
    segments: Segments,
    out: np.ndarray,
) -> None:
    (n, down, across), (_, _, depth, n_lanes) = gains.shape, filters.shape
    band_height = _POINTS + 1 - len(shares)
    n_columns = _COLUMNS * math.ceil(across / _COLUMNS)
    mixed = np.empty((n_columns - 1) * run_stride + run, lines.dtype)
    strip = np.empty((_POINTS, n_columns, depth), lines.dtype)
    products = aligned_zeros(_COLUMNS, _POINTS * _UNITS, lines.dtype)
    totals = aligned_zeros(count_totals(segments), len(bias), lines.dtype)
    for image in range(n):
        image_gains = gains[image]
        for top in range(0, down, len(shares)):
            for band in range(depth // run):
                part = lines[image, top + band * band_height :][:_POINTS]
                places = range(band * run, (band + 1) * run)
                _cut_strip(part, run_stride, mixing, mixed, places, strip)
            for first in range(0, len(bias), _UNITS):
                units = range(first, min(first + _UNITS, len(bias)))
                weights = filters[first // n_lanes : units.stop // n_lanes]
                for left in range(0, across, _COLUMNS):
                    _multiply(strip, left, weights, products)
                    _add_windows(
                        products, shares, image_gains, bias,
                        (top, left), units, segments, totals,
                    )  # fmt: skip
        move_to_cells(totals, segments, out[image])


class StripFilters:
    """Thresholds and pools ``[normalize_contrast(x), 1] @ weights`` over windows.

    The weights' columns make whole vectors.
    """

    def __init__(self, weights: np.ndarray, windows: Windows, epsilon: float) -> None:
        (height, _), dtype = windows.shape, weights.dtype
        self._epsilon, self._run = epsilon, (len(weights) - 1) // height
        self._bias = weights[-1].copy()
        # Filters that sum to zero ignore a window's mean.
        filters = weights[:-1] - weights[:-1].mean(axis=0, dtype=np.float64)
        n_bands, band_height = _choose_bands(height)
        n_entries = n_bands * band_height * self._run
        filters = np.pad(filters, [(0, n_entries - len(filters)), (0, 0)])
        filters = _evaluation(band_height) @ filters.reshape(n_bands, band_height, -1)
        shape = _POINTS, n_bands * self._run, -1, lanes_in(weights)
        filters = filters.swapaxes(0, 1).reshape(shape)
        filters = np.moveaxis(filters, 2, 0)
        self._filters = aligned_zeros(1, filters.size, dtype).reshape(filters.shape)
        self._filters[:] = filters
        self._mixing = np.linalg.inv(_evaluation(_POINTS).T).astype(dtype, order="C")
        self._shares = _evaluation(_POINTS + 1 - band_height).T.astype(dtype, order="C")

    @staticmethod
    def saves_time(weights: np.ndarray, windows: Windows) -> bool:
        """Tell whether strips beat one plain product for these shapes."""
        is_wide = weights.shape[1] >= _MIN_FILTERS
        return is_wide and windows.shape[0] >= _MIN_HEIGHT and windows.stride[0] == 1

    def is_accurate(self, lines: np.ndarray) -> bool:
        """Tell whether rounding stays small for these pixels."""
        spread = float(lines.max()) - float(lines.min())
        return spread < _MAX_AMPLIFICATION * math.sqrt(self._epsilon)

    def pool(
        self, lines: np.ndarray, run_stride: int, segments: Segments, out: np.ndarray
    ) -> None:
        """Pool the codes of `lines` (n, h, w * c) into `out`, as `Segments` says."""
        lines = lines - lines[:, :1, :1]
        shape = len(lines), len(segments.of_row), len(segments.of_column)
        gains = np.empty(shape, lines.dtype)
        _window_gains(lines, self._run, run_stride, self._epsilon, gains)
        _filter_and_pool(
            lines, self._run, run_stride, gains,
            self._mixing, self._filters, self._shares, self._bias, segments, out,
        )  # fmt: skip
