"""Screen training rows for outliers, and a stream's batches for other units."""

import math

from sklearn.base import BaseEstimator

from skufldl._core.arrays import squared_norm
from skufldl._core.data.moments import Moments, merge_moments
from skufldl._core.data.outliers import MIN_BULK_ROWS, Bulk, bound_outliers, find_bulk
from skufldl._core.data.rows import Rows
from skufldl._core.data.units import spread_of
from skufldl._estimator.base import warn

# The spread of fewer rows than this may be off by chance.
MIN_ROWS_TO_JUDGE = 100
# Fewer rows than this may be quiet by chance, and do little harm.
_MIN_ROWS_TO_SKIP = 20
# Photographs differ in contrast by up to about these factors. A quieter batch would
# overturn an autoencoder's biases, and a louder one every "auto" setting.
_QUIETEST, _LOUDEST = 0.4, 4
# A loud batch is too small to matter if it raises the variance by less than this.
_HARMLESS_GROWTH = 1.25
# Samples of a hundred rows differ in mean and spread by less than this share.
_SAMPLING_CHANGE = 0.2
# No batch from the same source multiplies the variance of that many rows by this.
_ROWS_TO_TRUST, _DWARFING = 1024, 100


def screen_rows(
    estimator: BaseEstimator, rows: Rows, bulk: Bulk | None = None
) -> tuple[Rows, Moments]:
    """Return the rows with their outliers pulled in, and their moments then."""
    bulk = find_bulk(rows) if bulk is None else bulk
    keep_loud = getattr(estimator, "_weighs_loud_rows", False)
    rows, moments, n_outliers, is_suspect = bound_outliers(rows, bulk, keep_loud)
    spread_of(moments.variance)
    if bulk.has_common_sentinel:
        warn(
            estimator,
            f"found about a tenth of the rows or more {bulk.radius / bulk.median:.0f} "
            "times as far out as the rest. They are too many to be outliers, and set "
            "the scale; check X for sentinels and mixed units.",
        )
    if is_suspect:
        warn(
            estimator,
            f"found {n_outliers} {'row' if n_outliers == 1 else 'rows'} of "
            f"{len(rows)} lying far outside the rest, and learns from such outliers as "
            "if they were of ordinary size. They may be rebuilt badly; check X for "
            "sentinels and mixed units.",
        )
    return rows, moments


def screen_batch(
    estimator: BaseEstimator, rows: Rows, before: Moments | None, n_seen: int
) -> tuple[Rows, Moments] | None:
    """Do as `screen_rows` does, after `n_seen` rows. None says to skip the batch."""
    if before is None or n_seen < MIN_BULK_ROWS or not before.variance:
        return screen_rows(estimator, rows)
    bulk = Bulk.implied_by(before)
    if len(rows) < MIN_BULK_ROWS:
        return screen_rows(estimator, rows, bulk)
    own = find_bulk(rows, bulk.cutoff)
    rows, batch = screen_rows(estimator, rows, own)
    if n_seen < MIN_ROWS_TO_JUDGE:
        return rows, batch
    ratio = math.sqrt(batch.variance / before.variance)
    # A small batch may well be quiet by chance, but hardly blank.
    quietest = _QUIETEST * min(1, len(rows) / MIN_ROWS_TO_JUDGE)
    if len(rows) >= _MIN_ROWS_TO_SKIP and ratio < quietest:
        warn(
            estimator,
            f"skipped a batch with {ratio:.2g} times the spread of the rows before it, "
            "which would undo what they taught. Bring it to their scale, shuffle the "
            "rows, or start a new model.",
        )
        return None
    # New units move most rows. A patch of texture after one of sky moves only some.
    typical = own.median / math.sqrt(before.variance * rows.data.shape[1])
    ratio = math.hypot(min(ratio, typical), _shift(before, batch))
    growth = merge_moments(before, batch).variance / before.variance
    if ratio > _LOUDEST and growth > _HARMLESS_GROWTH:
        raise ValueError(
            f"This batch lies {ratio:.3g} times as far out as the rows before it. It "
            "would raise the variance so much as to undo what they taught; bring it to "
            "their scale, shuffle the rows, or start a new model."
        )
    return rows, batch


def screen_for_covariance(
    estimator: BaseEstimator, rows: Rows, before: Moments | None = None
) -> tuple[Rows, Moments]:
    """Screen rows for a statistic that their order and their tails cannot mislead.

    Only extreme rows are pulled in. Only a batch that dwarfs all before it is refused.
    """
    bulk, n_seen = find_bulk(rows).widened(), 0 if before is None else before.counts[0]
    if before is None or n_seen < MIN_BULK_ROWS or not before.variance:
        return screen_rows(estimator, rows, bulk)
    earlier = Bulk.implied_by(before).widened()
    bulk = bulk.widened(earlier.cutoff) if len(rows) >= MIN_BULK_ROWS else earlier
    rows, batch = screen_rows(estimator, rows, bulk)
    growth = merge_moments(before, batch).variance / before.variance
    if n_seen >= _ROWS_TO_TRUST and growth > _DWARFING:
        raise ValueError(
            f"This batch would raise the variance of the rows so far {growth:.0f} "
            "times; bring it to their scale, or start a new model."
        )
    return rows, batch


def _shift(before: Moments, after: Moments) -> float:
    """Return how far the known columns' means moved, in units of the earlier spread."""
    known = (before.counts > 0) & (after.counts > 0)
    moves = (after.mean - before.mean)[known]
    mean_square = float(squared_norm(moves)) / max(moves.shape[0], 1)
    return math.sqrt(mean_square) / spread_of(before.variance)


def have_other_units(before: Moments, after: Moments) -> bool:
    """Tell whether two sets of rows differ by more than samples of one source do."""
    ratio = spread_of(after.variance) / spread_of(before.variance)
    return max(_shift(before, after), abs(math.log(ratio))) > _SAMPLING_CHANGE
