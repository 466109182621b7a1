"""ZCA whitening."""

from functools import partial
from typing import Any, Self, override

import numpy as np
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from skufldl._core.arrays import (
    Array,
    as_float64,
    at_least,
    cast,
    eigh,
    full_precision,
    like,
    moved_beside,
    namespace,
)
from skufldl._core.data.moments import Moments, merge_moments
from skufldl._core.data.open import open_rows
from skufldl._core.data.rows import Rows
from skufldl._core.data.units import spread_of
from skufldl._core.memory import check_fits_in_memory
from skufldl._estimator.lazy import lazy_on_dask
from skufldl._estimator.moving import converted
from skufldl._estimator.parameters import check_number
from skufldl._estimator.rollback import fitting
from skufldl._estimator.screening import screen_for_covariance
from skufldl._estimator.validation import (
    check_floats,
    check_rows,
    check_same_library,
    check_width,
    fitted_beside,
)
from skufldl.preprocessing._base import Preprocessor

# As a share of the mean variance, near what Coates, Lee and Ng (2011) chose.
_AUTO_ZCA_FLOOR = 0.1
# An eigenvalue below this share of the largest is rounding.
_RANK_TOLERANCE = 1e-12
# The covariance, its eigenvectors, their workspace and the two results.
_ZCA_MATRICES = 6


class ZCA(Preprocessor):
    """Decorrelate the features while keeping rows as near as possible to themselves.

    With covariance ``U E U'``, a row less `mean_` is multiplied by
    ``U (E + epsilon)**-0.5 U'``. Unlike PCA whitening, this keeps a patch a patch.

    Parameters
    ----------
    epsilon : float or "auto", default="auto"
        Added to each eigenvalue, so that directions of little variance are not blown
        up. "auto" adds just enough to lift the smallest to a tenth of their mean.

    Attributes
    ----------
    mean_ : array of shape (n_features,)
        The column means.
    whitening_ : array of shape (n_features, n_features)
        The symmetric matrix that `transform` multiplies by.
    coloring_ : array of shape (n_features, n_features)
        Its inverse.
    epsilon_ : float
        The value used.
    n_features_in_ : int
        Number of features seen in `fit`.
    feature_names_in_ : ndarray of shape (`n_features_in_`,)
        Their names, if `X` had any.

    Examples
    --------
    >>> import numpy as np
    >>> from skufldl import ZCA
    >>> X = np.random.default_rng(0).normal(size=(100, 2)) @ [[2, 1], [0, 2]]
    >>> np.allclose(np.cov(ZCA().fit_transform(X).T, bias=True), np.eye(2))
    True
    """

    _moments: tuple[Any, ...]
    _covariance: Array

    def __init__(self, *, epsilon: float | str = "auto") -> None:
        self.epsilon = epsilon

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Take in one more batch. The result is that of `fit` on all the rows seen.

        While those leave a direction that `epsilon` would blow up, "auto" stands in.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Any number of rows, or patches.
        y : Ignored
            Present for compatibility with pipelines.

        Returns
        -------
        self : object
            The fitted estimator. If the batch is refused, it stays as it was.
        """
        self._check_parameters()
        resume = hasattr(self, "mean_")
        with (
            fitting(self),
            open_rows(check_rows(self, X, reset=not resume), None) as rows,
        ):
            before = None
            if resume:
                check_same_library(rows.data, self.mean_, "ZCA.partial_fit")
                self._moments, self._covariance = converted(
                    (self._moments, self._covariance), partial(moved_beside, self.mean_)
                )
                before = Moments(*self._moments)
            moments, covariance = self._measure(rows, before)
            if resume:
                moments, covariance = self._merge(moments, covariance)
            self._whiten(moments, covariance, rows.first().dtype, is_final=False)
        return self

    @lazy_on_dask
    def inverse_transform(self, X: Any) -> Array:
        """Undo `transform`.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Whitened rows.

        Returns
        -------
        rows : array of shape (n_samples, n_features)
            The original rows.
        """
        check_is_fitted(self)
        X = check_floats(X, "X")
        check_width(X, self.n_features_in_, "features")
        check_same_library(X, self.mean_, "ZCA.inverse_transform")
        with full_precision(X):
            rows = X @ like(X, self.coloring_)
        rows += like(X, self.mean_)
        return rows

    @override
    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.array_api_support = True
        return tags

    @override
    def _check_parameters(self) -> None:
        check_number("epsilon", self.epsilon, "auto")

    @override
    def _fit(self, rows: Rows) -> None:
        self._whiten(*self._measure(rows), rows.first().dtype, is_final=True)

    def _measure(
        self, rows: Rows, before: Moments | None = None
    ) -> tuple[Moments, Array]:
        d, remedy = rows.data.shape[1], "reduce the columns first, as with TruncatedSVD"
        check_fits_in_memory((d, _ZCA_MATRICES * d), np.float64, remedy)
        rows, moments = screen_for_covariance(self, rows, before)

        def scatter(block: Array) -> tuple[Array]:
            centred = as_float64(block) - moments.mean
            return (centred.T @ centred,)

        return moments, rows.sum(scatter)[0] / len(rows)

    def _merge(self, batch: Moments, covariance: Array) -> tuple[Moments, Array]:
        """Return the moments and covariance of the rows seen and the batch together."""
        before = Moments(*self._moments)
        moments, shift = merge_moments(before, batch), batch.mean - before.mean
        share = float(batch.counts[0] / moments.counts[0])
        covariance = share * (covariance + (1 - share) * shift[:, None] * shift)
        return moments, covariance + (1 - share) * self._covariance

    def _whiten(
        self, moments: Moments, covariance: Array, dtype: Any, is_final: bool
    ) -> None:
        xp, mean_variance = namespace(covariance), spread_of(moments.variance) ** 2
        eigenvalues, axes = eigh(covariance)
        eigenvalues = at_least(eigenvalues, 0.0)
        smallest, largest = float(eigenvalues[0]), float(eigenvalues[-1])
        self.epsilon_ = max(0.0, _AUTO_ZCA_FLOOR * mean_variance - smallest)
        if self.epsilon != "auto":
            if smallest + float(self.epsilon) > _RANK_TOLERANCE * largest:
                self.epsilon_ = float(self.epsilon)
            elif is_final:
                raise ValueError(
                    f"X has a direction without variance, which epsilon={self.epsilon} "
                    "would blow up; raise epsilon or set it to 'auto'."
                )
        spreads = xp.sqrt(eigenvalues + self.epsilon_)
        self._moments = tuple(moments)
        self._covariance = covariance
        self.mean_ = xp.astype(moments.mean, dtype)
        self.whitening_ = cast((axes / spreads) @ axes.T, dtype)
        self.coloring_ = cast((axes * spreads) @ axes.T, dtype)

    @override
    def _transform(self, rows: Rows) -> Array:
        check_same_library(rows.data, self.mean_, "ZCA.transform")
        mean, whitening = fitted_beside(rows.data, self.mean_, self.whitening_)
        return rows.stack(lambda block: (block - mean) @ whitening, self.n_features_in_)
