"""Products with codes, which are CSR arrays on the host and dense on a device."""

import math
from itertools import pairwise

import numpy as np
from scipy import sparse

from skufldl._core.arrays import Array, namespace, stack_rows, to_dense
from skufldl._core.data.rows import add_up
from skufldl._core.data.threads import ONE_THREAD, Workers
from skufldl._core.kernels.jit import kernel
from skufldl._core.kernels.simd import filled, lanes_in, load, store

# Enough work to repay a task's Python, and a few tasks in each mini-batch.
_ROWS_PER_TASK = 512
# Fewer multiplications than this take less time than waking a thread.
_WORK_PER_TASK = 2**20
# BLAS on a dense copy is faster above this share of non-zeros.
_MAX_DENSITY = 0.25


@kernel
def _combine(
    starts: np.ndarray,
    chosen: np.ndarray,
    weights: np.ndarray,
    table: np.ndarray,
    out: np.ndarray,
) -> None:
    """Put a CSR matrix times `table` in `out`, which is at least a vector wide.

    A band of four vectors stays in registers, and the table's band in cache.
    """
    lanes = lanes_in(out)
    last = out.shape[1] - lanes  # Vectors past the end overlap the ones before.
    for band in range(0, out.shape[1], 4 * lanes):
        p, q = min(band, last), min(band + lanes, last)
        r, s = min(band + 2 * lanes, last), min(band + 3 * lanes, last)
        for row in range(len(out)):
            a = b = c = d = filled(out.dtype.type(0))
            for i in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
                source, weight = chosen[i], weights[i]
                a += weight * load(table, (source, p))
                b += weight * load(table, (source, q))
                c += weight * load(table, (source, r))
                d += weight * load(table, (source, s))
            for place, sums in ((p, a), (q, b), (r, c), (s, d)):
                store(out, (row, place), sums)


@kernel
def _sampled_dots(
    starts: np.ndarray,
    chosen: np.ndarray,
    rows: np.ndarray,
    table: np.ndarray,
    out: np.ndarray,
) -> None:
    for row in range(len(rows)):
        for i in range(starts[row], starts[row + 1]):
            source, total = chosen[i], out.dtype.type(0)
            for j in range(rows.shape[1]):
                total += rows[row, j] * table[source, j]
            out[i] = total


@kernel
def _add_products(
    starts: np.ndarray,
    chosen: np.ndarray,
    weights: np.ndarray,
    rows: np.ndarray,
    span: tuple[int, int],
    code_gram: np.ndarray,
    correlations: np.ndarray,
) -> None:
    """Add to the products, for the atoms in `span` alone."""
    d, own = rows.shape[1], np.empty(len(code_gram) + 1, np.uint64)
    whole = d - d % lanes_in(rows)
    for row in range(len(rows)):
        first, stop, count = np.uint64(starts[row]), np.uint64(starts[row + 1]), 0
        for i in range(first, stop):
            own[count] = i
            count += (span[0] <= chosen[i]) & (chosen[i] < span[1])
        for i in own[:count]:
            atom, weight = np.uint32(chosen[i]), weights[i]
            for other in range(first, stop):
                code_gram[atom, np.uint32(chosen[other])] += weight * weights[other]
            for j in range(0, whole, lanes_in(rows)):
                sums = load(correlations, (atom, j)) + weight * load(rows, (row, j))
                store(correlations, (atom, j), sums)
            for j in range(whole, d):
                correlations[atom, j] += weight * rows[row, j]


def _is_sparse_enough(codes: Array) -> bool:
    return sparse.issparse(codes) and codes.nnz < _MAX_DENSITY * math.prod(codes.shape)


def _dense_products(block: tuple[Array, Array]) -> tuple[Array, Array]:
    codes = to_dense(block[0])
    return codes.T @ codes, codes.T @ block[1]


def sum_products(
    blocks: list[tuple[Array, Array]], workers: Workers
) -> tuple[Array, Array]:
    """Return ``codes.T @ codes`` and ``codes.T @ rows``, over blocks of the two."""
    codes, rows = blocks[0]
    if not _is_sparse_enough(codes):
        return add_up(workers.map(_dense_products, blocks))
    k = codes.shape[1]
    sums = np.empty((k, k), rows.dtype), np.empty((k, rows.shape[1]), rows.dtype)

    def add(span: tuple[int, int]) -> None:
        sums[0][slice(*span)] = sums[1][slice(*span)] = 0
        for codes, rows in blocks:
            _add_products(codes.indptr, codes.indices, codes.data, rows, span, *sums)

    work = len(blocks) * codes.nnz * rows.shape[1]
    n_parts = min(workers.n_threads, 1 + work // _WORK_PER_TASK)
    edges = [k * i // n_parts for i in range(n_parts + 1)]
    workers.run(add, pairwise(edges))
    return sums


def times(codes: Array, table: Array, workers: Workers = ONE_THREAD) -> Array:
    """Return ``codes @ table``."""
    if not _is_sparse_enough(codes):
        return to_dense(codes) @ table
    if (n_short := lanes_in(table) - table.shape[1]) > 0:
        wider = np.concatenate([table, np.zeros((len(table), n_short), table.dtype)], 1)
        return times(codes, wider, workers)[:, :-n_short].copy()
    table = np.ascontiguousarray(table)
    out = np.empty((codes.shape[0], table.shape[1]), table.dtype)

    def fill(start: int) -> None:
        stop = start + _ROWS_PER_TASK
        starts = codes.indptr[start : stop + 1]
        _combine(starts, codes.indices, codes.data, table, out[start:stop])

    workers.run(fill, range(0, len(out), _ROWS_PER_TASK))
    return out


def dots_where_active(codes: Array, rows: Array, table: Array) -> Array:
    """Return ``rows @ table.T`` where `codes` is not zero, and zero elsewhere."""
    if not sparse.issparse(codes):
        return namespace(codes).where(codes > 0, rows @ table.T, 0.0)
    dots = codes.copy()
    _sampled_dots(codes.indptr, codes.indices, rows, table, dots.data)
    return dots


def by_latent(blocks: tuple[Array, ...]) -> Array:
    """Stack blocks of codes and transpose them, so that each latent has a row."""
    codes = (stack_rows(list(blocks)) if len(blocks) > 1 else blocks[0]).T
    return codes.tocsr() if sparse.issparse(codes) else codes
