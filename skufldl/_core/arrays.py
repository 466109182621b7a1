"""Helpers that let one piece of array code run on NumPy, PyTorch and CuPy."""

import math
import sys
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import array_api_compat
import numpy as np
from scipy import linalg, sparse

from skufldl._core.sparse_block import SparseBlock

# An array of any library that follows the Array API, which has no type of its own.
type Array = Any

# Beyond this the sigmoid is 0 to double precision, and products of it would underflow.
_SATURATION = 37.0
# NumPy's cost for each row is small beside this many entries.
_LONG_ROW = 512
# A transpose reads this many rows side by side, whose cache lines all stay near.
_STRIP_ROWS = 32


def on_host(array: Array) -> bool:
    """Tell whether compiled kernels and SciPy can read the array."""
    kinds = np.ndarray, np.generic, SparseBlock
    return isinstance(array, kinds) or sparse.issparse(array)


def is_on_device(array: Array) -> bool:
    """Tell whether the array is neither on the host nor in chunks on Dask's hosts."""
    return not (on_host(array) or array_api_compat.is_dask_array(array))


def namespace(array: Array) -> Any:
    """Return the module of functions that work on the array."""
    return np if on_host(array) else array_api_compat.array_namespace(array)


def cast(array: Array, dtype: Any) -> Array:
    """Return the array in `dtype`, copying only if it has another."""
    if on_host(array):
        return array.astype(dtype, copy=False)
    return namespace(array).astype(array, dtype, copy=False)


@cache
def _widest_float(xp: Any, device: Any) -> Any:
    floats = xp.__array_namespace_info__().dtypes(device=device, kind="real floating")
    return floats.get("float64", xp.float32)


def widest_float(array: Array) -> Any:
    """Return float64, or float32 on a device that has nothing wider, as Apple's."""
    if not is_on_device(array) or array_api_compat.is_cupy_array(array):
        return np.float64
    return _widest_float(namespace(array), array_api_compat.device(array))


def float_dtype(array: Array) -> Any:
    """Return float32 for an array of single or half precision, or else float64."""
    if on_host(array):  # In any byte order.
        is_narrow = array.dtype.type in (np.float32, np.float16)
        return np.float32 if is_narrow else np.float64
    xp = namespace(array)
    is_float = xp.isdtype(array.dtype, "real floating")
    return xp.float32 if is_float and array.dtype != xp.float64 else widest_float(array)


def as_float64(array: Array) -> Array:
    """Return the array in double precision, if its device has that."""
    return cast(array, widest_float(array))


def to_numpy(array: Array) -> np.ndarray:
    """Bring an array from its device to the host."""
    if on_host(array):
        return array
    if array_api_compat.is_torch_array(array):
        return array.numpy(force=True)
    if array_api_compat.is_cupy_array(array):
        return array.get()
    return np.from_dlpack(array, device="cpu")


def to_floats(*scalars: Any) -> list[float]:
    """Return scalars as floats, waiting only once for those that are on a device."""
    remote = [x for x in scalars if not isinstance(x, int | float) and is_on_device(x)]
    if len(remote) < 2:
        return list(map(float, scalars))
    stacked = namespace(remote[0]).stack(list(map(as_float64, remote)))
    fetched = dict(zip(map(id, remote), to_numpy(stacked), strict=True))
    return [float(fetched.get(id(x), x)) for x in scalars]


def place_of(array: Array) -> tuple[Any, Any]:
    """Return the array's library and device. Dask's chunks are NumPy's."""
    if is_on_device(array):
        return namespace(array), array_api_compat.device(array)
    return np, "cpu"


def moved_beside(reference: Array, array: Array) -> Array:
    """Return an array from any device on that of `reference`."""
    if place_of(array) == place_of(reference):
        return array
    return beside(reference, np.array(to_dense(to_numpy(array))))


def has_rough_products(array: Array) -> bool:
    """Tell whether the device now multiplies this dtype with fewer bits, as in TF32."""
    if on_host(array):
        return False
    # Smaller products may not take the rough path, whose last bit is worth 2**-10.
    eye = identity(array, 64)
    return float((((1 + 2**-14) * eye) @ eye)[0, 0]) == 1


def full_precision(array: Array) -> AbstractContextManager[Any]:
    """Turn off PyTorch's autocast, whose products are too rough to learn from."""
    if not array_api_compat.is_torch_array(array):
        return nullcontext()
    torch, kind = sys.modules["torch"], array.device.type
    if not torch.amp.is_autocast_available(kind):
        return nullcontext()
    return torch.autocast(kind, enabled=False)


def to_dense(array: Array) -> Array:
    """Return the array with its zeros written out, if it is sparse."""
    is_sparse = sparse.issparse(array) or isinstance(array, SparseBlock)
    return array.toarray() if is_sparse else array


def to_csr(array: Array) -> sparse.csr_array:
    """Return a CSR array with sorted indices. One that is given is sorted in place."""
    if isinstance(array, SparseBlock):
        array = array.tocsr()
    array = array if sparse.issparse(array) else sparse.csr_array(array)
    array.sort_indices()
    return array


def beside(reference: Array, values: Array, dtype: Any = None) -> Array:
    """Return `values` in the library and on the device of `reference`."""
    if on_host(reference):
        return np.asarray(values, dtype)
    xp = namespace(reference)
    if dtype is None and isinstance(values, np.ndarray) and values.dtype == np.float64:
        dtype = widest_float(reference)
    return xp.asarray(values, dtype=dtype, device=array_api_compat.device(reference))


def like(reference: Array, values: Array) -> Array:
    """Return `values` in the library, device and dtype of `reference`."""
    return beside(reference, values, reference.dtype)


