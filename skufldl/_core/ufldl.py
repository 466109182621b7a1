"""The UFLDL exercises as they were set, on ``scipy.optimize.minimize``."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, override

import numpy as np
from scipy import optimize

from skufldl._core.arrays import (
    Array,
    as_float64,
    cast,
    identity,
    namespace,
    zero_missing,
)
from skufldl._core.coding.learning import Strategy
from skufldl._core.coding.objective import code_cost
from skufldl._core.coding.penalties import GroupL2
from skufldl._core.coding.solvers import Encode
from skufldl._core.coding.updates import Statistics, Update
from skufldl._core.data.rows import OneBlock, Rows, Sums
from skufldl._core.data.threads import Workers
from skufldl._core.networks.layers import Weights
from skufldl._core.networks.sigmoid import AutoencoderProblem
from skufldl._core.objective import FitOptions, Objective, Step
from skufldl._core.stopping import StoppingRule

# The values of `fit_solver` that lead here, and SciPy's names for them.
SCIPY_METHODS = {"lbfgs": "L-BFGS-B", "cg": "CG"}
# The sparse coding exercise's iterations on a batch, and its number of batches. Its map
# depends on stopping that early, and improves while its objective does not.
SCIPY_STEPS_PER_BATCH, _N_BATCHES = 20, 200
# Lets `StoppingRule` decide, in place of SciPy's own tests.
_NO_TOLERANCE: dict[str, dict[str, float]] = {
    "lbfgs": {"gtol": 0, "ftol": 0, "maxfun": math.inf},
    "cg": {"gtol": 0},
}


def random_weights(k: int, d: int, rng: np.random.Generator) -> Weights:
    """Return the autoencoder exercise's start: uniform weights, and biases of zero."""
    encoder, decoder = math.sqrt(6 / (k + d + 1)) * rng.uniform(-1, 1, (2, k, d))
    return Weights(encoder, np.zeros(k), decoder, np.zeros(d))


def train_with_scipy(
    method: str,
    problem: AutoencoderProblem,
    rows: Rows,
    start: Weights,
    options: FitOptions,
) -> tuple[Weights, bool]:
    """Do as `train_autoencoder` does, in float64 and with no preconditioner."""
    d, point = rows.data.shape[1], as_float64(start.flatten())
    rule = StoppingRule(options.tol, baseline=d / 2)
    totals: list[float] = []
    latest: list[Objective] = []

    def evaluate(point: np.ndarray) -> tuple[float, np.ndarray]:
        options.announce()
        here = problem.evaluate(Weights.unflatten(point, d), rows)
        latest[:] = [here.objective]
        return here.objective.total, here.gradient

    def after_step(point: np.ndarray) -> None:
        totals.append(latest[0].total)  # A line search ends on the point it accepts.
        step = Step(latest[0], partial(Weights.unflatten, point, d), {})
        if options.report(step) or rule.is_met_by(totals, len(totals)):
            raise StopIteration

    if not options.max_iter:
        return start, False
    point = optimize.minimize(
        evaluate, point, jac=True, method=SCIPY_METHODS[method], callback=after_step,
        options={"maxiter": options.max_iter, **_NO_TOLERANCE[method]},
    ).x  # fmt: skip
    if not totals:  # The start was a minimum.
        evaluate(point)
        with suppress(StopIteration):
            after_step(point)
    converged = len(totals) < options.max_iter or rule.is_met_by(totals, len(totals))
    return Weights.unflatten(point, d), converged


def _improve_codes(
    method: str, dictionary: np.ndarray, penalty: GroupL2, X: np.ndarray
) -> np.ndarray:
    """Start from the rows' correlations, and improve all their codes together."""
    rows, atoms = X.astype(np.float64), dictionary.astype(np.float64)
    squared_norms = np.vecdot(atoms, atoms)
    start = zero_missing(rows) @ atoms.T / np.where(squared_norms > 0, squared_norms, 1)

    def cost(flat: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = code_cost(flat.reshape(start.shape), rows, atoms, penalty)
        return value, gradient.ravel()

    codes = optimize.minimize(
        cost, start.ravel(), jac=True, method=SCIPY_METHODS[method],
        options={"maxiter": SCIPY_STEPS_PER_BATCH},
    ).x  # fmt: skip
    return codes.reshape(start.shape).astype(X.dtype)


@dataclass(frozen=True)
class _Recipe(Strategy):
    """Codes each batch as one problem, by a few iterations of a SciPy `method`."""

    method: str = "cg"
    min_steps = _N_BATCHES

    @override
    def is_complete_after(self, n_steps: int) -> bool:
        return n_steps <= _N_BATCHES

    @override
    def training_solver(self, dictionary: Array, workers: Workers, step: int) -> Encode:
        return self.monitor_solver(dictionary, workers)

    @override
    def monitor_solver(self, dictionary: Array, workers: Workers) -> Encode:
        assert isinstance(self.penalty, GroupL2)  # SciPy needs its gradient.
        return partial(_improve_codes, self.method, dictionary, self.penalty)

    @override
    def statistics(self, dictionary: Array, step: int, batch: Rows) -> Sums:
        return super().statistics(dictionary, step, OneBlock(**vars(batch)))


def _solve_ridge(decay: float, dictionary: Array, batch: Statistics, *_: Any) -> Array:
    """Return the ``D`` that solves ``(S'S/m + decay I) D = S'X/m``."""
    gram = as_float64(batch.code_gram)
    targets = gram @ as_float64(dictionary) + as_float64(batch.correlations)
    ridge = batch.n_rows * decay * identity(gram, gram.shape[0])
    return cast(namespace(gram).linalg.solve(gram + ridge, targets), dictionary.dtype)


def _uniform_atoms(rows: Rows, n_atoms: int, rng: np.random.Generator) -> np.ndarray:
    return rng.uniform(size=(n_atoms, rows.width))


def with_recipe(strategy: Strategy, fit_solver: str, weight_decay: float) -> Strategy:
    """Swap in the parts of the sparse coding exercise that these settings ask for."""
    if weight_decay:
        update = Update(partial(_solve_ridge, weight_decay), weight_decay=weight_decay)
        strategy = replace(strategy, update=update)
    if fit_solver not in SCIPY_METHODS:
        return strategy
    draw_atoms = _uniform_atoms if weight_decay else strategy.draw_atoms
    return _Recipe(strategy.penalty, strategy.update, draw_atoms, fit_solver)
