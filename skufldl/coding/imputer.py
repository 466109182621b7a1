"""Fill in the missing entries of a table."""

from collections.abc import Callable
from functools import partial
from typing import Any, Self, override

import numpy as np
from numpy.random import default_rng
from sklearn.base import OneToOneFeatureMixin
from sklearn.utils import Tags

from skufldl._core.arrays import as_float64, spans
from skufldl._core.data.column_units import clip_extremes
from skufldl._core.data.moments import measure_moments
from skufldl._core.data.open import open_rows
from skufldl._core.data.rows import Rows
from skufldl._core.imputation.gaussian import conditional_means, fit_gaussian
from skufldl._core.imputation.neighbours import NearestAtoms
from skufldl._estimator.base import RowTransformer
from skufldl._estimator.derived import derived
from skufldl._estimator.lazy import lazy_on_dask
from skufldl._estimator.parameters import check_n_jobs, clone_nested
from skufldl._estimator.rollback import fitting
from skufldl._estimator.validation import check_columns_are_known, check_rows
from skufldl.coding._base import Coder

# The scales and correlations come from a sample, and the atoms are its first rows.
_SAMPLE_ROWS, _MAX_ATOMS = 4096, 2048
# Very wide rows are sampled more sparingly.
_SAMPLE_ENTRIES = 2**24
# Regression costs the cube of the columns, so a wide table is taken in such groups.
_GROUP_COLUMNS = 256
# Filling is slow for its width, so even this few rows are worth a thread.
_SHARED_ROWS = 256


