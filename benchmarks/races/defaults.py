"""Each learner's default `fit`, against a tuned peer that must reach its quality."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from sklearn.base import clone

from benchmarks import scoring
from benchmarks.harness import Point, Result, time_between, timed
from benchmarks.peers import pytorch, spams_peer, ufldl
from benchmarks.peers import topk as topk_peer
from benchmarks.races import autoencoder, coding, topk, topographic
from skufldl import (
    SparseAutoencoder,
    SparseCoder,
    TopKAutoencoder,
    TopographicSparseCoder,
)

# A peer has arrived when its loss is within this share of ours.
SLACK = 1e-3
# Settings are tuned on runs as long as ours. The best may take this many times that.
PATIENCE = 16


class Contender(NamedTuple):
    name: str
    train: Callable  # Takes a length, in its own steps.
    pilot: int  # A length that is enough to tell its pace.


def _default_fit(model, X):
    clone(model).set_params(max_iter=2, tol=0).fit(X[:200])  # Compiles.
    return timed(model.fit, X)[1]


def _race(label, seconds, our_loss, contenders, loss, case):
    """Double the run of the best contender until it reaches our loss.

    A case's `budget` cuts short the list of contenders, and the patience.
    """

    def run(contender, length):
        state, spent = timed(contender.train, length)
        return Point(spent, np.nan_to_num(loss(state), nan=np.inf))

    trials = []
    for contender in contenders[: case.budget or None]:
        pace = min(timed(contender.train, contender.pilot)[1] for _ in range(2))
        length = math.ceil(contender.pilot * seconds / pace)
        trials.append((run(contender, length), length, contender))
    first, length, best = min(trials, key=lambda trial: trial[0].loss)
    goal, points = our_loss + SLACK * abs(our_loss), [first]
    patience = (case.budget or PATIENCE) * seconds
    while points[-1].loss > goal and points[-1].seconds < 0.7 * patience:
        points.append(run(best, length << len(points)))
    while points[0].loss <= goal and (length := length // 2):
        points.insert(0, run(best, length))
    peer_seconds = time_between(goal, points)
    return Result(
        label,
        best.name,
        min(peer_seconds, points[-1].seconds),
        seconds,
        f"{abs(points[-1].loss):#.4g}, {abs(our_loss):#.4g}",
        is_bound=math.isinf(peer_seconds),
    )


def sparse_autoencoder(case, folder, seeds):
    pytorch.use_fastest_products()
    X, held_out = autoencoder.rows_for(case, folder, seeds[0])
    model = SparseAutoencoder(case.k, random_state=seeds[0])
    seconds, problem = _default_fit(model, X), autoencoder.problem_of(model)
    data = torch.from_numpy(scoring.dense(X, np.float32))
    weights = autoencoder.initial_weights(
        case._replace(setting=None), data, problem, seeds[0]
    )
    by_lbfgs, by_adam = (
        partial(train, data, weights, problem)
        for train in (pytorch.autoencoder_by_lbfgs, pytorch.autoencoder_by_adam)
    )
    contenders = [Contender(autoencoder.LBFGS, by_lbfgs, 4)] + [
        Contender(autoencoder.ADAM, partial(by_adam, batch_size=size, rate=rate), 50)
        for size, rate in autoencoder.ADAM_SETTINGS
    ]
    loss = partial(scoring.autoencoder_cost, X=held_out, problem=problem)
    label = f"`SparseAutoencoder`, {case.label(X)}"
    yield _race(label, seconds, loss(scoring.weights_of(model)), contenders, loss, case)


def dictionary(case, folder, seeds):
    X, held_out = case.rows(folder, seeds[0])
    model = SparseCoder(case.k, random_state=seeds[0])
    seconds = _default_fit(model, X)
    centred, held_out = X - model.mean_, held_out - model.mean_
    train = partial(spams_peer.fit_dictionary, centred, case.k, model.alpha_)
    contenders = [
        Contender("SPAMS", partial(train, batch_size=size, memory=memory), 8 * size)
        for size, memory in coding.settings_for(case)
    ]
    loss = partial(coding.held_out_loss, held_out, alpha=model.alpha_, positive=False)
    label = f"`SparseCoder`, {case.label(X)}"
    yield _race(label, seconds, loss(model.components_), contenders, loss, case)


def topographic_map(case, folder, seeds):
    """Race to our order. The recipe's maps need not explain as much as ours."""
    X, held_out = topographic.rows_for(case, folder, seeds[0])
    model = TopographicSparseCoder(case.k, random_state=seeds[0])
    seconds, V = _default_fit(model, X), ufldl.torus_groups(math.isqrt(case.k))

    def train(n_batches):
        return list(ufldl.recipe_dictionaries(X, V, seeds[0], n_batches))[-1]

    def loss(atoms):
        return -scoring.order(held_out, atoms)

    label = f"`TopographicSparseCoder`, {case.label(X)}"
    contenders = [Contender("Our port of the UFLDL recipe", train, 1)]
    yield _race(label, seconds, loss(model.components_), contenders, loss, case)


def topk_autoencoder(case, folder, seeds):
    pytorch.use_fastest_products()
    torch.manual_seed(seeds[0])
    X, held_out = case.rows(folder, seeds[0])
    model = TopKAutoencoder(case.k, n_nonzero_coefs=case.setting, random_state=seeds[0])
    seconds, (data, test) = _default_fit(model, X), map(torch.tensor, (X, held_out))
    name = topk.faster_network(data, case.k, case.setting)
    train = partial(
        topk_peer.fit, data, case.k, case.setting, network=topk_peer.NETWORKS[name]
    )
    contenders = [
        Contender(name, partial(train, rate=rate, batch_size=size), 1)
        for rate, size in topk.SETTINGS
    ]

    def loss(rebuild):
        return 1 - scoring.explained_variance(test, rebuild(test))

    label = f"`TopKAutoencoder`, {case.label(X, f'{case.setting} non-zeros')}"
    our_loss = 1 - scoring.explained_by(model, held_out)
    yield _race(label, seconds, our_loss, contenders, loss, case)
