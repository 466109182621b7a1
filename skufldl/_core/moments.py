"""Means, spreads and covariances of rows, safe at any offset and scale."""

import math
from typing import Any, NamedTuple

from skufldl._core.arrays import (
    Array,
    as_float64,
    cast,
    namespace,
    row_dots,
    squared_norm,
)
from skufldl._core.blocks import Rows


class Moments(NamedTuple):
    """A summary of the data, in double precision."""

    mean: Array
    variance: float  # about `mean`, averaged over the columns
    low: float
    high: float


def measure_moments(rows: Rows) -> Moments:
    """Summarise the rows in one pass, merging blocks by Chan's formula."""
    xp = namespace(rows.data)
    # Measured from one of its own entries, a constant column is exactly zero.
    origin = as_float64(rows.first())[0, :]

    def summarise(block: Array) -> tuple[int, Array, Array, float, float]:
        deviations = as_float64(block) - origin
        mean = xp.mean(deviations, axis=0)
        deviations -= mean
        low, high = float(xp.min(block)), float(xp.max(block))
        return block.shape[0], mean, squared_norm(deviations), low, high

    count, mean, scatter, low, high = 0, 0.0, 0.0, math.inf, -math.inf
    for size, block_mean, block_scatter, block_low, block_high in rows.map(summarise):
        shift, share = block_mean - mean, size / (count + size)
        scatter += float(block_scatter + squared_norm(shift) * count * share)
        mean, count = mean + shift * share, count + size
        low, high = min(low, block_low), max(high, block_high)
    return Moments(origin + mean, scatter / (count * origin.shape[0]), low, high)


def remove_row_means(block: Array) -> Array:
    """Return each row less its own mean."""
    # Measured from one of its own entries, a constant row is exactly zero.
    block = block - block[:, :1]
    block -= namespace(block).mean(block, axis=1, keepdims=True)
    return block


def normalize_contrast(block: Array, epsilon: float) -> Array:
    """Return ``(x - mean) / sqrt(var + epsilon)`` for each row; zero if it is flat."""
    xp, block = namespace(block), remove_row_means(block)
    variances = row_dots(block, block) / block.shape[1] + epsilon
    block /= xp.sqrt(xp.where(variances > 0, variances, 1.0))[:, None]
    return block


def standardize(block: Array, mean: Array, scale: float, dtype: Any) -> Array:
    """Centre and scale in double precision, so that rounding comes last."""
    centred = as_float64(block) - as_float64(mean)
    centred /= scale
    return cast(centred, dtype)
