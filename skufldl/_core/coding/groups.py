"""Groups of atoms, which may overlap, as those of a topographic grid do."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from scipy import sparse

from skufldl._core.arrays import Array, beside, like, namespace, on_host, place_of
from skufldl._core.one_call import plus_scaled, plus_times, rows_at, weighted_row_sums


def squarest_grid(n_cells: int) -> tuple[int, int]:
    """Return the most nearly square (rows, columns) with that many cells."""
    n_rows = max(i for i in range(1, math.isqrt(n_cells) + 1) if n_cells % i == 0)
    return n_rows, n_cells // n_rows


def grid_distances(shape: tuple[int, int], wrap: bool) -> np.ndarray:
    """Return how many king's moves lie between each pair of cells, row by row."""
    distances = np.zeros((math.prod(shape),) * 2, dtype=np.int32)
    for length, places in zip(shape, np.indices(shape, np.int32), strict=True):
        apart = np.abs(places.reshape(-1, 1) - places.ravel())
        apart = np.minimum(apart, length - apart) if wrap else apart
        distances = np.maximum(distances, apart)
    return distances


class _PaddedRows(NamedTuple):
    """A sparse matrix's rows, padded to one length with weights of zero."""

    columns: Array
    weights: Array

    @classmethod
    def of(cls, matrix: sparse.csr_array) -> "_PaddedRows":
        sizes = np.diff(matrix.indptr)
        is_real = np.arange(sizes.max()) < sizes[:, None]
        rows = cls(np.zeros(is_real.shape, np.int64), np.zeros(is_real.shape))
        rows.columns[is_real], rows.weights[is_real] = matrix.indices, matrix.data
        return rows

    def beside(self, reference: Array) -> "_PaddedRows":
        return _PaddedRows(
            beside(reference, self.columns), like(reference, self.weights)
        )


@dataclass(frozen=True, eq=False)
class Groups:
    """Groups of atoms. Group g has the squared norm ``sum_j V[g, j] * s_j**2``.

    Methods take arrays with a row for each atom or group and a column for each sample.
    """

    incidence: sparse.csr_array  # V, (groups, atoms)
    members: _PaddedRows  # Each group's atoms, weighted by sqrt(V).
    slots: _PaddedRows  # Each atom's places in the flattened `members`, likewise.
    are_singletons: bool  # Whether V is the identity.

    @classmethod
    def from_incidence(cls, incidence: Any) -> "Groups":
        """Lay out ``V``, a dense or sparse matrix of groups by atoms."""
        V = sparse.csr_array(incidence, dtype=np.float32, copy=True)
        V.eliminate_zeros()
        if V.min() < 0 or not V.sum(axis=0).all():
            raise ValueError("Each atom needs a group, and no weight may be negative.")
        members = _PaddedRows.of(V.astype(np.float64).sqrt())
        columns, weights = members.columns.ravel(), members.weights.ravel()
        (places,) = weights.nonzero()
        slots = sparse.csr_array((weights[places], (columns[places], places)))
        is_diagonal = V.shape[0] == len(columns) and np.array_equal(
            columns, range(V.shape[1])
        )
        return cls(V, members, _PaddedRows.of(slots), is_diagonal and all(weights == 1))

    @classmethod
    @lru_cache(maxsize=8)
    def singletons(cls, n_atoms: int) -> "Groups":
        """Put each atom in a group of its own, which gives the lasso."""
        return cls.from_incidence(sparse.eye_array(n_atoms))

    @classmethod
    @lru_cache(maxsize=8)
    def on_grid(cls, shape: tuple[int, int], pool_size: int, wrap: bool) -> "Groups":
        """Centre a square group on each cell, cut to fit the grid."""
        return cls.from_incidence(grid_distances(shape, wrap) <= pool_size // 2)

    @property
    def size(self) -> int:
        """The most atoms in one group."""
        return int(self.members.columns.shape[1])

    @property
    def overlap(self) -> int:
        """The most groups that hold one atom."""
        return int(self.slots.columns.shape[1])

    def beside(self, reference: Array) -> "Groups":
        """Return the same groups on the device, and in the dtype, of `reference`."""
        placed = _PLACED.setdefault(self, {})
        if (key := repr((place_of(reference), reference.dtype))) not in placed:
            placed[key] = replace(
                self,
                members=self.members.beside(reference),
                slots=self.slots.beside(reference),
            )
        return placed[key]

    def plus_copies(self, copies: Array, factor: float, values: Array) -> Array:
        """Add to each group's copy, (groups, size, n), its atoms' weighted values."""
        if self.are_singletons:
            return plus_scaled(copies, factor, values[:, None, :])
        atoms, weights = self.members
        return plus_times(copies, factor, weights[:, :, None], rows_at(values, atoms))

    def scatter(self, copies: Array) -> Array:
        """Return each atom's weighted sum over its copies."""
        flat = namespace(copies).reshape(copies, (-1, copies.shape[2]))
        return flat if self.are_singletons else weighted_row_sums(flat, *self.slots)

    def sum_by_group(self, values: Array) -> Array:
        """Return ``V @ values``."""
        if self.are_singletons or on_host(values):
            return values if self.are_singletons else self.incidence @ values
        atoms, weights = self.beside(values).members
        return weighted_row_sums(values, atoms, weights * weights)

    def sum_by_atom(self, values: Array) -> Array:
        """Return ``V.T @ values``."""
        if self.are_singletons or on_host(values):
            return values if self.are_singletons else self._transpose @ values
        places, weights = self.beside(values).slots
        return weighted_row_sums(values, places // self.size, weights * weights)

    @cached_property
    def _transpose(self) -> sparse.csr_array:
        return self.incidence.T.tocsr()


# Sending the groups again for each batch would make a GPU wait.
_PLACED: WeakKeyDictionary[Groups, dict[str, Groups]] = WeakKeyDictionary()
