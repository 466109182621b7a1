"""Each learner's default `fit`, against a tuned peer that must reach its quality."""

import math
import warnings
from bisect import insort
from collections import defaultdict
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
# The peers' runs, as multiples of our time. After each, the worse half drop out.
RUNS, TOPK_RUNS = (3, 6, 12), (1.25, 2.5, 5)
# SPAMS's batch size, and how many times a run outlasts its memory of old batches.
SPAMS_SETTINGS = (512, 30), (512, 120), (2048, 30), (2048, 120)


class Contender(NamedTuple):
    name: str
    train: Callable  # Takes a length, in its own steps.
    pilot: int  # A length that is enough to tell its pace.


def _default_fit(model, X):
    with warnings.catch_warnings(action="ignore"):  # This compiles the kernels.
        clone(model).set_params(max_iter=2, tol=0).fit(X[:200])
    return timed(model.fit, X)[1]


def _race(label, seconds, our_loss, contenders, loss, case, runs=RUNS):
    """Lengthen the runs of the best contenders until one reaches our loss.

    A case's `budget` cuts short the contenders and the runs, to try the code quickly.
    """
    contenders = contenders[: case.budget or None]
    goal, curves, paces = our_loss + SLACK * abs(our_loss), defaultdict(list), {}

    def run(contender, multiple):
        length = math.ceil(multiple * seconds / paces[contender])
        state, spent = timed(contender.train, length)
        paces[contender] = spent / length
        insort(curves[contender], Point(spent, np.nan_to_num(loss(state), nan=np.inf)))

    for each in contenders:
        spent = min(timed(each.train, each.pilot)[1] for _ in range(2))
        paces[each] = spent / each.pilot
    for multiple in [0.1] if case.budget else runs:
        for each in contenders:
            run(each, multiple)
        contenders.sort(key=lambda each: curves[each][-1].loss)
        contenders = contenders[: max(1, len(contenders) // 2)]
        if (points := curves[contenders[0]])[-1].loss <= goal:
            break
    while points[0].loss <= goal and multiple > 0.1:
        run(contenders[0], multiple := multiple / 2)
    peer_seconds = time_between(goal, points)
    return Result(
        label,
        contenders[0].name,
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

    def train(size, n_memories, n_steps):
        memory = max(0.3, 1 - n_memories / n_steps)
        return spams_peer.fit_dictionary(
            centred, case.k, model.alpha_, n_steps * size, size, memory
        )

    contenders = [Contender("SPAMS", partial(train, *x), 8) for x in SPAMS_SETTINGS]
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
    yield _race(label, seconds, our_loss, contenders, loss, case, TOPK_RUNS)
