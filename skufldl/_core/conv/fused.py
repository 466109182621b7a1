"""An encoder that is one matrix product and an activation, fused with its pooling."""

import math
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from skufldl._core.arrays import Array, at_least, namespace, on_host, sigmoid_in_place
from skufldl._core.conv.pool_segments import (
    Segments,
    add_responses,
    count_totals,
    cut_into_segments,
    move_to_cells,
    segment_of,
)
from skufldl._core.conv.pooling import Pooling, Tile, TilePooler
from skufldl._core.conv.windows import Windows
from skufldl._core.conv.winograd import StripFilters
from skufldl._core.data.contrast import normalize_contrast
from skufldl._core.kernels.jit import kernel
from skufldl._core.kernels.simd import aligned_zeros, lanes_in, load, padded
from skufldl._core.networks.layers import sigmoid_layer


def soft_threshold(responses: Array, threshold: float, split_sign: bool) -> list[Array]:
    """Return ``max(0, z - threshold)``, and if asked the same for ``-z``."""
    signed = [responses, -responses] if split_sign else [responses]
    return [at_least(values - threshold, 0.0) for values in signed]


@kernel
def _cut_windows(
    lines: np.ndarray,
    patch_height: int,
    row_stride: int,
    run_stride: int,
    epsilon: float,
    out: np.ndarray,
) -> None:
    """Fill `out` (n, down, across, d + 1) with windows, each followed by a 1.

    `lines` is (n, h, w * c). Unless `epsilon` is negative, contrast is normalised.
    """
    n, down, across, d = out.shape
    d -= 1
    run = d // patch_height
    for image in range(n):
        for row in range(down):
            for column in range(across):
                window, left = out[image, row, column], column * run_stride
                for i in range(patch_height):
                    line = lines[image, row * row_stride + i]
                    for j in range(run):
                        window[np.uint64(i * run + j)] = line[np.uint64(left + j)]
                window[d] = 1
    if epsilon < 0:
        return
    windows = out.reshape(-1, d + 1)
    for row in range(len(windows)):
        origin, total = windows[row, 0], windows.dtype.type(0)
        squares = 0.0  # In double precision, which no float32 pixel overflows.
        for j in range(d):
            total += windows[row, j] - origin
        mean = windows.dtype.type(total / d)
        for j in range(d):
            windows[row, j] = (windows[row, j] - origin) - mean
            squares += np.float64(windows[row, j]) ** 2
        variance = squares / d + epsilon
        gain = windows.dtype.type(1 / np.sqrt(variance) if variance > 0 else 0)
        for j in range(d):
            windows[row, j] *= gain


@kernel
def _threshold_and_pool(
    responses: np.ndarray, segments: Segments, out: np.ndarray
) -> None:
    """Pool (n, down, across, k) into `out`, shaped (n, cells, cells, signs, k)."""
    n, down, across, k = responses.shape
    totals = aligned_zeros(count_totals(segments), k, out.dtype)
    for image in range(n):
        for row, column in np.ndindex(down, across):
            segment = segment_of(segments, row, column)
            for unit in range(0, k, lanes_in(totals)):
                z = load(responses, (image, row, column, unit))
                add_responses(totals, segments, segment, unit, z)
        move_to_cells(totals, segments, out[image])


@dataclass(frozen=True)
class FilterBank:
    """Optional contrast normalisation, ``z = [x, 1] @ weights``, and an activation."""

    weights: Array  # (d + 1, k), in the dtype of the result
    epsilon: float | None  # None leaves contrast alone.
    threshold: float | None  # None applies a sigmoid.
    split_sign: bool

    def pooler(self, pooling: Pooling) -> TilePooler:
        """Return the fastest way to pool this bank's codes."""
        windows, k = pooling.windows, self.weights.shape[1]
        if not on_host(self.weights):
            return TilePooler(partial(self._pool_arrays, pooling), 2 * k)
        is_thresholded = self.threshold is not None
        if (
            self.epsilon
            and is_thresholded
            and StripFilters.saves_time(self.weights, windows)
        ):
            strips = StripFilters(self._padded_weights, windows, self.epsilon)
            # Strips hold no responses, unless a tile has to go the plain way.
            return TilePooler(partial(self._pool_compiled, pooling, strips), k // 4)
        return TilePooler(partial(self._pool_compiled, pooling, None), 2 * k)

    @cached_property
    def _padded_weights(self) -> np.ndarray:
        k = self.weights.shape[1]
        return np.pad(self.weights, [(0, 0), (0, padded(k) - k)])

    def _pool_arrays(self, pooling: Pooling, tile: Tile) -> Array:
        xp = namespace(self.weights)
        filters, bias = self.weights[:-1, :], self.weights[-1, :]
        patches = pooling.windows.all_of(tile.pixels, filters.dtype)
        if self.epsilon is not None:
            patches = normalize_contrast(patches, self.epsilon)
        if self.threshold is None:
            return pooling.reduce(sigmoid_layer(patches, filters, bias), tile)
        patches = xp.concat([patches, xp.ones_like(patches[:, :1])], axis=1)
        codes = soft_threshold(patches @ self.weights, self.threshold, self.split_sign)
        return xp.concat([pooling.reduce(part, tile) for part in codes], axis=3)

    def _pool_compiled(
        self, pooling: Pooling, strips: StripFilters | None, tile: Tile
    ) -> np.ndarray:
        (pixels, rows, columns), windows = tile, pooling.windows
        n, k, dtype = len(pixels), self.weights.shape[1], self.weights.dtype
        lines = np.array(pixels, dtype, order="C").reshape(n, pixels.shape[1], -1)
        run_stride = windows.stride[1] * math.prod(pixels.shape[3:])
        segments = cut_into_segments(
            tile, dtype.type(self.threshold or 0), pooling.is_max
        )
        pooled = np.empty((n, len(rows), len(columns), 1 + self.split_sign, k), dtype)
        if strips is not None and strips.is_accurate(lines):
            strips.pool(lines, run_stride, segments, pooled)
        else:
            shape = n, rows[-1][1], columns[-1][1]
            responses = self._respond(lines, shape, windows, run_stride)
            _threshold_and_pool(responses, segments, pooled)
        return pooled.reshape(*pooled.shape[:3], -1)

    def _respond(
        self,
        lines: np.ndarray,
        shape: tuple[int, int, int],
        windows: Windows,
        run_stride: int,
    ) -> np.ndarray:
        """Return ``z``, or its sigmoid, shaped (n, down, across, k)."""
        patches = np.empty((*shape, len(self.weights)), lines.dtype)
        epsilon = -1.0 if self.epsilon is None else self.epsilon
        height, row_stride = windows.shape[0], windows.stride[0]
        _cut_windows(lines, height, row_stride, run_stride, epsilon, patches)
        responses = patches.reshape(-1, len(self.weights)) @ self._padded_weights
        if self.threshold is None:
            sigmoid_in_place(responses)
        return responses.reshape(*shape, -1)
