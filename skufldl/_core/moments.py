"""Means, spreads and covariances of rows, safe at any offset and scale."""

import math
from typing import Any, NamedTuple

from skufldl._core.arrays import (
    Array,
    as_float64,
    at_least,
    cast,
    namespace,
    row_dots,
    squared_norm,
    zero_missing,
)
from skufldl._core.blocks import Rows

_BULK_ROWS, _BULK_SHARE = 512, 0.97


class Moments(NamedTuple):
    """A summary of the entries that are not NaN, in double precision."""

    mean: Array
    variance: float  # about `mean`, averaged over the entries
    counts: Array  # of entries in each column
    low: float
    high: float


def measure_moments(rows: Rows) -> Moments:
    """Summarise the rows in one pass, merging blocks by Chan's formula."""
    xp = namespace(rows.data)
    # Measured from one of its own entries, a constant column is exactly zero.
    origin = zero_missing(as_float64(rows.first()))[0, :]

    def summarise(block: Array) -> tuple[Array, Array, Array, float, float]:
        low, high = float(xp.min(block)), float(xp.max(block))
        deviations, counts = as_float64(block) - origin, 0 * origin + block.shape[0]
        if math.isnan(low):
            known = ~xp.isnan(block)
            counts = xp.sum(as_float64(known), axis=0)
            low = float(xp.min(xp.where(known, block, xp.inf)))
            high = float(xp.max(xp.where(known, block, -xp.inf)))
        mean = xp.sum(zero_missing(deviations), axis=0) / at_least(counts, 1.0)
        deviations -= mean
        return counts, mean, squared_norm(zero_missing(deviations)), low, high

    counts, mean, scatter, low, high = 0 * origin, 0.0, 0.0, math.inf, -math.inf
    for sizes, block_mean, block_scatter, block_low, block_high in rows.map(summarise):
        shift, share = block_mean - mean, sizes / at_least(counts + sizes, 1.0)
        scatter += float(block_scatter + xp.sum(shift * shift * counts * share))
        mean, counts = mean + shift * share, counts + sizes
        low, high = min(low, block_low), max(high, block_high)
    variance = scatter / max(float(xp.sum(counts)), 1)
    return Moments(origin + mean, variance, counts, low, high)


def bulk_variance(rows: Rows) -> float:
    """Return a generous bound on the variance of all but the most extreme rows.

    It comes from distances within pairs of rows, which no outlier elsewhere shifts.
    """
    xp, sample = namespace(rows.data), rows.thinned(math.ceil(len(rows) / _BULK_ROWS))

    def distances(block: Array) -> Array:
        block, half = as_float64(block), block.shape[0] // 2
        differences = zero_missing(block[:half, :] - block[half : 2 * half, :])
        return row_dots(differences, differences) / (2 * block.shape[1])

    ordered = xp.sort(xp.concat(list(sample.map(distances))))
    return float(ordered[int(_BULK_SHARE * ordered.shape[0]) - 1])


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
