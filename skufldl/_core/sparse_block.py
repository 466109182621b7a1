"""Sparse rows that stay sparse when they are centred and scaled."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from scipy import sparse

# Matrix products on a dense copy are faster above this share of non-zeros.
_MAX_DENSITY = 0.02
# If the mean row holds more than this share of the squares, as with a column of years,
# subtracting it from products would lose most of float32's digits.
_MAX_MEAN_SHARE = 0.99
# Dropping empty columns costs a pass, so it must halve the work on rows this wide.
_MAX_USED_SHARE, WIDE = 0.5, 4096


def is_very_sparse(X: Any) -> bool:
    """Tell whether CSR rows are best read as `SparseBlock`, which cannot hold NaN."""
    if not sparse.issparse(X) or X.nnz > _MAX_DENSITY * X.shape[0] * X.shape[1]:
        return False
    values = X.data.astype(float)
    sums = np.bincount(X.indices, values)
    with np.errstate(over="ignore", invalid="ignore"):  # NaN compares as False.
        return bool(sums @ sums / X.shape[0] < _MAX_MEAN_SHARE * (values @ values))


def worth_keeping_only(is_used: Any) -> np.ndarray | None:
    """Return the numbers of the marked columns, if dropping the others saves much."""
    is_worth = 0 < np.count_nonzero(is_used) <= _MAX_USED_SHARE * len(is_used)
    return np.flatnonzero(is_used) if is_worth and len(is_used) >= WIDE else None


def repeated(row: np.ndarray, weights: np.ndarray) -> sparse.csr_array:
    """Return the row times each of the weights, without the zeros of either."""
    return sparse.csr_array(weights[:, None]) @ sparse.csr_array(row[None])


@dataclass(frozen=True)
class SparseBlock:
    """The rows ``values - offset``, with the few operations that learning needs."""

    values: sparse.csr_array  # No entry is stored twice.
    offset: np.ndarray  # One row, which may be all zeros.

    __array_ufunc__ = None  # Has NumPy leave its operators to ours.

    @classmethod
    def of(cls, X: Any, dtype: Any) -> "SparseBlock":
        """Return a copy of sparse rows."""
        values = sparse.csr_array(X, dtype=dtype, copy=True)
        values.sum_duplicates()
        return cls(values, np.zeros(X.shape[1], dtype))

    @classmethod
    def stacked(cls, blocks: Sequence["SparseBlock"]) -> "SparseBlock":
        """Join blocks that have one offset."""
        return cls(sparse.vstack([b.values for b in blocks], "csr"), blocks[0].offset)

    @property
    def shape(self) -> tuple[int, int]:
        return self.values.shape

    @property
    def dtype(self) -> np.dtype:
        return self.values.dtype

    def astype(self, dtype: Any, copy: bool = False) -> "SparseBlock":
        parts = self.values, self.offset
        return SparseBlock(*(part.astype(dtype, copy=copy) for part in parts))

    def tocsr(self) -> sparse.csr_array:
        """Return the rows as one CSR array, which is dense where the offset is."""
        return self.values - repeated(self.offset, np.ones(self.shape[0], self.dtype))

    def __getitem__(self, chosen: Any) -> "SparseBlock":
        return SparseBlock(self.values[chosen], self.offset)

    def take(self, columns: np.ndarray, axis: Literal[1]) -> "SparseBlock":
        return SparseBlock(self.values[:, columns], self.offset[columns])

    def __sub__(self, row: np.ndarray) -> "SparseBlock":
        return SparseBlock(self.values, (self.offset + row).astype(self.dtype))

    def __mul__(self, factors: Any) -> "SparseBlock":
        """Scale by one number, or by one for each column."""
        factors = np.asarray(factors, self.dtype).ravel()
        values = self.values.copy()
        values.data *= factors if factors.size == 1 else factors[values.indices]
        return SparseBlock(values, self.offset * factors)

    def __matmul__(self, table: np.ndarray) -> np.ndarray:
        values, used = self.values, table
        if not table.flags.c_contiguous:  # SciPy would copy all of it.
            columns, places = np.unique(values.indices, return_inverse=True)
            parts = values.data, places, values.indptr
            values = sparse.csr_array(parts, (self.shape[0], len(columns)))
            used = table[columns]
        product = values @ used
        if self.offset.any():
            product -= self.offset @ table
        return product

    def __rmatmul__(self, weights: np.ndarray) -> np.ndarray:
        return weights @ self.values - np.outer(weights.sum(axis=1), self.offset)

    def drawn_towards(self, point: np.ndarray, shares: np.ndarray) -> "SparseBlock":
        """Leave each row this share of its distance from a point."""
        values = sparse.diags_array(shares) @ self.values
        values += repeated(point + self.offset, 1 - shares)
        return SparseBlock(values.astype(self.dtype), self.offset)

    def range(self) -> tuple[float, float]:
        """Return the lowest and the highest entry."""
        if not self.offset.any():
            return float(self.values.min()), float(self.values.max())
        lows, highs = self.values.min(axis=0), self.values.max(axis=0)
        low, high = (ends.toarray() - self.offset for ends in (lows, highs))
        return float(low.min()), float(high.max())

    def column_sums(self) -> np.ndarray:
        return self.values.sum(axis=0) - self.shape[0] * self.offset

    def column_squares(self) -> np.ndarray:
        """Return each column's sum of squares."""
        cross = self.values.sum(axis=0) + self.column_sums()
        return np.maximum(self.values.power(2).sum(axis=0) - cross * self.offset, 0)

    def squared_norms(self) -> np.ndarray:
        """Return that of each row, in double precision."""
        values, offset = self.values.astype(float), self.offset.astype(float)
        squares = values.power(2).sum(axis=1) - 2 * (values @ offset) + offset @ offset
        return np.maximum(squares, 0)

    def toarray(self) -> np.ndarray:
        rows = self.values.toarray()
        rows -= self.offset
        return rows
