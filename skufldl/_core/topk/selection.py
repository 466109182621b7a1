"""The rules that choose which activations a code keeps.

On the host they are stored sparsely, so that products touch only what is kept. A GPU
is better served by dense products, so there they are a masked matrix.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from skufldl._core.arrays import Array, at_least, kth_largest, namespace, on_host, zeros
from skufldl._core.kernels.jit import kernel
from skufldl._core.kernels.step import step

# Bisection goes on this long only among tied peaks.
_MAX_HALVINGS = 40
# Entries that share a peak. Few such groups hold two of those that are kept.
_GROUP = 8
# Nested latents start with twice the count, so that rare ones get rows to learn from.
# It falls until the mean latent has fired this often. Tuned on SynthSAEBench's worlds.
_OPENING_FIRINGS = 3000
_TINY = np.finfo(np.float32).smallest_normal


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


def _codes_at(places: np.ndarray, values: np.ndarray, shape: Any) -> sparse.csr_array:
    """Return the matrix that has these values at these rising, flat places."""
    starts = np.searchsorted(places, shape[1] * np.arange(shape[0] + 1))
    parts = values, (places % shape[1]).astype(np.int32), starts.astype(np.int32)
    return sparse.csr_array(parts, shape)


@dataclass(frozen=True)
class Threshold:
    """Keeps the activations above their latent's level, which is not negative."""

    levels: Array

    def select(self, activations: Array, bias: Array) -> Array:
        """Return the codes of ``activations + bias``; the first may be overwritten."""
        activations += bias
        kept = activations > self.levels
        if not on_host(activations):
            return namespace(activations).where(kept, activations, 0.0)
        places = np.flatnonzero(kept)
        return _codes_at(places, activations.take(places), activations.shape)


def level_for(values: Array, n_above: int) -> Array:
    """Return the least level, from 0 up, that at most `n_above` of the values pass."""
    if n_above >= values.shape[0]:
        return zeros(values, 1)
    return at_least(kth_largest(values[None, :], n_above + 1)[0, :], 0.0)


def _places_of_largest(values: np.ndarray, count: int) -> np.ndarray:
    """Return where the positive ones are, among at most `count` largest values."""
    # That many of the groups' peaks bound the level from below, and are few to search.
    groups = values[: len(values) - len(values) % _GROUP].reshape(_GROUP, -1)
    places = np.flatnonzero(values >= max(level_for(groups.max(axis=0), count), _TINY))
    candidates = values[places]
    return places[candidates > level_for(candidates, count)]


@dataclass(frozen=True)
class BatchTopK:
    """Keeps `count` activations a row on average, after Bussmann et al. (2024).

    They are those that pass their latent's handicap by the most, in the whole block.
    """

    count: float
    handicaps: Array

    def select(self, activations: Array, bias: Array) -> Array:
        """Return the codes of ``activations + bias``; the first may be overwritten."""
        xp, n_kept = namespace(activations), round(self.count * activations.shape[0])
        activations += bias - self.handicaps
        leads = xp.reshape(activations, (-1,))
        if not on_host(activations):
            kept = activations > level_for(leads, n_kept)
            return xp.where(kept, activations + self.handicaps, 0.0)
        places = _places_of_largest(leads, n_kept)
        codes = _codes_at(places, leads[places], activations.shape)
        codes.data += self.handicaps[codes.indices]
        return codes


type Selection = RowTopK | BatchTopK | Threshold


@dataclass(frozen=True)
class Sparsity:
    """How many latents a code has, and how they are chosen and trained."""

    count: int
    by_batch: bool = False
    inner_sizes: tuple[int, ...] = ()

    def selection(self, handicaps: Array, surplus: float = 0.0) -> Selection:
        """Return the rule that keeps the count, and this share more."""
        count = min(self.count * (1 + surplus), handicaps.shape[0])
        if self.by_batch:
            return BatchTopK(count, handicaps)
        return RowTopK(round(count))

    def n_opening_steps(self, k: int, batch_size: int, max_iter: int) -> int:
        """Return for how many updates from a fresh start the count should fall."""
        if not self.inner_sizes:
            return 0
        return min(_OPENING_FIRINGS * k // (self.count * batch_size), max_iter // 2)


def firing_counts(codes: Array) -> Array:
    """Return how many rows use each latent."""
    if sparse.issparse(codes):
        return np.bincount(codes.indices, minlength=codes.shape[1])
    return namespace(codes).count_nonzero(codes, axis=0)
