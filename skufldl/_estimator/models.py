"""Reach into what users hand us: a model, a pipeline or atoms."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from skufldl._core.arrays import to_numpy
from skufldl._estimator.validation import check_floats


def flat_steps(encoder: Any) -> Iterator[Any]:
    """Yield a pipeline's estimators, however nested or frozen, or the one estimator."""
    if isinstance(encoder, Pipeline):
        for _, step in encoder.steps:
            yield from flat_steps(step)
    elif isinstance(encoder, FrozenEstimator):
        yield from flat_steps(encoder.estimator)
    elif encoder not in (None, "passthrough"):
        yield encoder


def last_step(model: Any, X: Any = None) -> tuple[Any, Any]:
    """Return a model's fitted last step and, if `X` is given, that step's input."""
    while isinstance(model, Pipeline | FrozenEstimator):
        if isinstance(model, FrozenEstimator):
            model = model.estimator
            continue
        if X is not None and len(model) > 1:
            X = model[:-1].transform(X)
        model = model[-1]
    check_is_fitted(model)
    return model, X


def fitted_attribute(model: Any, name: str, needed: str) -> Any:
    """Return an attribute of a model's last step, or say what model is needed."""
    step, _ = last_step(model)
    if not hasattr(step, name):
        raise ValueError(f"{type(step).__name__} has no {name}; pass {needed}.")
    return getattr(step, name)


def filters_of(model: Any, name: str = "components_") -> np.ndarray:
    """Return a model's filters, or the given ones, as rows of float64."""
    if isinstance(model, BaseEstimator):
        model = to_numpy(fitted_attribute(model, name, "a model with filters"))
    return np.asarray(check_floats(model, "filters"), dtype=np.float64)


def atoms_of(model: Any) -> np.ndarray:
    """Return what a model rebuilds rows from: its decoder if it has one."""
    name = "decoder_components_"
    if isinstance(model, BaseEstimator) and hasattr(last_step(model)[0], name):
        return filters_of(model, name)
    return filters_of(model)


def has_grid(model: Any) -> bool:
    """Tell whether the model's atoms lie on a grid."""
    return isinstance(model, BaseEstimator) and hasattr(
        last_step(model)[0], "grid_shape_"
    )


def grid_of(model: Any) -> tuple[int, int]:
    """Return the shape of a topographic model's grid."""
    return fitted_attribute(model, "grid_shape_", "a TopographicSparseCoder")
