"""Minimise the sparse autoencoder's objective."""

import math
from functools import partial

import numpy as np

from skufldl._core.arrays import (
    Array,
    at_least,
    beside,
    like,
    namespace,
    take_rows,
    zeros,
)
from skufldl._core.backprop import AutoencoderProblem, Weights
from skufldl._core.blocks import Rows
from skufldl._core.lbfgs import minimize
from skufldl._core.preconditioning import (
    SAMPLE_ROWS,
    PrincipalAxes,
    autoencoder_inverse,
)
from skufldl._core.progress import Report, has_settled

# Steps on each subset, before the number of rows doubles.
_STEPS_PER_SUBSET = 6
# The spread of a unit's first inputs: well into the sigmoid's curve.
_INITIAL_SPREAD = 1.5


def _logit(values: Array) -> Array:
    xp = namespace(values)
    values = xp.clip(values, 1e-3, 1 - 1e-3)
    return xp.log(values / (1 - values))


def _initial_weights(
    problem: AutoencoderProblem,
    n_components: int,
    axes: PrincipalAxes,
    rng: np.random.Generator,
) -> Weights:
    """Tune each unit to one row, with its mean activation near the target."""
    sample, t = axes.sample, problem.sparsity_target
    xp, (n, d) = namespace(sample), sample.shape
    chosen = beside(sample, np.resize(rng.permutation(n), n_components))
    encoder = axes.flatten_spectrum(take_rows(sample, chosen))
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


def train_autoencoder(
    problem: AutoencoderProblem,
    rows: Rows,
    axes: PrincipalAxes,
    start: Weights | int,
    max_iter: int,
    tol: float,
    rng: np.random.Generator,
    report: Report,
) -> tuple[Weights, bool]:
    """Train from given weights, or with that many new units.

    Returns the weights, and whether they converged.
    """
    d, is_new = axes.sample.shape[1], not isinstance(start, Weights)
    if not isinstance(start, Weights):
        start = _initial_weights(problem, start, axes, rng)
    point, converged = minimize(
        lambda point, stride: problem.evaluate(
            Weights.unflatten(point, d), rows.thinned(stride)
        ),
        partial(autoencoder_inverse, problem, axes, rng),
        like(axes.sample, start.flatten()),
        _strides(len(rows), max_iter) if is_new else [],
        max_iter,
        partial(has_settled, baseline=d / 2, tol=tol),
        report,
    )
    return Weights.unflatten(point, d), converged


def _strides(n_rows: int, max_iter: int) -> list[int]:
    """Return how thinly the first steps read the rows; at least half read them all."""
    n_subsets = int(math.log2(max(n_rows / SAMPLE_ROWS, 1)))
    n_subsets = min(n_subsets, max_iter // (2 * _STEPS_PER_SUBSET))
    return [2**i for i in range(n_subsets, 0, -1) for _ in range(_STEPS_PER_SUBSET)]
