"""Pick the atom that lowers the error most: orthogonal least squares (Chen 1989).

An atom lowers the squared error by its squared correlation with the residual, over its
squared distance from the span of the atoms in use. Atoms have unit norm.
"""

import numpy as np

from skufldl._core.coding.active_set.steps import HUGE, ROUNDING, Row, correlation
from skufldl._core.kernels.simd import (
    SINGLES,
    bits_to_number,
    filled,
    larger,
    load,
    number_of,
    numbered,
    peak,
    store,
)
from skufldl._core.kernels.step import step

# Squared distances below these are mostly rounding, in single and double precision.
_SINGLE_FLOOR, _DOUBLE_FLOOR = np.float32(1e-5), 1e-9
# Single precision gives way at a squared distance, or a gain, as small as these.
_LEAST_DISTANCE, _LEAST_GAIN = 1e-4, 1e-6
# It stops this far short of an error, for double precision to judge.
_ERROR_MARGIN = 1e-5
# The rows of the working state.
REMAINING, _DISTANCES, _SCRATCH = range(3)
_ZERO, _ONE = np.float32(0), np.float32(1)


@step
def _orthogonalise(
    gram: np.ndarray, basis: np.ndarray, n: int, atom: np.uint32
) -> None:
    """Put in ``basis[n]`` the correlations of an atom's part outside the basis."""
    last = len(gram) - SINGLES  # Vectors past the end overlap the ones before.
    for band in range(0, len(gram), 4 * SINGLES):
        p, q = band, min(band + SINGLES, last)
        r, s = min(band + 2 * SINGLES, last), min(band + 3 * SINGLES, last)
        a, b = load(gram, (atom, p)), load(gram, (atom, q))
        c, d = load(gram, (atom, r)), load(gram, (atom, s))
        for i in range(n):
            weight = basis[i, atom]
            a -= weight * load(basis, (i, p))
            b -= weight * load(basis, (i, q))
            c -= weight * load(basis, (i, r))
            d -= weight * load(basis, (i, s))
        for place, vector in ((p, a), (q, b), (r, c), (s, d)):
            store(basis, (n, place), vector)


@step
def _first_at(gains: np.ndarray, best: float, low_bits: int) -> np.uint32:
    """Find the best gain. Numbering the gains themselves would blur near ties."""
    found = filled(-_ONE)
    for j in range(0, len(gains), SINGLES):
        found = larger(numbered(load(gains, j) - best, j, low_bits), found)
    return number_of(peak(found), low_bits)


@step
def guess_atoms(
    gram: np.ndarray,
    count: int,
    to_explain: float,
    state: np.ndarray,
    basis: np.ndarray,
    chosen: np.ndarray,
    coordinates: np.ndarray,
) -> int:
    """List a row's atoms for as long as float32 can tell them; return their number.

    ``state[REMAINING]`` starts as the row's correlations. `basis` gets those of the
    chosen atoms once they are orthonormal, by a pivoted Cholesky factorisation, and
    `coordinates` the row's along them.
    """
    k, gains, best = len(gram), state[_SCRATCH], filled(_ZERO)
    low_bits = bits_to_number(k)
    for j in range(0, k, SINGLES):
        store(state, (_DISTANCES, j), filled(_ONE))
        store(gains, j, load(state, (REMAINING, j)) * load(state, (REMAINING, j)))
        best = larger(load(gains, j), best)
    to_explain *= 1 - _ERROR_MARGIN
    for n in range(count):
        gain = peak(best)
        chosen[n] = atom = _first_at(gains, gain, low_bits)
        distance = state[_DISTANCES, atom]
        if to_explain <= 0 or gain < _LEAST_GAIN or distance < _LEAST_DISTANCE:
            return n
        to_explain -= gain
        scale, best = _ONE / np.sqrt(distance), filled(_ZERO)
        coordinates[n] = coordinate = scale * state[REMAINING, atom]
        if n + 1 == count or to_explain <= 0:
            basis[n, atom] = distance * scale
            return n + 1
        _orthogonalise(gram, basis, n, atom)
        for j in range(0, k, SINGLES):
            direction = scale * load(basis, (n, j))
            remaining = load(state, (REMAINING, j)) - coordinate * direction
            distances = load(state, (_DISTANCES, j)) - direction * direction
            store(basis, (n, j), direction)
            store(state, (REMAINING, j), remaining)
            store(state, (_DISTANCES, j), distances)
            store(gains, j, remaining * remaining / larger(distances, _SINGLE_FLOOR))
            best = larger(load(gains, j), best)
    return count


@step
def back_substitute(
    basis: np.ndarray, chosen: np.ndarray, atoms: np.ndarray, values: np.ndarray
) -> int:
    """Turn the coordinates that `guess_atoms` left in `values` into a code."""
    for i in range(len(chosen) - 1, -1, -1):
        atoms[i], remaining = chosen[i], values[i]
        for j in range(i + 1, len(chosen)):
            remaining -= basis[i, chosen[j]] * values[j]
        values[i] = remaining / basis[i, chosen[i]]
    return len(chosen)


@step
def _subtract(
    gram: np.ndarray, atoms: np.ndarray, weights: np.ndarray, n: int, out: np.ndarray
) -> None:
    for i in range(n):
        weight, source = weights[i], gram[atoms[i]]
        for j in range(len(out)):
            out[j] -= weight * source[j]


@step
def rule_out(state: np.ndarray, atom: int) -> None:
    """Keep `most_useful_atom` from picking this atom again."""
    state[_DISTANCES, atom] = HUGE


@step
def most_useful_atom(
    gram: np.ndarray,
    row: Row,
    root: np.ndarray,
    atoms: np.ndarray,
    values: np.ndarray,
    n: int,
    n_measured: int,
    state: np.ndarray,
) -> int:
    """Return the atom that lowers the error most, in double precision; or else -1.

    `state` holds the distances from the span of the first `n_measured` rows of `root`.
    """
    remaining, distances, direction = (
        state[REMAINING],
        state[_DISTANCES],
        state[_SCRATCH],
    )
    for j in range(len(gram)):
        remaining[j] = correlation(row, j)
        distances[j] = distances[j] if n_measured else 1.0
    for i in range(n_measured, n):
        direction.fill(0)
        _subtract(gram, atoms, root[i], n, direction)
        for j in range(len(gram)):
            distances[j] -= direction[j] ** 2
    _subtract(gram, atoms, values, n, remaining)
    for i in range(n):
        remaining[atoms[i]] = 0
    for j in range(len(gram)):
        size = remaining[j] if row.positive else abs(remaining[j])
        is_usable = (size > ROUNDING) & (distances[j] <= 1)
        remaining[j] = is_usable * size**2 / max(distances[j], _DOUBLE_FLOOR)
    best, gain = -1, 0.0
    for j in range(len(gram)):
        if remaining[j] > gain:
            best, gain = j, remaining[j]
    return best