class SparseImputer(OneToOneFeatureMixin, RowTransformer):
    """Fill in missing values from a sparse code, corrected by linear regression.

    A row's known entries give it a code, and the code a first estimate of the whole
    row. The errors of that estimate on the known entries then predict its errors on
    the missing ones. Columns may be in any units. Known entries pass unchanged, and
    fills stay within each column's range.

    Parameters
    ----------
    coder : SparseCoder or TopographicSparseCoder, default=None
        Is cloned, and fitted on columns of unit variance. None takes up to 2,048
        training rows for atoms, and codes a row by the 16 nearest, equally weighted.
    n_jobs : int, default=None
        Number of threads; None takes as many as BLAS may use. Results do not
        depend on it.
    random_state : int, Generator or RandomState, default=None
        Seeds the sample of rows that is learned from.

    Attributes
    ----------
    coder_ : estimator or None
        The fitted `coder`.
    atoms_ : ndarray of shape (n_atoms, n_features)
        Filled, standardised training rows. There are none if `coder` is given.
    mean_, scale_ : ndarray of shape (n_features,)
        What standardises each column.
    data_min_, data_max_ : ndarray of shape (n_features,)
        The bounds of the fills: each column's range, less any far outliers.
    precisions_ : list of ndarray
        The inverse correlation matrix of each run of 256 columns.
    n_features_in_ : int
        Number of features seen in `fit`.
    feature_names_in_ : ndarray of shape (`n_features_in_`,)
        Their names, if `X` had any.

    Examples
    --------
    >>> import numpy as np
    >>> from skufldl import SparseImputer
    >>> X = np.outer(np.arange(100), [1, 1000])
    >>> SparseImputer(random_state=0).fit(X).transform([[np.nan, 40_000]]).round()
    array([[   40., 40000.]])
    """

    def __init__(
        self, coder: Any = None, *, n_jobs: int | None = None, random_state: Any = None
    ) -> None:
        self.coder = coder
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn from rows that may have missing values themselves.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows, with NaN for what is missing.
        y : Ignored
            Present for compatibility with pipelines.

        Returns
        -------
        self : object
            The fitted estimator. If fitting fails, it stays as it was.
        """
        self._check_parameters()
        rng = default_rng(self.random_state)
        with (
            fitting(self),
            open_rows(check_rows(self, X, reset=True), self.n_jobs) as rows,
        ):
            sample = Rows(self._measure_columns(rows, rng), rows.workers)
            self._fit_regression(sample, rng)
            self.coder_, n_atoms = None, _MAX_ATOMS
            if self.coder is not None:
                coder = clone_nested(self.coder, rng, n_jobs=self.n_jobs)
                # Not centred, since the coder may want rows that are not negative.
                scaled = sample.data.clip(self.data_min_, self.data_max_) / self.scale_
                self.coder_, n_atoms = coder.fit(scaled), 0
            self._fit_atoms(Rows(sample.data[:n_atoms], rows.workers))
        return self

    @lazy_on_dask
    def transform(self, X: Any) -> np.ndarray:
        """Fill in each row.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows, with NaN for what is missing.

        Returns
        -------
        filled : ndarray of shape (n_samples, n_features)
            In float32 if `X` is, and otherwise in float64.
        """
        with open_rows(check_rows(self, X, reset=False), self.n_jobs) as rows:
            fill = partial(self._fill, self._first_estimate())
            return rows.stack(fill, self.n_features_in_, _SHARED_ROWS)

    @override
    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _check_parameters(self) -> None:
        check_n_jobs(self.n_jobs)
        if not isinstance(self.coder, Coder | None):
            raise ValueError(
                f"coder={self.coder!r} cannot encode rows with holes; give a "
                "SparseCoder, a TopographicSparseCoder or None."
            )

    def _measure_columns(self, rows: Rows, rng: np.random.Generator) -> np.ndarray:
        """Set each column's units and bounds; return a shuffled sample of the rows."""
        moments = measure_moments(rows)
        check_columns_are_known(moments.counts)
        size = min(_SAMPLE_ROWS, max(_SAMPLE_ENTRIES // self.n_features_in_, 64))
        sample = rng.permutation(as_float64(rows.sample(size, rng).gather()))
        # A column may be known in so few rows that the sample has none of them.
        unseen = np.isnan(sample).all(axis=0)
        sample[0, unseen] = moments.mean[unseen]
        clipped = clip_extremes(sample)
        self.data_min_, self.data_max_ = np.nanmin(clipped, 0), np.nanmax(clipped, 0)
        self.mean_, self.scale_ = np.nanmean(clipped, 0), np.nanstd(clipped, 0)
        self.scale_[self.data_min_ == self.data_max_] = 1.0
        return sample

    def _fit_regression(self, sample: Rows, rng: np.random.Generator) -> None:
        rows, self.precisions_ = self._standardize(sample.data), []
        for group in spans(0, self.n_features_in_, _GROUP_COLUMNS):
            mean, precision = fit_gaussian(Rows(rows[:, group], sample.workers), rng)
            self.mean_[group] += self.scale_[group] * mean
            self.precisions_.append(precision)

    def _fit_atoms(self, rows: Rows) -> None:
        self.atoms_ = self._standardize(rows.data)
        if len(rows):
            # Linear fills miss curved relations, so the rows then fill each other.
            fill = partial(self._fill, NearestAtoms(self._regress(self.atoms_)))
            filled = rows.stack(fill, self.n_features_in_, _SHARED_ROWS)
            self.atoms_ = self._standardize(filled)

    def _standardize(self, X: np.ndarray) -> np.ndarray:
        return (X.clip(self.data_min_, self.data_max_) - self.mean_) / self.scale_

    def _regress(self, X: np.ndarray) -> np.ndarray:
        edges = np.cumsum(list(map(len, self.precisions_)))[:-1]
        groups = np.split(X, edges, axis=1)
        return np.hstack(list(map(conditional_means, groups, self.precisions_)))

    def _first_estimate(self) -> Callable[[np.ndarray], np.ndarray]:
        if (coder := self.coder_) is None:
            return derived(self, (self.atoms_,), partial(NearestAtoms, self.atoms_))
        offset = self.mean_ / self.scale_
        return lambda X: coder._rebuild(X + offset) - offset

    def _fill(
        self, estimate: Callable[[np.ndarray], np.ndarray], block: np.ndarray
    ) -> np.ndarray:
        missing, block = np.isnan(block), block.copy()
        if (holed := missing.any(axis=1)).any():
            X = self._standardize(block[holed])
            first = estimate(X)
            fills = self.mean_ + self.scale_ * (first + self._regress(X - first))
            block[missing] = fills.clip(self.data_min_, self.data_max_)[missing[holed]]
        return block
