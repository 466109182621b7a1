"""Choose the solver that finds codes, and measure the coding objective."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.optimize import minimize

from skufldl._core.arrays import (
    Array,
    cast,
    has_missing,
    namespace,
    on_host,
    squared_norm,
    stack_rows,
    take_rows,
    zero_missing,
)
from skufldl._core.blocks import Rows
from skufldl._core.lasso import LassoSolver
from skufldl._core.penalty import Penalty, code_cost
from skufldl._core.progress import Objective
from skufldl._core.rough_splitting import RoughSplittingSolver
from skufldl._core.sparse_products import times
from skufldl._core.splitting import SplittingSolver
from skufldl._core.threads import Workers

# Coding is slow for its width, so even a mini-batch is worth sharing among threads.
CODING_BLOCK_ROWS = 256
# Most rows end far inside this duality gap.
_JUDGING_GAP = 3e-3
# The UFLDL exercise stops here. Its map depends on stopping early.
_SCIPY_ITERATIONS = 20
_SCIPY_METHODS = {"cg": "CG", "lbfgs": "L-BFGS-B"}


def _suits_kernels(dictionary: Array, penalty: Penalty) -> bool:
    return penalty.is_separable and on_host(dictionary)


def make_solver(
    dictionary: Array, penalty: Penalty, workers: Workers, tol: float
) -> LassoSolver | SplittingSolver:
    """Return the fastest solver for this penalty on the dictionary's device."""
    if _suits_kernels(dictionary, penalty):
        return LassoSolver(dictionary, penalty, workers)
    return SplittingSolver(dictionary, penalty, tol)


@dataclass(frozen=True)
class RoughCoding:
    """How learning finds codes, for float32 rows."""

    penalty: Penalty
    scipy_solver: str | None = None
    effort: float = 0.0  # From 0 to 1. Only groups gain from more.

    def encoder(self, dictionary: Array, workers: Workers) -> Callable[[Array], Array]:
        """Return the function that finds codes good enough to learn from."""
        penalty = self.penalty
        if self.scipy_solver is not None:
            return partial(_scipy_codes, dictionary, penalty, self.scipy_solver)
        if not _suits_kernels(dictionary, penalty):
            solver = RoughSplittingSolver(dictionary, penalty, self.effort)
            return skipping_missing(solver.solve)
        if penalty.n_nonzero:
            return skipping_missing(LassoSolver(dictionary, penalty, workers).solve)
        rough = LassoSolver(dictionary, penalty, workers, np.float32)
        return skipping_missing(rough.approximate)

    def judge(self, dictionary: Array, workers: Workers) -> Callable[[Array], Array]:
        """Return the function that finds codes good enough to measure progress by."""
        if self.scipy_solver is not None or self.penalty.groups.size == 1:
            return self.encoder(dictionary, workers)
        # The objective of a map's rough codes levels off long before the true one.
        solver = SplittingSolver(dictionary, self.penalty, _JUDGING_GAP)
        return skipping_missing(partial(solver.solve, on_miss=lambda gap: None))


def skipping_missing(solve: Callable[..., Array]) -> Callable[[Array], Array]:
    """Let a solver's method take NaN. Complete rows still go the fast way."""

    def encode(X: Array) -> Array:
        if not has_missing(X):
            return solve(X)
        xp = namespace(X)
        holed = xp.any(xp.isnan(X), axis=1)
        with_holes, complete = xp.nonzero(holed)[0], xp.nonzero(~holed)[0]
        rows = take_rows(X, with_holes)
        codes = solve(zero_missing(rows), xp.isnan(rows))
        if not complete.shape[0]:
            return codes
        codes = stack_rows([codes, solve(take_rows(X, complete))])
        return take_rows(codes, xp.argsort(xp.concat([with_holes, complete])))

    return encode


def _scipy_codes(
    dictionary: np.ndarray, penalty: Penalty, solver: str, X: np.ndarray
) -> np.ndarray:
    """Improve all the rows' codes together, as the UFLDL exercise does."""
    rows, atoms = X.astype(np.float64), dictionary.astype(np.float64)
    squared_norms = np.vecdot(atoms, atoms)
    start = zero_missing(rows) @ atoms.T / np.where(squared_norms > 0, squared_norms, 1)

    def cost(flat: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = code_cost(flat.reshape(start.shape), rows, atoms, penalty)
        return value, gradient.ravel()

    result = minimize(
        cost,
        start.ravel(),
        jac=True,
        method=_SCIPY_METHODS[solver],
        options={"maxiter": _SCIPY_ITERATIONS},
    )
    return result.x.reshape(start.shape).astype(X.dtype)


def residuals_of(X: Array, codes: Array, dictionary: Array) -> Array:
    """Return what the codes leave of `X`, and zero where it is NaN."""
    return zero_missing(X - times(codes, dictionary))


def coding_objective(
    rows: Rows,
    encode: Callable[[Array], Array],
    dictionary: Array,
    penalty: Penalty,
    weight_decay: float,
) -> Objective:
    """Return the objective's terms, for the codes that `encode` gives."""

    def sums(X: Array) -> tuple[Array, Array]:
        codes, X = cast(encode(X), dictionary.dtype), cast(X, dictionary.dtype)
        return squared_norm(residuals_of(X, codes, dictionary)), penalty.total(codes)

    error, sparsity = rows.sum(sums, coding_width(penalty), CODING_BLOCK_ROWS)
    decay = weight_decay / 2 * squared_norm(dictionary)
    return Objective.of(error / (2 * len(rows)), sparsity / len(rows), decay)


def coding_width(penalty: Penalty) -> int:
    """Return how many entries a solver holds for each row."""
    return penalty.groups.members.size
