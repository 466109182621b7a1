"""Lasso and matching-pursuit codes for NumPy arrays, from the compiled kernels."""

from collections.abc import Callable
from functools import cached_property, partial
from itertools import combinations_with_replacement
from typing import Any, override

import numpy as np
from scipy import sparse

from skufldl._core.arrays import spans, squared_row_norms, stack_rows, transposed
from skufldl._core.coding.active_set.greedy import greedy_codes
from skufldl._core.coding.active_set.search import (
    CORRELATION,
    LASSO,
    LEAST_ERROR,
    pursue,
)
from skufldl._core.coding.solvers import OnMiss, Solver
from skufldl._core.data.threads import Workers
from skufldl._core.kernels.simd import aligned_zeros, padded
from skufldl._core.sparse_block import WIDE, worth_keeping_only

# Tiles of this side are transposed in cache. A power of two would cause conflicts.
_GRAM_ROWS = 272
# Wide atoms are copied to the Gram matrix's precision this many features at a time.
_GRAM_FEATURES = 8192
_RULES = {None: LASSO, "correlation": CORRELATION, "least_error": LEAST_ERROR}


def _inverse(squared_norms: np.ndarray) -> np.ndarray:
    return np.where(squared_norms > 0, squared_norms, np.inf) ** -0.5


