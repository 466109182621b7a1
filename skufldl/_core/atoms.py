"""Start atoms from rows, and resample unused ones."""

import numpy as np

from skufldl._core.arrays import (
    Array,
    beside,
    like,
    namespace,
    row_dots,
    take_rows,
    to_numpy,
    unit_rows,
)
from skufldl._core.data.rows import Rows

# Enough rows to find some that are badly fitted.
_RESAMPLING_ROWS = 256
# Their residuals are dense, so very wide rows are sampled more sparingly.
_RESAMPLING_ENTRIES = 2**22


def rows_to_resample(
    batch: Rows, unused: np.ndarray, rng: np.random.Generator
) -> Array:
    """Draw enough rows to point each unused atom at a badly fitted one."""
    size = min(_RESAMPLING_ROWS, _RESAMPLING_ENTRIES // batch.width)
    return batch.sample(max(size, unused.sum()), rng).gather()


def pick_rows(sample: Array, count: int, rng: np.random.Generator) -> Array:
    """Return `count` rows in random order, repeating them only if there are too few."""
    chosen = np.resize(rng.permutation(sample.shape[0]), count)
    return take_rows(sample, beside(sample, chosen))


def noisy_atoms(rows: Array, noise: float, rng: np.random.Generator) -> Array:
    """Return a unit atom near each row. The noise tells equal or zero rows apart."""
    directions = unit_rows(like(rows, rng.standard_normal(rows.shape)))
    return unit_rows(unit_rows(rows) + noise * directions)


class Resampling:
    """Points each atom marked in `unused` at the target of a badly fitted row."""

    def __init__(self, unused: np.ndarray, residuals: Array, targets: Array) -> None:
        errors, numbers = to_numpy(row_dots(residuals, residuals)), unused.nonzero()[0]
        count = min(len(numbers), np.count_nonzero(errors))
        source = np.full(len(unused), -1)
        source[numbers[:count]] = np.argsort(-errors, kind="stable")[:count]
        self.resampled = source >= 0
        self.directions = take_rows(
            unit_rows(targets), beside(residuals, np.maximum(source, 0))
        )

    def replace(self, array: Array, values: Array) -> Array:
        """Return the array with `values` in the rows of the resampled atoms."""
        resampled = beside(array, self.resampled[:, None])
        return namespace(array).where(resampled, values, array)
