"""Choose a unit for each column, so that no informative one is drowned by larger ones.

A small column may be a measurement in other units, or just faint noise. Only the labels
can say which.
"""

import numpy as np
from scipy.special import chdtri

from skufldl._core.data.outliers import find_bulk
from skufldl._core.data.rows import Rows

# Enough rows for the tests to find a column that matters.
_SAMPLE_ROWS = 1024
# The chance that any column of noise passes for an informative one.
_FALSE_ALARM = 0.05
# Other columns are raised to this share of the largest, where they can still be used.
_FAINTEST = 1 / 16
# A column below this share is taken to be in other units, informative or not.
_OTHER_UNITS = 1 / 100


def clip_extremes(sample: np.ndarray) -> np.ndarray:
    """Return the sample with each column's few extreme values drawn near the others."""
    low, lower, upper, high = np.nanquantile(sample, [0.01, 0.1, 0.9, 0.99], axis=0)
    # In a column that is mostly one value, the rare others are the signal.
    slack = np.where(lower < upper, high - low, np.inf)
    return sample.clip(low - slack, high + slack)


def _informative_columns(sample: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Mark the columns whose mean or spread differs by class, by chi-squared tests."""
    members = labels == np.unique(labels)[:, None]
    bar = chdtri(max(len(members) - 1, 1), _FALSE_ALARM / (2 * sample.shape[1]))
    is_informative = np.zeros(sample.shape[1], bool)
    for _ in ("means", "mean absolute deviations"):
        sample = sample - sample.mean(axis=0)
        between = (1 / members.sum(axis=1)) @ (members @ sample) ** 2
        is_informative |= between > bar * sample.var(axis=0)
        sample = np.abs(sample)
    return is_informative


def column_units(
    rows: Rows, labels: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return the largest range of a column, or for an informative column its own."""
    chosen = np.sort(rng.choice(len(rows), min(len(rows), _SAMPLE_ROWS), replace=False))
    sample = rows.take(chosen).gather().astype(np.float64)
    is_inside = ~find_bulk(rows).is_outlier(sample)
    sample = clip_extremes(sample[is_inside])
    ranges = np.ptp(sample, axis=0)
    largest = ranges.max() or 1.0
    is_informative = _informative_columns(sample, labels[chosen][is_inside])
    is_informative |= ranges < _OTHER_UNITS * largest
    units = np.where(is_informative, ranges, np.minimum(ranges / _FAINTEST, largest))
    # The range of a column that hardly ever varies, as an image's rim, is chance.
    low, high = np.quantile(sample, [0.01, 0.99], axis=0)
    return np.where(low < high, units, largest)
