"""Learn atoms for a pursuit, starting from lasso codes.

Those cost a fraction of a pursuit's, and lead to atoms that suit the pursuit better.
"""

from dataclasses import dataclass, replace
from typing import override

import numpy as np

from skufldl._core.arrays import Array
from skufldl._core.coding.learning import Strategy
from skufldl._core.coding.objective import residuals_of
from skufldl._core.coding.penalties import L0, L1
from skufldl._core.coding.solvers import Encode
from skufldl._core.data.rows import Rows
from skufldl._core.data.threads import Workers
from skufldl._core.objective import FitOptions

# The constants were tuned for a held-out error, on embeddings and patches.
_LASSO_STEPS = 96
# Alpha is this share of the largest correlation that the pursuit leaves in a row.
_ALPHA_SHARE, _ALPHA_ROWS = 0.7, 64
# A pursuit's codes jump as the atoms move, so its batches are remembered for longer.
_LONGER_MEMORY = 4


@dataclass(frozen=True)
class PursuitStrategy(Strategy):
    """Codes the first `n_lasso_steps` batches under the penalty `lasso`."""

    penalty: L0
    lasso: L1 | None = None
    n_lasso_steps: int = 0

    # The error of the training rows goes on falling long after that of others.
    holds_out = True

    @property
    @override
    def min_steps(self) -> int:
        return self.n_lasso_steps

    @override
    def from_scratch(self, rows: Rows, atoms: Array, options: FitOptions) -> Strategy:
        X = rows.sample(_ALPHA_ROWS, options.rng).gather()
        codes = self.monitor_solver(atoms, rows.workers)(X)
        left = np.abs(residuals_of(X, codes, atoms) @ atoms.T).max(axis=1)
        lasso = L1(_ALPHA_SHARE * float(left.mean()), self.penalty.positive)
        # The stopping rule needs twice as many steps as come before its first score.
        n_steps = min(_LASSO_STEPS, options.max_iter // (4 if options.tol else 2))
        return replace(self, lasso=lasso, n_lasso_steps=n_steps)

    @override
    def training_solver(self, dictionary: Array, workers: Workers, step: int) -> Encode:
        if self.lasso and step < self.n_lasso_steps:
            return self.lasso.training_solver(dictionary, workers, 1.0)
        return self.monitor_solver(dictionary, workers)

    @override
    def memory_factor(self, step: int) -> float:
        return _LONGER_MEMORY if step >= self.n_lasso_steps else 1
