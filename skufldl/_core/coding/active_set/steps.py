"""Add atoms to a row's active set, and drop them, keeping its code optimal.

Atoms have unit norm. A row's state is the first `n` entries of `atoms` (which are
active), `signs` and `values`, and an n-by-n `root` whose ``root' root`` is the
inverse of the active atoms' Gram matrix. Between steps, the values are optimal for
the active atoms with those signs. The steps are Goldfarb and Idnani's (1983).

`root` is zero beyond row and column `n`, so loops may run on to a whole vector. It
is lower triangular until an atom is dropped.
"""

from typing import NamedTuple

import numpy as np

from skufldl._core.kernels.simd import (
    DOUBLES,
    filled,
    holds_anywhere,
    load,
    store,
    total,
)
from skufldl._core.kernels.step import step

# An atom lies in the active span if its squared distance is below this share of its
# squared coordinates there. That keeps the Gram matrix of the active atoms invertible.
_DEPENDENT = 1e-10
# Most atoms are farther than this from the span, and need no closer look.
_CLEARLY_INDEPENDENT = 1e-2
# A guessed atom this close to the span is left for the careful step to add.
_NEARLY_DEPENDENT = 1e-6
# Violations below this share of a row's mean absolute correlation are rounding.
ROUNDING = 1e-11
# Stands in for infinity, which fast maths does not allow.
HUGE = 1e15
_ZERO = np.float64(0)


class Row(NamedTuple):
    """One row's problem, at a scale that single precision can always hold."""

    correlations: np.ndarray  # With the unit atoms, before `gain`.
    inverse_norms: np.ndarray
    gain: float
    alphas: np.ndarray  # One for each atom, before `gain`.
    positive: bool


@step
def correlation(row: Row, atom: int) -> float:
    return row.gain * row.correlations[atom]


@step
def threshold(row: Row, atom: int) -> float:
    return min(row.alphas[atom] * row.inverse_norms[atom] * row.gain, HUGE)


@step
def _solve(
    root: np.ndarray, n: int, is_triangular: bool, right: np.ndarray, out: np.ndarray
) -> float:
    """Put ``root' root right`` in `out`, and return its dot product with `right`."""
    energy = 0.0
    for j in range(0, n, DOUBLES):
        store(out, j, filled(_ZERO))
    for i in range(0, n, 4):
        width = i + 4 if is_triangular else n
        s = t = u = v = filled(_ZERO)
        for j in range(0, width, DOUBLES):
            part = load(right, j)
            s += load(root, (i, j)) * part
            t += load(root, (i + 1, j)) * part
            u += load(root, (i + 2, j)) * part
            v += load(root, (i + 3, j)) * part
        a, b, c, d = total(s), total(t), total(u), total(v)
        for j in range(0, width, DOUBLES):
            first = a * load(root, (i, j)) + b * load(root, (i + 1, j))
            second = c * load(root, (i + 2, j)) + d * load(root, (i + 3, j))
            store(out, j, load(out, j) + first + second)
        energy += a * a + b * b + c * c + d * d
    return energy


@step
def _project(
    gram: np.ndarray,
    root: np.ndarray,
    atoms: np.ndarray,
    n: int,
    is_triangular: bool,
    atom: int,
    scratch: np.ndarray,
    coordinates: np.ndarray,
) -> tuple[float, float]:
    """Express an atom in the active ones.

    Returns its squared distance from them, and the least that is safe to divide by.
    """
    for i in range(n):
        scratch[i] = gram[atom, atoms[i]]
    distance = 1.0 - _solve(root, n, is_triangular, scratch, coordinates)
    squares = filled(_ZERO)
    for j in range(0, n if distance < _CLEARLY_INDEPENDENT else 0, DOUBLES):
        squares += load(coordinates, j) * load(coordinates, j)
    return max(distance, 0.0), _DEPENDENT * (1 + total(squares))


@step
def _extend(root: np.ndarray, n: int, coordinates: np.ndarray, distance: float) -> None:
    inverse = 1.0 / np.sqrt(distance)
    for j in range(0, n, DOUBLES):
        store(root, (n, j), -inverse * load(coordinates, j))
    root[n, n] = inverse


