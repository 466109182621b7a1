"""Choose the solver that finds codes, and measure the coding objective."""

from collections.abc import Callable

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
from skufldl._core.sparse_products import times
from skufldl._core.splitting import SplittingSolver
from skufldl._core.threads import Workers

# Coding is slow for its width, so even a mini-batch is worth sharing among threads.
CODING_BLOCK_ROWS = 256
# The UFLDL exercise stops here. Its map depends on stopping early.
_SCIPY_ITERATIONS = 20
_SCIPY_METHODS = {"cg": "CG", "lbfgs": "L-BFGS-B"}


def make_solver(
    dictionary: Array, penalty: Penalty, workers: Workers, tol: float = 0.0
) -> LassoSolver | SplittingSolver:
    """Return the fastest solver for this penalty on the dictionary's device.

    Without a `tol`, it need only approximate.
    """
    if penalty.is_separable and on_host(dictionary):
        return LassoSolver(dictionary, penalty, workers, is_exact=tol > 0)
    return SplittingSolver(dictionary, penalty, tol)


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


def scipy_codes(
    X: np.ndarray, dictionary: np.ndarray, penalty: Penalty, solver: str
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


def residuals_of(X: Array, codes: Array, dictionary: Array) -> tuple[Array, Array]:
    """Return what the codes leave of `X`, zero at NaN, and its squared norm."""
    residuals = zero_missing(X - times(codes, dictionary))
    return residuals, squared_norm(residuals)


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
        return residuals_of(X, codes, dictionary)[1], penalty.total(codes)

    error, sparsity = rows.sum(sums, coding_width(penalty), CODING_BLOCK_ROWS)
    decay = weight_decay / 2 * squared_norm(dictionary)
    return Objective.of(error / (2 * len(rows)), sparsity / len(rows), decay)


def coding_width(penalty: Penalty) -> int:
    """Return how many entries a solver holds for each row."""
    return penalty.groups.members.size
