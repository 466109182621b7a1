"""Formulas that PyTorch works out in one call, and other libraries in several.

On a GPU each call costs microseconds to launch, and a pass over its arrays.
"""

import sys

import numpy as np
from array_api_compat import is_torch_array

from skufldl._core.arrays import Array, at_least, at_most, namespace, on_host, take_rows


def plus_scaled(base: Array, factor: float, values: Array) -> Array:
    """Return ``base + factor * values``."""
    if is_torch_array(base):
        return base.add(values, alpha=factor)
    return base + factor * values


def plus_times(base: Array, factor: float, left: Array, right: Array) -> Array:
    """Return ``base + factor * left * right``."""
    if is_torch_array(base):
        return base.addcmul(left, right, value=factor)
    return base + factor * left * right


def plus_ratio(base: Array, numerator: Array, denominator: Array) -> Array:
    """Return ``base + numerator / denominator``."""
    if is_torch_array(base):
        return base.addcdiv(numerator, denominator)
    return base + numerator / denominator


def reflect(point: Array, centre: Array) -> Array:
    """Return ``2 * centre - point``."""
    return point.lerp(centre, 2.0) if is_torch_array(point) else 2 * centre - point


def minus_product(base: Array, left: Array, right: Array) -> Array:
    """Return ``base - left @ right``."""
    if is_torch_array(base):
        return base.addmm(left, right, alpha=-1)
    product = left @ right
    return np.subtract(base, product, out=product) if on_host(base) else base - product


def shrink(values: Array, amount: float) -> Array:
    """Move each entry towards zero by `amount`, but not past it."""
    if is_torch_array(values):
        return sys.modules["torch"].nn.functional.softshrink(values, amount)
    return values - at_most(at_least(values, -amount), amount)


def rows_at(table: Array, numbers: Array) -> Array:
    """Return a row of `table` for each entry of a matrix of row numbers."""
    xp = namespace(table)
    rows = take_rows(table, xp.reshape(numbers, (-1,)))
    return xp.reshape(rows, (*numbers.shape, table.shape[1]))


def weighted_row_sums(table: Array, numbers: Array, weights: Array) -> Array:
    """Return ``sum_j weights[i, j] * table[numbers[i, j]]`` in each row ``i``."""
    if is_torch_array(table):
        return sys.modules["torch"].nn.functional.embedding_bag(
            numbers, table.contiguous(), mode="sum", per_sample_weights=weights
        )
    return namespace(table).sum(rows_at(table, numbers) * weights[:, :, None], axis=1)
