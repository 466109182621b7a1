"""Approximate lasso codes by greedy coordinate descent, in single precision.

Atoms have unit norm, and their number is padded to whole vectors.
"""

import numpy as np

from skufldl._core.kernels.jit import kernel
from skufldl._core.kernels.simd import (
    SINGLES,
    Vector,
    aligned_zeros,
    bits_to_number,
    filled,
    four_peaks,
    larger,
    load,
    number_of,
    numbered,
    store,
    total,
)
from skufldl._core.kernels.step import step

_ZERO, _FAR = np.float32(0), np.float32(1e30)
# Learning loses nothing while no coefficient is off by more than this share of alpha.
_TOLERANCE = 0.1
# With no penalty, tolerances follow this share of a row's mean absolute
# correlation instead. Tuned for time on non-negative factorisations of images and text.
UNPENALISED_SCALE = 0.02
# The rows of a row's working state.
CORRELATIONS, LOWEST, HIGHEST, CODE = range(4)


@step
def typical_threshold(alphas: np.ndarray, inverse_norms: np.ndarray) -> float:
    """Return the geometric mean of the thresholds, which no odd atom can sway."""
    logs, count = 0.0, 0
    for j in range(len(alphas)):
        if alphas[j] > 0 and inverse_norms[j] > 0:
            logs += np.log(alphas[j] * inverse_norms[j])
            count += 1
    return np.exp(logs / count) if count else 0.0


@step
def _scan(
    gram: np.ndarray, state: np.ndarray, atoms: tuple, moves: tuple, low_bits: int
) -> Vector:
    """Apply some moves; return each lane's worst violation, `numbered`."""
    worst = numbered(filled(-_FAR), 0, low_bits)
    for j in range(0, len(gram), SINGLES):
        correlation = load(state, (CORRELATIONS, j))
        for i in range(len(moves)):
            correlation -= moves[i] * load(gram, (atoms[i], j))
        store(state, (CORRELATIONS, j), correlation)
        high, low = load(state, (HIGHEST, j)), load(state, (LOWEST, j))
        worst = larger(
            numbered(larger(correlation - high, low - correlation), j, low_bits), worst
        )
    return worst


@step
def _descending(a: float, b: float, c: float, d: float) -> tuple:
    a, b, c, d = max(a, b), min(a, b), max(c, d), min(c, d)
    a, b, c, d = max(a, c), max(b, d), min(a, c), min(b, d)
    return a, max(b, c), min(b, c), d


@step
def _move(
    state: np.ndarray, atom: np.uint32, correlation: float, low: float, high: float
) -> np.float32:
    """Make one coefficient optimal; return its move."""
    target = state[CODE, atom] + correlation
    left = min(max(target, low), high)
    state[CODE, atom] = target - left
    state[LOWEST, atom] = high if target > high else low
    state[HIGHEST, atom] = low if target < low else high
    return np.float32(correlation - left)


@step
def descend(
    gram: np.ndarray,
    thresholds: np.ndarray,
    positive: bool,
    tolerance: float,
    state: np.ndarray,
    moved: np.ndarray,
) -> int:
    """Move the worst coefficients of a zero code until none is off by `tolerance`.

    ``state[CORRELATIONS]`` starts as the row's own. The result is ``state[CODE]``,
    whose atoms are put in `moved` and counted. The work is capped at two moves an
    atom, after which exact methods are cheaper.
    """
    # A code is optimal if each correlation is in bounds, which meet for an atom in use.
    below = -_FAR if positive else _ZERO
    for j in range(0, len(gram), SINGLES):
        store(state, (HIGHEST, j), load(thresholds, j))
        store(state, (LOWEST, j), below - load(thresholds, j))
        store(state, (CODE, j), filled(_ZERO))
    zero, n, low_bits = np.uint32(0), 0, bits_to_number(len(gram))
    atoms, moves = (zero, zero, zero, zero), (_ZERO, _ZERO, _ZERO, _ZERO)
    for _ in range(2 * len(gram) // len(moves)):
        peaks = _descending(*four_peaks(_scan(gram, state, atoms, moves, low_bits)))
        if peaks[0] <= tolerance:
            break
        # A scan is costly, so it serves four moves. Each allows for those before it.
        moves = _ZERO, _ZERO, _ZERO, _ZERO
        for place in range(len(moves)):
            atom = number_of(peaks[place], low_bits)
            correlation, high = state[CORRELATIONS, atom], thresholds[atom]
            for i in range(len(moves) - 1):
                correlation -= moves[i] * gram[atoms[i], atom]
            was_zero = state[CODE, atom] == 0
            move = _move(state, atom, correlation, below - high, high)
            atoms = atom, atoms[0], atoms[1], atoms[2]
            moves = move, moves[0], moves[1], moves[2]
            moved[np.uint64(n)] = atom
            n += was_zero & (move != 0)
    return n


@kernel
def greedy_codes(
    gram: np.ndarray,
    correlations: np.ndarray,
    inverse_norms: np.ndarray,
    alphas: np.ndarray,
    positive: bool,
    codes: tuple[np.ndarray, np.ndarray, np.ndarray],
) -> None:
    """Write each row's approximate code to the three arrays of a CSR matrix."""
    k, (values, atoms, starts), count = len(gram), codes, 0
    state, moved = aligned_zeros(4, k, np.float32), np.empty(2 * k + 1, np.uint32)
    thresholds = np.empty(k, np.float32)
    for j in range(k):
        # Padding would tie with an atom that just moved, and rounding would choose.
        thresholds[j] = (
            min(alphas[j] * inverse_norms[j], _FAR) if inverse_norms[j] else _FAR
        )
    typical = typical_threshold(alphas, inverse_norms)
    for row in range(len(correlations)):
        sizes = filled(_ZERO)
        for j in range(0, k, SINGLES):
            store(state, (CORRELATIONS, j), load(correlations, (row, j)))
            sizes += abs(load(correlations, (row, j)))
        tolerance = _TOLERANCE * (typical or UNPENALISED_SCALE * total(sizes) / k)
        n = descend(gram, thresholds, positive, tolerance, state, moved)
        for atom in moved[:n]:
            if state[CODE, atom] != 0:
                values[count] = state[CODE, atom] * inverse_norms[atom]
                atoms[count], count = atom, count + 1
                state[CODE, atom] = 0  # It may be listed twice.
        starts[row + 1] = count
