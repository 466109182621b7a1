"""What the preprocessing steps share."""

from abc import ABC, abstractmethod
from typing import Any, Self

from sklearn.base import OneToOneFeatureMixin

from skufldl._core.arrays import Array
from skufldl._core.data.open import open_rows
from skufldl._core.data.rows import Rows
from skufldl._estimator.base import RowTransformer
from skufldl._estimator.lazy import lazy_on_dask
from skufldl._estimator.rollback import fitting
from skufldl._estimator.validation import check_rows


class Preprocessor(OneToOneFeatureMixin, RowTransformer, ABC):
    """A step that measures its training rows once, and then maps row to row."""

    def fit(self, X: Any, y: Any = None) -> Self:
        """Measure the training rows.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows. Patches shaped (n, h, w) or (n, h, w, c) are flattened.
        y : Ignored
            Present for compatibility with pipelines.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        self._check_parameters()
        with (
            fitting(self),
            open_rows(check_rows(self, X, reset=True), None) as rows,
        ):
            self._fit(rows)
        return self

    @lazy_on_dask
    def transform(self, X: Any) -> Array:
        """Transform each row.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows, or patches, like those seen in `fit`.

        Returns
        -------
        rows : array of shape (n_samples, n_features)
            In float32 if `X` is, and otherwise in float64.
        """
        with open_rows(check_rows(self, X, reset=False), None) as rows:
            return self._transform(rows)

    @abstractmethod
    def _check_parameters(self) -> None: ...

    @abstractmethod
    def _fit(self, rows: Rows) -> None: ...

    @abstractmethod
    def _transform(self, rows: Rows) -> Array: ...
