"""The coders' objective, ``|x - s D|**2 / 2`` plus penalties, and its gradients."""

from typing import Any

from skufldl._core.arrays import (
    Array,
    cast,
    namespace,
    squared_norm,
    to_dense,
    zero_missing,
)
from skufldl._core.coding.penalties import GroupL2, Penalty
from skufldl._core.coding.solvers import Encode
from skufldl._core.data.rows import Rows, Sums
from skufldl._core.kernels.sparse_products import sum_products, times
from skufldl._core.objective import Objective

# Coding is slow for its width, so even a mini-batch is worth sharing among threads.
CODING_BLOCK_ROWS = 256


def residuals_of(X: Array, codes: Array, dictionary: Array) -> Array:
    """Return what the codes leave of `X`, and zero where it is NaN."""
    return zero_missing(X - times(codes, dictionary))


def mean_terms(
    error: Any, penalty: Any, n_rows: int, dictionary: Array, weight_decay: float
) -> Objective:
    """Return the objective, from the squared error and the penalty of all the rows."""
    decay = weight_decay / 2 * squared_norm(dictionary)
    return Objective.of(error / (2 * n_rows), penalty / n_rows, decay)


def coding_objective(
    rows: Rows,
    encode: Encode,
    dictionary: Array,
    penalty: Penalty,
    weight_decay: float,
) -> Objective:
    """Return the objective's terms, for the codes that `encode` gives."""

    def sums(X: Array) -> Sums:
        codes, X = cast(encode(X), dictionary.dtype), cast(X, dictionary.dtype)
        return squared_norm(residuals_of(X, codes, dictionary)), penalty.total(codes)

    width = dictionary.shape[0] * penalty.entries_per_atom
    error, total = rows.sum(sums, width, CODING_BLOCK_ROWS)
    return mean_terms(error, total, len(rows), dictionary, weight_decay)


def code_cost(
    codes: Array, X: Array, dictionary: Array, penalty: GroupL2
) -> tuple[float, Array]:
    """Return the error plus the penalty, summed over the rows, and its gradient."""
    residuals = residuals_of(X, codes, dictionary)
    value = squared_norm(residuals) / 2 + penalty.total(codes)
    return float(value), penalty.gradient(codes) - residuals @ dictionary.T


def batch_statistics(
    batch: Rows,
    encode: Encode,
    dictionary: Array,
    penalty: Penalty,
    needs_gram: bool,
) -> Sums:
    """Return the squared error, the penalty, and the arrays of `Statistics`."""
    xp = namespace(dictionary)

    def sums(X: Array) -> Sums:
        codes = encode(X)
        residuals = residuals_of(X, codes, dictionary)
        terms = squared_norm(residuals), penalty.total(codes)
        if needs_gram:
            return *terms, [(codes, residuals)]
        codes = to_dense(codes)
        return *terms, xp.sum(codes * codes, axis=0), codes.T @ residuals

    width = dictionary.shape[0] * penalty.entries_per_atom
    totals = batch.sum(sums, width, CODING_BLOCK_ROWS)
    if not needs_gram:
        return totals
    code_gram, correlations = sum_products(totals[2], batch.workers)
    usage = xp.asarray(xp.linalg.diagonal(code_gram), copy=True)
    return *totals[:2], usage, correlations, code_gram
