"""Predict a row's missing entries from its known ones, as a Gaussian would."""

import numpy as np

from skufldl._core.arrays import inverse, zero_missing
from skufldl._core.data.rows import Rows
from skufldl._core.kernels.jit import kernel

# Tuned on public tables. More iterations change the fills by under 1%.
_EM_ITERATIONS = 6
# Each column's variance gains this many times d / n, the sampling noise of a
# covariance's spectrum. Tuned on public tables.
_RIDGE = 0.3


@kernel
def _solve_missing(
    precision: np.ndarray, missing: np.ndarray, pulls: np.ndarray, noise: np.ndarray
) -> None:
    """Solve with the part of `precision` that each row is missing, in place.

    With that part ``L L'``, `pulls` is multiplied by its inverse, and `noise` by that
    of ``L'``, which gives white noise the covariance of the prediction's error.
    """
    d = len(precision)
    root, columns, sides = np.empty((d, d)), np.empty(d, np.uint32), np.empty((2, d))
    for row in range(len(missing)):
        m = 0
        for j in range(d):
            columns[m] = j
            m += missing[row, j]
        for i in range(m):
            for j in range(i + 1):
                entry = precision[columns[i], columns[j]]
                for other in range(j):
                    entry -= root[i, other] * root[j, other]
                root[i, j] = entry * root[j, j] if j < i else 1 / np.sqrt(entry)
            entry = pulls[row, columns[i]]
            for j in range(i):
                entry -= root[i, j] * sides[0, j]
            sides[0, i], sides[1, i] = entry * root[i, i], noise[row, columns[i]]
        for i in range(m - 1, -1, -1):
            mean, draw = sides[0, i] * root[i, i], sides[1, i] * root[i, i]
            for j in range(i):
                sides[0, j] -= mean * root[i, j]
                sides[1, j] -= draw * root[i, j]
            pulls[row, columns[i]], noise[row, columns[i]] = mean, draw


def conditional_means(
    X: np.ndarray, precision: np.ndarray, noise: np.ndarray | None = None
) -> np.ndarray:
    """Fill the NaN of centred float64 rows. Colour white `noise` like the errors."""
    missing, known = np.isnan(X), zero_missing(X)
    pulls = -known @ precision
    noise = np.zeros(X.shape) if noise is None else noise
    _solve_missing(np.array(precision, order="C"), missing.copy(), pulls, noise)
    noise *= missing
    return np.where(missing, pulls, known)


def fit_gaussian(rows: Rows, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and the precision of standardised rows with NaN, by EM.

    One draw for each row stands in for the covariance of its missing entries.
    """
    n, d = rows.data.shape
    mean, precision = np.zeros(d), np.eye(d)
    white = rng.choice([-1.0, 1.0], (n, d))

    def sums(X: np.ndarray, white: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        filled = conditional_means(X - mean, precision, errors := white.copy())
        return filled.sum(axis=0), filled.T @ filled + errors.T @ errors

    for _ in range(_EM_ITERATIONS):
        shift, products = (total / n for total in rows.sum_with(white, sums, d))
        covariance = products - np.outer(shift, shift) + _RIDGE * d / n * np.eye(d)
        mean, precision = mean + shift, inverse(covariance)
    return mean, precision
