"""Exact lasso codes and orthogonal matching pursuit, by one active-set search.

Each round finds the atoms that violate optimality, and adds the worst of them.
"""

import numpy as np

from skufldl._core.active_set import (
    HUGE,
    Row,
    add_atom,
    correlation,
    start_from_guess,
    threshold,
)
from skufldl._core.compiled import kernel, step
from skufldl._core.greedy import CODE, PULLS, descend
from skufldl._core.lanes import (
    DOUBLES,
    SINGLES,
    aligned_zeros,
    bits_to_number,
    filled,
    holds_anywhere,
    larger,
    load,
    number_of,
    numbered,
    padded,
    peak,
    store,
)

# Violations below this share of a row's mean absolute correlation are rounding.
_ROUNDING = 1e-11
# A generous bound on single precision's rounding, for each unit that is summed.
_SCREEN_ROUNDING = 2e-6
# Greedy descent is cheaper than exact steps down to this share of the threshold.
_GUESS_TOLERANCE = 0.15
# A scan of all atoms is dear, so the lasso also adds those this near to the worst.
_RUNNER_UP = 0.3
_TINY = 1e-300
# Beside a row's largest correlation: float32 blurs a threshold below the first, and
# coefficients above the second cancel, which amplifies its rounding.
_LEAST_THRESHOLD, _MAX_GROWTH = 1e-4, 100
# The rows of a row's problem in single precision, and of the screen's result.
_CORRELATIONS, _THRESHOLDS, _EXCESS = range(3)


@step
def _gain(correlations: np.ndarray) -> float:
    scale = _TINY
    for j in range(len(correlations)):
        scale += abs(correlations[j]) * (1 / len(correlations))
    return 1 / scale


@step
def _round(row: Row, rough: np.ndarray) -> None:
    for j in range(rough.shape[1]):
        rough[_CORRELATIONS, j] = correlation(row, j)
    for j in range(rough.shape[1] if row.alpha else 0):
        rough[_THRESHOLDS, j] = threshold(row, j)


@step
def _subtract_rows(
    table: np.ndarray,
    chosen: np.ndarray,
    weights: np.ndarray,
    n: int,
    rough: np.ndarray,
) -> None:
    """Put the correlations less ``weights @ table[chosen]`` in ``rough[_EXCESS]``."""
    last, source, zero = max(n - 1, 0), _CORRELATIONS, np.float32(0)
    for i in range(0, max(n, 1), 4):  # Four at a time saves most loads and stores.
        a, b = chosen[i], chosen[min(i + 1, last)]
        c, d = chosen[min(i + 2, last)], chosen[min(i + 3, last)]
        s = np.float32(weights[i]) if i < n else zero
        t = np.float32(weights[i + 1]) if i + 1 < n else zero
        u = np.float32(weights[i + 2]) if i + 2 < n else zero
        v = np.float32(weights[i + 3]) if i + 3 < n else zero
        for j in range(0, len(table), SINGLES):
            pull = load(rough, (source, j)) - s * load(table, (a, j))
            pull = pull - t * load(table, (b, j)) - u * load(table, (c, j))
            store(rough, (_EXCESS, j), pull - v * load(table, (d, j)))
        source = _EXCESS


@step
def _screen(
    rough_gram: np.ndarray,
    rough: np.ndarray,
    positive: bool,
    atoms: np.ndarray,
    values: np.ndarray,
    n: int,
    share: float,
    suspects: np.ndarray,
) -> int:
    """List the atoms whose violation may reach `share` of the worst; count them.

    Single precision halves the memory read, and a margin covers its rounding.
    """
    _subtract_rows(rough_gram, atoms, values, n, rough)
    k, margin = len(rough_gram), _SCREEN_ROUNDING
    flip, low_bits = np.float32(1 if positive else -1), bits_to_number(k)
    worst = filled(np.float32(0))
    for j in range(0, k, SINGLES):
        pull = load(rough, (_EXCESS, j))
        excess = larger(pull, flip * pull) - load(rough, (_THRESHOLDS, j))
        store(rough, (_EXCESS, j), excess)
        worst = larger(numbered(excess, j, low_bits), worst)
    for i in range(n):
        rough[_EXCESS, atoms[i]] = -HUGE
        margin += _SCREEN_ROUNDING * abs(values[i])
    # Taking the likeliest first lets the processor go on while it checks the others.
    suspects[0] = leader = number_of(peak(worst), low_bits)
    bar, count = np.float32(share * max(rough[_EXCESS, leader], 0) - margin), 0
    if rough[_EXCESS, leader] > bar:
        rough[_EXCESS, leader], count = -HUGE, 1
    for first in range(0, k, SINGLES):
        if holds_anywhere(load(rough, (_EXCESS, first)) > bar):
            for j in range(first, first + SINGLES):
                suspects[np.uint64(count)] = j
                count += rough[_EXCESS, np.uint64(j)] > bar
    return count


@step
def _violation(
    gram: np.ndarray, row: Row, atoms: np.ndarray, values: np.ndarray, n: int, atom: int
) -> tuple[float, float]:
    """Return how far an atom's pull exceeds its threshold, and the pull's sign."""
    pull = correlation(row, atom)
    for i in range(n):
        pull -= values[i] * gram[atom, atoms[i]]
    sign = 1.0 if row.positive or pull > 0 else -1.0
    return sign * pull - threshold(row, atom), sign


