"""Lasso and matching-pursuit codes for NumPy arrays, from the compiled kernels."""

from functools import cached_property

import numpy as np

from skufldl._core.greedy import greedy_codes
from skufldl._core.penalty import Penalty
from skufldl._core.pursuit import pursue

# Learning loses nothing while no coefficient is off by more than this share of alpha.
_ROUGH_TOLERANCE = 0.1
# Kernels assume finite numbers.
_NEVER = np.finfo(np.float64).max


def _inverse(squared_norms: np.ndarray) -> np.ndarray:
    return np.where(squared_norms > 0, squared_norms, np.inf) ** -0.5


class LassoSolver:
    """Codes for one dictionary, under a separable penalty.

    Where `missing` is given, it marks entries of `X` that are zero and do not count.
    """

    def __init__(self, dictionary: np.ndarray, penalty: Penalty) -> None:
        self._dictionary, self._penalty = dictionary, penalty
        self._inverse_norms = _inverse(
            np.vecdot(dictionary, dictionary, dtype=np.float64)
        )
        self._atoms = (dictionary * self._inverse_norms[:, None]).astype(np.float32)
        self._coupling = self._atoms @ self._atoms.T
        np.fill_diagonal(self._coupling, 0)

    @cached_property
    def _gram(self) -> np.ndarray:
        atoms = self._dictionary * self._inverse_norms[:, None]
        return atoms @ atoms.T

    @cached_property
    def _columns(self) -> np.ndarray:
        return np.array(self._dictionary.T, np.float64, order="C")

    def solve(
        self,
        X: np.ndarray,
        missing: np.ndarray | None = None,
        error: float | None = None,
        on_miss: object = None,
    ) -> np.ndarray:
        """Return the exact codes, so that `on_miss` is never called.

        Pursuit stops at a squared `error`, if given.
        """
        (k, d), count = self._dictionary.shape, self._penalty.n_nonzero
        if missing is None:
            codes = (X @ self._dictionary.T).astype(np.float64, copy=False)
            rank, unused = np.full(len(X), min(k, d)), np.empty((0, 0))
            geometry = (
                self._inverse_norms[None],
                self._gram,
                self._coupling,
                unused,
                unused > 0,
            )
        else:
            codes, seen = X @ self._columns, np.ascontiguousarray(~missing)
            rank = np.minimum(k, seen.sum(axis=1))
            inverse_norms = _inverse(seen @ self._columns**2)
            scratch = np.empty((k, k)), np.empty((k, k), np.float32)
            geometry = inverse_norms, *scratch, self._columns, seen
        pursue(
            codes,
            *geometry,
            self._penalty.alpha,
            self._penalty.positive,
            # The lasso needs room for an atom that is about to displace another.
            rank + 1 if count is None else np.minimum(count, rank),
            np.full(len(X), _NEVER)
            if error is None
            else np.vecdot(X, X, dtype=np.float64) - error,
        )
        return codes.astype(X.dtype, copy=False)

    def approximate(
        self, X: np.ndarray, missing: np.ndarray | None = None
    ) -> np.ndarray:
        """Return codes that are good enough to learn from, for float32 rows."""
        if self._penalty.n_nonzero is not None or missing is not None:
            return self.solve(X, missing)
        inverse_norms = self._inverse_norms.astype(np.float32)
        thresholds = self._penalty.alpha * inverse_norms
        codes = greedy_codes(
            self._coupling,
            X @ self._atoms.T,
            thresholds,
            self._penalty.positive,
            _ROUGH_TOLERANCE * float(np.median(thresholds)),
        )
        codes *= inverse_norms
        return codes