class ActiveSetSolver(Solver):
    """Exact codes as CSR arrays: the elastic net's, or those of a `pursuit`.

    A ridge acts as one more feature for each atom, which only that atom has. So it adds
    to the norms that scale the atoms, and leaves their Gram matrix a diagonal of 1.
    """

    _precision: Any = np.float64

    def __init__(
        self,
        dictionary: np.ndarray,
        workers: Workers,
        *,
        positive: bool,
        alpha: float | tuple[float, ...] = 0.0,
        ridge: float = 0.0,
        pursuit: str | None = None,
        n_nonzero: int | None = None,
        max_error: float | None = None,
    ) -> None:
        self._used = None  # The columns that matter, if they are few of many.
        if dictionary.shape[1] >= WIDE:
            self._used = worth_keeping_only(dictionary.any(axis=0))
        dictionary = self._narrowed(dictionary)
        self._dictionary, self._positive, self._ridge = dictionary, positive, ridge
        self._rule, self._max_error = _RULES[pursuit], max_error
        k, d = dictionary.shape
        self._max_active = k + 1 if n_nonzero is None else n_nonzero
        self._alphas, self._inverse_norms = np.zeros((2, padded(k)))
        squares = np.einsum("ij,ij->i", dictionary, dictionary, dtype=self._precision)
        self._alphas[:k], self._inverse_norms[:k] = alpha, _inverse(squares + ridge)
        self._unit_columns = np.empty((d, padded(k)), dictionary.dtype)
        self._single_gram = aligned_zeros(padded(k), padded(k), np.float32)
        self._gram = self._single_gram
        if self._precision == np.float64:
            self._gram = np.empty(self._gram.shape)
        for features in spans(0, d, _GRAM_FEATURES):
            self._take_in(features, workers)
        for gram in self._gram, self._single_gram:
            np.fill_diagonal(gram, 1)

    def _narrowed(self, X: Any) -> Any:
        return X if X is None or self._used is None else X.take(self._used, axis=1)

    def _take_in(self, features: slice, workers: Workers) -> None:
        """Scale these features of the atoms, and add them to the Gram matrices."""
        given, gram = self._dictionary[:, features], self._gram
        atoms = np.zeros((len(gram), given.shape[1]), self._precision)
        scales = self._inverse_norms[: len(given), None].astype(self._precision)
        np.multiply(given, scales, out=atoms[: len(given)])
        # The copy also keeps NumPy from its slow way of mirroring a product.
        self._unit_columns[features] = columns = transposed(atoms)

        def fill(tile: tuple[slice, slice]) -> None:
            down, across = tile
            part = atoms[down] @ columns[:, across]
            if features.start:
                part += gram[down, across]
            for matrix in [gram, self._single_gram][: 1 + (gram.dtype != np.float32)]:
                matrix[down, across] = part
                if down != across:
                    matrix[across, down] = part.T

        tiles = combinations_with_replacement(spans(0, len(atoms), _GRAM_ROWS), 2)
        workers.run(fill, tiles)

    @cached_property
    def _columns(self) -> np.ndarray:
        columns = np.zeros(self._unit_columns.shape)
        columns[:, : len(self._dictionary)] = self._dictionary.T
        return columns

    @override
    def _solve(self, X: Any, missing: Any, on_miss: OnMiss) -> sparse.csr_array:
        to_explain = np.empty(0)
        if self._max_error is not None:
            to_explain = squared_row_norms(X) - self._max_error
        return self._search(self._narrowed(X), self._narrowed(missing), to_explain)

    def _search(self, X: Any, missing: Any, to_explain: np.ndarray) -> sparse.csr_array:
        k, (n, d) = len(self._dictionary), X.shape
        if missing is None:
            inverse_norms = self._inverse_norms[None]
            if X.dtype == self._unit_columns.dtype:
                correlations = X @ self._unit_columns
            else:
                correlations = X @ self._columns * inverse_norms
            n_seen, unused = np.full(n, d), np.empty((0, 0))
            geometry = self._gram, self._single_gram, unused, unused > 0
        else:
            seen = np.ascontiguousarray(~missing)
            inverse_norms = _inverse(seen @ self._columns**2 + self._ridge)
            correlations = (X @ self._columns * inverse_norms).astype(X.dtype)
            scratch = np.zeros(self._gram.shape), np.zeros(self._gram.shape, np.float32)
            n_seen, geometry = seen.sum(axis=1), (*scratch, self._columns, seen)
        rank = np.minimum(k, n_seen + k * (self._ridge > 0))
        # The lasso needs room for an atom that is about to displace another.
        max_active = np.minimum(self._max_active, rank + (self._rule == LASSO))
        needs_float64 = np.zeros(n, bool)
        search = partial(
            pursue, correlations, inverse_norms, *geometry, self._rule, self._alphas,
            self._positive, max_active, to_explain, needs_float64,
        )  # fmt: skip
        codes = self._collect(search, X, int(max_active.sum()))
        if X.dtype == np.float64 or not needs_float64.any():
            return codes
        # The few rows that rounding may have misled are solved again.
        holes = None if missing is None else missing[needs_float64]
        wanted = to_explain[needs_float64] if len(to_explain) else to_explain
        exact = self._search(X[needs_float64].astype(np.float64), holes, wanted)
        places = np.arange(n)
        places[needs_float64] = n + np.arange(exact.shape[0])
        return stack_rows([codes, exact.astype(X.dtype)])[places]

    def _collect(
        self, search: Callable[[Any], None], X: Any, capacity: int
    ) -> sparse.csr_array:
        values, atoms = np.empty(capacity, X.dtype), np.empty(capacity, np.int32)
        search((values, atoms, starts := np.zeros(X.shape[0] + 1, np.int32)))
        parts = values[: starts[-1]].copy(), atoms[: starts[-1]].copy(), starts
        return sparse.csr_array(parts, (X.shape[0], len(self._dictionary)))


class GreedySolver(ActiveSetSolver):
    """Elastic net codes that are good enough to learn from, for float32 rows."""

    _precision = np.float32

    @override
    def _solve(self, X: Any, missing: Any, on_miss: OnMiss) -> sparse.csr_array:
        if missing is not None:
            return super()._solve(X, missing, on_miss)
        search = partial(
            greedy_codes, self._single_gram, self._narrowed(X) @ self._unit_columns,
            self._inverse_norms, self._alphas, self._positive,
        )  # fmt: skip
        return self._collect(search, X, X.shape[0] * len(self._dictionary))