@step
def _fill_partial_gram(
    columns: np.ndarray,
    seen: np.ndarray,
    inverse_norms: np.ndarray,
    atom: int,
    gram: np.ndarray,
    rough_gram: np.ndarray,
) -> None:
    """Compute one atom's part of the Gram matrix, over the features that are seen."""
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
        rough_gram[atom, j] = gram[j, atom] = gram[atom, j]


@step
def _is_delicate(row: Row, atoms: np.ndarray, values: np.ndarray, n: int) -> bool:
    """Tell whether float32's rounding of the correlations could have shaped a code."""
    top = largest = bar = 0.0
    for i in range(n):
        top = max(top, abs(correlation(row, atoms[i])))
        largest = max(largest, abs(values[i]))
        bar = max(bar, threshold(row, atoms[i]))
    return largest > _MAX_GROWTH * top or 0 < bar < _LEAST_THRESHOLD * top


@kernel
def pursue(
    correlations: np.ndarray,
    inverse_norms: np.ndarray,
    gram: np.ndarray,
    rough_gram: np.ndarray,
    columns: np.ndarray,
    seen: np.ndarray,
    alpha: float,
    positive: bool,
    max_active: np.ndarray,
    enough: np.ndarray,
    is_delicate: np.ndarray,
    codes: tuple[np.ndarray, np.ndarray, np.ndarray],
) -> None:
    """Write each row's code to the three arrays of a CSR matrix.

    An `alpha` above zero gives the lasso. Zero gives matching pursuit, which ends when
    a row has `max_active` atoms or its code explains `enough` of its squared norm.
    `is_delicate` is set for the rows that need their correlations in float64.

    `correlations`, `gram` and its float32 copy are of the atoms scaled to unit norm,
    and padded with zeros to whole vectors. If `seen` has rows, it marks each row's
    known features, `inverse_norms` has a row for each too, and the Gram matrices are
    scratch, filled from the atoms' `columns`.
    """
    (n_rows, k), (out_values, out_atoms, starts) = correlations.shape, codes
    is_lasso, has_holes, capacity = alpha > 0, len(seen) > 0, max_active.max()
    width, share = padded(capacity), _RUNNER_UP if is_lasso else 1.0
    root, atoms = aligned_zeros(width, width, np.float64), np.zeros(capacity, np.uint32)
    vectors = aligned_zeros(4, width, np.float64)
    signs, values, scratch, shares = vectors[0], vectors[1], vectors[2], vectors[3]
    rough, guess = aligned_zeros(3, k, np.float32), aligned_zeros(4, k, np.float32)
    suspects = np.zeros(2 * k + 1, np.uint32)
    typical_inverse = inverse_norms.sum() / max(np.count_nonzero(inverse_norms), 1)

    for number in range(n_rows):
        inverse, n = inverse_norms[number if has_holes else 0], 0
        gain = _gain(correlations[number])
        row = Row(
            correlations[number], inverse, gain, min(alpha * gain, 1 / _TINY), positive
        )
        _round(row, rough)
        if is_lasso and not has_holes:
            for j in range(0, k, SINGLES):
                store(guess, (PULLS, j), load(rough, (_CORRELATIONS, j)))
            tolerance = _GUESS_TOLERANCE * row.alpha * typical_inverse
            count = descend(
                rough_gram, rough[_THRESHOLDS], positive, tolerance, guess, suspects
            )
            n = start_from_guess(
                gram, row, guess[CODE], suspects[:count],
                root, atoms, signs, values, scratch,
            )  # fmt: skip

        # Each round lowers the objective, so only rounding could reach this bound.
        for _ in range(100 * capacity):
            explained = 0.0
            for i in range(n if len(enough) else 0):
                explained += values[i] * correlations[number, atoms[i]] / gain
            if n == max_active[number] or (len(enough) and explained >= enough[number]):
                break
            count = _screen(
                rough_gram, rough, positive, atoms, values, n, share, suspects
            )
            worst = 0.0
            for i in range(count if count > 1 and not is_lasso else 0):
                violation, _ = _violation(gram, row, atoms, values, n, suspects[i])
                if violation > worst:
                    worst = violation
                    suspects[0], suspects[i] = suspects[i], suspects[0]
            improved, bar = False, _ROUNDING
            for i in range(count if is_lasso else min(count, 1)):
                atom = suspects[i]
                violation, sign = _violation(gram, row, atoms, values, n, atom)
                if violation <= bar or n == max_active[number]:
                    continue
                if has_holes:
                    _fill_partial_gram(
                        columns, seen[number], inverse, atom, gram, rough_gram
                    )
                n, added = add_atom(
                    gram, root, atoms, signs, values, n, atom,
                    sign, violation, is_lasso or positive, scratch, shares,
                )  # fmt: skip
                if added and not improved:
                    improved, bar = True, max(bar, _RUNNER_UP * violation)
            if not improved:
                break

        is_delicate[number] = _is_delicate(row, atoms, values, n)
        first = starts[number]
        starts[number + 1] = first + n
        for i in range(n):
            place = first  # Atoms go out in rising order.
            for j in range(n):
                place += atoms[j] < atoms[i]
            out_atoms[place] = atoms[i]
            out_values[place] = values[i] / gain * inverse[atoms[i]]
            for j in range(0, n, DOUBLES):
                store(root, (i, j), filled(np.float64(0)))
