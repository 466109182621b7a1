"""Time skufldl against its peers on this machine's CPU, and print a table.

python -m benchmarks DATA [JOB ...]
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import convolution, embeddings, learners
from benchmarks.harness import report, white_patches
from skufldl import PatchScaler


def autoencoder_problems(data):
    """Return the UFLDL exercises' two problems, with their settings."""
    names = "sparsity_target", "sparsity_weight", "weight_decay"
    patches = PatchScaler().fit_transform(white_patches(8, 10_000))
    digits = np.load(data / "mnist.npz")["X_train"][:10_000].reshape(10_000, -1) / 255
    return [
        (patches, 25, dict(zip(names, (0.01, 3, 1e-4), strict=True))),
        (digits, 196, dict(zip(names, (0.1, 3, 3e-3), strict=True))),
    ]


def convolution_problems(data):
    cifar, mnist = (
        np.load(data / f"{name}.npz")["X_test"] for name in ("cifar10", "mnist")
    )
    sizes = 1, 2, 4, 8, 16, 64
    return [
        (mnist[:5000, ..., None], 300, 5, 4, sizes),
        (cifar[:5000], 300, 5, 4, sizes),
        (cifar[:2000], 800, 6, 3, sizes),
    ]


DICTIONARIES = [(8, 256, 0.15), (16, 512, 0.3)]  # Patch size, atoms and alpha.
# For each job, its function and the function that lists its cases.
JOBS = {
    "autoencoder": (learners.autoencoder, autoencoder_problems),
    "cost": (
        learners.cost_function,
        lambda data: [
            (*case, peer)
            for case in autoencoder_problems(data)
            for peer in ("Row-by-row loop", "Plain NumPy")
        ],
    ),
    "lasso": (
        learners.lasso,
        lambda _: [
            (*case, dtype) for case in DICTIONARIES for dtype in ("float32", "float64")
        ],
    ),
    "dictionary": (learners.dictionary, lambda _: DICTIONARIES),
    "topographic": (learners.topographic, lambda _: [(8, 11), (16, 16)]),
    "convolution": (partial(convolution.transform, repeats=3), convolution_problems),
    "topk": (
        embeddings.race,
        lambda data: [
            (name, *embeddings.load(data, name), *size)
            for name in embeddings.NAMES
            for size in embeddings.SIZES
        ],
    ),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="folder of mnist.npz and cifar10.npz")
    parser.add_argument(
        "jobs", nargs="*", default=JOBS, help=f"any of {', '.join(JOBS)}"
    )
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    report(
        [job(*case, seed) for seed in range(options.seeds)]
        for job, cases in [JOBS[name] for name in options.jobs]
        for case in cases(options.data)
    )


if __name__ == "__main__":
    main()
