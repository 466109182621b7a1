"""Move a fitted model between NumPy and a device."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

from array_api_compat import is_array_api_obj
from sklearn.base import BaseEstimator

from skufldl._core.arrays import Array, moved_beside

# An optimiser is rebuilt from the weights, wherever they now are.
_DROPPED = ("optimizer", "fingerprint")
# These are NumPy's on any device.
_STAYING = ("history_", "classes_")


def converted(value: Any, convert: Callable[[Array], Array]) -> Any:
    """Return a copy of a model, or of a part of one, with its arrays converted."""
    if isinstance(value, BaseEstimator):
        value = copy.copy(value)
        vars(value).update(converted(vars(value), convert))
        return value
    if isinstance(value, dict):
        return {
            name: part if name in _STAYING else converted(part, convert)
            for name, part in value.items()
            if name not in _DROPPED
        }
    if type(value) in (list, tuple):
        return type(value)(converted(part, convert) for part in value)
    return convert(value) if is_array_api_obj(value) and value.ndim else value


def move_model[Model](model: Model, *, like: Any) -> Model:
    """Return a copy of a fitted model whose arrays are where another array is.

    Parameters
    ----------
    model : fitted estimator or pipeline
        Fitted on NumPy arrays, or on a device under ``array_api_dispatch``.
    like : array
        Any array of the library, and on the device, to move to.

    Returns
    -------
    moved : estimator or pipeline
        It transforms, is saved and trains on there.

    Examples
    --------
    >>> import numpy as np
    >>> from skufldl import ZCA, move_model
    >>> type(move_model(ZCA().fit(np.eye(3)), like=np.empty(0)).mean_)
    <class 'numpy.ndarray'>
    """
    return converted(model, partial(moved_beside, like))
