"""Approximate lasso codes by greedy coordinate descent, in single precision.

`coupling` is the Gram matrix of unit-norm atoms, with its diagonal set to zero.
"""

import numpy as np

from skufldl._core.compiled import kernel, step


@step
def _shrink(value: np.float32, threshold: np.float32, below: np.float32) -> np.float32:
    return value - min(max(value, below * threshold), threshold)


@step
def descend(
    coupling: np.ndarray,
    pulls: np.ndarray,
    thresholds: np.ndarray,
    positive: bool,
    tolerance: float,
    code: np.ndarray,
) -> None:
    """Move the worst coefficient of a zero code until none would move `tolerance`.

    `pulls` starts as the row's correlations, and is overwritten. The work is capped
    at two moves an atom, after which exact methods are cheaper.
    """
    n_atoms = len(code)
    below = np.float32(-1e20 if positive else -1.0)
    index_bits = np.int32(1)
    while index_bits < n_atoms - 1:
        index_bits = np.int32(2 * index_bits + 1)
    size_bits = np.int32(0x7FFFFFFF & ~index_bits)

    atom, move = np.int32(0), np.float32(0.0)
    for _ in range(2 * n_atoms):
        # Positive floats sort as integers do. With the index in the low bits, the
        # search is a plain maximum, which vectorises.
        largest = np.int32(0)
        for j in range(n_atoms):
            pulls[j] -= move * coupling[atom, j]
            change = np.float32(_shrink(pulls[j], thresholds[j], below) - code[j])
            key = np.int32(np.int32(change.view(np.int32) & size_bits) | np.int32(j))
            largest = max(largest, key)
        atom = largest & index_bits
        best = _shrink(pulls[atom], thresholds[atom], below)
        move = best - code[atom]
        code[atom] = best
        if abs(move) <= tolerance:
            break


@kernel
def greedy_codes(
    coupling: np.ndarray,
    correlations: np.ndarray,
    thresholds: np.ndarray,
    positive: bool,
    tolerance: float,
) -> np.ndarray:
    """Return each row's approximate code. `correlations` is overwritten."""
    codes = np.zeros(correlations.shape, np.float32)
    for row in range(len(codes)):
        descend(
            coupling, correlations[row], thresholds, positive, tolerance, codes[row]
        )
    return codes
