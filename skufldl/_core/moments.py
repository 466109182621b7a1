"""Means, spreads and covariances of rows, safe at any offset and scale."""

import math
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from skufldl._core.arrays import (
    Array,
    as_float64,
    at_least,
    cast,
    like,
    namespace,
    on_host,
    row_dots,
    squared_norm,
    zero_missing,
)
from skufldl._core.blocks import Rows

_BULK_ROWS, _BULK_SHARE = 512, 0.97
# Very wide rows, such as sparse text, are sampled more sparingly.
_MIN_BULK_ROWS, _BULK_ENTRIES = 64, 2**23
# At these scales, and with a mean within this many deviations, float32 is enough.
_PLAIN_SCALES, _PLAIN_OFFSET = (1e-15, 1e15), 10


class Moments(NamedTuple):
    """A summary of the entries that are not NaN, in double precision."""

    mean: Array
    variance: float  # about `mean`, averaged over the entries
    counts: Array  # of entries in each column
    low: float
    high: float


def measure_moments(rows: Rows) -> Moments:
    """Summarise the rows in one pass."""
    # Measured from one of its own entries, a constant column is exactly zero.
    origin = zero_missing(as_float64(rows.first()))[0, :]
    summarise = partial(_summarise, origin=origin)
    (parts,) = rows.reduce(lambda some: ([reduce(merge_moments, some.map(summarise))],))
    moments = reduce(merge_moments, parts)
    return moments._replace(mean=origin + moments.mean)


def _summarise(block: Array, origin: Array) -> Moments:
    xp, deviations = namespace(block), as_float64(block) - origin
    low, high = float(xp.min(block)), float(xp.max(block))
    if math.isnan(low):
        known = ~xp.isnan(block)
        counts = xp.sum(as_float64(known), axis=0)
        low = float(xp.min(xp.where(known, block, xp.inf)))
        high = float(xp.max(xp.where(known, block, -xp.inf)))
        mean = xp.sum(zero_missing(deviations), axis=0) / at_least(counts, 1.0)
        deviations = zero_missing(deviations - mean)
    else:
        counts = 0 * origin + block.shape[0]
        mean = xp.ones_like(deviations[:, 0]) @ deviations / counts  # Fast if narrow.
        deviations -= mean
    variance = float(squared_norm(deviations)) / max(float(xp.sum(counts)), 1)
    return Moments(mean, variance, counts, low, high)


def merge_moments(first: Moments, second: Moments) -> Moments:
    """Summarise two sets of rows together, by Chan's formula."""
    xp, counts = namespace(first.mean), first.counts + second.counts
    shift, share = second.mean - first.mean, second.counts / at_least(counts, 1.0)
    scatter = first.counts * (first.variance + shift * shift * share)
    scatter = float(xp.sum(scatter + second.counts * second.variance))
    return Moments(
        first.mean + shift * share,
        scatter / max(float(xp.sum(counts)), 1),
        counts,
        min(first.low, second.low),
        max(first.high, second.high),
    )


def bulk_variance(rows: Rows) -> float:
    """Return a generous bound on the variance of all but the most extreme rows.

    It comes from distances within pairs of rows, which no outlier elsewhere shifts.
    """
    n_rows = min(_BULK_ROWS, max(_MIN_BULK_ROWS, _BULK_ENTRIES // rows.data.shape[1]))
    xp, sample = namespace(rows.data), rows.thinned(math.ceil(len(rows) / n_rows))

    block, half = as_float64(sample.gather()), len(sample) // 2
    differences = zero_missing(block[:half, :] - block[half : 2 * half, :])
    ordered = xp.sort(row_dots(differences, differences)) / (2 * block.shape[1])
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


def standardize(block: Array, mean: Array, scale: Array | float, dtype: Any) -> Array:
    """Centre and scale; in double precision, if single would round by much."""
    low, high = _PLAIN_SCALES
    if on_host(block) and np.all(
        (low < scale) & (scale < high) & (abs(mean) < _PLAIN_OFFSET * scale)
    ):
        centred = block - like(block, mean)
    else:
        centred = as_float64(block) - as_float64(mean)
    centred *= 1 / scale
    return cast(centred, dtype)
