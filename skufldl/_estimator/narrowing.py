"""Learn without the columns that are all zero, as most of a hashed text's are."""

import math

import numpy as np

from skufldl._core.arrays import Array, on_host
from skufldl._core.data.moments import Moments
from skufldl._core.data.units import Units
from skufldl._core.sparse_block import SparseBlock, worth_keeping_only
from skufldl._estimator.request import FitRequest, Start


def _sizes(block: Array) -> tuple[np.ndarray]:
    if isinstance(block, SparseBlock):
        return (abs(block.tocsr()).sum(axis=0),)
    return (np.any(block != 0, axis=0).astype(float),)


def used_columns(request: FitRequest, weights: list[Array]) -> np.ndarray | None:
    """Return the columns that rows or weights use, if dropping the others pays."""
    mean = request.moments.mean
    if not on_host(mean) or worth_keeping_only(mean != 0) is None:
        return None
    is_used = (mean != 0) | (request.rows.sparsely().sum(_sizes)[0] > 0)
    for part in weights:
        is_used |= np.atleast_2d(part).any(axis=0)
    return worth_keeping_only(is_used)


def _narrowed_moments(moments: Moments, columns: np.ndarray) -> Moments:
    mean, variance, counts, *ends = moments
    growth = len(mean) / len(columns)
    return Moments(mean[columns], variance * growth, counts[columns], *ends)


def narrowed(request: FitRequest, columns: np.ndarray) -> FitRequest:
    """Return the request for these columns alone. An optimiser is rebuilt for them."""
    start, (mean, scale) = request.start, request.units
    if start is not None:
        old = start.old_moments
        start = Start({}, start.n_steps, old and _narrowed_moments(old, columns))
    return request._replace(
        rows=request.rows.only_columns(columns),
        validation=request.validation and request.validation.only_columns(columns),
        moments=_narrowed_moments(request.moments, columns),
        units=Units(mean[columns], scale * math.sqrt(len(mean) / len(columns))),
        start=start,
    )


def widened(weights: np.ndarray, columns: np.ndarray, width: int) -> np.ndarray:
    """Put the last axis's values in these columns, and zeros in the others."""
    wide = np.zeros((*weights.shape[:-1], width), weights.dtype)
    wide[..., columns] = weights
    return wide
