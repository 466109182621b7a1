"""Exact lasso codes and orthogonal matching pursuit, by one active-set search.

Each round finds the atoms that violate optimality, and adds the worst of them.
"""

import numpy as np

from skufldl._core.active_set import add_atom, padded, start_from_guess
from skufldl._core.compiled import kernel, step
from skufldl._core.greedy import descend

# Violations below this share of a row's mean absolute correlation are rounding.
_ROUNDING = 1e-11
# A generous bound on single precision's rounding, for each unit that is summed.
_SCREEN_ROUNDING = 2e-6
# Greedy descent is cheaper than exact steps down to this share of the threshold.
_GUESS_TOLERANCE = 0.2
# A scan of all atoms is dear, so the lasso also adds those this near to the worst.
_RUNNER_UP = 0.3
_TINY, _HUGE = 1e-300, 1e15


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
        pull -= values[i] * gram[atoms[i], atom]
    sign = 1.0 if positive or pull > 0 else -1.0
    return sign * pull - thresholds[atom], sign


@step
def _fill_partial_gram(
    columns: np.ndarray,
    seen: np.ndarray,
    inverse_norms: np.ndarray,
    atom: int,
    gram: np.ndarray,
    coupling: np.ndarray,
) -> None:
    """Compute one atom's row of the Gram matrix, over the features that are seen."""
    n_features, n_atoms = columns.shape
    for j in range(n_atoms):
        gram[atom, j] = 0.0
    for feature in range(n_features):
        if seen[feature]:
            weight = columns[feature, atom] * inverse_norms[atom]
            for j in range(n_atoms):
                gram[atom, j] += weight * columns[feature, j]
    for j in range(n_atoms):
        gram[atom, j] *= inverse_norms[j]
        coupling[atom, j] = gram[atom, j]


@kernel
def pursue(
    correlations: np.ndarray,
    inverse_norms: np.ndarray,
    gram: np.ndarray,
    coupling: np.ndarray,
    columns: np.ndarray,
    seen: np.ndarray,
    alpha: float,
    positive: bool,
    max_active: np.ndarray,
    enough: np.ndarray,
) -> None:
    """Overwrite each row of `correlations` with its code.

    An `alpha` above zero gives the lasso. Zero gives matching pursuit, which ends when
    a row has `max_active` atoms or its code explains `enough` of its squared norm.

    `gram` and `coupling` (as for `descend`) are of the atoms scaled to unit norm. If
    `seen` has rows, it marks each row's known features, `inverse_norms` has a row for
    each too, and those two matrices are scratch, filled from the atoms' `columns`.
    """
    n_rows, n_atoms = correlations.shape
    is_lasso, has_holes, capacity = alpha > 0, len(seen) > 0, max_active.max()
    width = padded(capacity)
    root = np.zeros((width, width))
    signs, values = np.zeros(width), np.zeros(width)
    scratch, shares = np.zeros(width), np.zeros(width)
    atoms, suspects = np.zeros(capacity, np.uint32), np.zeros(n_atoms, np.uint32)
    c, limits = np.zeros(n_atoms), np.zeros(n_atoms)
    c32, limits32 = np.zeros(n_atoms, np.float32), np.zeros(n_atoms, np.float32)
    pulls, guess = np.zeros(n_atoms, np.float32), np.zeros(n_atoms, np.float32)
    share = _RUNNER_UP if is_lasso else 1.0

    for row in range(n_rows):
        # Each row is solved at unit scale, which single precision can always hold.
        inverse, scale, tolerance = inverse_norms[row if has_holes else 0], _TINY, 0.0
        for j in range(n_atoms):
            scale += abs(correlations[row, j]) * inverse[j] / n_atoms
        threshold = min(alpha / scale, 1 / _TINY)
        for j in range(n_atoms):
            c[j] = correlations[row, j] * inverse[j] / scale
            limits[j] = min(threshold * inverse[j], _HUGE)
            c32[j], pulls[j], limits32[j], guess[j] = c[j], c[j], limits[j], 0.0
            tolerance += _GUESS_TOLERANCE / n_atoms * limits[j]
        n = 0
        if is_lasso and not has_holes:
            descend(coupling, pulls, limits32, positive, tolerance, guess)
            n = start_from_guess(
                gram, c, limits, guess, root, atoms, signs, values, scratch
            )

        # Each round lowers the objective, so only rounding could reach this bound.
        for _ in range(100 * capacity):
            explained = 0.0
            for i in range(n):
                explained += values[i] * c[atoms[i]]
            if n == max_active[row] or explained * scale * scale >= enough[row]:
                break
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
                    worst = violation
                    suspects[0], suspects[i] = suspects[i], suspects[0]
            improved = False
            for atom in suspects[: count if is_lasso else min(count, 1)]:
                violation, sign = _violation(
                    gram, c, limits, positive, atoms, values, n, atom
                )
                if (
                    violation <= max(_ROUNDING, _RUNNER_UP * worst)
                    or n == max_active[row]
                ):
                    continue
                if has_holes:
                    _fill_partial_gram(
                        columns, seen[row], inverse, atom, gram, coupling
                    )
                n, added = add_atom(
                    gram, root, atoms, signs, values, n, atom,
                    sign, violation, is_lasso or positive, scratch, shares,
                )  # fmt: skip
                improved |= added
            if not improved:
                break

        for j in range(n_atoms):
            correlations[row, j] = 0.0
        for i in range(n):
            correlations[row, atoms[i]] = scale * values[i] * inverse[atoms[i]]
            for j in range(n):
                root[i, j] = 0.0
