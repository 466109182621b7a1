"""Each learner against plain PyTorch, with both sides on one device."""

from functools import partial
from typing import NamedTuple

import torch

from benchmarks import scoring
from benchmarks.harness import Ladder, Result, fitting, time_to, timed
from benchmarks.inputs import white_patches
from benchmarks.peers import pytorch, ufldl
from benchmarks.peers import topk as topk_peer
from benchmarks.races import convolution
from skufldl import ZCA, PatchScaler, SparseAutoencoder, TopKAutoencoder

_SCORED_ROWS = 10_000


class Bench(NamedTuple):
    """Where a race runs, and by how much its rows and steps are divided."""

    device: str
    shrink: int = 1

    def put(self, array):
        return torch.as_tensor(array, dtype=torch.float32, device=self.device)

    def fewer(self, count, least=1):
        return max(least, count // self.shrink)

    def patches(self, size, n_rows, seed=0):
        return self.put(white_patches(size, self.fewer(n_rows, 200), seed))

    @property
    def timing(self):
        wait = torch.get_device_module(self.device).synchronize
        return {"wait": wait, "repeats": self.fewer(3)}

    def timed(self, function, *args):
        return timed(function, *args, **self.timing)

    def climb(self, run, loss, goal, start, patience):
        """Return the time to the goal, and the loss at the end."""
        ladder = Ladder(self.fewer(start), 1.2, **self.timing)
        points = ladder.climb(run, loss, goal, patience)
        return time_to(goal, points), points[-1].loss


def autoencoder(bench, size, n_rows, k):
    X = PatchScaler().fit_transform(bench.patches(size, n_rows).numpy(force=True))
    X = bench.put(X)
    settings = {"sparsity_target": 0.01, "sparsity_weight": 3, "weight_decay": 1e-4}
    problem = pytorch.AutoencoderProblem(*settings.values(), settings["weight_decay"])
    start, n_steps = ufldl.initial_weights(size**2, k, 0), bench.fewer(400)
    theirs, peer_seconds = bench.timed(
        pytorch.autoencoder_by_lbfgs, X, start, problem, n_steps
    )
    loss = partial(scoring.autoencoder_cost, X=X[:_SCORED_ROWS], problem=problem)
    model = SparseAutoencoder(k, **settings, tuned_for="patches", tol=0, random_state=0)
    seconds, reached = bench.climb(
        fitting(model, X),
        lambda model: loss(scoring.weights_of(model)),
        goal := loss(theirs),
        8,
        peer_seconds,
    )
    yield Result(
        f"`SparseAutoencoder.fit`, {len(X):,} x {size**2}, k = {k}",
        f"L-BFGS, {n_steps} iterations",
        peer_seconds,
        seconds,
        f"{goal:.4f}, {reached:.4f}",
    )


def coder(bench, kind, k, alpha, V):
    """Time `fit` to the tuned peer's held-out objective, and then `transform`."""
    X, held_out = bench.patches(16, 500_000), bench.patches(16, 100_000, 1)
    groups, scored = None if V is None else bench.put(V), held_out[:_SCORED_ROWS]

    def solver(D):
        return kind(alpha=alpha, dict_init=D, max_iter=0).fit(X[:10])

    def cost(D, codes=None):
        codes = solver(D).transform(scored) if codes is None else codes[: len(scored)]
        return scoring.coding_cost(scored, codes, D, alpha, V)

    def label(method, rows):
        return f"`{kind.__name__}.{method}`, {len(rows):,} x 256, k = {k}"

    n_steps, batch_size = bench.fewer(400), bench.fewer(4096)
    peer = partial(pytorch.fit_dictionary, X, k, alpha, groups, n_steps, batch_size)
    rate = min((0.003, 0.01, 0.03), key=lambda rate: cost(peer(rate)))
    theirs, peer_seconds = bench.timed(peer, rate)
    settings = {"alpha": alpha, "center": False, "tol": 0, "random_state": 0}
    model, goal = kind(k, **settings, batch_size=batch_size), cost(theirs)
    seconds, reached = bench.climb(
        fitting(model, X), lambda fit: cost(fit.components_), goal, 30, 2 * peer_seconds
    )
    yield Result(
        label("fit", X),
        f"Adam, {n_steps} steps",
        peer_seconds,
        seconds,
        f"{goal:.4f}, {reached:.4f}",
    )

    D = model.components_
    codes, seconds = bench.timed(solver(D).transform, held_out)
    peer_seconds, reached = bench.climb(
        partial(pytorch.sparse_codes, held_out, D, alpha, groups),
        partial(cost, D),
        (goal := cost(D, codes)) * (1 + 1e-5),
        20,
        8 * seconds,
    )
    yield Result(
        label("transform", held_out),
        "Accelerated descent",
        peer_seconds,
        seconds,
        f"{reached:.5f}, {goal:.5f}",
    )


def topk(bench, k, count):
    X, held_out = bench.patches(20, 200_000), bench.patches(20, _SCORED_ROWS, 1)
    k, n_epochs = bench.fewer(k, count), bench.fewer(8)
    topk_peer.fit(X[:4096], k, count, 1, 0.01)
    peers = [
        timed(topk_peer.fit, X, k, count, n_epochs, rate, wait=bench.timing["wait"])
        for rate in (0.003, 0.01)
    ]
    goal, peer_seconds = max(
        (scoring.explained_variance(held_out, rebuild(held_out)), seconds)
        for rebuild, seconds in peers
    )
    model = TopKAutoencoder(
        k, n_nonzero_coefs=count, batch_size=4096, tol=0, random_state=0
    )
    seconds, reached = bench.climb(
        fitting(model, X),
        lambda model: -scoring.explained_by(model, held_out),
        -goal,
        50,
        2 * peer_seconds,
    )
    yield Result(
        f"`TopKAutoencoder.fit`, {len(X):,} x 400, k = {k:,}, {count} non-zeros",
        f"Adam, {n_epochs} epochs",
        peer_seconds,
        seconds,
        f"{goal:.4f}, {-reached:.4f}",
    )


def whitening(bench):
    X = bench.patches(16, 1_000_000)
    theirs, peer_seconds = bench.timed(pytorch.zca, X, 0.01)
    ours, seconds = bench.timed(ZCA(epsilon=0.01).fit_transform, X)
    yield Result(
        f"`ZCA.fit_transform`, {len(X):,} x 256",
        "The formula in float32",
        peer_seconds,
        seconds,
        f"differ by {(ours - theirs).abs().max():.0e}",
    )


def convolutional_features(bench):
    crops = convolution.photograph_crops(32, bench.fewer(20_000))
    images, k = torch.as_tensor(crops, device=bench.device), bench.fewer(800, 8)
    yield convolution.race(images, k, 6, 3, (64, 256, 1024), 0, **bench.timing)
