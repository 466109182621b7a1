"""Let estimators take Dask arrays. Dask itself is imported only by its users."""

import copy
from collections.abc import Callable
from functools import partial, wraps
from typing import Any, cast

import numpy as np
from array_api_compat import is_dask_array
from sklearn import get_config

from skufldl._core.arrays import Array
from skufldl._core.data.heap import reusing_memory


def check_not_lazy_frame(X: Any) -> None:
    """Refuse a Dask DataFrame, which scikit-learn's checks would load whole."""
    if hasattr(type(X), "to_dask_array"):
        raise ValueError(
            "X is a Dask DataFrame, which would be loaded whole; pass "
            "X.to_dask_array() to keep it lazy, or X.compute()."
        )


def output_format(estimator: Any) -> str:
    """Return what ``set_output``, or scikit-learn's configuration, asks for."""
    own = getattr(estimator, "_sklearn_output_config", {})
    return own.get("transform") or get_config()["transform_output"]


def check_output_stays_lazy(estimator: Any) -> None:
    """Refuse to turn a Dask array into a frame, which would compute it whole."""
    if (wanted := output_format(estimator)) != "default":
        raise ValueError(
            f"{wanted} output would load this Dask array whole; use "
            "set_output(transform='default') to keep it lazy, or pass X.compute()."
        )


def in_whole_rows(X: Array) -> Array:
    """Return a Dask array that is cut along its first axis only."""
    if not hasattr(X, "to_delayed"):
        raise ValueError(
            "Dask arrays made under the setting array.query-planning are not "
            "supported; turn it off before importing dask.array."
        )
    if np.isnan(X.shape[1:]).any():
        raise ValueError(
            f"X has shape {X.shape}, and only the number of rows may be unknown; call "
            "X.compute_chunk_sizes() first."
        )
    return X.rechunk(dict.fromkeys(range(1, X.ndim), -1))


def stand_in(X: Array) -> np.ndarray:
    """Return one row of zeros like those of `X`, which can be checked at once."""
    return np.zeros((1, *in_whole_rows(X).shape[1:]), X.dtype)


def _unless_empty(function: Callable[[Array], Array], empty: Array, X: Array) -> Array:
    with reusing_memory():
        return function(X) if X.shape[0] else empty


def map_rows(function: Callable[[Array], Array], X: Array, example: Array) -> Array:
    """Apply a function to each chunk of rows, lazily. `example` is like its results."""
    return in_whole_rows(X).map_blocks(
        partial(_unless_empty, function, example[:0]),
        chunks=(X.chunks[0], *example.shape[1:]),
        drop_axis=range(example.ndim, X.ndim),
        new_axis=range(X.ndim, example.ndim),
        meta=example[:0],
    )


def lazy_on_dask[Method: Callable[..., Any]](method: Method) -> Method:
    """Make a method that maps row to row return a lazy result for a Dask array."""

    @wraps(method)
    def wrapper(self: Any, X: Any) -> Any:
        if not is_dask_array(X):
            return method(self, X)
        if method.__name__ == "transform":
            check_output_stays_lazy(self)
        # A copy, so that a later `fit` does not change what this result means.
        bound = partial(wrapper, copy.copy(self))
        return map_rows(bound, X, bound(stand_in(X)))

    return cast(Method, wrapper)
