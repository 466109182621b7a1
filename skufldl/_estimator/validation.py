"""Check the data that estimators are given, and keep them whole if it fails."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from array_api_compat import device, is_dask_array
from sklearn.base import BaseEstimator
from sklearn.utils import check_array, get_tags
from sklearn.utils.validation import check_is_fitted, validate_data

from skufldl._core.arrays import Array, cast, float_dtype, is_on_device, namespace
from skufldl._core.blocks import Rows
from skufldl._core.moments import Moments, bulk_variance, measure_moments
from skufldl._estimator.lazy import map_rows, stand_in

# Penalties scale with up to the fourth power of the spread, which must stay finite.
_MAX_SPREAD = 1e70
# Heavy tails stay far below this ratio of the whole variance to that of the bulk.
_MAX_OUTLIER_SHARE, _MIN_ROWS_FOR_OUTLIERS = 1e3, 10
# A rare bright object on a dark, noisy ground stays within this many deviations.
_MAX_OUTLIER_SIZE = 3e4
# No batch from the same source multiplies the variance of a thousand rows by this.
_MAX_JUMP = 100


def unmask(X: Any) -> Any:
    """Put NaN where an array is masked; converting it would bare what is hidden."""
    if isinstance(X, np.ma.MaskedArray) and X.mask.any():
        return np.ma.filled(X.astype(float_dtype(X)), np.nan)
    return X


def flatten_patches(X: Any) -> Any:
    """Turn patches shaped (n, h, w) or (n, h, w, c) into rows; pass on the rest."""
    X = np.asarray(X) if isinstance(X, list | tuple) else unmask(X)
    if getattr(X, "ndim", 2) > 2:
        return namespace(X).reshape(X, (X.shape[0], math.prod(X.shape[1:])))
    return X


def check_rows(estimator: BaseEstimator, X: Any, *, reset: bool) -> Array:
    """Return rows in their own dtype; each block is converted as it is read."""
    if not reset:
        check_is_fitted(estimator)
    finite = "allow-nan" if get_tags(estimator).input_tags.allow_nan else True
    rules = {"accept_sparse": "csr", "ensure_all_finite": finite}
    if not is_dask_array(X):
        return validate_data(estimator, flatten_patches(X), reset=reset, **rules)
    check_rows(estimator, stand_in(X), reset=reset)
    return check_chunks(X, **rules)


def check_chunks(X: Array, **rules: Any) -> Array:
    """Return a Dask array of rows, each chunk of which is checked as it is made."""

    def check(chunk: Array) -> Array:
        return check_array(flatten_patches(chunk), input_name="X", **rules)

    return map_rows(check, X, check(stand_in(X)))


def check_floats(X: Any, name: str, accept_sparse: Any = False) -> Array:
    """Return a finite matrix of float32 or float64."""
    X = check_array(flatten_patches(X), accept_sparse, input_name=name)
    return cast(X, float_dtype(X))


def check_width(X: Array, width: int, what: str) -> None:
    """Require one column for each of `width` things."""
    if X.shape[1] != width:
        raise ValueError(f"X has {X.shape[1]} columns, but there are {width} {what}.")


def spread_of(variance: float) -> float:
    """Return the data's typical deviation, or 1 if it has none."""
    spread = math.sqrt(variance) if variance else 1.0
    if not 1 / _MAX_SPREAD < spread < _MAX_SPREAD:
        raise ValueError(
            f"The spread of X is {spread:.3g}, outside {1 / _MAX_SPREAD:.0e} to "
            f"{_MAX_SPREAD:.0e}; rescale it first."
        )
    return spread


def checked_moments(rows: Rows, scaled_parameters: str | None) -> Moments:
    """Return moments fit to scale the named parameters by; None says there are none."""
    moments = measure_moments(rows)
    spread_of(moments.variance)
    if scaled_parameters is not None:
        _check_no_outliers(rows, moments, scaled_parameters)
    return moments


def _check_no_outliers(rows: Rows, moments: Moments, parameters: str) -> None:
    """Refuse to scale parameters by a variance that a few wild values account for."""
    if len(rows) < _MIN_ROWS_FOR_OUTLIERS:
        return
    variance, bulk = moments.variance, bulk_variance(rows)
    is_wild = moments.high - moments.low > _MAX_OUTLIER_SIZE * math.sqrt(bulk)
    if is_wild and 0 < bulk < variance / _MAX_OUTLIER_SHARE:
        other_way = f", or set {parameters} yourself" if parameters else ""
        raise ValueError(
            f"A few outliers make the variance of X {variance / bulk:.0e} times that "
            "of its other rows, which would all come out alike. Clip or drop the "
            f"outliers{other_way}."
        )


def check_no_jump(before: Moments, after: Moments) -> None:
    """Refuse a batch that dwarfs all the rows before it."""
    if after.variance > _MAX_JUMP * before.variance > 0:
        raise ValueError(
            f"This batch would raise the variance of the rows seen so far "
            f"{after.variance / before.variance:.0e} times, and undo what they taught. "
            "Bring it to their scale, or start a new model."
        )


def check_same_library(X: Array, fitted: Array, method: str) -> None:
    """Require `X` to be in the library, and on the device, of a fitted array."""
    places = [
        (namespace(part), device(part)) if is_on_device(part) else (np, "cpu")
        for part in (X, fitted)
    ]
    if places[0] != places[1]:
        given, wanted = (
            f"{xp.__name__.split('.')[-1]} on {place}" for xp, place in places
        )
        raise ValueError(
            f"{method}() must use the same namespace and device as fit, which had "
            f"{wanted}, but got {given}. Convert X and keep array_api_dispatch as it "
            "was, or fit again."
        )


def fitted_beside(X: Array, *fitted: Array) -> list[Array]:
    """Return fitted arrays in the float dtype of `X`."""
    return [cast(part, float_dtype(X)) for part in fitted]


@contextmanager
def unchanged_on_failure(estimator: BaseEstimator) -> Iterator[None]:
    """Restore the estimator's attributes if the block raises or is interrupted."""
    before = dict(vars(estimator))
    try:
        yield
    except BaseException:
        estimator.__dict__ = before
        raise
