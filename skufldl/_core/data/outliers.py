"""Keep a few far-out rows from setting the scale, or from steering training.

An outlier is pulled in towards the centre until it is as large as an ordinary row. Its
direction is still learned, but it counts as one row. Other rows are left as they are.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from skufldl._core.arrays import (
    Array,
    as_float64,
    at_least,
    beside,
    cast,
    namespace,
    squared_row_norms,
    take_rows,
    to_numpy,
    zero_missing,
)
from skufldl._core.data.moments import (
    Moments,
    measure_about,
    measure_moments,
    range_where,
)
from skufldl._core.data.rows import Rows
from skufldl._core.sparse_block import SparseBlock

# The radius holds this share of the rows, so the rest may all be outliers.
_BULK_SHARE = 0.9
# Fewer rows than this have no bulk to compare with.
MIN_BULK_ROWS = 10
# Cutoffs, in radii. Patches and most standardised public tables stay within the first.
# Heavy tails pass it, but seldom the second. The third suggests a fault in the data.
_MAX_CUTOFF, _EXTREME_RADII, _SUSPECT_RADII = 5, 15, 50
# Light tails get a nearer cutoff: this many radii, times the radius over the median.
_CUTOFF_PER_TAIL = 2.5
# A common sentinel puts its rows all at one distance, and many times the median.
_SENTINEL_MEDIANS, _SENTINEL_SPREAD = 20, 1.02
# The radius of whitened patches, whose tails are heavy, over their rms distance.
_RADIUS_PER_RMS = 1.6
# Very wide rows, such as sparse text, are sampled more sparingly.
_SAMPLE_ROWS, _MIN_SAMPLE_ROWS, _SAMPLE_ENTRIES = 512, 64, 2**19
# The centre need only be rough, and a median costs a sort.
_MEDIAN_ROWS = 32


class Bulk(NamedTuple):
    """Where most rows lie: within `radius` of `centre`."""

    centre: Array
    radius: float
    cutoff: float  # Rows beyond this are outliers.
    median: float = math.inf  # of the distances
    # Whether too many rows to be outliers lie far off, and all at one distance.
    has_common_sentinel: bool = False

    @classmethod
    def implied_by(cls, moments: Moments) -> "Bulk":
        """Return a generous bulk for rows of which only the moments are left."""
        rms = math.sqrt(moments.variance * moments.mean.shape[0])
        radius = _RADIUS_PER_RMS * rms
        return cls(moments.mean, radius, _MAX_CUTOFF * radius)

    def widened(self, cutoff: float = 0.0) -> "Bulk":
        """Return the bulk that leaves out only extreme rows that pass `cutoff` too."""
        return self._replace(cutoff=max(_EXTREME_RADII * self.radius, cutoff))

    def distances(self, block: Array) -> Array:
        """Return each row's distance from the centre, over its known entries."""
        deviations = zero_missing(as_float64(block) - self.centre)
        with np.errstate(over="ignore"):
            return namespace(block).sqrt(squared_row_norms(deviations))

    def is_outlier(self, block: Array) -> Array:
        """Mark the rows that lie beyond the cutoff."""
        return self.distances(block) > self.cutoff

    def pull_in(self, block: Array) -> Array:
        """Return the block with each outlier moved to the edge of the bulk."""
        xp, is_far = namespace(block), self.is_outlier(block)
        if not xp.any(is_far):
            return block
        if isinstance(block, SparseBlock):
            shares = self.radius / np.where(is_far, self.distances(block), self.radius)
            return block.drawn_towards(self.centre, shares)
        (far,) = xp.nonzero(is_far)
        outliers = as_float64(take_rows(block, far))
        shares = self.radius / self.distances(outliers)[:, None]
        pulled = cast(self.centre + shares * (outliers - self.centre), block.dtype)
        # Not every library can assign to chosen rows.
        places = at_least(xp.cumulative_sum(cast(is_far, far.dtype)) - 1, 0)
        return xp.where(is_far[:, None], take_rows(pulled, places), block)


