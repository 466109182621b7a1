"""Overlapping groups of atoms on a grid, one group centred on each atom."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from scipy import sparse

from skufldl._core.arrays import Array, beside, like, namespace, on_host, take_rows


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


@dataclass(frozen=True, eq=False)
class Groups:
    """Groups in which atom j is in group g exactly when atom g is in group j.

    Methods take arrays with a row for each atom or group and a column for each sample.
    """

    matrix: sparse.csr_array  # (k, k), 1 where the atom is in the group
    members: Array  # (k, size), each group's atoms, padded with atom 0
    present: Array  # (k, size), 0 where `members` is padding
    slots: Array  # (k, size), where each atom stands in the flattened `members`

    @classmethod
    def from_matrix(cls, matrix: sparse.csr_array) -> "Groups":
        """Lay out a symmetric 0/1 matrix of membership."""
        sizes = np.diff(matrix.indptr)
        present = np.arange(sizes.max()) < sizes[:, None]
        members = np.zeros(present.shape, dtype=np.int64)
        members[present] = matrix.indices
        slots = np.arange(members.size).reshape(members.shape)  # Padding stays put.
        slots[present] = slots[present][np.argsort(matrix.indices, kind="stable")]
        return cls(
            matrix.astype(np.float32), members, present.astype(np.float32), slots
        )

    @classmethod
    @lru_cache(maxsize=8)
    def singletons(cls, n_atoms: int) -> "Groups":
        """Put each atom in a group of its own, which gives the lasso."""
        return cls.from_matrix(sparse.eye_array(n_atoms, format="csr"))

    @classmethod
    @lru_cache(maxsize=8)
    def on_grid(cls, shape: tuple[int, int], pool_size: int, wrap: bool) -> "Groups":
        """Centre a square group on each cell, cut to fit the grid."""
        near = grid_distances(shape, wrap) <= pool_size // 2
        return cls.from_matrix(sparse.csr_array(near))

    @property
    def size(self) -> int:
        """The number of atoms in the largest group."""
        return int(self.members.shape[1])

    def shares(self) -> Array:
        """Return a column of one over the number of groups that hold each atom."""
        return 1 / namespace(self.present).sum(self.present, axis=1, keepdims=True)

    def beside(self, reference: Array) -> "Groups":
        """Return the same groups on the device, and in the dtype, of `reference`."""
        return replace(
            self,
            members=beside(reference, self.members),
            present=like(reference, self.present),
            slots=beside(reference, self.slots),
        )

    def _take(self, values: Array, indices: Array) -> Array:
        xp = namespace(values)
        taken = take_rows(values, xp.reshape(beside(values, indices), (-1,)))
        return xp.reshape(taken, (*indices.shape, -1))

    def gather(self, values: Array) -> Array:
        """Give each group a copy of its atoms' values: (k, n) to (k, size, n)."""
        if self.size == 1:
            return values[:, None, :]
        return self._take(values, self.members) * like(values, self.present)[:, :, None]

    def scatter(self, copies: Array) -> Array:
        """Add up each atom's copies: (k, size, n) to (k, n)."""
        if self.size == 1:
            return copies[:, 0, :]
        xp = namespace(copies)
        flat = xp.reshape(copies, (-1, copies.shape[2]))
        return xp.sum(self._take(flat, self.slots), axis=1)

    def pool(self, values: Array) -> Array:
        """Sum over each group's atoms or, the same thing, over each atom's groups."""
        if self.size == 1:
            return values
        if on_host(values):
            return self.matrix @ values
        return namespace(values).sum(self.gather(values), axis=1)
