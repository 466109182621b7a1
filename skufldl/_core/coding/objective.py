"""The coders' objective, ``|x - s D|**2 / 2`` plus penalties, and its gradients."""

from collections.abc import Callable
from typing import Any

import numpy as np

from skufldl._core.arrays import (
    Array,
    cast,
    namespace,
    row_dots,
    squared_norm,
    squared_row_norms,
    stack_rows,
    to_csr,
    to_dense,
    zero_missing,
)
from skufldl._core.coding.penalties import GroupL2, Penalty
from skufldl._core.coding.solvers import Encode
from skufldl._core.data.rows import Rows, Sums
from skufldl._core.kernels.sparse_products import sum_products, times
from skufldl._core.kernels.sparse_residuals import (
    errors_and_correlations,
    gram_of,
    weighted_sums,
)
from skufldl._core.objective import Objective
from skufldl._core.sparse_block import SparseBlock

# Coding is slow for its width, so even a mini-batch is worth sharing among threads.
CODING_BLOCK_ROWS = 256


def residuals_of(X: Array, codes: Array, dictionary: Array) -> Array:
    """Return what the codes leave of `X`, and zero where it is NaN."""
    return zero_missing(X - times(codes, dictionary))


def encode_rows(rows: Rows, encode: Encode, k: int, sparse_output: bool) -> Array:
    """Return the `k` codes of every row, as one dense or CSR array."""
    if not sparse_output:
        return rows.stack(encode, k, CODING_BLOCK_ROWS)
    blocks = list(rows.map(lambda X: to_csr(encode(X)), k, CODING_BLOCK_ROWS))
    return stack_rows(blocks) if len(blocks) > 1 else blocks[0]


def row_errors(rows: Rows, dictionary: Array) -> Callable[[Array, Array], Array]:
    """Return the function that gives squared errors, from a block and its codes."""
    gram = gram_of(dictionary, rows.workers) if rows.keeps_sparse else None

    def errors(X: Array, codes: Array) -> Array:
        X, codes = cast(X, dictionary.dtype), cast(codes, dictionary.dtype)
        if gram is not None:
            return errors_and_correlations(X, codes, dictionary, gram)[0]
        return squared_row_norms(residuals_of(X, codes, dictionary))

    return errors


def mean_terms(
    error: Any, penalty: Any, n_rows: int, dictionary: Array, weight_decay: float
) -> Objective:
    """Return the objective, from the squared error and the penalty of all the rows."""
    decay = weight_decay and weight_decay / 2 * squared_norm(dictionary)
    return Objective.of(error / (2 * n_rows), penalty / n_rows, decay)


def coding_objective(
    rows: Rows,
    encode: Encode,
    dictionary: Array,
    penalty: Penalty,
    weight_decay: float,
) -> Objective:
    """Return the objective's terms, for the codes that `encode` gives."""
    rows = rows.sparsely(penalty.takes_sparse_rows)
    errors = row_errors(rows, dictionary)

    def sums(X: Array) -> Sums:
        codes = cast(encode(X), dictionary.dtype)
        return namespace(X).sum(errors(X, codes)), penalty.total(codes)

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
    xp, batch = namespace(dictionary), batch.sparsely(penalty.takes_sparse_rows)
    if batch.keeps_sparse:
        return _sparse_statistics(batch, encode, dictionary, penalty)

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


def _sparse_statistics(
    batch: Rows, encode: Encode, dictionary: np.ndarray, penalty: Penalty
) -> Sums:
    coded = batch.map(lambda X: (X, encode(X)), len(dictionary), CODING_BLOCK_ROWS)
    blocks, code_blocks = zip(*coded, strict=True)
    X, codes = SparseBlock.stacked(blocks), stack_rows(list(code_blocks))
    code_gram = codes.T @ codes.toarray()
    correlations = weighted_sums(codes, X, batch.workers, (code_gram, dictionary))
    # |X|**2 = |R|**2 + 2 <S'R, D> + <S'S, D D'>
    explained = np.vdot(code_gram, gram_of(dictionary, batch.workers))
    explained += 2 * row_dots(correlations, dictionary).sum()
    error = max(X.squared_norms().sum() - explained, 0.0)
    usage = code_gram.diagonal().copy()
    return error, penalty.total(codes), usage, correlations, code_gram
