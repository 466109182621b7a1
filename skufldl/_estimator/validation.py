"""Check the data that estimators are given."""

import math
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from array_api_compat import is_array_api_obj, is_dask_array, is_torch_array
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import check_array, get_tags
from sklearn.utils.validation import check_is_fitted, validate_data

from skufldl._core.arrays import (
    Array,
    cast,
    float_dtype,
    is_on_device,
    namespace,
    place_of,
    to_numpy,
)
from skufldl._estimator.lazy import check_not_lazy_frame, map_rows, stand_in


def _holds_wrappers(X: Sequence[Any]) -> bool:
    """Tell whether a list holds masked arrays or tensors, at any depth."""
    kinds = set(map(type, X))
    if any(hasattr(kind, "harden_mask") or hasattr(kind, "detach") for kind in kinds):
        return True
    return bool(kinds & {list, tuple}) and any(
        _holds_wrappers(part) for part in X if isinstance(part, list | tuple)
    )


def unwrap(X: Any) -> Any:
    """Return an array's plain values: NaN where it is masked, and with no graph.

    Half precision that NumPy cannot compute with becomes float32.
    """
    if isinstance(X, list | tuple | deque) and _holds_wrappers(X):
        return np.array([np.asarray(unwrap(part)) for part in X])
    if isinstance(X, np.ma.MaskedArray) and X.mask.any():
        return np.ma.filled(X.astype(float_dtype(X)), np.nan)
    if is_torch_array(X):
        is_half = X.is_floating_point() and X.element_size() < 4
        return X.detach().float() if is_half else X.detach()
    if getattr(getattr(X, "dtype", None), "name", "") == "bfloat16":
        return X.astype(np.float32)
    return X


def as_array(X: Any) -> Any:
    """`unwrap` the input, and read a list or a 3-D array-like. Pass on the rest."""
    check_not_lazy_frame(X)
    X = unwrap(X)
    is_array = is_array_api_obj(X) or sparse.issparse(X)
    if isinstance(X, list | tuple) or (
        not is_array and len(getattr(X, "shape", ())) > 2
    ):
        return np.asarray(X)
    return X


def is_list_of_arrays(X: Any, min_ndim: int) -> bool:
    """Tell whether a list, tuple or object array begins with an array of such axes."""
    holds_objects = getattr(X, "ndim", 0) == 1 and X.dtype == object
    is_sequence = isinstance(X, list | tuple) or holds_objects
    return is_sequence and len(X) > 0 and np.ndim(next(iter(X))) >= min_ndim


def flatten_patches(X: Any) -> Any:
    """Turn patches shaped (n, h, w) or (n, h, w, c) into rows; pass on the rest."""
    X = as_array(X)
    if getattr(X, "ndim", 2) > 2:
        return namespace(X).reshape(X, (X.shape[0], math.prod(X.shape[1:])))
    return X


def _is_clean(X: Any) -> bool:
    """Spot the usual input in a fraction of the time that `check_array` takes."""
    if type(X) is not np.ndarray or X.ndim != 2 or not X.size:
        return False
    is_float = X.dtype in (np.float32, np.float64)
    return is_float and bool(np.isfinite([X.min(), X.max()]).all())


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


def check_floats(
    X: Any, name: str, accept_sparse: Any = False, allow_nan: bool = False
) -> Array:
    """Return a matrix of float32 or float64, with no infinity."""
    if _is_clean(X):
        return X
    finite = "allow-nan" if allow_nan else True
    X = check_array(
        flatten_patches(X), accept_sparse, ensure_all_finite=finite, input_name=name
    )
    return cast(X, float_dtype(X))


def check_width(X: Array, width: int, what: str) -> None:
    """Require one column for each of `width` things."""
    if X.shape[1] != width:
        raise ValueError(f"X has {X.shape[1]} columns, but there are {width} {what}.")


def check_on_host(
    X: Array, in_use: dict[str, bool], settings: Mapping[str, Any]
) -> None:
    """Refuse an array on a device if a setting is `in_use` that needs NumPy."""
    for name, is_used in in_use.items():
        if is_used and is_on_device(X):
            raise ValueError(
                f"{name}={settings[name]!r} needs a NumPy array, but X is of type "
                f"{type(X).__name__}; convert X, or leave {name} at its default."
            )


def check_columns_are_known(counts: Array) -> None:
    """Require some entries that are not NaN in each column."""
    if not (xp := namespace(counts)).all(counts > 0):
        raise ValueError(
            f"Column {int(xp.argmin(counts))} of X is all NaN, so nothing can be "
            "learned about it; drop it."
        )


def check_sample_weight(sample_weight: Any, X: Any, n_rows: int) -> np.ndarray:
    """Return one weight for each row, on the host."""
    if is_dask_array(X):
        raise ValueError("sample_weight needs X in memory, but X is a Dask array.")
    given = unwrap(sample_weight)
    given = to_numpy(given) if is_array_api_obj(given) else given
    weights = np.asarray(given, dtype=np.float64)
    if weights.shape != (n_rows,) or not (
        0 <= weights.min() <= weights.max() < np.inf and weights.any()
    ):
        raise ValueError(
            f"sample_weight has shape {weights.shape}; give {n_rows} finite weights of "
            "at least 0, not all 0."
        )
    return weights


def check_same_library(X: Array, fitted: Array, method: str) -> None:
    """Require `X` to be in the library, and on the device, of a fitted array."""
    places = [place_of(X), place_of(fitted)]
    if places[0] != places[1]:
        given, wanted = (
            f"{xp.__name__.split('.')[-1]} on {place}" for xp, place in places
        )
        raise ValueError(
            f"{method}() must use the same namespace and device as fit, which had "
            f"{wanted}, but got {given}. Keep array_api_dispatch as it was, and "
            "convert X or call skufldl.move_model(model, like=X)."
        )


def fitted_beside(X: Array, *fitted: Array) -> list[Array]:
    """Return fitted arrays in the float dtype of `X`."""
    return [cast(part, float_dtype(X)) for part in fitted]
