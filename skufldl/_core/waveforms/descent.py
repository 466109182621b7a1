"""Solve the convolutional lasso in a piece of a signal, by locally greedy descent.

In each segment of one atom's length, the best coordinate moves, and wakes only the
neighbouring segments (Dupré la Tour and others 2018). Shifted atoms are so alike that
this alone crawls, so a Newton step on the non-zeros nearby follows each move.
"""

from typing import NamedTuple

import numpy as np

from skufldl._core.kernels.simd import (
    SINGLES,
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

# A Newton step takes at most this many non-zeros.
MAX_ACTIVE = 48
# It adds this share to the diagonal, which outweighs the rounding of the overlaps.
_DAMPING = 1e-6


class Lasso(NamedTuple):
    """Atoms, what is derived from them, and the penalty. Arrays are float32."""

    atoms: np.ndarray  # Padded with zeros to a multiple of four atoms.
    # The factors of rank-one atoms, which are quicker to use. Otherwise empty.
    patterns: np.ndarray
    waveforms: np.ndarray
    overlaps: np.ndarray  # [k, j, length - 1 + lag] is atom k with atom j at that lag.
    squared_norms: np.ndarray
    alpha: np.float32
    positive: bool


class Workspace(NamedTuple):
    """Dense arrays for one piece. Time starts after a `margin`."""

    correlations: np.ndarray  # Of the residual with each atom.
    codes: np.ndarray
    is_free: np.ndarray  # 1 where codes may move, and else 0.
    is_awake: np.ndarray  # For each segment.
    active: np.ndarray  # Rows of atoms and of times.
    system: np.ndarray  # Newton's matrix, with the right side as a last column.


@step
def margin(length: int) -> int:
    """Return how far a change of one code, or a look at its segment, may reach."""
    return 2 * padded(length) + 2 * SINGLES


@step
def _set_code(
    lasso: Lasso, space: Workspace, atom: int, time: int, value: float
) -> None:
    change = np.float32(value) - space.codes[atom, time]
    space.codes[atom, time], first = value, time - lasso.atoms.shape[2] + 1
    for other in range(len(lasso.overlaps)):
        for i in range(0, lasso.overlaps.shape[2], SINGLES):
            at, overlaps = (other, first + i), load(lasso.overlaps, (atom, other, i))
            store(
                space.correlations, at, load(space.correlations, at) - overlaps * change
            )


@step
def _worst_violation(lasso: Lasso, space: Workspace, first: int) -> tuple:
    """Return the atom and time of a segment's least optimal code, and by how much."""
    width, n_atoms = padded(lasso.atoms.shape[2]), len(lasso.overlaps)
    low_bits, zero = bits_to_number(width * n_atoms), filled(np.float32(0))
    worst, mirror = zero, np.float32(not lasso.positive)
    for atom in range(n_atoms):
        for i in range(0, width, SINGLES):
            own = load(space.codes, (atom, first + i)) * lasso.squared_norms[atom]
            pull = load(space.correlations, (atom, first + i)) + own
            below = larger(zero - pull - lasso.alpha, zero) * mirror
            move = abs(larger(pull - lasso.alpha, zero) - below - own)
            move *= load(space.is_free, first + i)
            worst = larger(worst, numbered(move, atom * width + i, low_bits))
    place = np.int64(number_of(peak(worst), low_bits))
    return place // width, first + place % width, peak(worst)


@step
def _move_one(lasso: Lasso, space: Workspace, atom: int, time: int) -> None:
    squared_norm = lasso.squared_norms[atom]
    pull = space.correlations[atom, time] + squared_norm * space.codes[atom, time]
    below = 0 if lasso.positive else max(-pull - lasso.alpha, 0)
    _set_code(
        lasso, space, atom, time, (max(pull - lasso.alpha, 0) - below) / squared_norm
    )


@step
def _find_active(lasso: Lasso, space: Workspace, first: int, end: int) -> int:
    n_active = 0
    for atom in range(len(lasso.overlaps)):
        for i in range(first, end, SINGLES):
            if holds_anywhere(abs(load(space.codes, (atom, i))) > np.float32(0)):
                for time in range(i, i + SINGLES):
                    if (
                        space.codes[atom, time]
                        and space.is_free[time]
                        and n_active < MAX_ACTIVE
                    ):
                        space.active[0, n_active], space.active[1, n_active] = (
                            atom,
                            time,
                        )
                        n_active += 1
    return n_active


@step
def _solve(system: np.ndarray, n: int) -> bool:
    """Replace column `n` by the solution, and tell whether the matrix was positive."""
    for pivot in range(n):
        if system[pivot, pivot] <= 0:
            return False
        for row in range(pivot + 1, n):
            factor = system[pivot, row] / system[pivot, pivot]
            for column in range(row, n + 1):
                system[row, column] -= factor * system[pivot, column]
    for row in range(n - 1, -1, -1):
        for column in range(row + 1, n):
            system[row, n] -= system[row, column] * system[column, n]
        system[row, n] /= system[row, row]
    return True


@step
def _move_active(lasso: Lasso, space: Workspace, n: int) -> None:
    """Take a Newton step on the non-zeros, as far as they keep their signs."""
    atoms, times, system = space.active[0], space.active[1], space.system
    length = lasso.atoms.shape[2]
    for i in range(n):
        for j in range(i, n):
            lag = times[j] - times[i]
            is_near = abs(lag) < length
            system[i, j] = (
                lasso.overlaps[atoms[i], atoms[j], length - 1 + lag] if is_near else 0
            )
        system[i, i] *= 1 + _DAMPING
        penalty = lasso.alpha * np.sign(space.codes[atoms[i], times[i]])
        system[i, n] = space.correlations[atoms[i], times[i]] - penalty
    if not _solve(system, n):
        return
    share, leaving = 1.0, -1
    for i in range(n):
        code = space.codes[atoms[i], times[i]]
        if code * (code + share * system[i, n]) < 0:
            share, leaving = -code / system[i, n], i
    for i in range(n):
        code = space.codes[atoms[i], times[i]]
        value = code + share * system[i, n]
        _set_code(
            lasso,
            space,
            atoms[i],
            times[i],
            value if i != leaving and value * code > 0 else 0.0,
        )


@step
def descend(
    lasso: Lasso, space: Workspace, first: int, end: int, slack: float, max_sweeps: int
) -> bool:
    """Move codes until none is `slack` alphas from optimal. Tell whether any moved."""
    width, has_moved = padded(lasso.atoms.shape[2]), False
    n_segments = (end - first + width - 1) // width
    space.is_awake[: n_segments + 4] = True
    for _ in range(max_sweeps):
        is_settled = True
        for segment in range(n_segments):
            if not space.is_awake[segment + 2]:
                continue
            start = first + segment * width
            atom, time, violation = _worst_violation(lasso, space, start)
            if violation <= slack * lasso.alpha:
                space.is_awake[segment + 2] = False
                continue
            _move_one(lasso, space, atom, time)
            n_active = _find_active(lasso, space, time - width, time + width)
            if n_active > 1:
                _move_active(lasso, space, n_active)
            space.is_awake[segment : segment + 5] = True
            is_settled, has_moved = False, True
        if is_settled:
            break
    return has_moved
