"""Estimate the noise in groups of similar patches, by Wiener's filter.

A group's noisy patches are the rows of `Y`, and a pilot estimate of them the rows of
`X`, each less its mean row. With `N` the expected value of the same product of noise
alone, the noise in `Y` is estimated by mixing either

- each patch's values: ``Y (XᵀX + N)⁻¹ N`` (Lebrun, Buades and Morel 2013), or
- the patches: ``N (XXᵀ + N)⁻¹ Y`` (Herbreteau and Kervrann 2022).
"""

import numpy as np

from skufldl._core.kernels.jit import kernel
from skufldl._core.kernels.simd import (
    SINGLES,
    aligned_zeros,
    filled,
    load,
    padded,
    store,
)
from skufldl._core.kernels.step import step
from skufldl._core.restoration.patches import Runs, add_patch, read_patch

# This share of the trace outweighs float32's rounding, so that no pivot is negative.
_RIDGE = 1e-6


@step
def _read_centred(
    values: np.ndarray,
    starts: np.ndarray,
    runs: Runs,
    shares: np.ndarray,
    patches: np.ndarray,
) -> None:
    """Copy a group, less its mean. `shares` is 1 / its size, padded with zeros."""
    n_values = len(runs.offsets) * runs.length
    for row, start in enumerate(starts):
        read_patch(values, start, runs, patches, row)
    for i in range(0, n_values, SINGLES):
        places, total = (
            range(i, len(starts) * n_values, n_values),
            filled(np.float32(0)),
        )
        for place in places:
            total += load(patches, place)
        mean = total * load(shares, i)
        for place in places:
            store(patches, place, load(patches, place) - mean)


@step
def _add_noise(gram: np.ndarray, noise: np.ndarray, total: np.ndarray) -> None:
    """Add a flat Gram matrix to the noise. The padding of `total` gets any values."""
    n, trace = len(total), np.float32(0)
    for row in range(n):
        trace += gram[row * n + row] + noise[row * n + row]
    for row in range(n):
        for i in range(0, n, SINGLES):
            store(total, (row, i), load(gram, row * n + i) + load(noise, row * n + i))
        total[row, row] += _RIDGE * trace


@step
def _eliminate_within(matrix: np.ndarray, first: int, end: int) -> None:
    """Do the steps of `_invert` for a few pivots, in their own rows alone."""
    for pivot in range(first, end):
        reciprocal, matrix[pivot, pivot] = np.float32(1) / matrix[pivot, pivot], 1
        for i in range(0, matrix.shape[1], SINGLES):
            store(matrix, (pivot, i), load(matrix, (pivot, i)) * reciprocal)
        for row in range(first, end):
            if row != pivot:
                factor, matrix[row, pivot] = matrix[row, pivot], 0
                for i in range(0, matrix.shape[1], SINGLES):
                    change = load(matrix, (pivot, i)) * factor
                    store(matrix, (row, i), load(matrix, (row, i)) - change)


@step
def _invert(matrix: np.ndarray, n: int, factors: np.ndarray) -> None:
    """Invert a positive n x n matrix in place, by Gauss-Jordan, four pivots at a time.

    The matrix is padded with rows of zeros. This runs inside the loop over groups,
    where a call to LAPACK would allocate.
    """
    for first in range(0, n, 4):
        _eliminate_within(matrix, first, min(first + 4, n))
        for row in range(n):
            if not first <= row < first + 4:
                for j in range(4):
                    factors[row, j], matrix[row, first + j] = matrix[row, first + j], 0
        for row in range(n):
            if not first <= row < first + 4:
                a, b, c, d = (
                    factors[row, 0],
                    factors[row, 1],
                    factors[row, 2],
                    factors[row, 3],
                )
                for i in range(0, matrix.shape[1], SINGLES):
                    change = (
                        load(matrix, (first, i)) * a + load(matrix, (first + 1, i)) * b
                    )
                    change += (
                        load(matrix, (first + 2, i)) * c
                        + load(matrix, (first + 3, i)) * d
                    )
                    store(matrix, (row, i), load(matrix, (row, i)) - change)


@kernel
def add_noise_estimates(
    sums: np.ndarray,
    noisy: np.ndarray,
    pilot: np.ndarray,
    groups: np.ndarray,
    runs: Runs,
    noise: np.ndarray,
    mixes_patches: bool,
) -> None:
    """Add each patch's noise to `sums`. `noise` is `N`, with rows of zeros below.

    They must fill it to `padded` rows, and leave a vector to spare.
    """
    size, n, n_values = groups.shape[1], noise.shape[1], len(runs.offsets) * runs.length
    flats = aligned_zeros(3, padded(max(size * n_values, n * n)) + SINGLES, np.float32)
    X = estimates = flats[0, : size * n_values].reshape(size, n_values)
    Y = flats[1, : size * n_values].reshape(size, n_values)
    gram = gain = flats[2, : n * n].reshape(n, n)
    square = aligned_zeros(padded(n), padded(n), np.float32)
    inverse, factors = square[:n], np.empty((n, 4), np.float32)
    shares = np.zeros(padded(n_values), np.float32)
    shares[:n_values] = 1 / size
    flat_noise, tall_noise = noise.ravel(), noise[: padded(n)]
    for starts in groups:
        _read_centred(pilot, starts, runs, shares, flats[0])
        _read_centred(noisy, starts, runs, shares, flats[1])
        if mixes_patches:
            np.dot(X, X.T, gram)
        else:
            np.dot(X.T, X, gram)
        _add_noise(flats[2], flat_noise, inverse)
        _invert(square, n, factors)
        np.dot(inverse, tall_noise, gain)
        if mixes_patches:
            np.dot(gain, Y, estimates)
        else:
            np.dot(Y, gain, estimates)
        mean_gain = np.trace(gain) / n
        for row, start in enumerate(starts):
            # A patch counts by the inverse of the noise that it and the mean keep.
            kept = max(0, 1 - (gain[row, row] if mixes_patches else mean_gain))
            add_patch(sums, start, runs, flats[0], row, 1 / (kept + 1 / size))
