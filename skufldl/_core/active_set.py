"""Add atoms to a row's active set, and drop them, keeping its code optimal.

Atoms have unit norm. A row's state is the first `n` entries of `atoms` (which are
active), `signs` and `values`, and an n-by-n `root` whose ``root' root`` is the
inverse of the active atoms' Gram matrix. Between steps, the values are optimal for
the active atoms with those signs. The steps are Goldfarb and Idnani's (1983).
"""

import numpy as np

from skufldl._core.compiled import step

# An atom whose squared distance from the active span is below this lies in it.
_DEPENDENT = 1e-13
# A guessed atom this close to the span is left for the careful step to add.
_CROWDED = 1e-6
# Short loops run over whole vector registers; `root` is zero beyond column n.
_LANES = 16


@step
def padded(n: int) -> int:
    return (n + _LANES - 1) // _LANES * _LANES


@step
def _solve(root: np.ndarray, n: int, right: np.ndarray, out: np.ndarray) -> float:
    """Put ``root' root right`` in `out`, and return its dot product with `right`."""
    width, energy = padded(n), 0.0
    for j in range(width):
        out[j] = 0.0
    for i in range(0, n, 4):  # Rows past n are zero too.
        s = t = u = v = 0.0
        for j in range(width):
            s += root[i, j] * right[j]
            t += root[i + 1, j] * right[j]
            u += root[i + 2, j] * right[j]
            v += root[i + 3, j] * right[j]
        for j in range(width):
            out[j] += (
                s * root[i, j]
                + t * root[i + 1, j]
                + u * root[i + 2, j]
                + v * root[i + 3, j]
            )
        energy += s * s + t * t + u * u + v * v
    return energy


@step
def _project(
    gram: np.ndarray,
    root: np.ndarray,
    atoms: np.ndarray,
    n: int,
    atom: int,
    scratch: np.ndarray,
    shares: np.ndarray,
) -> float:
    """Express an atom in the active ones; return its squared distance from them."""
    for i in range(n):
        scratch[i] = gram[atom, atoms[i]]
    return max(gram[atom, atom] - _solve(root, n, scratch, shares), _DEPENDENT)


@step
def _extend(root: np.ndarray, n: int, shares: np.ndarray, distance: float) -> None:
    inverse = 1.0 / np.sqrt(distance)
    for j in range(n):
        root[n, j] = -inverse * shares[j]
    root[n, n] = inverse


@step
def _drop(
    root: np.ndarray,
    atoms: np.ndarray,
    signs: np.ndarray,
    values: np.ndarray,
    n: int,
    place: int,
) -> None:
    """Rotate an atom's column of `root` into the last row, and remove both."""
    last, width = n - 1, padded(n)
    for i in range(last):
        if root[i, place] != 0:
            inverse = 1.0 / np.sqrt(root[i, place] ** 2 + root[last, place] ** 2)
            cos, sin = root[last, place] * inverse, root[i, place] * inverse
            for j in range(width):
                upper, lower = root[i, j], root[last, j]
                root[i, j] = cos * upper - sin * lower
                root[last, j] = sin * upper + cos * lower
        root[i, place] = root[i, last]
        root[i, last] = 0.0
    for j in range(width):
        root[last, j] = 0.0
    atoms[place], signs[place], values[place] = atoms[last], signs[last], values[last]


@step
def start_from_guess(
    gram: np.ndarray,
    correlations: np.ndarray,
    thresholds: np.ndarray,
    guess: np.ndarray,
    root: np.ndarray,
    atoms: np.ndarray,
    signs: np.ndarray,
    values: np.ndarray,
    scratch: np.ndarray,
) -> int:
    """Activate the guess's atoms, less those whose signs do not hold."""
    n = 0
    for atom in range(len(guess)):
        if guess[atom] != 0 and n < len(atoms) - 1:
            distance = _project(gram, root, atoms, n, atom, scratch, values)
            if distance > _CROWDED:
                _extend(root, n, values, distance)
                atoms[n], signs[n] = atom, 1.0 if guess[atom] > 0 else -1.0
                n += 1
    while True:
        for i in range(n):
            scratch[i] = correlations[atoms[i]] - signs[i] * thresholds[atoms[i]]
        _solve(root, n, scratch, values)
        wrong, lowest = -1, 0.0
        for i in range(n):
            if values[i] * signs[i] <= lowest:
                wrong, lowest = i, values[i] * signs[i]
        if wrong < 0:
            return n
        _drop(root, atoms, signs, values, n, wrong)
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
    shares: np.ndarray,
) -> tuple[int, bool]:
    """Grow an atom's coefficient until its violation is gone.

    The others shift to stay optimal, and one that reaches zero is dropped. An atom
    inside the active span grows until it displaces one. If it displaces none, its
    violation was rounding. Returns the new `n`, and whether the atom was added.
    """
    size = 0.0
    while True:
        distance = _project(gram, root, atoms, n, atom, scratch, shares)
        length, blocker = violation / distance, -1
        for i in range(n if keep_signs else 0):
            rate = sign * shares[i] * signs[i]
            if abs(values[i]) < length * rate:
                length, blocker = abs(values[i]) / rate, i
        if blocker < 0 and size == 0 and distance <= _DEPENDENT:
            return n, False
        for i in range(n):
            values[i] -= length * sign * shares[i]
        size += length
        if blocker < 0:
            _extend(root, n, shares, distance)
            atoms[n], signs[n], values[n] = atom, sign, sign * size
            return n + 1, True
        violation -= length * distance
        _drop(root, atoms, signs, values, n, blocker)
        n -= 1
