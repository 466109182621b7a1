"""Codes that keep each row's largest activations, and products with them.

On the host they are stored sparsely, and every product touches only what is kept. A
GPU is better served by dense products, so there they are a masked matrix.
"""

import numpy as np
from scipy import sparse

from skufldl._core.arrays import Array, at_least, kth_largest, namespace, on_host
from skufldl._core.compiled import kernel
from skufldl._core.threads import Workers

_ONE_THREAD, _ROWS_PER_TASK = Workers(), 512


@kernel
def _select(
    activations: np.ndarray, bias: np.ndarray, atoms: np.ndarray, values: np.ndarray
) -> None:
    """Fill each row of `atoms` and `values` with its largest positive activations."""
    (n, k), count = activations.shape, atoms.shape[1]
    n_lanes = min(k, 2 * count + 32)
    peaks, above = np.empty(n_lanes, activations.dtype), np.empty(k, np.int32)
    for row in range(n):
        z = activations[row]
        for j in range(k):
            z[j] += bias[j]
        # `count` lanes reach the `count`-th highest peak, so nothing lower is needed.
        peaks[:] = 0
        for start in range(0, k, n_lanes):
            run = z[start : start + n_lanes]
            for j in range(len(run)):
                peaks[j] = max(peaks[j], run[j])
        bar = z.dtype.type(0)
        for peak in peaks:
            n_reaching = 0
            for j in range(n_lanes):
                n_reaching += peaks[j] >= peak
            if n_reaching >= count:
                bar = max(bar, peak)
        n_above = 0
        for j in range(k):
            if z[j] >= bar and z[j] > 0:
                above[n_above] = j
                n_above += 1
        while n_above > count:
            least = 0
            for i in range(1, n_above):
                if z[above[i]] <= z[above[least]]:
                    least = i
            n_above -= 1
            above[least] = above[n_above]
        for i in range(n_above):
            atoms[row, i], values[row, i] = above[i], z[above[i]]


@kernel
def _combine(
    starts: np.ndarray,
    chosen: np.ndarray,
    weights: np.ndarray,
    table: np.ndarray,
    out: np.ndarray,
) -> None:
    """Put a CSR matrix times `table` in `out`, with wider vectors than SciPy's."""
    for row in range(len(out)):
        out[row].fill(0)
        for i in range(starts[row], starts[row + 1]):
            source, weight = chosen[i], weights[i]
            for j in range(out.shape[1]):
                out[row, j] += weight * table[source, j]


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


def top_codes(activations: Array, bias: Array, count: int) -> Array:
    """Keep the `count` largest positive entries of each row of ``activations + bias``.

    `activations` is overwritten. On the host the result is a CSR array.
    """
    if not on_host(activations):
        activations += bias
        kept = activations >= at_least(kth_largest(activations, count), 0.0)
        return namespace(activations).where(kept, activations, 0.0)
    n = len(activations)
    atoms, values = (
        np.zeros((n, count), np.int32),
        np.zeros((n, count), activations.dtype),
    )
    _select(activations, np.array(bias), atoms, values)
    starts = np.arange(0, n * count + 1, count, dtype=np.int32)
    codes = sparse.csr_array((values.ravel(), atoms.ravel(), starts), activations.shape)
    codes.eliminate_zeros()
    return codes


def times(codes: Array, table: Array, workers: Workers = _ONE_THREAD) -> Array:
    """Return ``codes @ table``."""
    if not sparse.issparse(codes):
        return codes @ table
    out = np.empty((codes.shape[0], table.shape[1]), table.dtype)

    def fill(start: int) -> None:
        stop = start + _ROWS_PER_TASK
        starts = codes.indptr[start : stop + 1]
        _combine(starts, codes.indices, codes.data, table, out[start:stop])

    list(workers.map(fill, range(0, len(out), _ROWS_PER_TASK)))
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
    if sparse.issparse(blocks[0]):
        return sparse.vstack(blocks, format="csr").T.tocsr()
    return (namespace(blocks[0]).concat(blocks) if len(blocks) > 1 else blocks[0]).T


def firing_counts(codes: Array) -> Array:
    """Return how many rows use each latent."""
    if sparse.issparse(codes):
        return np.bincount(codes.indices, minlength=codes.shape[1])
    return namespace(codes).count_nonzero(codes, axis=0)
