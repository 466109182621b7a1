"""Lasso and matching-pursuit codes for NumPy arrays, from the compiled kernels."""

from collections.abc import Callable
from functools import cached_property, partial
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
from scipy import sparse

from skufldl._core.arrays import spans, stack_rows
from skufldl._core.greedy import greedy_codes
from skufldl._core.lanes import aligned_zeros, padded
from skufldl._core.penalty import Penalty
from skufldl._core.pursuit import pursue
from skufldl._core.threads import ONE_THREAD, Workers

# Learning loses nothing while no coefficient is off by more than this share of alpha.
_ROUGH_TOLERANCE = 0.1
# Tiles of this side are mirrored in cache. A power of two would crowd its sets.
_GRAM_ROWS = 272


def _inverse(squared_norms: np.ndarray) -> np.ndarray:
    return np.where(squared_norms > 0, squared_norms, np.inf) ** -0.5


def _gram(atoms: np.ndarray, workers: Workers) -> tuple[np.ndarray, np.ndarray]:
    """Return the Gram matrix in the atoms' precision, and in float32."""
    rough = aligned_zeros(len(atoms), len(atoms), np.float32)
    gram = rough if atoms.dtype == np.float32 else np.empty(rough.shape)

    columns = atoms.T.copy()  # Keeps NumPy from its slow way of mirroring a product.

    def fill(tile: tuple[slice, slice]) -> None:
        down, across = tile
        part = atoms[down] @ columns[:, across]
        for matrix in [gram] if rough is gram else [gram, rough]:
            matrix[down, across] = part
            if down != across:
                matrix[across, down] = part.T

    tiles = combinations_with_replacement(spans(0, len(atoms), _GRAM_ROWS), 2)
    workers.run(fill, tiles)
    return gram, rough


class LassoSolver:
    """Codes for one dictionary, under a separable penalty, as CSR arrays.

    Where `missing` is given, it marks entries of `X` that are zero and do not count.
    A `precision` of float32 is quicker to set up, and enough to `approximate`.
    """

    def __init__(
        self,
        dictionary: np.ndarray,
        penalty: Penalty,
        workers: Workers = ONE_THREAD,
        precision: Any = np.float64,
    ) -> None:
        (k, d), self._penalty = dictionary.shape, penalty
        self._n_atoms, self._dictionary = k, np.zeros((padded(k), d), dictionary.dtype)
        self._dictionary[:k] = dictionary
        atoms = self._dictionary.astype(precision)
        self._inverse_norms = _inverse(np.vecdot(atoms, atoms).astype(np.float64))
        atoms *= self._inverse_norms.astype(precision)[:, None]
        self._atoms = atoms.astype(dictionary.dtype, copy=False)
        self._gram, self._rough_gram = _gram(atoms, workers)

    @cached_property
    def _columns(self) -> np.ndarray:
        return np.array(self._dictionary.T, np.float64, order="C")

    def solve(
        self,
        X: np.ndarray,
        missing: np.ndarray | None = None,
        error: float | None = None,
        on_miss: object = None,
    ) -> sparse.csr_array:
        """Return the exact codes, so that `on_miss` is never called.

        Pursuit stops at a squared `error`, if given. The few float32 rows that
        rounding may have misled are solved again in float64.
        """
        k, count = self._n_atoms, self._penalty.n_nonzero
        if missing is None:
            inverse_norms = self._inverse_norms[None]
            if X.dtype == self._atoms.dtype:
                correlations = X @ self._atoms.T
            else:
                correlations = X @ self._columns * inverse_norms
            rank, unused = np.full(len(X), min(k, X.shape[1])), np.empty((0, 0))
            geometry = self._gram, self._rough_gram, unused, unused > 0
        else:
            seen = np.ascontiguousarray(~missing)
            rank = np.minimum(k, seen.sum(axis=1))
            inverse_norms = _inverse(seen @ self._columns**2)
            correlations = (X @ self._columns * inverse_norms).astype(X.dtype)
            scratch = np.zeros(self._gram.shape), np.zeros(self._gram.shape, np.float32)
            geometry = *scratch, self._columns, seen
        # The lasso needs room for an atom that is about to displace another.
        max_active = rank + 1 if count is None else np.minimum(count, rank)
        enough = np.empty(0) if error is None else np.vecdot(X, X, dtype="f8") - error
        alpha, positive = self._penalty.alpha, self._penalty.positive
        is_delicate = np.zeros(len(X), bool)
        search = partial(
            pursue, correlations, inverse_norms, *geometry,
            alpha, positive, max_active, enough, is_delicate,
        )  # fmt: skip
        codes = self._collect(search, X, int(max_active.sum()))
        if X.dtype == np.float64 or not is_delicate.any():
            return codes
        holes = None if missing is None else missing[is_delicate]
        exact = self.solve(X[is_delicate].astype(np.float64), holes, error)
        places = np.arange(len(X))
        places[is_delicate] = len(X) + np.arange(exact.shape[0])
        return stack_rows([codes, exact.astype(X.dtype)])[places]

    def approximate(
        self, X: np.ndarray, missing: np.ndarray | None = None
    ) -> sparse.csr_array:
        """Return lasso codes that are good enough to learn from, for float32 rows."""
        if missing is not None:
            return self.solve(X, missing)
        alpha, inverse_norms = self._penalty.alpha, self._inverse_norms
        typical = np.sort(inverse_norms[: self._n_atoms])[self._n_atoms // 2]
        search = partial(
            greedy_codes, self._rough_gram, X @ self._atoms.T, inverse_norms,
            alpha, self._penalty.positive, _ROUGH_TOLERANCE * alpha * typical,
        )  # fmt: skip
        return self._collect(search, X, len(X) * self._n_atoms)

    def _collect(
        self, search: Callable[[Any], None], X: np.ndarray, capacity: int
    ) -> sparse.csr_array:
        values, atoms = np.empty(capacity, X.dtype), np.empty(capacity, np.int32)
        search((values, atoms, starts := np.zeros(len(X) + 1, np.int32)))
        parts = values[: starts[-1]].copy(), atoms[: starts[-1]].copy(), starts
        return sparse.csr_array(parts, (len(X), self._n_atoms))
