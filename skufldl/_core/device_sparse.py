"""Sparse codes on a device: PyTorch's COO tensors and CuPy's CSR matrices.

The Array API has no sparse arrays, so each library is spoken to in its own words.
"""

import math
import sys
from collections.abc import Iterable
from importlib import import_module
from typing import Any

from array_api_compat import is_cupy_array, is_torch_array

from skufldl._core.arrays import Array


def has_sparse_format(dense: Array) -> bool:
    """Tell whether `stack_sparsely` takes arrays of this library."""
    return is_torch_array(dense) or is_cupy_array(dense)


def is_sparse_on_device(array: Any) -> bool:
    """Tell whether the array is of a kind that `stack_sparsely` returns."""
    if is_torch_array(array):
        return bool(array.is_sparse)
    cupy_sparse = sys.modules.get("cupyx.scipy.sparse")
    return cupy_sparse is not None and isinstance(array, cupy_sparse.csr_matrix)


def stack_sparsely(blocks: Iterable[Array]) -> Array:
    """Join dense blocks of rows into a sparse matrix, holding one at a time."""
    parts = [
        block.to_sparse() if is_torch_array(block) else _cupy().csr_matrix(block)
        for block in blocks
    ]
    if is_torch_array(parts[0]):
        return sys.modules["torch"].cat(parts).coalesce()
    return _cupy().vstack(parts, format="csr")


def stored_values(array: Array) -> Array:
    """Return the non-zeros as a dense vector."""
    return array.coalesce().values() if is_torch_array(array) else array.data


def with_leading_axes(array: Array, leading: tuple[int, ...]) -> Array:
    """Reshape all the axes but the last."""
    if not is_torch_array(array):
        raise ValueError(
            "CuPy's sparse matrices have two axes, so sparse_output needs a row for "
            "each token; pass X.reshape(-1, X.shape[-1])."
        )
    torch, array = sys.modules["torch"], array.coalesce()
    *places, columns = array.indices()
    rows = sum(
        place * math.prod(array.shape[axis + 1 : -1])
        for axis, place in enumerate(places)
    )
    return torch.sparse_coo_tensor(
        torch.stack([*torch.unravel_index(rows, leading), columns]),
        array.values(),
        (*leading, array.shape[-1]),
        check_invariants=False,
        is_coalesced=True,
    )


def _cupy() -> Any:
    return import_module("cupyx.scipy.sparse")
