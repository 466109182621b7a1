"""Code a row with holes by its nearest atoms, which are themselves filled rows."""

import math

import numpy as np

from skufldl._core.arrays import spans, zero_missing
from skufldl._core.kernels.sparse_products import times
from skufldl._core.topk.selection import RowTopK

# Tuned on public tables. A small table takes the square root of its rows.
_MAX_NEIGHBOURS = 16
# Far above rounding and far below any real distance: of equal atoms, the first wins.
_TIE_BREAK = 1e-10
# This many rows' distances stay in cache between the product and the selection.
_ROWS_IN_CACHE = 64


class NearestAtoms:
    """Rebuilds standardised float64 rows as the mean of a few atoms."""

    def __init__(self, atoms: np.ndarray) -> None:
        self._atoms, (k, _) = atoms, atoms.shape
        self._selection = RowTopK(min(_MAX_NEIGHBOURS, math.isqrt(k)))
        # A row's values and mask, times this, give minus its distances plus a constant.
        parts = 2 * atoms.T, -(atoms.T**2), -_TIE_BREAK * np.arange(k), np.ones(k)
        self._table = np.vstack(parts)

    def __call__(self, X: np.ndarray) -> np.ndarray:
        """Return each row's estimate, judging distances by its known entries."""
        count, ones = self._selection.count, np.ones(len(X))
        sides = np.column_stack([zero_missing(X), ~np.isnan(X), ones, 0 * ones])
        # Selection keeps positive values only, and is quicker if those are few.
        some = sides @ self._table[:, : 8 * count]
        sides[:, -1] = _TIE_BREAK / 2 - np.sort(some, axis=1)[:, -count]
        bias, out = np.zeros(len(self._atoms)), np.empty(X.shape)
        for span in spans(0, len(X), _ROWS_IN_CACHE):
            codes = self._selection.select(sides[span] @ self._table, bias)
            codes.data[:] = 1 / count
            out[span] = times(codes, self._atoms)
        return out
