"""Vectors of eight numbers, which a kernel holds in registers.

Numba's own vectoriser spends more on entering a loop than a short loop's work costs.
Here a vector is a NumPy array, which says what each function means; `lanes_lowering`
has Numba compile them to vector instructions. ``+ - * > >=`` and `abs` work too.
A number beside a vector takes the vector's dtype.

Arrays must be C-contiguous, and long enough for the last vector: see `padded`.
"""

import math
from typing import Any, TypeAlias

import numpy as np

from skufldl._core.compiled import step

LANES = 8
_CACHE_LINE = 64
Vector: TypeAlias = Any


@step
def padded(n: int) -> int:
    """Round up to a whole number of vectors."""
    return (n + LANES - 1) // LANES * LANES


def aligned_empty(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """Return a new array in which no vector straddles two cache lines."""
    size, spare = math.prod(shape), _CACHE_LINE // np.dtype(dtype).itemsize
    flat = np.empty(size + spare, dtype)
    start = -flat.ctypes.data % _CACHE_LINE // flat.itemsize
    return flat[start : start + size].reshape(shape)


def load(array: np.ndarray, index: Any) -> Vector:
    """Return the entries that begin at `index`, along the last axis."""
    *outer, first = np.atleast_1d(index)
    return array[(*outer, first + np.arange(LANES))]


def store(array: np.ndarray, index: Any, vector: Vector) -> None:
    """Write a vector of the array's dtype where `load` would read."""
    *outer, first = np.atleast_1d(index)
    array[(*outer, first + np.arange(LANES))] = vector


def filled(number: Any) -> Vector:
    """Return a vector with this number in every lane."""
    return np.full(LANES, number)


def larger(left: Vector, right: Vector) -> Vector:
    """Return the larger in each lane."""
    return np.maximum(left, right)


def where(mask: Vector, chosen: Vector, others: Vector) -> Vector:
    """Take `chosen` in the lanes where a comparison holds."""
    return np.where(mask, chosen, others)


def total(vector: Vector) -> Any:
    """Return the sum of the lanes."""
    return vector.sum()


def peak(vector: Vector) -> Any:
    """Return the largest of the lanes."""
    return vector.max()


def holds_anywhere(mask: Vector) -> bool:
    """Tell whether a comparison holds in any lane."""
    return bool(mask.any())
