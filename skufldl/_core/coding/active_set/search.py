"""Exact lasso codes and orthogonal matching pursuit, by one active-set search.

Each round finds the atoms that violate optimality, and adds the worst of them.
"""

import numpy as np

from skufldl._core.coding.active_set.greedy import (
    CODE,
    CORRELATIONS,
    UNPENALISED_SCALE,
    descend,
    typical_threshold,
)
from skufldl._core.coding.active_set.least_error import (
    REMAINING,
    back_substitute,
    guess_atoms,
    most_useful_atom,
    rule_out,
)
from skufldl._core.coding.active_set.steps import (
    HUGE,
    ROUNDING,
    Row,
    add_atom,
    correlation,
    start_from_atoms,
    start_from_guess,
    threshold,
)
from skufldl._core.kernels.jit import kernel
from skufldl._core.kernels.simd import (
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
from skufldl._core.kernels.step import step

# How the next atom is picked.
LASSO, CORRELATION, LEAST_ERROR = range(3)
# A generous bound on single precision's rounding, for each unit that is summed.
_SCREEN_ROUNDING = 2e-6
# Greedy descent is cheaper than exact steps down to this share of the threshold. This
# and the next were tuned for time on patches and digits, and change no result.
_GUESS_TOLERANCE = 0.15
# A scan of all atoms is costly, so the lasso also adds those this near to the worst.
_RUNNER_UP = 0.3
# Keeps a blank row's scale finite.
_TINY = 1e-300
# Beside a row's largest correlation: float32 blurs a threshold below the first, and
# coefficients above the second cancel, which amplifies its rounding.
_LEAST_THRESHOLD, _MAX_GROWTH = 1e-4, 100
# The rows of a row's problem in single precision, and of the screen's result.
_CORRELATIONS, _THRESHOLDS, _EXCESS = range(3)


@step
def _gain(correlations: np.ndarray) -> float:
    """Return one over the mean absolute correlation."""
    scale = _TINY
    for j in range(len(correlations)):
        scale += abs(correlations[j]) * (1 / len(correlations))
    return 1 / scale


@step
def _to_single(row: Row, single: np.ndarray, is_lasso: bool) -> None:
    for j in range(single.shape[1]):
        single[_CORRELATIONS, j] = correlation(row, j)
    for j in range(single.shape[1] if is_lasso else 0):
        single[_THRESHOLDS, j] = threshold(row, j)


@step
def _subtract_rows(
    table: np.ndarray,
    chosen: np.ndarray,
    weights: np.ndarray,
    n: int,
    single: np.ndarray,
) -> None:
    """Put the correlations less ``weights @ table[chosen]`` in ``single[_EXCESS]``."""
    last, source, zero = max(n - 1, 0), _CORRELATIONS, np.float32(0)
    for i in range(0, max(n, 1), 4):  # Four at a time saves most loads and stores.
        a, b = chosen[i], chosen[min(i + 1, last)]
        c, d = chosen[min(i + 2, last)], chosen[min(i + 3, last)]
        s = np.float32(weights[i]) if i < n else zero
        t = np.float32(weights[i + 1]) if i + 1 < n else zero
        u = np.float32(weights[i + 2]) if i + 2 < n else zero
        v = np.float32(weights[i + 3]) if i + 3 < n else zero
        for j in range(0, len(table), SINGLES):
            remaining = load(single, (source, j)) - s * load(table, (a, j))
            remaining = remaining - t * load(table, (b, j)) - u * load(table, (c, j))
            store(single, (_EXCESS, j), remaining - v * load(table, (d, j)))
        source = _EXCESS


@step
def _screen(
    single_gram: np.ndarray,
    single: np.ndarray,
    positive: bool,
    atoms: np.ndarray,
    values: np.ndarray,
    n: int,
    share: float,
    candidates: np.ndarray,
) -> int:
    """List the atoms whose violation may reach `share` of the worst; count them.

    Single precision halves the memory read, and a margin covers its rounding.
    """
    _subtract_rows(single_gram, atoms, values, n, single)
    k, margin = len(single_gram), _SCREEN_ROUNDING
    flip, low_bits = np.float32(1 if positive else -1), bits_to_number(k)
    worst = filled(np.float32(0))
    for j in range(0, k, SINGLES):
        remaining = load(single, (_EXCESS, j))
        excess = larger(remaining, flip * remaining) - load(single, (_THRESHOLDS, j))
        store(single, (_EXCESS, j), excess)
        worst = larger(numbered(excess, j, low_bits), worst)
    for i in range(n):
        single[_EXCESS, atoms[i]] = -HUGE
        margin += _SCREEN_ROUNDING * abs(values[i])
    # Taking the likeliest first lets the processor go on while it checks the others.
    candidates[0] = likeliest = number_of(peak(worst), low_bits)
    cutoff, count = np.float32(share * max(single[_EXCESS, likeliest], 0) - margin), 0
    if single[_EXCESS, likeliest] > cutoff:
        single[_EXCESS, likeliest], count = -HUGE, 1
    for first in range(0, k, SINGLES):
        if holds_anywhere(load(single, (_EXCESS, first)) > cutoff):
            for j in range(first, first + SINGLES):
                candidates[np.uint64(count)] = j
                count += single[_EXCESS, np.uint64(j)] > cutoff
    return count


@step
def _violation(
    gram: np.ndarray, row: Row, atoms: np.ndarray, values: np.ndarray, n: int, atom: int
) -> tuple[float, float]:
    """Return by how much, and with which sign, a correlation exceeds its threshold."""
    remaining = correlation(row, atom)
    for i in range(n):
        remaining -= values[i] * gram[atom, atoms[i]]
    sign = 1.0 if row.positive or remaining > 0 else -1.0
    return sign * remaining - threshold(row, atom), sign


@step
def _fill_partial_gram(
    columns: np.ndarray,
    seen: np.ndarray,
    inverse_norms: np.ndarray,
    atom: int,
    gram: np.ndarray,
    single_gram: np.ndarray,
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
        single_gram[atom, j] = gram[j, atom] = gram[atom, j]
    single_gram[atom, atom] = gram[atom, atom] = 1  # A ridge adds to it.


@step
def _needs_float64(row: Row, atoms: np.ndarray, values: np.ndarray, n: int) -> bool:
    """Tell whether float32's rounding of the correlations could have shaped a code."""
    top = largest = cutoff = 0.0
    for i in range(n):
        top = max(top, abs(correlation(row, atoms[i])))
        largest = max(largest, abs(values[i]))
        cutoff = max(cutoff, threshold(row, atoms[i]))
    return largest > _MAX_GROWTH * top or 0 < cutoff < _LEAST_THRESHOLD * top


@kernel
def pursue(
    correlations: np.ndarray,
    inverse_norms: np.ndarray,
    gram: np.ndarray,
    single_gram: np.ndarray,
    columns: np.ndarray,
    seen: np.ndarray,
    rule: int,
    alphas: np.ndarray,
    positive: bool,
    max_active: np.ndarray,
    to_explain: np.ndarray,
    needs_float64: np.ndarray,
    codes: tuple[np.ndarray, np.ndarray, np.ndarray],
) -> None:
    """Write each row's code to the three arrays of a CSR matrix.

    The lasso has one of `alphas` for each atom. Each other `rule` is a pursuit, which
    ends at `max_active` atoms, or when a code explains `to_explain` of a row's square.
    `needs_float64` is set for the rows that need their correlations in float64.

    `correlations`, `gram` and its float32 copy are of the atoms scaled to unit norm,
    and padded with zeros to whole vectors. If `seen` has rows, it marks each row's
    known features, `inverse_norms` has a row for each too, and the Gram matrices are
    scratch, filled from the atoms' `columns`.
    """
    (n_rows, k), (out_values, out_atoms, starts) = correlations.shape, codes
    is_lasso, has_holes, capacity = rule == LASSO, len(seen) > 0, max_active.max()
    width, share = padded(capacity), _RUNNER_UP if is_lasso else 1.0
    root, atoms = aligned_zeros(width, width, np.float64), np.zeros(capacity, np.uint32)
    vectors = aligned_zeros(4, width, np.float64)
    signs, values, scratch, coordinates = vectors[0], vectors[1], vectors[2], vectors[3]
    single, guess = aligned_zeros(3, k, np.float32), aligned_zeros(4, k, np.float32)
    candidates = np.zeros(2 * k + 1, np.uint32)
    basis = aligned_zeros(capacity * (rule == LEAST_ERROR), k, np.float32)
    distances, typical = np.empty((3, k)), typical_threshold(alphas, inverse_norms[0])

    for number in range(n_rows):
        inverse, n, n_measured = inverse_norms[number if has_holes else 0], 0, 0
        gain = _gain(correlations[number])
        row = Row(correlations[number], inverse, gain, alphas, positive)
        _to_single(row, single, is_lasso)
        if rule == LEAST_ERROR and not (has_holes or positive):
            for j in range(0, k, SINGLES):
                store(guess, (REMAINING, j), load(single, (_CORRELATIONS, j)))
            wanted = to_explain[number] * gain * gain if len(to_explain) else HUGE
            most = max_active[number]
            count = guess_atoms(
                single_gram, most, wanted, guess, basis, candidates, values
            )
            chosen = candidates[:count]
            # Float32 correlations hold no more digits than the guess has found.
            if count == most and correlations.itemsize == 4:
                n = back_substitute(basis, chosen, atoms, values)
            else:
                n = start_from_atoms(gram, row, chosen, root, atoms, values, scratch)
        elif is_lasso and not has_holes:
            for j in range(0, k, SINGLES):
                store(guess, (CORRELATIONS, j), load(single, (_CORRELATIONS, j)))
            tolerance = _GUESS_TOLERANCE * (
                min(typical * gain, HUGE) or UNPENALISED_SCALE
            )
            count = descend(
                single_gram, single[_THRESHOLDS], positive, tolerance, guess, candidates
            )
            n = start_from_guess(
                gram, row, guess[CODE], candidates[:count],
                root, atoms, signs, values, scratch,
            )  # fmt: skip

        # Each round lowers the objective, so only rounding could reach this bound.
        for _ in range(100 * capacity):
            explained = 0.0
            for i in range(n if len(to_explain) else 0):
                explained += values[i] * correlations[number, atoms[i]] / gain
            if n == max_active[number] or (
                len(to_explain) and explained >= to_explain[number]
            ):
                break
            if rule == LEAST_ERROR:
                best = most_useful_atom(
                    gram, row, root, atoms, values, n, n_measured, distances
                )
                candidates[0], count, n_measured = max(best, 0), int(best >= 0), n
            else:
                count = _screen(
                    single_gram, single, positive, atoms, values, n, share, candidates
                )
            worst = 0.0
            for i in range(count if count > 1 and not is_lasso else 0):
                violation, _ = _violation(gram, row, atoms, values, n, candidates[i])
                if violation > worst:
                    worst = violation
                    candidates[0], candidates[i] = candidates[i], candidates[0]
            improved, cutoff = False, ROUNDING
            for i in range(count if is_lasso else min(count, 1)):
                atom = candidates[i]
                violation, sign = _violation(gram, row, atoms, values, n, atom)
                if violation <= cutoff or n == max_active[number]:
                    continue
                if has_holes:
                    _fill_partial_gram(
                        columns, seen[number], inverse, atom, gram, single_gram
                    )
                n, added = add_atom(
                    gram, root, atoms, signs, values, n, atom,
                    sign, violation, is_lasso or positive, scratch, coordinates,
                )  # fmt: skip
                if added and not improved:
                    improved, cutoff = True, max(cutoff, _RUNNER_UP * violation)
            if not improved and (rule != LEAST_ERROR or not count or not n):
                break
            if not improved:  # It was too near the span. A farther one may still help.
                rule_out(distances, candidates[0])
            elif n != n_measured + 1:  # Dropping an atom rotates `root`.
                n_measured = 0

        needs_float64[number] = _needs_float64(row, atoms, values, n)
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
