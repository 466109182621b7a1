"""Means and variances of rows, safe at any offset and scale."""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from skufldl._core.arrays import (
    Array,
    as_float64,
    at_least,
    like,
    namespace,
    squared_row_norms,
    zero_missing,
)
from skufldl._core.data.rows import Rows
from skufldl._core.sparse_block import SparseBlock


class Moments(NamedTuple):
    """A summary of the entries that are not NaN, in double precision."""

    mean: Array
    variance: float  # about `mean`, averaged over the entries
    counts: Array  # of entries in each column
    low: float
    high: float


def measure_moments(rows: Rows) -> Moments:
    """Summarise the rows in one pass."""
    return measure_about(rows, zero_missing(as_float64(rows.first()))[0, :])[0]


def measure_about(rows: Rows, origin: Array) -> tuple[Moments, float]:
    """Return the moments, and the largest distance of a row from `origin`.

    If `origin` is made of the columns' own entries, a constant column is exactly zero.
    """
    summarise = partial(_summarise, origin=origin)
    (parts,) = rows.reduce(
        lambda some: ([reduce(_merge, some.sparsely().map(summarise))],)
    )
    moments, farthest = reduce(_merge, parts)
    return moments._replace(mean=origin + moments.mean), farthest


def range_where(mask: Array, block: Array) -> tuple[float, float]:
    """Return the lowest and the highest of the marked entries."""
    xp = namespace(block)
    low, high = xp.where(mask, block, xp.inf), xp.where(mask, block, -xp.inf)
    return float(xp.min(low)), float(xp.max(high))


@np.errstate(over="ignore", invalid="ignore")  # A sentinel may be the largest float.
def _summarise(block: Array, origin: Array) -> tuple[Moments, float]:
    xp, deviations = namespace(block), as_float64(block) - origin
    counts = 0 * origin + block.shape[0]
    if isinstance(block, SparseBlock):
        (low, high), sums = block.range(), deviations.column_sums()
    else:
        low, high = float(xp.min(block)), float(xp.max(block))
        if math.isnan(low):
            known, deviations = ~xp.isnan(block), zero_missing(deviations)
            counts = xp.sum(as_float64(known), axis=0)
            low, high = range_where(known, block)
        sums = xp.ones_like(deviations[:, 0]) @ deviations  # Fast if narrow.
    mean, squares = sums / at_least(counts, 1.0), squared_row_norms(deviations)
    scatter = max(float(xp.sum(squares) - sums @ mean), 0.0)
    variance = scatter / max(float(xp.sum(counts)), 1)
    return Moments(mean, variance, counts, low, high), math.sqrt(float(xp.max(squares)))


@np.errstate(over="ignore", invalid="ignore")
def _merge(
    first: tuple[Moments, float], second: tuple[Moments, float]
) -> tuple[Moments, float]:
    return merge_moments(first[0], second[0]), max(first[1], second[1])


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


def weighted_errors(
    rows: Rows, weights: np.ndarray, rebuild: Callable[[Array], Array]
) -> tuple[float, float]:
    """Return the weighted squared errors of `rebuild`, and of the weighted mean."""
    xp, origin = namespace(rows.data), zero_missing(as_float64(rows.first()))

    def sums(block: Array, weights: np.ndarray) -> tuple[Array, ...]:
        exact = as_float64(block)
        errors = zero_missing(exact - as_float64(rebuild(block)))
        known, deviations = as_float64(~xp.isnan(block)), zero_missing(exact - origin)
        parts = errors * errors, known, deviations, deviations * deviations
        return tuple(like(exact, weights) @ part for part in parts)

    errors, counts, totals, squares = rows.sum_with(weights, sums, 0)
    scatter = squares - totals * totals / xp.where(counts > 0, counts, 1.0)
    return float(xp.sum(errors)), max(float(xp.sum(scatter)), 0.0)
