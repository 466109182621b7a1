"""Fold a fitted encoder's affine steps into one bank of filters."""

from collections.abc import Iterator
from numbers import Real
from typing import Any

import numpy as np
from sklearn.decomposition import PCA
from sklearn.preprocessing import StandardScaler

from skufldl._core.arrays import Array, as_float64, cast, namespace
from skufldl._core.conv.fused import FilterBank
from skufldl._estimator.models import flat_steps
from skufldl._estimator.settings import in_force
from skufldl.autoencoders.sparse import SparseAutoencoder
from skufldl.coding.threshold import ThresholdEncoder
from skufldl.preprocessing import ZCA, ContrastNormalizer


def _through(step: Any, filters: Array) -> tuple[Array, Array] | None:
    """Return `(W, m)` with ``step(x) @ filters = (x - m) @ W``, if there are any."""
    # Exact types only: a subclass may transform in its own way.
    if type(step) is ZCA:
        return as_float64(step.whitening_) @ filters, step.mean_
    if type(step) is PCA:
        spreads = namespace(filters).sqrt(step.explained_variance_)
        if step.whiten and not namespace(filters).all(
            spreads > np.finfo(np.float32).eps
        ):
            return None  # PCA has a rule of its own for such axes.
        filters = filters / spreads[:, None] if step.whiten else filters
        return as_float64(step.components_).T @ filters, step.mean_
    if type(step) is StandardScaler:
        filters = filters / step.scale_[:, None] if step.with_std else filters
        return filters, step.mean_ if step.with_mean else 0 * filters[:, 0]
    return None


def fold_inputs(encoder: Any) -> Iterator[Any]:
    """Yield everything that `fold` may read."""
    for step in flat_steps(encoder):
        yield type(step)
        values = vars(step).values()
        kinds = np.ndarray | np.generic | Real | str
        yield from (x for x in values if isinstance(x, kinds))


def fold(encoder: Any, dtype: Any) -> FilterBank | None:
    """Return the filter bank that equals the encoder, or None if there is none."""
    *steps, last = flat_steps(encoder)
    if type(last) not in (ThresholdEncoder, SparseAutoencoder):
        return None
    thresholded = type(last) is ThresholdEncoder
    filters = as_float64(last.components_).T
    if thresholded:
        origin, shifts = map(as_float64, last._offsets)
        bias = shifts - origin @ filters
    else:
        bias = as_float64(last.intercept_)
    normalizer = (
        steps.pop(0) if steps and type(steps[0]) is ContrastNormalizer else None
    )
    for step in reversed(steps):
        if (affine := _through(step, filters)) is None:
            return None
        filters, mean = affine
        bias = bias - as_float64(mean) @ filters
    return FilterBank(
        weights=cast(namespace(filters).concat([filters, bias[None, :]]), dtype),
        epsilon=None if normalizer is None else in_force(normalizer, "epsilon"),
        threshold=in_force(last, "threshold") if thresholded else None,
        split_sign=thresholded and bool(last.split_sign),
    )
