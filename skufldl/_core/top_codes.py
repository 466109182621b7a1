"""Codes that keep each row's largest activations, and products with them.

On the host they are stored sparsely, and every product touches only what is kept. A
GPU is better served by dense products, so there they are a masked matrix.
"""

import numpy as np
from scipy import sparse

from skufldl._core.arrays import Array, at_least, kth_largest, namespace, on_host
from skufldl._core.compiled import kernel, step
from skufldl._core.threads import Workers

_ONE_THREAD, _ROWS_PER_TASK = Workers(), 512
_MAX_HALVINGS = 40


@step
def _find_bar(peaks: np.ndarray, count: int) -> float:
    """Return a value that `count` peaks exceed, and not many more; or else 0."""
    low = high = peaks.dtype.type(0)
    for peak in peaks:
        high += peak
    for _ in range(_MAX_HALVINGS):
        middle, n_above = peaks.dtype.type((low + high) / 2), np.int32(0)
        for j in range(len(peaks)):
            n_above = np.int32(n_above + (peaks[j] > middle))
        low, high = (middle, high) if n_above >= count else (low, middle)
        if count <= n_above <= count + count // 8 + 1:
            break
    return low


@kernel
def _select(
    activations: np.ndarray, bias: np.ndarray, atoms: np.ndarray, values: np.ndarray
) -> None:
    """Fill each row of `atoms` and `values` with its largest positive activations.

    A row is dealt out to lanes. Only lanes with high peaks need a closer look.
    """
    (n, k), count = activations.shape, atoms.shape[1]
    n_lanes = min(k, 32 * (count // 4 + 2))
    peaks, lanes = np.empty(n_lanes, activations.dtype), np.empty(n_lanes, np.uint32)
    above, sizes = np.empty(k, np.int32), np.empty(k, activations.dtype)
    for row in range(n):
        peaks.fill(0)
        for start in range(0, k, n_lanes):
            for j in range(min(n_lanes, k - start)):
                unit = np.uint64(start + j)
                peaks[j] = max(peaks[j], activations[row, unit] + bias[unit])
        bar = _find_bar(peaks, count)
        # Writing always, and moving on only sometimes, avoids unforeseeable branches.
        n_high = n_above = 0
        for j in range(n_lanes):
            lanes[n_high] = j
            n_high += peaks[j] > bar
        for lane in range(n_high):
            for j in range(lanes[lane], k, n_lanes):
                above[n_above], sizes[n_above] = j, activations[row, j] + bias[j]
                n_above += sizes[n_above] > bar
        while n_above > count:
            least = 0
            for i in range(1, n_above):
                least = i if sizes[i] <= sizes[least] else least
            n_above -= 1
            above[least], sizes[least] = above[n_above], sizes[n_above]
        for i in range(n_above):
            atoms[row, i], values[row, i] = above[i], sizes[i]


@kernel
def _combine(
    starts: np.ndarray,
    chosen: np.ndarray,
    weights: np.ndarray,
    table: np.ndarray,
    out: np.ndarray,
) -> None:
    """Add a CSR matrix times `table` to `out`, with wider vectors than SciPy's."""
    for row in range(len(out)):
        first, stop = starts[row], starts[row + 1]
        for i in range(first, stop - 3, 4):  # Four at a time saves loads and stores.
            a, b, c, d = chosen[i], chosen[i + 1], chosen[i + 2], chosen[i + 3]
            s, t, u, v = weights[i], weights[i + 1], weights[i + 2], weights[i + 3]
            for j in range(out.shape[1]):
                out[row, j] += (
                    s * table[a, j]
                    + t * table[b, j]
                    + u * table[c, j]
                    + v * table[d, j]
                )
        for i in range(stop - (stop - first) % 4, stop):
            a, s = chosen[i], weights[i]
            for j in range(out.shape[1]):
                out[row, j] += s * table[a, j]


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

    `activations` may be overwritten. On the host the result is a CSR array.
    """
    if not on_host(activations):
        activations += bias
        kept = activations >= at_least(kth_largest(activations, count), 0.0)
        return namespace(activations).where(kept, activations, 0.0)
    n = len(activations)
    atoms = np.zeros((n, count), np.int32)
    values = np.zeros((n, count), activations.dtype)
    _select(activations, np.array(bias), atoms, values)
    starts = np.arange(0, n * count + 1, count, dtype=np.int32)
    codes = sparse.csr_array((values.ravel(), atoms.ravel(), starts), activations.shape)
    codes.eliminate_zeros()
    return codes


def times(codes: Array, table: Array, workers: Workers = _ONE_THREAD) -> Array:
    """Return ``codes @ table``."""
    if not sparse.issparse(codes):
        return codes @ table
    out = np.zeros((codes.shape[0], table.shape[1]), table.dtype)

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
