"""The autoencoder and the two coders against their peers, on the CPU."""

from functools import cache, partial

import numpy as np
import torch
from joblib import cpu_count

from benchmarks import scoring
from benchmarks.harness import Result, time_to_reach, timed, white_patches
from benchmarks.peers import pytorch, spams_peer, ufldl
from skufldl import SparseAutoencoder, SparseCoder, TopographicSparseCoder
from skufldl.objectives import autoencoder_objective


def autoencoder(X, k, settings, seed):
    X = X.astype(np.float32)
    start = ufldl.initial_weights(X.shape[1], k, seed)
    peer = partial(pytorch.fit_autoencoder, torch.from_numpy(X), start, **settings)
    peer(max_iter=2)
    theirs, peer_seconds = timed(peer)
    goal = scoring.autoencoder_cost(theirs, X, settings)

    def cost(model):
        return scoring.autoencoder_cost(scoring.weights_of(model), X, settings)

    ours, seconds = time_to_reach(
        lambda n: SparseAutoencoder(
            k, **settings, max_iter=n, tol=0, random_state=seed
        ).fit(X),
        lambda model: cost(model) <= goal,
        start=20,
    )
    job = f"Autoencoder `fit`, {X.shape[1]}-{k}"
    return Result(
        job, "PyTorch L-BFGS", peer_seconds, seconds, f"{goal:.4f}, {cost(ours):.4f}"
    )


def cost_function(X, k, settings, peer_name, seed):
    peer = {"Row-by-row loop": ufldl.looped_cost, "Plain NumPy": ufldl.vectorised_cost}[
        peer_name
    ]
    weights, X = ufldl.initial_weights(X.shape[1], k, seed), X.astype(np.float64)
    flat = np.concatenate([part.ravel() for part in weights])
    (value, _), seconds = timed(autoencoder_objective, flat, X, **settings, repeats=9)
    (goal, _), peer_seconds = timed(
        peer, weights, X, **settings, repeats=1 if "loop" in peer_name else 9
    )
    job = f"`autoencoder_objective`, {X.shape[1]}-{k}, float64"
    return Result(job, peer_name, peer_seconds, seconds, f"{goal:.6f}, {value:.6f}")


@cache
def _spams_dictionary(size, k, alpha, seed):
    X = white_patches(size, 100_000, seed)
    return X, *timed(spams_peer.fit_dictionary, X, k, alpha, cpu_count())


def lasso(size, k, alpha, dtype, seed):
    D = np.ascontiguousarray(_spams_dictionary(size, k, alpha, seed)[1], dtype)
    X = white_patches(size, 20_000, seed + 100).astype(dtype)
    coder = SparseCoder(alpha=alpha, dict_init=D, max_iter=0)
    ours, seconds = timed(coder.fit(X[:9]).transform, X, repeats=5)
    theirs, peer_seconds = timed(spams_peer.lasso, X, D, alpha, cpu_count(), repeats=3)
    goal, reached = (
        scoring.coding_cost(X, codes, D, alpha) for codes in (theirs, ours)
    )
    return Result(
        f"Lasso `transform`, {size**2}-{k}, {np.count_nonzero(ours) / len(X):.0f} "
        f"non-zeros, {dtype}",
        "SPAMS `lasso`",
        peer_seconds,
        seconds if reached <= goal * (1 + 1e-6) else np.inf,
        f"{goal:.7f}, {reached:.7f}",
    )


def dictionary(size, k, alpha, seed):
    X, theirs, peer_seconds = _spams_dictionary(size, k, alpha, seed)
    held_out = white_patches(size, 10_000, seed + 100).astype(np.float64)

    def cost(D):
        D = scoring.dense(D)
        codes = SparseCoder(alpha=alpha, dict_init=D, max_iter=0).fit_transform(
            held_out
        )
        return scoring.coding_cost(held_out, codes, D, alpha)

    goal = cost(theirs)
    settings = {"alpha": alpha, "center": False, "tol": 0, "random_state": seed}
    ours, seconds = time_to_reach(
        lambda n: SparseCoder(k, **settings, max_iter=n).fit(X).components_,
        lambda D: cost(D) <= goal,
        start=20,
    )
    job = f"Dictionary `fit`, {size**2}-{k}"
    return Result(
        job, "SPAMS `trainDL`", peer_seconds, seconds, f"{goal:.4f}, {cost(ours):.4f}"
    )


def topographic(size, side, seed):
    X = white_patches(size, 20_000, seed).astype(np.float64)
    V = ufldl.torus_groups(side)
    held_out = white_patches(size, 10_000, seed + 100).astype(np.float64)
    D, peer_seconds = timed(ufldl.recipe_dictionary, X, V, seed)
    some = held_out[:2000]
    goal = (
        scoring.order(held_out, D),
        scoring.explained_variance(some, ufldl.recipe_codes(some, D, V) @ D),
    )

    def quality(model):
        rebuilt = model.inverse_transform(model.transform(some))
        return scoring.order(held_out, model.components_), scoring.explained_variance(
            some, rebuilt
        )

    ours, seconds = time_to_reach(
        lambda n: TopographicSparseCoder(
            side**2, max_iter=n, tol=0, random_state=seed
        ).fit(X),
        lambda model: min(np.subtract(quality(model), goal)) >= 0,
        start=40,
    )
    order, explained = zip(goal, quality(ours), strict=True)
    return Result(
        f"Topographic `fit`, {size**2}-{side**2}",
        "UFLDL recipe",
        peer_seconds,
        seconds,
        "order {:.3f}, {:.3f}; explained {:.3f}, {:.3f}".format(*order, *explained),
    )
