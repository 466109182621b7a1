"""Minimise the sparse autoencoder's objective."""

import math

import numpy as np

from skufldl._core.arrays import (
    Array,
    as_float64,
    at_least,
    beside,
    like,
    namespace,
    take_rows,
    zeros,
)
from skufldl._core.backprop import AutoencoderProblem, Evaluation, Weights
from skufldl._core.blocks import Rows
from skufldl._core.lbfgs import LBFGS
from skufldl._core.preconditioning import Preconditioner
from skufldl._core.progress import Report, has_settled

# Enough rows to estimate curvature, and to take the first steps on.
_SAMPLE_ROWS = 1024
# Steps on each subset, before the number of rows doubles.
_STEPS_PER_SUBSET = 6
_STEPS_PER_PRECONDITIONER = 4
# Fewer steps than this say little about how much is left to gain.
_MIN_STEPS = 10
# The spread of a unit's first inputs: well into the sigmoid's curve.
_INITIAL_SPREAD = 1.5


def _logit(values: Array) -> Array:
    xp = namespace(values)
    values = xp.clip(values, 1e-3, 1 - 1e-3)
    return xp.log(values / (1 - values))


def _initial_weights(
    problem: AutoencoderProblem,
    n_components: int,
    preconditioner: Preconditioner,
    rng: np.random.Generator,
) -> Weights:
    """Tune each unit to one row, with its mean activation near the target."""
    sample, t = preconditioner.sample, problem.sparsity_target
    xp, (n, d) = namespace(sample), sample.shape
    chosen = beside(sample, np.resize(rng.permutation(n), n_components))
    encoder = preconditioner.flatten_spectrum(take_rows(sample, chosen))
    # A little noise tells apart the units that drew equal rows.
    encoder += like(sample, 0.1 * rng.standard_normal((n_components, d)))
    spread = at_least(xp.std(sample @ encoder.T, axis=0), 1e-3)
    encoder *= (_INITIAL_SPREAD / spread)[:, None]
    # The logistic of a normal variable has about the mean of this steeper logistic.
    bias = math.log(t / (1 - t)) * math.sqrt(1 + math.pi * _INITIAL_SPREAD**2 / 8)
    resting = _logit(like(sample, problem.mean)) if problem.sigmoid_output else 0.0
    return Weights(
        encoder,
        zeros(sample, n_components) + bias,
        encoder,
        resting - t * xp.sum(encoder, axis=0),
    )


def _strides(n_rows: int, max_iter: int) -> list[int]:
    """Return how thinly each step reads the rows; at least half read them all."""
    n_subsets = int(math.log2(max(n_rows / _SAMPLE_ROWS, 1)))
    n_subsets = min(n_subsets, max_iter // (2 * _STEPS_PER_SUBSET))
    return [2**i for i in range(n_subsets, 0, -1) for _ in range(_STEPS_PER_SUBSET)]


def train_autoencoder(
    problem: AutoencoderProblem,
    rows: Rows,
    start: Weights | int,
    max_iter: int,
    tol: float,
    rng: np.random.Generator,
    report: Report,
) -> tuple[Weights, bool]:
    """Train from given weights, or with that many new units.

    Returns the weights, and whether they converged. Work is in the precision of
    `rows`, and moves to double precision if rounding halts it before `tol` is met.
    """
    xp, d = namespace(rows.data), rows.first().shape[1]
    preconditioner = Preconditioner(rows.sample(_SAMPLE_ROWS, rng).gather(), rng)
    strides = []
    if not isinstance(start, Weights):
        start = _initial_weights(problem, start, preconditioner, rng)
        strides = _strides(len(rows), max_iter)
    point = like(preconditioner.sample, start.flatten())

    def evaluate(point: Array) -> Evaluation:
        return problem.evaluate(Weights.unflatten(point, d), rows.thinned(stride))

    optimiser, stride, totals, n_steps = LBFGS(), 0, [], 0
    while n_steps < max_iter:
        wanted = strides[n_steps] if n_steps < len(strides) else 1
        if fresh := stride != wanted:
            stride = wanted
            here = evaluate(point)
        if fresh or n_steps % _STEPS_PER_PRECONDITIONER == 0:
            precondition = preconditioner.at(problem, Weights.unflatten(point, d), here)
        found = optimiser.step(evaluate, precondition, point, here)
        if found is None and point.dtype != xp.float64:
            point, stride = as_float64(point), 0
            continue
        point, here = found or (point, here)
        n_steps += 1
        report(here.objective)
        if stride == 1:
            totals.append(here.objective.total)
            if found is None or (
                len(totals) >= _MIN_STEPS
                and has_settled(totals[len(totals) // 2], totals[-1], d / 2, tol)
            ):
                return Weights.unflatten(point, d), True
    return Weights.unflatten(point, d), False
