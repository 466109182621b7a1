"""Lasso and matching-pursuit codes for NumPy arrays, from the compiled kernels."""

from functools import cached_property

import numpy as np

from skufldl._core.active_set import solve_active_set
from skufldl._core.arrays import unit_rows
from skufldl._core.greedy import greedy_codes
from skufldl._core.penalty import Penalty

# Learning loses nothing while no coefficient is off by more than this share of alpha.
_ROUGH_TOLERANCE = 0.1


class LassoSolver:
    """Codes for one dictionary, under a separable penalty."""

    missed_gaps: tuple[float, ...] = ()  # Its codes are exact.

    def __init__(self, dictionary: np.ndarray, penalty: Penalty) -> None:
        self._penalty = penalty
        self._atoms = unit_rows(dictionary)
        norms = np.vecdot(dictionary, self._atoms)
        self._inverse_norms = 1 / np.where(norms > 0, norms, 1)
        self._thresholds = penalty.alpha * self._inverse_norms.astype(np.float64)
        self._coupling = (self._atoms @ self._atoms.T).astype(np.float32, copy=False)
        np.fill_diagonal(self._coupling, 0)

    @cached_property
    def _gram(self) -> np.ndarray:
        atoms = self._atoms.astype(np.float64, copy=False)
        return atoms @ atoms.T

    def solve(self, X: np.ndarray) -> np.ndarray:
        """Return the exact codes."""
        count, rank = self._penalty.n_nonzero, min(self._atoms.shape)
        codes = (X @ self._atoms.T).astype(np.float64, copy=False)
        solve_active_set(
            self._gram,
            self._coupling,
            codes,
            self._thresholds,
            self._penalty.positive,
            count is None,
            # The lasso needs room for an atom that is about to displace another.
            rank + 1 if count is None else min(count, rank),
        )
        return np.multiply(codes, self._inverse_norms, dtype=X.dtype)

    def approximate(self, X: np.ndarray) -> np.ndarray:
        """Return codes that are good enough to learn from, for float32 rows."""
        if self._penalty.n_nonzero is not None:
            return self.solve(X)
        codes = greedy_codes(
            self._coupling,
            X @ self._atoms.T,
            self._thresholds.astype(np.float32),
            self._penalty.positive,
            _ROUGH_TOLERANCE * self._thresholds.min(),
        )
        codes *= self._inverse_norms
        return codes
