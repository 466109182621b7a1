"""SIMD vectors of one cache line, which a kernel holds in registers.

Numba's own vectoriser spends more on entering a loop than a short loop's work costs.
Here a vector is a NumPy array, which says what each function means; `simd_llvm`
has Numba compile them to vector instructions. ``+ - * / >`` and `abs` work too.
A number beside a vector takes the vector's dtype.

Arrays must be C-contiguous, and long enough for the last vector: see `padded`.
"""

from typing import Any, override

import numpy as np

from skufldl._core.kernels.step import step

VECTOR_BYTES = 64
# How many lanes a vector of each precision has.
SINGLES, DOUBLES = 16, 8
type Vector = Any


class _Register(np.ndarray):
    """A value, as a compiled vector is: ``a += b`` leaves other names for `a` alone."""

    @override
    def __array_ufunc__(
        self, ufunc: Any, method: str, *inputs: Any, **options: Any
    ) -> Any:
        options.pop("out", None)
        dtype = self.dtype if self.dtype.kind == "f" else None
        result = getattr(ufunc, method)(
            *(np.asarray(x, dtype) for x in inputs), **options
        )
        return result.view(_Register) if np.ndim(result) else result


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


def _places(array: np.ndarray, index: Any) -> tuple[Any, ...]:
    *outer, first = map(int, index if isinstance(index, tuple) else [index])
    return *outer, first + np.arange(lanes_in(array))


def load(array: np.ndarray, index: Any) -> Vector:
    """Return the entries that begin at `index`, along the last axis."""
    return array[_places(array, index)].view(_Register)


def store(array: np.ndarray, index: Any, vector: Vector) -> None:
    """Write a vector of the array's dtype where `load` would read."""
    array[_places(array, index)] = vector


def filled(number: Any) -> Vector:
    """Return a vector with this number in every lane."""
    return np.full(lanes_in(np.asarray(number)), number).view(_Register)


def larger(left: Vector, right: Vector) -> Vector:
    """Return the larger in each lane."""
    return np.maximum(left, right)


def numbered(vector: Vector, first: int, low_bits: int) -> Vector:
    """Overwrite the `low_bits` of each float32 with `first` plus its lane's place."""
    places = first + np.arange(SINGLES, dtype=np.int32)
    bits = np.asarray(vector).view(np.int32) & ~low_bits | places
    return bits.view(np.float32).view(_Register)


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
