"""Encode by thresholding the responses of learned filters."""

import math
from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, clone
from sklearn.frozen import FrozenEstimator

from skufldl._core.arrays import Array, as_float64, cast, float_dtype, like, namespace
from skufldl._core.conv.fused import soft_threshold
from skufldl._core.data.moments import measure_moments
from skufldl._core.data.open import open_rows
from skufldl._core.data.outliers import find_bulk
from skufldl._core.data.rows import Rows
from skufldl._estimator.base import RowTransformer
from skufldl._estimator.lazy import lazy_on_dask
from skufldl._estimator.learner import Learner
from skufldl._estimator.parameters import check_number, check_option
from skufldl._estimator.rollback import fitting
from skufldl._estimator.screening import screen_rows
from skufldl._estimator.settings import in_force, settle_tuned_for, settled
from skufldl._estimator.validation import check_rows, check_same_library, fitted_beside

# Enough rows to measure the typical response.
_SAMPLE_ROWS = 10_000
# Tuned for a linear classifier on public tables. Zero does nearly as well.
_TABLE_SHARE = -0.5
# Multiples of this, wrapped around, cover an interval evenly.
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2


class ThresholdEncoder(ClassNamePrefixFeaturesOutMixin, RowTransformer):
    """Get filters ``D`` from any learner; encode as ``max(0, ±x D' - threshold)``.

    This costs one matrix product, and classifies about as well as solving for sparse
    codes (Coates and Ng 2011). Put `ZCA` or a scaler first.

    Parameters
    ----------
    learner : estimator
        One that sets ``components_`` or ``cluster_centers_``. It is cloned; wrap
        a fitted one in ``FrozenEstimator`` to keep it.
    threshold : float or "auto", default="auto"
        For patches, "auto" takes the root mean square of the responses, weighted so
        that blank rows do not lower it. For tables it centres the rows, and takes minus
        half of that: the codes then keep all that a linear model could use. It also
        shifts each response by its `intercept_`, so that they bend in different places.
    tuned_for : {"auto", "patches", "tables"}, default="auto"
        Which rule "auto" follows. "auto" decides as `SparseAutoencoder` does.
    split_sign : bool, default=True
        Whether the codes of ``-x`` follow those of ``x``, doubling the width.

    Attributes
    ----------
    learner_ : estimator
        The fitted clone.
    components_ : array of shape (n_components, n_features)
        Its filters.
    threshold_ : float
        The value used.
    mean_ : array of shape (n_features,)
        What is subtracted from each row while `threshold` is "auto".
    intercept_ : array of shape (n_components,)
        What is then added to each response; zero for patches.
    tuned_for_ : str
        What the rows were taken for.
    n_features_in_ : int
        Number of features seen in `fit`.
    feature_names_in_ : ndarray of shape (`n_features_in_`,)
        Their names, if `X` had any.

    Examples
    --------
    >>> from skufldl import SparseCoder, ThresholdEncoder
    >>> fixed = SparseCoder(dict_init=[[1, 0], [0, 1]], max_iter=0)
    >>> ThresholdEncoder(fixed, threshold=1).fit_transform([[3, -2]])
    array([[2., 0., 0., 1.]])
    """

    def __init__(
        self,
        learner: Any,
        *,
        threshold: float | str = "auto",
        tuned_for: str = "auto",
        split_sign: bool = True,
    ) -> None:
        self.learner = learner
        self.threshold = threshold
        self.tuned_for = tuned_for
        self.split_sign = split_sign

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit a clone of the learner.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Training rows. Patches shaped (n, h, w) or (n, h, w, c) are flattened.
        y : Ignored
            Present for compatibility with pipelines.

        Returns
        -------
        self : object
            The fitted encoder.
        """
        self._check_parameters()
        with fitting(self):
            X = check_rows(self, X, reset=True)
            self.learner_ = clone(self.learner).fit(self._rows_to_learn(X), None)
            self.components_ = self._learned_filters()
            with open_rows(X, None) as rows:
                self._settle_auto(rows)
        return self

    @lazy_on_dask
    def transform(self, X: Any) -> Array:
        """Encode each row.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows, or patches, like those seen in `fit`.

        Returns
        -------
        codes : array of shape (n_samples, n_components) or twice as wide
            In float32 if `X` is, and otherwise in float64.
        """
        X = check_rows(self, X, reset=False)
        check_same_library(X, self.components_, "ThresholdEncoder.transform")
        filters, origin, shifts = fitted_beside(X, self.components_, *self._offsets)
        threshold = in_force(self, "threshold")

        def encode(block: Array) -> Array:
            responses = (block - origin) @ filters.T
            responses += shifts
            codes = soft_threshold(responses, threshold, self.split_sign)
            return namespace(block).concat(codes, axis=1)

        with open_rows(X, None) as rows:
            return rows.stack(encode, self._n_features_out)

    @property
    def _n_features_out(self) -> int:
        return int(self.components_.shape[0]) * (2 if self.split_sign else 1)

    @property
    def _offsets(self) -> tuple[Array, Array]:
        """`mean_` and `intercept_`, or zeros if the threshold is given."""
        share = int(self.threshold == "auto")
        return share * self.mean_, share * self.intercept_

    def _check_parameters(self) -> None:
        check_number("threshold", self.threshold, "auto", signed=True)
        check_option("tuned_for", self.tuned_for, "auto", "patches", "tables")
        check_option("split_sign", self.split_sign, True, False)

    def _rows_to_learn(self, X: Array) -> Array:
        """Pull in the outliers for a learner from elsewhere; ours do so themselves."""
        if isinstance(self.learner, Learner | FrozenEstimator):
            return X
        with open_rows(X, None) as given:
            rows, _ = screen_rows(self, given)
            return X if rows is given else rows.copy()

    def _learned_filters(self) -> Array:
        for name in ("components_", "cluster_centers_"):
            filters: Array = getattr(self.learner_, name, None)
            if (
                getattr(filters, "ndim", 0) == 2
                and filters.shape[1] == self.n_features_in_
            ):
                return filters
        raise ValueError(
            f"{type(self.learner_).__name__} has no components_ or cluster_centers_ as "
            "wide as X. Give ThresholdEncoder the learner itself, and put other steps "
            "before it in a pipeline."
        )

    def _settle_auto(self, rows: Rows) -> None:
        self.tuned_for_ = settle_tuned_for(self.tuned_for, rows)
        sample = rows.thinned(math.ceil(len(rows) / _SAMPLE_ROWS))
        sample = sample.prepared(find_bulk(rows).pull_in)
        is_table, mean = self.tuned_for_ == "tables", measure_moments(sample).mean
        self.mean_ = cast(mean if is_table else 0 * mean, float_dtype(rows.data))
        xp, filters = namespace(self.components_), as_float64(self.components_)

        def sums(block: Array) -> tuple[Array, Array]:
            responses = (as_float64(block) - as_float64(self.mean_)) @ filters.T
            squares = xp.mean(responses**2, axis=1)
            # Each patch is weighted by its own response.
            weights = xp.ones_like(squares) if is_table else squares
            return xp.sum(weights), xp.sum(weights * squares)

        weight, total = map(float, sample.sum(sums, filters.shape[0]))
        typical = math.sqrt(total / weight) if weight else 0.0
        # With one bend for all, a table of few columns would allow few shapes.
        spread = (np.arange(filters.shape[0]) * _GOLDEN_RATIO + 0.5) % 1 * 2 - 1
        self.intercept_ = like(self.mean_, is_table * typical * spread)
        self.threshold_ = settled(
            self.threshold, (_TABLE_SHARE if is_table else 1) * typical
        )
