"""Codes that keep each row's largest activations.

On the host they are stored sparsely, so that products touch only what is kept. A GPU
is better served by dense products, so there they are a masked matrix.
"""

import numpy as np
from scipy import sparse

from skufldl._core.arrays import Array, at_least, kth_largest, namespace, on_host
from skufldl._core.compiled import kernel, step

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


def firing_counts(codes: Array) -> Array:
    """Return how many rows use each latent."""
    if sparse.issparse(codes):
        return np.bincount(codes.indices, minlength=codes.shape[1])
    return namespace(codes).count_nonzero(codes, axis=0)
