"""An encoder that is one matrix product and an activation, fused with its pooling."""

import math
from dataclasses import dataclass

import numpy as np

from skufldl._core.arrays import Array, at_least, namespace, on_host, sigmoid_in_place
from skufldl._core.backprop import sigmoid_layer
from skufldl._core.compiled import kernel
from skufldl._core.moments import normalize_contrast
from skufldl._core.pooling import Pooling, Tile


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
    responses: np.ndarray,
    row_edges: np.ndarray,
    column_edges: np.ndarray,
    threshold: float,
    is_max: bool,
    out: np.ndarray,
) -> None:
    """Pool (n, down, across, k) into zeros shaped (n, cells, cells, signs, k)."""
    n, _, _, n_signs, k = out.shape
    level, zero = responses.dtype.type(threshold), responses.dtype.type(0)
    for image, i, j in np.ndindex(n, len(row_edges) - 1, len(column_edges) - 1):
        above, below = out[image, i, j, 0], out[image, i, j, n_signs - 1]
        for row in range(row_edges[i], row_edges[i + 1]):
            for column in range(column_edges[j], column_edges[j + 1]):
                z = responses[image, row, column]
                for unit in range(k):
                    excess = max(z[unit] - level, zero)
                    above[unit] = (
                        max(above[unit], excess) if is_max else above[unit] + excess
                    )
                for unit in range(k if n_signs == 2 else 0):
                    excess = max(-z[unit] - level, zero)
                    below[unit] = (
                        max(below[unit], excess) if is_max else below[unit] + excess
                    )


@dataclass(frozen=True)
class FilterBank:
    """Optional contrast normalisation, ``z = [x, 1] @ weights``, and an activation."""

    weights: Array  # (d + 1, k), in the dtype of the result
    epsilon: float | None  # None leaves contrast alone.
    threshold: float | None  # None applies a sigmoid.
    split_sign: bool

    def pool(self, pooling: Pooling, tile: Tile) -> Array:
        """Return a tile's sums or maxima, as `Pooling.reduce` does."""
        if on_host(self.weights):
            return self._pool_compiled(pooling, tile)
        xp, filters, bias = (
            namespace(self.weights),
            self.weights[:-1, :],
            self.weights[-1, :],
        )
        patches = pooling.windows.all_of(tile.pixels, filters.dtype)
        if self.epsilon is not None:
            patches = normalize_contrast(patches, self.epsilon)
        if self.threshold is None:
            return pooling.reduce(sigmoid_layer(patches, filters, bias), tile)
        responses = (
            xp.concat([patches, xp.ones_like(patches[:, :1])], axis=1) @ self.weights
        )
        codes = soft_threshold(responses, self.threshold, self.split_sign)
        return xp.concat([pooling.reduce(part, tile) for part in codes], axis=3)

    def _pool_compiled(self, pooling: Pooling, tile: Tile) -> np.ndarray:
        (pixels, rows, columns), windows = tile, pooling.windows
        (width, k), dtype, n = self.weights.shape, self.weights.dtype, len(pixels)
        patches = np.empty((n, rows[-1], columns[-1], width), dtype)
        _cut_windows(
            np.array(pixels, dtype, order="C").reshape(n, pixels.shape[1], -1),
            windows.shape[0],
            windows.stride[0],
            windows.stride[1] * math.prod(pixels.shape[3:]),
            -1.0 if self.epsilon is None else self.epsilon,
            patches,
        )
        responses = (patches.reshape(-1, width) @ self.weights).reshape(
            *patches.shape[:3], k
        )
        if self.threshold is None:
            sigmoid_in_place(responses)
        pooled = np.zeros(
            (n, len(rows) - 1, len(columns) - 1, 1 + self.split_sign, k), dtype
        )
        edges, level = (np.array(rows), np.array(columns)), self.threshold or 0.0
        _threshold_and_pool(responses, *edges, level, pooling.is_max, pooled)
        return pooled.reshape(*pooled.shape[:3], -1)
