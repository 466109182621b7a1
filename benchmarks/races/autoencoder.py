"""`SparseAutoencoder` against PyTorch, and its cost function against NumPy."""

from functools import partial

import numpy as np
import torch
from scipy.special import logit

from benchmarks import scoring
from benchmarks.harness import (
    Ladder,
    Point,
    Result,
    Snapshots,
    finish,
    fitting,
    steadily_timed,
    timed,
)
from benchmarks.peers import pytorch, ufldl
from skufldl import PatchScaler, SparseAutoencoder
from skufldl.objectives import autoencoder_objective

LBFGS, ADAM = "PyTorch L-BFGS", "PyTorch Adam"
ADAM_SETTINGS = (256, 0.003), (256, 0.03), (1024, 0.01), (1024, 0.1)  # Batch and rate.
# The last thousandth of a converged run says more of its basin than of its speed.
SLACK = 1e-3


def rows_for(case, folder, seed):
    X, held_out = case.rows(folder, seed)
    if case.source == "8x8 patches":
        return map(PatchScaler().fit(X).transform, (X, held_out))
    if X.min() < 0:  # PyTorch hardly learns from rows that are not standardised.
        mean = X.mean(axis=0)
        return ((rows - mean) / (X - mean).std() for rows in (X, held_out))
    return X, held_out


def initial_weights(case, data, problem, seed):
    """Start as the exercises do. On other data, start the biases at rest too."""
    W1, b1, W2, b2 = ufldl.initial_weights(data.shape[1], case.k, seed)
    if case.setting is None:
        b1 += logit(problem.target)
        b2 += (
            logit(data.mean(dim=0).clamp(min=1e-4).numpy()) if problem.is_sigmoid else 0
        )
    return W1, b1, W2, b2


def _settings(case):
    names = "sparsity_target", "sparsity_weight", "weight_decay"
    return dict(zip(names, case.setting or (), strict=False))


def _by_lbfgs(start, loss, n_steps):
    """Return its points, and the time that all its steps take, should it stall."""
    pytorch.autoencoder_by_lbfgs(*start, 2)
    snapshots = Snapshots()
    snapshots.keep(pytorch.autoencoder_by_lbfgs(*start, n_steps, snapshots.offer))
    points = snapshots.points(loss)
    return points, points[-1].seconds * max(1, n_steps / snapshots.n_offers)


def _by_adam(start, loss, n_steps, *settings):
    weights, seconds = timed(pytorch.autoencoder_by_adam, *start, n_steps, *settings)
    return Point(seconds, np.nan_to_num(loss(weights), nan=np.inf))


def _tune_adam(start, loss, seconds):
    """Return how many steps Adam has time for, and its best tried settings."""
    trials = {}
    for settings in ADAM_SETTINGS:
        pace = _by_adam(start, loss, 20, *settings).seconds / 20
        n_steps = max(4, int(seconds / pace / 10))
        trial = _by_adam(start, loss, n_steps, *settings)
        trials[trial.loss] = max(4, int(n_steps * seconds / trial.seconds)), settings
    return trials[min(trials)]


def problem_of(model):
    return pytorch.AutoencoderProblem(
        model.sparsity_target_,
        model.sparsity_weight_,
        model.encoder_weight_decay_,
        model.weight_decay_,
        model.output_activation_ == "sigmoid",
    )


def fit(case, folder, seeds):
    """Race to the objective of L-BFGS, or of Adam if that is lower in the same time."""
    pytorch.use_fastest_products()
    ladder, peer = Ladder(6), LBFGS
    for seed in seeds:
        X, held_out = rows_for(case, folder, seed)
        model = SparseAutoencoder(
            case.k, **_settings(case), tuned_for="patches", tol=0, random_state=seed
        )
        problem = problem_of(model.set_params(max_iter=1).fit(X))
        loss = partial(scoring.autoencoder_cost, X=held_out, problem=problem)
        data = torch.from_numpy(scoring.dense(X, np.float32))
        start = data, initial_weights(case, data, problem, seed), problem

        curves = {}
        if peer == LBFGS:
            curves[LBFGS], allowance = _by_lbfgs(start, loss, case.budget)
        if seed == seeds[0]:
            n_steps, settings = _tune_adam(start, loss, allowance)
            curves[ADAM] = [_by_adam(start, loss, n_steps, *settings)]
            peer = min(curves, key=lambda name: curves[name][-1].loss)
        if peer == ADAM:
            shares = 8, 4, 2, 1
            curves[ADAM] = [
                _by_adam(start, loss, -(-n_steps // s), *settings) for s in shares
            ]

        goal = curves[peer][-1].loss * (1 + SLACK)
        ours = ladder.climb(
            fitting(model, X),
            lambda model, loss=loss: loss(scoring.weights_of(model)),
            goal,
            patience=allowance,
        )
        result = finish(case.label(X), peer, curves[peer], ours, goal)
        yield result._replace(curves=(*curves.items(), ("skufldl", ours)))


def cost_function(case, folder, seeds):
    """Time one value and gradient."""
    peers = {"Row-by-row loop": ufldl.looped_cost, "Plain NumPy": ufldl.vectorised_cost}
    for seed in seeds:
        X, _ = rows_for(case, folder, seed)
        weights = ufldl.initial_weights(X.shape[1], case.k, seed)
        flat = np.concatenate([part.ravel() for part in weights])
        (value, _), seconds = steadily_timed(
            autoencoder_objective, flat, X, **_settings(case)
        )
        for name, peer in peers.items():
            (goal, _), spent = steadily_timed(peer, weights, X, *case.setting)
            yield Result(
                case.label(X), name, spent, seconds, f"{goal:.6f}, {value:.6f}"
            )
