"""Minimise the sparse autoencoder's objective."""

import math
from collections.abc import Callable
from functools import partial
from itertools import islice

import numpy as np

from skufldl._core.arrays import (
    Array,
    as_float64,
    at_least,
    identity,
    like,
    namespace,
    zeros,
)
from skufldl._core.atoms import pick_rows
from skufldl._core.data.rows import Rows
from skufldl._core.data.stream import UpdateSchedule
from skufldl._core.networks.layers import Weights, sigmoid_layer
from skufldl._core.networks.lbfgs import minimize
from skufldl._core.networks.preconditioning import autoencoder_inverse
from skufldl._core.networks.sigmoid import AutoencoderProblem
from skufldl._core.objective import FitOptions, Step
from skufldl._core.pca import SAMPLE_ROWS, PrincipalAxes
from skufldl._core.stopping import StoppingRule

# Steps on each subset, before the number of rows doubles. Tuned on patches and digits.
_STEPS_PER_SUBSET = 6
# The spread of a unit's first inputs: well into the sigmoid's curve.
_INITIAL_SPREAD = 1.5
# The KL term needs large batches, since it is a function of the mean over all rows.
STREAM_SCHEDULE, STEPS_PER_BATCH = UpdateSchedule(batch_size=2048, replay=0.8), 4
# After this many updates, the share of its way that an update goes falls as 1/t.
_FULL_UPDATES = 12
# A whole fit counts as up to this many, so that one batch cannot overturn it.
_SETTLED_UPDATES = 200
# As a share of the codes' variance. Any small value does, since training follows.
_DECODER_RIDGE = 0.1


def _logit(values: Array) -> Array:
    xp = namespace(values)
    values = xp.clip(values, 1e-3, 1 - 1e-3)
    return xp.log(values / (1 - values))


def initial_weights(
    problem: AutoencoderProblem,
    n_components: int,
    axes: PrincipalAxes,
    rng: np.random.Generator,
) -> Weights:
    """Tune each unit to one row, with its mean activation near the target."""
    sample, t = axes.sample, problem.sparsity_target
    xp, d = namespace(sample), sample.shape[1]
    encoder = axes.flatten_spectrum(pick_rows(sample, n_components, rng))
    # A little noise tells apart the units that drew equal rows.
    encoder += like(sample, 0.1 * rng.standard_normal((n_components, d)))
    spread = at_least(xp.std(sample @ encoder.T, axis=0), 1e-3)
    encoder *= (_INITIAL_SPREAD / spread)[:, None]
    # The logistic of a normal variable has about the mean of this steeper logistic.
    bias = math.log(t / (1 - t)) * math.sqrt(1 + math.pi * _INITIAL_SPREAD**2 / 8)
    resting = (
        _logit(like(sample, problem.units.mean)) if problem.sigmoid_output else 0.0
    )
    return Weights(
        encoder,
        zeros(sample, n_components) + bias,
        encoder,
        resting - t * xp.sum(encoder, axis=0),
    )


def with_fitted_decoder(
    problem: AutoencoderProblem, weights: Weights, sample: Array
) -> Weights:
    """Keep the encoder, and regress a new decoder on its codes of standardised rows."""
    xp, targets = namespace(sample), as_float64(sample)
    hidden = sigmoid_layer(targets, weights.encoder.T, weights.encoder_bias)
    if problem.sigmoid_output:
        targets = _logit(problem.units.to_original(targets))
    activity, level = xp.mean(hidden, axis=0), xp.mean(targets, axis=0)
    hidden -= activity
    gram = hidden.T @ hidden
    ridge = _DECODER_RIDGE * (float(xp.mean(xp.linalg.diagonal(gram))) or 1.0)
    gram += ridge * identity(gram, gram.shape[0])
    decoder = xp.linalg.solve(gram, hidden.T @ targets)
    return weights._replace(decoder=decoder, decoder_bias=level - activity @ decoder)


def train_autoencoder(
    problem: AutoencoderProblem,
    axes: PrincipalAxes,
    rows: Rows,
    start: Weights,
    options: FitOptions,
    is_cold: bool = False,
) -> tuple[Weights, bool]:
    """Minimise over all the rows; return the weights, and whether they converged.

    From a cold start, the first steps read only some of the rows.
    """
    d = axes.sample.shape[1]
    point, converged = minimize(
        lambda point, stride: problem.evaluate(
            Weights.unflatten(point, d), rows.thinned(stride)
        ),
        partial(autoencoder_inverse, problem, axes, options.rng),
        like(axes.sample, start.flatten()),
        StoppingRule(options.tol, baseline=d / 2),
        options.converting(lambda point: Weights.unflatten(point, d)),
        rows.workers,
        _strides(len(rows), options.max_iter) if is_cold else (),
    )
    return Weights.unflatten(point, d), converged


def follow_stream(
    train: Callable[[Rows, Weights, FitOptions], tuple[Weights, bool]],
    n_steps: int,
    n_seen: int,
    n_trained: int,
    rows: Rows,
    weights: Weights,
    options: FitOptions,
) -> tuple[Weights, bool]:
    """`train` for `n_steps` on each mini-batch, and move part of the way that it went.

    The steps' line search needs no learning rate, and the parts average out the noise.
    Weights that `n_trained` iterations of a fit have settled move less.
    """
    n_done = STREAM_SCHEDULE.n_updates(n_seen) - options.max_iter
    n_done = max(n_done, min(n_trained, _SETTLED_UPDATES))
    batches = rows.batches(STREAM_SCHEDULE.batch_size, options.rng)
    for update, batch in enumerate(islice(batches, options.max_iter), n_done):
        steps: list[Step] = []
        brief = options._replace(max_iter=n_steps, report=steps.append)
        moved, _ = train(batch, weights, brief)
        share = min(1.0, _FULL_UPDATES / (update + 1))
        weights = Weights(
            *(
                new + (1 - share) * (like(new, old) - new)
                for old, new in zip(weights, moved, strict=True)
            )
        )
        if options.report(Step(steps[-1].objective, lambda: weights, {})):  # noqa: B023
            break
    return weights, False


def _strides(n_rows: int, max_iter: int) -> list[int]:
    """Return how thinly the first steps read the rows; a third or more read all."""
    n_subsets = int(math.log2(max(n_rows / SAMPLE_ROWS, 1)))
    n_steps = min(n_subsets * _STEPS_PER_SUBSET, 2 * max_iter // 3)
    return [2 ** (n_subsets - i * n_subsets // n_steps) for i in range(n_steps)]
