"""Vectors of one cache line, which a kernel holds in registers.

Numba's own vectoriser spends more on entering a loop than a short loop's work costs.
Here a vector is a NumPy array, which says what each function means; `lanes_lowering`
has Numba compile them to vector instructions. ``+ - * >`` and `abs` work too.
A number beside a vector takes the vector's dtype.

Arrays must be C-contiguous, and long enough for the last vector: see `padded`.
"""

from typing import Any, TypeAlias

import numpy as np

from skufldl._core.compiled import step

VECTOR_BYTES = 64
# How many lanes a vector of each precision has.
SINGLES, DOUBLES = 16, 8
Vector: TypeAlias = Any


def lanes_in(array: np.ndarray) -> int:
    """Return how many of the array's entries make a vector."""
    return VECTOR_BYTES // array.itemsize


@step
def padded(n: int) -> int:
    """Round up to a whole number of vectors, of either precision."""
    return (n + SINGLES - 1) // SINGLES * SINGLES


def aligned_zeros(n_rows: int, width: int, dtype: Any) -> np.ndarray:
    """Return a matrix that starts on a cache line. Kernels may call this too."""
    flat = np.zeros(n_rows * width + SINGLES, dtype)
    start = -np.int64(flat.ctypes.data) % VECTOR_BYTES // flat.itemsize
    return flat[start : start + n_rows * width].reshape(n_rows, width)


def load(array: np.ndarray, index: Any) -> Vector:
    """Return the entries that begin at `index`, along the last axis."""
    *outer, first = np.atleast_1d(index)
    return array[(*outer, first + np.arange(lanes_in(array)))]


def store(array: np.ndarray, index: Any, vector: Vector) -> None:
    """Write a vector of the array's dtype where `load` would read."""
    *outer, first = np.atleast_1d(index)
    array[(*outer, first + np.arange(lanes_in(array)))] = vector


def filled(number: Any) -> Vector:
    """Return a vector with this number in every lane."""
    return np.full(lanes_in(np.asarray(number)), number)


def larger(left: Vector, right: Vector) -> Vector:
    """Return the larger in each lane."""
    return np.maximum(left, right)


def numbered(vector: Vector, first: int, low_bits: int) -> Vector:
    """Overwrite the `low_bits` of each float32 with `first` plus its lane's place."""
    places = first + np.arange(SINGLES, dtype=np.int32)
    return (vector.view(np.int32) & ~low_bits | places).view(np.float32)


@step
def bits_to_number(n: int) -> int:
    """Return the `low_bits` that can hold each number below `n`."""
    low_bits = 1
    while low_bits < n - 1:
        low_bits += low_bits + 1
    return low_bits


@step
def number_of(lane: float, low_bits: int) -> np.uint32:
    """Read what `numbered` wrote."""
    return np.uint32(np.float32(lane).view(np.int32) & low_bits)


def four_peaks(vector: Vector) -> tuple:
    """Return the largest of every fourth lane, from each of the first four on."""
    return tuple(vector.reshape(-1, 4).max(axis=0))


def total(vector: Vector) -> Any:
    """Return the sum of the lanes."""
    return vector.sum()


def peak(vector: Vector) -> Any:
    """Return the largest of the lanes."""
    return vector.max()


def holds_anywhere(mask: Vector) -> bool:
    """Tell whether a comparison holds in any lane."""
    return bool(mask.any())