@step
def _drop(
    root: np.ndarray,
    atoms: np.ndarray,
    signs: np.ndarray,
    values: np.ndarray,
    n: int,
    place: int,
    reflector: np.ndarray,
) -> None:
    """Reflect an atom's column of `root` into the last row, and remove both."""
    last, norm = n - 1, 0.0
    for i in range(n):
        norm += root[i, place] ** 2
    norm = np.copysign(np.sqrt(norm), root[last, place])
    pivot = root[last, place] + norm
    for j in range(0, n, DOUBLES):
        part = pivot * load(root, (last, j))
        for i in range(last):
            part += root[i, place] * load(root, (i, j))
        store(reflector, j, part * (1 / (norm * pivot)))
        store(root, (last, j), filled(_ZERO))
    for i in range(last):
        weight = root[i, place]
        for j in range(0, n, DOUBLES):
            store(root, (i, j), load(root, (i, j)) - weight * load(reflector, j))
        root[i, place] = root[i, last]
        root[i, last] = 0.0
    atoms[place], signs[place], values[place] = atoms[last], signs[last], values[last]


@step
def _activate(
    gram: np.ndarray,
    root: np.ndarray,
    atoms: np.ndarray,
    n: int,
    atom: int,
    scratch: np.ndarray,
    coordinates: np.ndarray,
) -> bool:
    """Extend a triangular `root` by an atom, if that is clear of the active span."""
    distance, least = _project(gram, root, atoms, n, True, atom, scratch, coordinates)
    if distance <= max(least, _NEARLY_DEPENDENT):
        return False
    _extend(root, n, coordinates, distance)
    atoms[n] = atom
    return True


@step
def start_from_atoms(
    gram: np.ndarray,
    row: Row,
    chosen: np.ndarray,
    root: np.ndarray,
    atoms: np.ndarray,
    values: np.ndarray,
    scratch: np.ndarray,
) -> int:
    """Activate the `chosen` atoms, with their least-squares values."""
    n = 0
    for atom in chosen:
        n += _activate(gram, root, atoms, n, atom, scratch, values)
    for i in range(n):
        scratch[i] = correlation(row, atoms[i])
    _solve(root, n, True, scratch, values)
    return n


@step
def start_from_guess(
    gram: np.ndarray,
    row: Row,
    guess: np.ndarray,
    guessed: np.ndarray,
    root: np.ndarray,
    atoms: np.ndarray,
    signs: np.ndarray,
    values: np.ndarray,
    scratch: np.ndarray,
) -> int:
    """Activate the `guessed` atoms, less those whose signs do not hold."""
    n = 0
    for atom in guessed:
        if guess[atom] != 0 and n < len(atoms) - 1:
            signs[n] = 1.0 if guess[atom] > 0 else -1.0
            n += _activate(gram, root, atoms, n, atom, scratch, values)
        guess[atom] = 0  # It may be listed twice.
    while True:
        for i in range(n):
            atom = atoms[i]
            scratch[i] = correlation(row, atom) - signs[i] * threshold(row, atom)
        _solve(root, n, False, scratch, values)
        wrong, lowest = -1, 0.0
        for i in range(n):
            if values[i] * signs[i] <= lowest:
                wrong, lowest = i, values[i] * signs[i]
        if wrong < 0:
            return n
        _drop(root, atoms, signs, values, n, wrong, scratch)
        n -= 1


@step
def add_atom(
    gram: np.ndarray,
    root: np.ndarray,
    atoms: np.ndarray,
    signs: np.ndarray,
    values: np.ndarray,
    n: int,
    atom: int,
    sign: float,
    violation: float,
    keep_signs: bool,
    scratch: np.ndarray,
    coordinates: np.ndarray,
) -> tuple[int, bool]:
    """Grow an atom's coefficient until its violation is gone.

    The others shift to stay optimal, and one that reaches zero is dropped. An atom
    inside the active span grows until it displaces one. If it displaces none, its
    violation was rounding. Returns the new `n`, and whether the atom was added.
    """
    size = 0.0
    while True:
        distance, least = _project(
            gram, root, atoms, n, not keep_signs, atom, scratch, coordinates
        )
        length, blocker = violation / max(distance, least), -1
        for first in range(0, n if keep_signs else 0, DOUBLES):
            rates = sign * load(coordinates, first) * load(signs, first)
            if holds_anywhere(length * rates > abs(load(values, first))):
                for i in range(first, first + DOUBLES):
                    rate = sign * coordinates[i] * signs[i]
                    if abs(values[i]) < length * rate:
                        length, blocker = abs(values[i]) / rate, i
        if blocker < 0 and size == 0 and distance <= least:
            return n, False
        for i in range(0, n, DOUBLES):
            store(values, i, load(values, i) - length * sign * load(coordinates, i))
        size += length
        if blocker < 0:
            _extend(root, n, coordinates, max(distance, least))
            atoms[n], signs[n], values[n] = atom, sign, sign * size
            return n + 1, True
        violation -= length * distance
        _drop(root, atoms, signs, values, n, blocker, scratch)
        n -= 1
