"""Check skufldl on a GPU against NumPy, and time it against plain PyTorch there.

python -m benchmarks.gpu
"""

import argparse
import os
import subprocess
import sys
from functools import partial

os.environ["SCIPY_ARRAY_API"] = "1"

import sklearn
import torch

from benchmarks import page, scoring
from benchmarks.harness import Ladder, Result, fitting, time_to, timed
from benchmarks.inputs import white_patches
from benchmarks.peers import pytorch, ufldl
from benchmarks.peers import topk as topk_peer
from benchmarks.races import convolution
from skufldl import (
    ZCA,
    PatchScaler,
    SparseAutoencoder,
    SparseCoder,
    TopKAutoencoder,
    TopographicSparseCoder,
)

DEVICE = "cuda"
TIMING = {"wait": torch.cuda.synchronize, "repeats": 3}
on_gpu = partial(torch.as_tensor, dtype=torch.float32, device=DEVICE)


def _climb(run, loss, goal, start, patience):
    """Return our time to the goal, and the loss that we ended at."""
    points = Ladder(start, 1.3, **TIMING).climb(run, loss, goal, patience)
    return time_to(goal, points), points[-1].loss


def autoencoder(size, n_rows, k):
    X = on_gpu(PatchScaler().fit_transform(white_patches(size, n_rows)))
    settings = {"sparsity_target": 0.01, "sparsity_weight": 3, "weight_decay": 1e-4}
    problem = pytorch.AutoencoderProblem(*settings.values(), settings["weight_decay"])
    start = X, ufldl.initial_weights(size**2, k, 0), problem
    pytorch.autoencoder_by_lbfgs(*start, 3)
    theirs, peer_seconds = timed(pytorch.autoencoder_by_lbfgs, *start, 400, **TIMING)
    loss = partial(scoring.autoencoder_cost, X=X[:10_000], problem=problem)
    model = SparseAutoencoder(k, **settings, tol=0, random_state=0)
    seconds, reached = _climb(
        fitting(model, X),
        lambda model: loss(scoring.weights_of(model)),
        goal := loss(theirs),
        8,
        peer_seconds,
    )
    job, quality = (
        f"Autoencoder {size**2}-{k}, {n_rows:,} rows",
        f"{goal:.4f}, {reached:.4f}",
    )
    return Result(job, "L-BFGS, 400 iterations", peer_seconds, seconds, quality)


def coder_jobs(coder, k, alpha, V):
    """Time `fit` to the tuned peer's held-out objective, and then `transform`."""
    X = on_gpu(white_patches(16, 500_000))
    held_out = on_gpu(white_patches(16, 100_000, 1))
    groups, name = None if V is None else on_gpu(V), f"`{coder.__name__}`"

    def solver(D):
        return coder(alpha=alpha, dict_init=D, max_iter=0).fit(X[:10])

    def cost(D, codes=None, rows=held_out[:10_000]):
        codes = solver(D).transform(rows) if codes is None else codes[: len(rows)]
        return scoring.coding_cost(rows, codes, D, alpha, V)

    peer = partial(pytorch.fit_dictionary, X, k, alpha, groups, 400, 4096)
    rate = min((0.003, 0.01, 0.03), key=lambda rate: cost(peer(rate)))
    theirs, peer_seconds = timed(peer, rate, **TIMING)
    goal = cost(theirs)
    settings = {"alpha": alpha, "center": False, "tol": 0, "random_state": 0}
    model = coder(k, **settings, batch_size=8192)
    seconds, reached = _climb(
        fitting(model, X),
        lambda model: cost(model.components_),
        goal,
        40,
        peer_seconds,
    )
    ours, quality = model.components_, f"{goal:.4f}, {reached:.4f}"
    yield Result(
        f"{name} fit, 256-{k}", "400 steps of Adam", peer_seconds, seconds, quality
    )

    codes, seconds = timed(solver(ours).transform, held_out, **TIMING)
    goal = cost(ours, codes)
    peer_seconds, reached = _climb(
        partial(pytorch.sparse_codes, held_out, ours, alpha, groups),
        partial(cost, ours),
        goal * (1 + 1e-5),
        20,
        20 * seconds,
    )
    quality = f"{reached:.5f}, {goal:.5f}"
    yield Result(
        f"{name} transform, 100,000 rows",
        "Accelerated descent",
        peer_seconds,
        seconds,
        quality,
    )


def topk(k, count):
    X = on_gpu(white_patches(20, 200_000))
    held_out = on_gpu(white_patches(20, 10_000, 1))
    topk_peer.fit(X[:4096], k, count, 1, 0.01)
    peers = [
        timed(topk_peer.fit, X, k, count, 8, rate, wait=TIMING["wait"])
        for rate in (0.003, 0.01)
    ]
    goal, peer_seconds = max(
        (scoring.explained_variance(held_out, rebuild(held_out)), t)
        for rebuild, t in peers
    )
    settings = {
        "n_nonzero_coefs": count,
        "batch_size": 4096,
        "tol": 0,
        "random_state": 0,
    }
    seconds, reached = _climb(
        fitting(TopKAutoencoder(k, **settings), X),
        lambda model: -model.score(held_out),
        -goal,
        50,
        peer_seconds,
    )
    quality = f"explained {goal:.4f}, {-reached:.4f}"
    return Result(
        f"`TopKAutoencoder` 400-{k}, {count} non-zeros",
        "8 epochs of Adam",
        peer_seconds,
        seconds,
        quality,
    )


def whitening():
    X = on_gpu(white_patches(16, 1_000_000))
    theirs, peer_seconds = timed(pytorch.zca, X, 0.01, **TIMING)
    ours, seconds = timed(ZCA(epsilon=0.01).fit_transform, X, **TIMING)
    quality = f"differ by {(ours - theirs).abs().max():.0e}"
    return Result(
        "`ZCA`, 1,000,000 x 256",
        "The formula in float32",
        peer_seconds,
        seconds,
        quality,
    )


def results():
    yield autoencoder(8, 10_000, 25)
    yield autoencoder(16, 200_000, 400)
    yield from coder_jobs(SparseCoder, 512, 0.3, None)
    yield from coder_jobs(TopographicSparseCoder, 256, 0.04, ufldl.torus_groups(16))
    yield topk(4096, 32)
    yield whitening()
    images = torch.as_tensor(convolution.photograph_crops(32, 20_000), device=DEVICE)
    yield convolution.race(images, 800, 6, 3, (64, 256, 1024), 0, **TIMING)


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    print(torch.cuda.get_device_name(), "with PyTorch", torch.__version__, flush=True)
    check = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "--tb=short",
        "tests/test_devices.py",
    ]
    with sklearn.config_context(array_api_dispatch=True):
        print(*page.header(*page.RACE_COLUMNS), sep="\n")
        for result in results():
            print(*page.race_rows([result], 2), flush=True)
    sys.exit(subprocess.run(check).returncode)


if __name__ == "__main__":
    main()