def zeros(reference: Array, *shape: int) -> Array:
    """Return zeros in the library, device and dtype of `reference`."""
    return namespace(reference).zeros(
        shape, dtype=reference.dtype, device=array_api_compat.device(reference)
    )


def identity(reference: Array, size: int) -> Array:
    """Return the identity matrix in the library, device and dtype of `reference`."""
    return namespace(reference).eye(
        size, dtype=reference.dtype, device=array_api_compat.device(reference)
    )


def at_least(array: Array, floor: float) -> Array:
    """Raise the entries that lie below `floor` to it."""
    if array_api_compat.is_torch_array(array):
        # The portable spelling copies the scalar to the GPU, which waits for it.
        return array.clamp(min=floor)
    return namespace(array).maximum(array, floor)


def at_most(array: Array, ceiling: float) -> Array:
    """Lower the entries that lie above `ceiling` to it."""
    if array_api_compat.is_torch_array(array):
        return array.clamp(max=ceiling)
    return namespace(array).minimum(array, ceiling)


def sigmoid_in_place(array: Array) -> Array:
    """Return the logistic function of an array that may be overwritten."""
    if array_api_compat.is_torch_array(array):
        return array.sigmoid_()
    if not on_host(array):
        return 1 / (1 + namespace(array).exp(at_most(-array, _SATURATION)))
    np.minimum(np.negative(array, out=array), _SATURATION, out=array)
    np.exp(array, out=array)  # Several times faster than SciPy's expit.
    array += 1
    return np.reciprocal(array, out=array)


def has_missing(array: Array) -> bool:
    """Tell whether any entry is NaN."""
    if isinstance(array, SparseBlock):
        return False
    return math.isnan(float(namespace(array).min(array)))


def zero_missing(array: Array) -> Array:
    """Return the array with zero in place of NaN."""
    if on_host(array) and not has_missing(array):  # A device would wait to be asked.
        return array
    return namespace(array).where(namespace(array).isnan(array), 0.0, array)


def kth_largest(array: Array, k: int) -> Array:
    """Return a column of each row's `k`-th largest entry."""
    if array_api_compat.is_torch_array(array):  # Several times faster than sorting.
        return array.topk(k, sorted=False).values.amin(dim=1, keepdim=True)
    if on_host(array):
        return np.partition(array, -k, axis=1)[:, -k, None]
    return namespace(array).sort(array, axis=1, stable=False)[:, -k, None]


def row_dots(left: Array, right: Array) -> Array:
    """Return the dot product of each pair of rows."""
    if on_host(left):
        return np.vecdot(left, right)
    return namespace(left).sum(left * right, axis=-1)


def squared_row_norms(array: Array) -> Array:
    """Return each row's sum of squares, in double precision."""
    if isinstance(array, SparseBlock):
        return array.squared_norms()
    return row_dots(wide := as_float64(array), wide)


def squared_norm(array: Array) -> Array:
    """Return the sum of squares, adding the rows' sums in double precision."""
    if on_host(array) and array.shape[-1] < _LONG_ROW and array.flags.c_contiguous:
        # NumPy pays for each row, so short ones are joined.
        flat, n_left = array.ravel(), array.size % _LONG_ROW
        rest, joined = flat[:n_left], flat[n_left:].reshape(-1, _LONG_ROW)
        return np.vecdot(joined, joined).sum(dtype=np.float64) + rest @ rest
    return namespace(array).sum(as_float64(row_dots(array, array)))


def unit_rows(array: Array) -> Array:
    """Scale each row to unit norm; rows of zeros stay as they are."""
    xp = namespace(array)
    if on_host(array):
        norms = np.sqrt(row_dots(array, array))
    else:
        norms = xp.linalg.vector_norm(array, axis=-1)
    return (
        array / at_least(norms, float(xp.finfo(array.dtype).smallest_normal))[:, None]
    )


def spans(start: int, stop: int, size: int) -> list[slice]:
    """Cut a range into slices of `size`; the last may be shorter."""
    return [slice(i, min(i + size, stop)) for i in range(start, stop, size)]


def transposed(matrix: np.ndarray) -> np.ndarray:
    """Return the transpose in C order. Copying in strips keeps the reads in cache."""
    out = np.empty(matrix.shape[::-1], matrix.dtype)
    for strip in spans(0, len(matrix), _STRIP_ROWS):
        out[:, strip] = matrix[strip].T
    return out


def stack_rows(blocks: list[Array]) -> Array:
    """Join blocks of rows, dense or sparse."""
    if any(map(sparse.issparse, blocks)):
        return sparse.vstack(list(map(to_csr, blocks)), format="csr")
    return namespace(blocks[0]).concat(blocks)


def eigh(symmetric: Array) -> tuple[Array, Array]:
    """Return rising eigenvalues, and eigenvectors in columns."""
    if on_host(symmetric):  # NumPy's works in float64, whatever it is given.
        return linalg.eigh(symmetric, driver="evd", check_finite=False)
    return namespace(symmetric).linalg.eigh(symmetric)


def inverse(matrix: Array) -> Array:
    """Return the inverse of a matrix that is well conditioned."""
    if on_host(matrix):  # As for `eigh`.
        return linalg.inv(matrix, check_finite=False)
    if array_api_compat.is_torch_array(matrix):  # `inv` waits, to check for errors.
        return sys.modules["torch"].linalg.inv_ex(matrix).inverse
    return namespace(matrix).linalg.inv(matrix)


def take_rows(array: Array, indices: Array) -> Array:
    """Return the rows at non-negative `indices`, which live beside the array."""
    # `take` would copy a strided NumPy array whole, and costs PyTorch extra calls.
    if on_host(array) or array_api_compat.is_torch_array(array):
        return array[indices]
    return namespace(array).take(array, indices, axis=0)
