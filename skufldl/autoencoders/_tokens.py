"""Read a transformer's activations, which have a batch and a token axis, as rows."""

import math
from collections.abc import Callable
from typing import Any

from scipy import sparse

from skufldl._core import device_sparse
from skufldl._core.arrays import Array, namespace
from skufldl._estimator.validation import as_array

_MAX_CHANNELS = 4  # A longer last axis is a token's width.


def refuse_tokens(X: Any) -> None:
    """Require a shape that cannot be that of tokens."""
    if getattr(X, "ndim", 2) == 3 or (
        getattr(X, "ndim", 2) > 3 and X.shape[-1] > _MAX_CHANNELS
    ):
        raise ValueError(
            f"X has shape {tuple(X.shape)}, which may be tokens or patches. For a row "
            f"per token pass X.reshape(-1, {X.shape[-1]}); for a row per patch, "
            f"X.reshape({X.shape[0]}, -1)."
        )


def _with_leading_axes(X: Array, leading: tuple[int, ...]) -> Array:
    if device_sparse.is_sparse_on_device(X):
        return device_sparse.with_leading_axes(X, leading)
    if sparse.issparse(X):  # Only this format has more than two axes.
        return sparse.coo_array(X).reshape((*leading, X.shape[-1]))
    return namespace(X).reshape(X, (*leading, X.shape[-1]))


def token_rows(X: Any, width: int) -> tuple[Any, tuple[int, ...]]:
    """Return a row for each token of this width, and their leading axes, if any."""
    if getattr(X, "ndim", 2) > 2 and X.shape[-1] == width:
        leading = tuple(X.shape[:-1])
        return _with_leading_axes(X, (math.prod(leading),)), leading
    return X, ()


def by_token(method: Callable[[Any], Array], X: Any, width: int) -> Array:
    """Apply a method for rows, and keep the leading axes of tokens."""
    rows, leading = token_rows(as_array(X), width)
    result = method(rows)
    return _with_leading_axes(result, leading) if leading else result