def _column_medians(sample: np.ndarray) -> np.ndarray:
    """Return the lower median of each column's known entries, or 0 if it has none."""
    middles = np.maximum(np.sum(~np.isnan(sample), axis=0) - 1, 0) // 2
    medians = np.sort(sample, axis=0)[middles, np.arange(sample.shape[1])]
    return zero_missing(medians.astype(np.float64))


def _used_columns(rows: Rows) -> tuple[np.ndarray, np.ndarray | slice]:
    """Return the rows on the host, less any empty sparse columns, and those kept."""
    if not rows.sparsely().keeps_sparse:
        return to_numpy(rows.gather()), slice(None)
    used = np.unique((sample := rows.copy()).indices)
    return sample[:, used].toarray(), used


def find_bulk(rows: Rows, min_cutoff: float = 0.0) -> Bulk:
    """Measure the bulk on a sample. Its radius is infinite if too few rows vary."""
    size = _SAMPLE_ENTRIES // rows.width
    size = min(_SAMPLE_ROWS, max(_MIN_SAMPLE_ROWS, size))
    # Not every n-th row, since outliers may recur, as a text's first tokens do.
    some = rows if len(rows) <= size else rows.sample(size, np.random.default_rng(0))
    sample, used = _used_columns(some)
    medians = _column_medians(sample[:: math.ceil(len(sample) / _MEDIAN_ROWS)])
    distances = Bulk(medians, math.inf, math.inf).distances(sample)
    centre = np.zeros(rows.width)
    centre[used] = medians
    varying = np.sort(distances[distances > 0])  # Blank rows would shrink the radius.
    if len(varying) < MIN_BULK_ROWS:
        return Bulk(beside(rows.data, centre), math.inf, math.inf)
    places = np.array([0.5, _BULK_SHARE, (1 + _BULK_SHARE) / 2]) * len(varying)
    median, radius, beyond = varying[places.astype(int) - 1].tolist()
    cutoff = radius * min(_MAX_CUTOFF, _CUTOFF_PER_TAIL * radius / median)
    has_common_sentinel = (
        _SENTINEL_MEDIANS * median < radius and beyond < _SENTINEL_SPREAD * radius
    )
    centre = beside(rows.data, centre)
    return Bulk(centre, radius, max(cutoff, min_cutoff), median, has_common_sentinel)


class Bounded(NamedTuple):
    """Rows that are read with their outliers pulled in, and their moments then."""

    rows: Rows
    moments: Moments  # Their range leaves the outliers out.
    n_outliers: int = 0
    is_suspect: bool = False  # Whether one lay so far out that the user should know.


def bound_outliers(
    rows: Rows, bulk: Bulk | None = None, keep_loud: bool = False
) -> Bounded:
    """Measure the rows. It takes one pass if they have no outliers.

    `keep_loud` gives the same moments, but pulls in only rows that suggest a fault.
    """
    bulk = find_bulk(rows) if bulk is None else bulk
    moments, farthest = measure_about(rows, bulk.centre)
    if farthest <= bulk.cutoff:
        return Bounded(rows, moments)
    counts, lows, highs = zip(*rows.sparsely().map(partial(_survey, bulk)), strict=True)
    bounded, limit = rows.prepared(bulk.pull_in), _SUSPECT_RADII * bulk.radius
    moments = measure_moments(bounded)._replace(low=min(lows), high=max(highs))
    if keep_loud:
        pull_in = bulk._replace(cutoff=limit).pull_in
        bounded = rows.prepared(pull_in) if farthest > limit else rows
    return Bounded(bounded, moments, sum(counts), farthest > limit)


def _survey(bulk: Bulk, block: Array) -> tuple[int, float, float]:
    """Return the number of outliers, and the range of the other rows' values."""
    xp, is_far = namespace(block), bulk.is_outlier(block)
    count = int(xp.count_nonzero(is_far))
    if not isinstance(block, SparseBlock):
        return count, *range_where(~is_far[:, None] & ~xp.isnan(block), block)
    low, high = (math.inf, -math.inf) if is_far.all() else block[~is_far].range()
    return count, low, high
