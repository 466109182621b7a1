"""Refuse a result that cannot fit, before any work is done on it."""

import math
from typing import Any

import numpy as np

from skufldl._core.arrays import Array, beside, on_host, zeros
from skufldl._core.machine import memory_limit


def check_fits_in_memory(
    shape: tuple[int, ...], dtype: Any, remedy: str, what: str = ""
) -> None:
    """Raise if an array of this shape is larger than the memory that we may use."""
    size = math.prod(map(int, shape)) * np.dtype(dtype).itemsize
    if size > memory_limit():
        what = what or f"An array of {' x '.join(f'{n:,}' for n in shape)} values"
        raise ValueError(
            f"{what} would take "
            f"{size / 1e9:,.1f} GB, and this machine or container has "
            f"{memory_limit() / 1e9:,.1f} GB; {remedy}."
        )


def allocate(
    reference: Array, shape: tuple[int, ...], dtype: Any, remedy: str
) -> Array:
    """Return zeros on the device of `reference`. A GPU refuses too much by itself."""
    if on_host(reference):
        check_fits_in_memory(shape, dtype, remedy)
    return zeros(beside(reference, 0, dtype), *shape)
