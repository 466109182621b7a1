"""Exact lasso codes and orthogonal matching pursuit, by one active-set method.

Atoms have unit norm. A row's state is the first `n` entries of `atoms` (which are
active), `signs` and `values`, and an n-by-n `root` whose ``root' root`` is the
inverse of the active atoms' Gram matrix. Between steps, the values are optimal for
the active atoms with those signs. The steps are Goldfarb and Idnani's (1983).
"""

import numpy as np

from skufldl._core.compiled import kernel, step
from skufldl._core.greedy import descend

# An atom whose squared distance from the active span is below this lies in it.
_DEPENDENT = 1e-13
# A guessed atom this close to the span is left for the careful step to add.
_CROWDED = 1e-6
# Violations below this share of a row's mean absolute correlation are rounding.
_ROUNDING = 1e-11
# A generous bound on single precision's rounding, for each unit that is summed.
_SCREEN_ROUNDING = 2e-6
# Greedy descent is cheaper than exact steps down to this share of the threshold.
_GUESS_TOLERANCE = 0.2
_TINY, _HUGE = 1e-300, 1e15
# A scan of all atoms is dear, so it also adds those within this share of the worst.
_RUNNER_UP = 0.3
# Short loops run over whole vector registers; `root` is zero beyond column n.
_LANES = 16


@step
def _padded(n: int) -> int:
    return (n + _LANES - 1) // _LANES * _LANES


@step
def _solve(root: np.ndarray, n: int, right: np.ndarray, out: np.ndarray) -> float:
    """Put ``root' root right`` in `out`, and return its dot product with `right`."""
    width, energy = _padded(n), 0.0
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
    last, width = n - 1, _padded(n)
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
def _start_from_guess(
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
def _screen(
    coupling: np.ndarray,
    correlations: np.ndarray,
    thresholds: np.ndarray,
    positive: bool,
    atoms: np.ndarray,
    values: np.ndarray,
    n: int,
    share: float,
    pulls: np.ndarray,
    suspects: np.ndarray,
) -> int:
    """List the atoms whose violation may reach `share` of the worst; count them.

    Single precision halves the memory read, and a margin covers its rounding.
    """
    n_atoms = len(pulls)
    for j in range(n_atoms):
        pulls[j] = correlations[j]
    for i in range(0, n - 3, 4):  # Four at a time saves most loads and stores.
        a, b, c, d = atoms[i], atoms[i + 1], atoms[i + 2], atoms[i + 3]
        s, t = np.float32(values[i]), np.float32(values[i + 1])
        u, v = np.float32(values[i + 2]), np.float32(values[i + 3])
        for j in range(n_atoms):
            pulls[j] -= (
                s * coupling[a, j]
                + t * coupling[b, j]
                + u * coupling[c, j]
                + v * coupling[d, j]
            )
    for i in range(n - n % 4, n):
        a, s = atoms[i], np.float32(values[i])
        for j in range(n_atoms):
            pulls[j] -= s * coupling[a, j]

    for j in range(n_atoms):
        pulls[j] = (pulls[j] if positive else abs(pulls[j])) - thresholds[j]
    margin = _SCREEN_ROUNDING
    for i in range(n):
        pulls[atoms[i]] = -_HUGE
        margin += _SCREEN_ROUNDING * abs(values[i])
    worst = np.int32(0)
    for j in range(n_atoms):  # As integers, so that the maximum vectorises.
        worst = max(worst, np.float32(pulls[j]).view(np.int32))
    bar = np.float32(share * np.int32(worst).view(np.float32) - margin)
    count = 0
    for j in range(n_atoms):
        if pulls[j] > bar:
            suspects[count] = j
            count += 1
    return count


@step
def _violation(
    gram: np.ndarray,
    correlations: np.ndarray,
    thresholds: np.ndarray,
    positive: bool,
    atoms: np.ndarray,
    values: np.ndarray,
    n: int,
    atom: int,
) -> tuple[float, float]:
    """Return how far an atom's pull exceeds its threshold, and the pull's sign."""
    pull = correlations[atom]
    for i in range(n):
        pull -= values[i] * gram[atom, atoms[i]]
    sign = 1.0 if positive or pull > 0 else -1.0
    return sign * pull - thresholds[atom], sign


@step
def _add(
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


@kernel
def solve_active_set(
    gram: np.ndarray,
    coupling: np.ndarray,
    correlations: np.ndarray,
    thresholds: np.ndarray,
    positive: bool,
    is_lasso: bool,
    max_active: int,
) -> None:
    """Overwrite each row of `correlations` with its code.

    The lasso has one threshold for each atom. Matching pursuit has thresholds of
    zero, and ends at `max_active` atoms. `coupling` is as for `descend`.
    """
    n_rows, n_atoms = correlations.shape
    width = _padded(max_active)
    root = np.zeros((width, width))
    signs, values = np.zeros(width), np.zeros(width)
    scratch, shares = np.zeros(width), np.zeros(width)
    atoms, suspects = np.zeros(max_active, np.uint32), np.zeros(n_atoms, np.uint32)
    c, limits = np.zeros(n_atoms), np.zeros(n_atoms)
    c32, limits32 = np.zeros(n_atoms, np.float32), np.zeros(n_atoms, np.float32)
    pulls, guess = np.zeros(n_atoms, np.float32), np.zeros(n_atoms, np.float32)
    share = _RUNNER_UP if is_lasso else 1.0
    tolerance = _GUESS_TOLERANCE * thresholds.min()

    for row in range(n_rows):
        # Each row is solved at unit scale, which single precision can always hold.
        scale = _TINY
        for j in range(n_atoms):
            scale += abs(correlations[row, j]) / n_atoms
        for j in range(n_atoms):
            c[j] = correlations[row, j] / scale
            limits[j] = min(thresholds[j] / scale, _HUGE)
            c32[j], pulls[j], limits32[j], guess[j] = c[j], c[j], limits[j], 0.0
        if is_lasso:
            descend(coupling, pulls, limits32, positive, tolerance / scale, guess)
        n = _start_from_guess(
            gram, c, limits, guess, root, atoms, signs, values, scratch
        )

        # Each round lowers the objective, so only rounding could reach this bound.
        for _ in range(100 * max_active):
            count = _screen(
                coupling, c32, limits32, positive, atoms, values, n,
                share, pulls, suspects,
            )  # fmt: skip
            worst = 0.0
            for i in range(count):
                violation, _ = _violation(
                    gram, c, limits, positive, atoms, values, n, suspects[i]
                )
                if violation > worst:
                    worst, suspects[0], suspects[i] = (
                        violation,
                        suspects[i],
                        suspects[0],
                    )
            improved = False
            for i in range(count if is_lasso else min(count, 1)):
                violation, sign = _violation(
                    gram, c, limits, positive, atoms, values, n, suspects[i]
                )
                if violation > max(_ROUNDING, _RUNNER_UP * worst) and n < max_active:
                    n, added = _add(
                        gram, root, atoms, signs, values, n, suspects[i],
                        sign, violation, is_lasso or positive, scratch, shares,
                    )  # fmt: skip
                    improved |= added
            if not improved or n == max_active:
                break

        for j in range(n_atoms):
            correlations[row, j] = 0.0
        for i in range(n):
            correlations[row, atoms[i]] = scale * values[i]
            for j in range(n):
                root[i, j] = 0.0
