"""Codes that keep each row's largest activations.

On the host they are stored sparsely, so that products touch only what is kept. A GPU
is better served by dense products, so there they are a masked matrix.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from skufldl._core.arrays import Array, at_least, kth_largest, namespace, on_host
from skufldl._core.kernels.jit import kernel
from skufldl._core.kernels.sparse_products import dots_where_active
from skufldl._core.kernels.step import step

# Bisection goes on this long only among tied peaks.
_MAX_HALVINGS = 40


@step
def _find_cutoff(peaks: np.ndarray, count: int) -> float:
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

    Entry j belongs to lane ``j % n_lanes``. Only lanes with high peaks are searched.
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
        cutoff = _find_cutoff(peaks, count)
        # Writing always, and moving on only sometimes, avoids unpredictable branches.
        n_high = n_above = 0
        for j in range(n_lanes):
            lanes[n_high] = j
            n_high += peaks[j] > cutoff
        for lane in range(n_high):
            for j in range(lanes[lane], k, n_lanes):
                above[n_above], sizes[n_above] = j, activations[row, j] + bias[j]
                n_above += sizes[n_above] > cutoff
        while n_above > count:
            least = 0
            for i in range(1, n_above):
                least = i if sizes[i] <= sizes[least] else least
            n_above -= 1
            above[least], sizes[least] = above[n_above], sizes[n_above]
        for i in range(n_above):
            atoms[row, i], values[row, i] = above[i], sizes[i]


@dataclass(frozen=True)
class RowTopK:
    """Keeps the `count` largest positive activations of each row."""

    count: int

    def select(self, activations: Array, bias: Array) -> Array:
        """Return the codes of ``activations + bias``; the first may be overwritten."""
        if not on_host(activations):
            activations += bias
            kept = activations >= at_least(kth_largest(activations, self.count), 0.0)
            return namespace(activations).where(kept, activations, 0.0)
        shape = len(activations), self.count
        atoms, values = np.zeros(shape, np.int32), np.zeros(shape, activations.dtype)
        _select(activations, np.array(bias), atoms, values)
        starts = np.arange(0, atoms.size + 1, self.count, dtype=np.int32)
        parts = values.ravel(), atoms.ravel(), starts
        codes = sparse.csr_array(parts, activations.shape)
        codes.eliminate_zeros()
        return codes

    def backpropagate(self, codes: Array, by_output: Array, decoder: Array) -> Array:
        """Carry a gradient in the decoder's output back to the activations."""
        return dots_where_active(codes, by_output, decoder)


def firing_counts(codes: Array) -> Array:
    """Return how many rows use each latent."""
    if sparse.issparse(codes):
        return np.bincount(codes.indices, minlength=codes.shape[1])
    return namespace(codes).count_nonzero(codes, axis=0)
