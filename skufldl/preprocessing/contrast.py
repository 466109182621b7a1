"""Steps that set each patch's brightness and contrast."""

import math
from numbers import Real
from typing import override

import numpy as np

from skufldl._core.arrays import Array, as_float64, namespace, squared_norm
from skufldl._core.data.contrast import normalize_contrast, remove_row_means
from skufldl._core.data.rows import Rows
from skufldl._estimator.parameters import check_number
from skufldl._estimator.screening import screen_rows
from skufldl._estimator.settings import in_force
from skufldl.preprocessing._base import Preprocessor

# As a share of the mean variance, near what Coates, Lee and Ng (2011) chose.
_AUTO_CONTRAST_EPSILON = 0.01


def _mean_row_variance(step: Preprocessor, rows: Rows) -> float:
    rows, _ = screen_rows(step, rows)
    (total,) = rows.sum(
        lambda block: (squared_norm(remove_row_means(as_float64(block))),)
    )
    return float(total) / (len(rows) * rows.data.shape[1])


class PatchScaler(Preprocessor):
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
    feature_names_in_ : ndarray of shape (`n_features_in_`,)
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

    @override
    def _check_parameters(self) -> None:
        check_number("n_std", self.n_std, zero=False)
        bounds = self.feature_range
        is_pair = np.shape(bounds) == (2,) and all(isinstance(x, Real) for x in bounds)
        if not (is_pair and -math.inf < bounds[0] < bounds[1] < math.inf):
            raise ValueError(
                f"feature_range={bounds!r} is not valid; use two finite numbers, the "
                "lower one first."
            )

    @override
    def _fit(self, rows: Rows) -> None:
        self.std_ = math.sqrt(_mean_row_variance(self, rows))

    @override
    def _transform(self, rows: Rows) -> Array:
        return rows.stack(self._squash, self.n_features_in_)

    def _squash(self, block: Array) -> Array:
        low, high = map(float, self.feature_range)
        block = remove_row_means(as_float64(block))
        block *= (high - low) / (2 * float(self.n_std) * (self.std_ or 1.0))
        block += (high + low) / 2
        return namespace(block).clip(block, low, high)


class ContrastNormalizer(Preprocessor):
    """Give every row about the same contrast: ``(x - mean) / sqrt(var + epsilon)``.

    The mean and the variance are the row's own.

    Parameters
    ----------
    epsilon : float or "auto", default="auto"
        Keeps nearly flat rows from being amplified into noise. "auto" takes 1% of the
        training rows' mean variance, which is about 10 for photographs in 0 to 255.

    Attributes
    ----------
    epsilon_ : float
        The value used.
    n_features_in_ : int
        Number of features seen in `fit`.
    feature_names_in_ : ndarray of shape (`n_features_in_`,)
        Their names, if `X` had any.

    Examples
    --------
    >>> from skufldl import ContrastNormalizer
    >>> ContrastNormalizer(epsilon=0).fit_transform([[1, 3], [50, 10], [4, 4]])
    array([[-1.,  1.],
           [ 1., -1.],
           [ 0.,  0.]])
    """

    def __init__(self, *, epsilon: float | str = "auto") -> None:
        self.epsilon = epsilon

    @override
    def _check_parameters(self) -> None:
        check_number("epsilon", self.epsilon, "auto")

    @override
    def _fit(self, rows: Rows) -> None:
        if self.epsilon == "auto":
            self.epsilon_ = _AUTO_CONTRAST_EPSILON * _mean_row_variance(self, rows)
        else:
            self.epsilon_ = float(self.epsilon)

    @override
    def _transform(self, rows: Rows) -> Array:
        epsilon = in_force(self, "epsilon")
        return rows.stack(
            lambda block: normalize_contrast(as_float64(block), epsilon),
            self.n_features_in_,
        )
