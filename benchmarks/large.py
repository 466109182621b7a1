"""Time fits on a memory map, a stream and a Dask cluster, and print tables.

python -m benchmarks.large DATA [memory-map] [stream] [dask]
"""

import argparse
import pickle
import tempfile
import threading
from pathlib import Path
from unittest import mock

import cloudpickle
import dask.array as da
import numpy as np
import psutil
from distributed import Client, LocalCluster, wait
from sklearn.base import clone

from benchmarks.harness import Ladder, fitting, time_between, timed
from benchmarks.inputs import white_patches
from skufldl import (
    ZCA,
    SparseAutoencoder,
    SparseCoder,
    TopKAutoencoder,
    TopographicSparseCoder,
)
from skufldl._core.data import dask_rows
from skufldl._core.data.open import open_rows


def private_bytes():
    memory = psutil.Process().memory_info()
    return memory.rss - memory.shared  # Linux counts a file's pages as shared.


def watched(function, *args):
    """Return a call's time, and the process's peak private memory less the result."""
    peaks, done = [private_bytes()], threading.Event()

    def watch():
        while not done.wait(0.02):
            peaks.append(private_bytes())

    threading.Thread(target=watch).start()
    result, seconds = timed(function, *args)
    done.set()
    return seconds, max(*peaks, private_bytes()) - getattr(result, "nbytes", 0)


def memory_map():
    sizes = 100_000, 1_000_000, 10_000_000
    models = [
        SparseAutoencoder(25, tuned_for="patches", random_state=0),
        SparseCoder(64, random_state=0),
        TopographicSparseCoder(25, random_state=0),
        TopKAutoencoder(64, random_state=0),
        ZCA(),
    ]
    with tempfile.TemporaryDirectory() as folder:
        with (path := Path(folder) / "rows").open("wb") as file:
            for seed in range(100):
                white_patches(8, sizes[-1] // 100, seed).tofile(file)
        X = np.memmap(path, np.float32, "r").reshape(-1, 64)
        print("| Rows |", *(f"{n:,} |" for n in sizes), "Private memory |")
        for model in models:
            model.fit_transform(X[:2000])
            for method in (model.fit, model.transform):
                seconds, peaks = zip(
                    *(watched(method, X[:n]) for n in sizes), strict=True
                )
                print(
                    f"| `{type(model).__name__}.{method.__name__}` |",
                    *(f"{value:.2g} s |" for value in seconds),
                    f"{max(peaks) / 1e6:.0f} MB |",
                    flush=True,
                )


def stream(data):
    digits = np.load(data / "mnist.npz")["X_train"][:15_000] / np.float32(255)
    patches = np.random.default_rng(0).permutation(white_patches(8, 55_000))
    words = np.load(data / "wordnet-minilm.npz")["X"][:55_000]
    print("| Model | Rows | 1, 3, 5 passes | Their time | `fit` to the same | Ratio |")
    for model, rows in [
        (SparseAutoencoder(196, sparsity_target=0.1, tuned_for="patches"), digits),
        (SparseCoder(256), patches),
        (TopographicSparseCoder(121), patches),
        (TopKAutoencoder(1024, n_nonzero_coefs=8), words),
    ]:
        held_out, X = np.split(rows, [5000])
        whole = clone(model.set_params(random_state=0)).fit(X)
        rng, ratios, seconds = np.random.default_rng(0), [], 0
        for _ in range(5):
            for batch in np.array_split(rng.permutation(X), len(X) // 256):
                seconds += timed(model.partial_fit, batch)[1]
            ratios.append(model.objective(held_out)[0] / whole.objective(held_out)[0])
        goal = model.objective(held_out).total
        points = Ladder(24, 1.4).climb(
            fitting(clone(model).set_params(tol=0), X),
            lambda fit, rows=held_out: fit.objective(rows).total,
            goal,
            patience=seconds,
        )
        fit_seconds = time_between(goal, points)
        print(
            f"| `{model!r}` | {len(X):,} |",
            ", ".join(f"{ratio:.3f}" for ratio in ratios[::2]),
            f"| {seconds:.1f} s | {fit_seconds:.1f} s | {seconds / fit_seconds:.1f} |",
            flush=True,
        )


def traffic(model, X):
    """Return the bytes out, and back from each chunk, in a fit's largest round."""
    sent, received = [], []
    real_reduce = dask_rows.DaskRows.reduce

    def reduce(rows, task):
        result = real_reduce(rows, task)
        if not isinstance(result[0], list):  # Not a sample of rows.
            sent.append(len(cloudpickle.dumps(task)))
            received.append(len(pickle.dumps(result)))
        return result

    with mock.patch.object(dask_rows.DaskRows, "reduce", reduce):
        clone(model).set_params(max_iter=2, tol=0).fit(X)
    return max(sent, default=0), max(received, default=0)


def dask():
    X, short = white_patches(16, 800_000), {"tol": 0, "random_state": 0}
    held_out = white_patches(16, 5000, seed=1)
    large = {"batch_size": 65_536, "max_iter": 10, **short}
    models = [
        SparseAutoencoder(100, max_iter=8, **short),
        SparseCoder(512, **large),
        SparseCoder(512, random_state=0),
        TopographicSparseCoder(121, random_state=0),
        TopKAutoencoder(256, max_iter=1000, **short),
    ]
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, **options) as workers, Client(workers) as client:
        futures = client.scatter(np.split(X, 8))
        chunks = [
            da.from_delayed(future, (len(X) // 8, 256), X.dtype) for future in futures
        ]
        chunked = da.concatenate(chunks)
        print("| Job | Two threads | Two workers | Ratio | Objective | Out | Back |")
        for model in models:
            out, back = traffic(model, chunked)
            clone(model).set_params(max_iter=2, tol=0).fit(X[:5000])
            (here, local), (there, remote) = (
                timed(clone(model).fit, rows) for rows in (X, chunked)
            )
            quality = there.objective(held_out).total / here.objective(held_out).total
            print(
                f"| `{model!r}` | {local:.3g} s | {remote:.3g} s | "
                f"{remote / local:.2f} | {quality:.3f} | {out / 1e6:.1f} MB | "
                f"{back / 1e6:.1f} MB |",
                flush=True,
            )
        coder = clone(models[1]).fit(X)
        local = timed(coder.transform, X)[1]
        remote = timed(lambda: wait(coder.transform(chunked).persist()))[1]
        print(
            f"| Its `transform` | {local:.3g} s | {remote:.3g} s | "
            f"{remote / local:.2f} |"
        )
        with open_rows(chunked, 1) as rows:
            seconds = timed(rows.reduce, lambda _: (0,), repeats=21)[1]
        print(f"A round with no work takes {1000 * seconds:.0f} ms on 8 chunks.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("jobs", nargs="*")
    options = parser.parse_args()
    jobs = {
        "memory-map": memory_map,
        "stream": lambda: stream(options.data),
        "dask": dask,
    }
    for name in options.jobs or jobs:
        jobs[name]()


if __name__ == "__main__":
    main()
