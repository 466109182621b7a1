"""Steps that prepare patches for a learner."""

import math
from abc import ABC, abstractmethod
from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn.base import OneToOneFeatureMixin
from sklearn.utils import Tags

from skufldl._core.arrays import Array, as_float64, namespace, squared_norm
from skufldl._core.blocks import Rows, open_rows
from skufldl._learner import FloatTransformer
from skufldl._validation import check_number, check_rows, unchanged_on_failure


class _Preprocessor(OneToOneFeatureMixin, FloatTransformer, ABC):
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
            unchanged_on_failure(self),
            open_rows(check_rows(self, X, reset=True), None) as rows,
        ):
            self._fit(rows)
        return self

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
            return rows.stack(self._transform_block, self.n_features_in_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.array_api_support = True
        return tags

    @abstractmethod
    def _check_parameters(self) -> None: ...

    @abstractmethod
    def _fit(self, rows: Rows) -> None: ...

    @abstractmethod
    def _transform_block(self, block: Array) -> Array: ...


def _remove_row_means(block: Array) -> Array:
    block = as_float64(block)
    # Measured from one of its own entries, a constant row is exactly zero.
    block = block - block[:, :1]
    block -= namespace(block).mean(block, axis=1, keepdims=True)
    return block


def _mean_row_variance(rows: Rows) -> float:
    (total,) = rows.sum(lambda block: (squared_norm(_remove_row_means(block)),))
    return float(total) / (len(rows) * rows.data.shape[1])


class PatchScaler(_Preprocessor):
    """Remove each patch's mean, clip outliers and squash into a sigmoid's range.

    This is the preparation of the UFLDL autoencoder exercise.

    Parameters
    ----------
    n_std : float, default=3.0
        Values are clipped at this many standard deviations of the training data.
    feature_range : (float, float), default=(0.1, 0.9)
        What the clipping limits are mapped to.

    Attributes
    ----------
    std_ : float
        The standard deviation of all training values, less their patch's mean.
    n_features_in_ : int
        Number of features seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if `X` had any.

    Examples
    --------
    >>> from skufldl import PatchScaler
    >>> PatchScaler(n_std=1).fit_transform([[0, 2], [7, 7], [9, 1]]).round(2)
    array([[0.33, 0.67],
           [0.5 , 0.5 ],
           [0.9 , 0.1 ]])
    """

    def __init__(
        self, *, n_std: float = 3.0, feature_range: tuple[float, float] = (0.1, 0.9)
    ) -> None:
        self.n_std = n_std
        self.feature_range = feature_range

    def _check_parameters(self) -> None:
        check_number("n_std", self.n_std, zero=False)
        bounds = self.feature_range
        is_pair = np.shape(bounds) == (2,) and all(isinstance(x, Real) for x in bounds)
        if not (is_pair and -math.inf < bounds[0] < bounds[1] < math.inf):
            raise ValueError(
                f"feature_range={bounds!r} is not valid; use two finite numbers, the "
                "lower one first."
            )

    def _fit(self, rows: Rows) -> None:
        self.std_ = math.sqrt(_mean_row_variance(rows))

    def _transform_block(self, block: Array) -> Array:
        low, high = map(float, self.feature_range)
        block = _remove_row_means(block)
        block *= (high - low) / (2 * float(self.n_std) * (self.std_ or 1.0))
        block += (high + low) / 2
        return namespace(block).clip(block, low, high)
