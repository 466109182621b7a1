"""Lasso and matching-pursuit codes for NumPy arrays, from the compiled kernels."""

from collections.abc import Callable
from functools import cached_property, partial
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
from scipy import sparse

from skufldl._core.arrays import spans, stack_rows
from skufldl._core.coding.active_set.greedy import greedy_codes
from skufldl._core.coding.active_set.search import pursue
from skufldl._core.coding.solvers import OnMiss, Solver
from skufldl._core.data.threads import Workers
from skufldl._core.kernels.simd import aligned_zeros, padded

# Learning loses nothing while no coefficient is off by more than this share of alpha.
_GREEDY_TOLERANCE = 0.1
# Tiles of this side are transposed in cache. A power of two would cause conflicts.
_GRAM_ROWS = 272


def _inverse(squared_norms: np.ndarray) -> np.ndarray:
    return np.where(squared_norms > 0, squared_norms, np.inf) ** -0.5


def _gram(atoms: np.ndarray, workers: Workers) -> tuple[np.ndarray, np.ndarray]:
    """Return the Gram matrix in the atoms' precision, and in float32."""
    single = aligned_zeros(len(atoms), len(atoms), np.float32)
    gram = single if atoms.dtype == np.float32 else np.empty(single.shape)

    columns = atoms.T.copy()  # Keeps NumPy from its slow way of mirroring a product.

    def fill(tile: tuple[slice, slice]) -> None:
        down, across = tile
        part = atoms[down] @ columns[:, across]
        for matrix in [gram] if single is gram else [gram, single]:
            matrix[down, across] = part
            if down != across:
                matrix[across, down] = part.T

    tiles = combinations_with_replacement(spans(0, len(atoms), _GRAM_ROWS), 2)
    workers.run(fill, tiles)
    return gram, single


class ActiveSetSolver(Solver):
    """Exact codes as CSR arrays: the lasso's, or pursuit's if `n_nonzero` is given."""

    _precision: Any = np.float64

    def __init__(
        self,
        dictionary: np.ndarray,
        workers: Workers,
        *,
        positive: bool,
        alpha: float = 0.0,
        n_nonzero: int | None = None,
        max_error: float | None = None,
    ) -> None:
        self._alpha, self._positive = alpha, positive
        self._n_nonzero, self._max_error = n_nonzero, max_error
        (k, d), precision = dictionary.shape, self._precision
        self._n_atoms, self._dictionary = k, np.zeros((padded(k), d), dictionary.dtype)
        self._dictionary[:k] = dictionary
        atoms = self._dictionary.astype(precision)
        self._inverse_norms = _inverse(np.vecdot(atoms, atoms).astype(np.float64))
        atoms *= self._inverse_norms.astype(precision)[:, None]
        self._atoms = atoms.astype(dictionary.dtype, copy=False)
        self._gram, self._single_gram = _gram(atoms, workers)

    @cached_property
    def _columns(self) -> np.ndarray:
        return np.array(self._dictionary.T, np.float64, order="C")

    def _solve(self, X: np.ndarray, missing: Any, on_miss: OnMiss) -> sparse.csr_array:
        k, count, error = self._n_atoms, self._n_nonzero, self._max_error
        if missing is None:
            inverse_norms = self._inverse_norms[None]
            if X.dtype == self._atoms.dtype:
                correlations = X @ self._atoms.T
            else:
                correlations = X @ self._columns * inverse_norms
            rank, unused = np.full(len(X), min(k, X.shape[1])), np.empty((0, 0))
            geometry = self._gram, self._single_gram, unused, unused > 0
        else:
            seen = np.ascontiguousarray(~missing)
            rank = np.minimum(k, seen.sum(axis=1))
            inverse_norms = _inverse(seen @ self._columns**2)
            correlations = (X @ self._columns * inverse_norms).astype(X.dtype)
            scratch = np.zeros(self._gram.shape), np.zeros(self._gram.shape, np.float32)
            geometry = *scratch, self._columns, seen
        # The lasso needs room for an atom that is about to displace another.
        max_active = rank + 1 if count is None else np.minimum(count, rank)
        to_explain = np.empty(0)
        if error is not None:
            to_explain = np.vecdot(X, X, dtype=np.float64) - error
        needs_float64 = np.zeros(len(X), bool)
        search = partial(
            pursue, correlations, inverse_norms, *geometry,
            self._alpha, self._positive, max_active, to_explain, needs_float64,
        )  # fmt: skip
        codes = self._collect(search, X, int(max_active.sum()))
        if X.dtype == np.float64 or not needs_float64.any():
            return codes
        # The few rows that rounding may have misled are solved again.
        holes = None if missing is None else missing[needs_float64]
        exact = self._solve(X[needs_float64].astype(np.float64), holes, on_miss)
        places = np.arange(len(X))
        places[needs_float64] = len(X) + np.arange(exact.shape[0])
        return stack_rows([codes, exact.astype(X.dtype)])[places]

    def _collect(
        self, search: Callable[[Any], None], X: np.ndarray, capacity: int
    ) -> sparse.csr_array:
        values, atoms = np.empty(capacity, X.dtype), np.empty(capacity, np.int32)
        search((values, atoms, starts := np.zeros(len(X) + 1, np.int32)))
        parts = values[: starts[-1]].copy(), atoms[: starts[-1]].copy(), starts
        return sparse.csr_array(parts, (len(X), self._n_atoms))


class GreedySolver(ActiveSetSolver):
    """Lasso codes that are good enough to learn from, for float32 rows."""

    _precision = np.float32

    def _solve(self, X: np.ndarray, missing: Any, on_miss: OnMiss) -> sparse.csr_array:
        if missing is not None:
            return super()._solve(X, missing, on_miss)
        alpha, inverse_norms = self._alpha, self._inverse_norms
        typical = np.sort(inverse_norms[: self._n_atoms])[self._n_atoms // 2]
        search = partial(
            greedy_codes, self._single_gram, X @ self._atoms.T, inverse_norms,
            alpha, self._positive, _GREEDY_TOLERANCE * alpha * typical,
        )  # fmt: skip
        return self._collect(search, X, len(X) * self._n_atoms)
