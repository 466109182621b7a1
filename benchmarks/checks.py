"""What every interface costs, beside a yardstick. Each check yields a table's lines."""

import os
import subprocess
import sys
import tempfile
import tracemalloc
import warnings
from functools import partial

import numpy as np
from sklearn.base import clone
from sklearn.decomposition import PCA, MiniBatchDictionaryLearning
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from benchmarks.harness import steadily_timed, timed
from benchmarks.inputs import Case
from benchmarks.page import duration, header, row
from skufldl import (
    ZCA,
    SparseAutoencoder,
    SparseCoder,
    TopKAutoencoder,
    TopographicSparseCoder,
)

LEARNERS = SparseAutoencoder, SparseCoder, TopographicSparseCoder, TopKAutoencoder
NAMES = [f"`{learner.__name__}`" for learner in LEARNERS]


def _rows(options, source, n_rows):
    """Return training rows and held-out ones."""
    case = Case("8x8 patches", 120, 0) if options.quick else Case(source, n_rows, 0)
    return case.rows(options.data, 0)


def _learners(options, k, **settings):
    k = 9 if options.quick else k
    return [learner(k, random_state=0, **settings) for learner in LEARNERS]


def _time(options, function, *arguments):
    with warnings.catch_warnings(action="ignore"):
        return (timed if options.quick else steadily_timed)(function, *arguments)[1]


def _stream(model, X):
    model = clone(model)
    for start in range(0, len(X), 256):
        model.partial_fit(X[start : start + 256])


def _search(model, X, n_jobs):
    grid = {"max_iter": [5 * model.max_iter, 10 * model.max_iter]}
    GridSearchCV(model, grid, cv=2, n_jobs=n_jobs, refit=False).fit(X)


def _calls(model, X):
    codes = model.fit(X).transform(X)
    calls = {
        "`fit`": partial(clone(model).fit, X),
        "`partial_fit`, 256 rows at a time": partial(_stream, model, X),
        "`transform`": partial(model.transform, X),
        "`inverse_transform`": partial(model.inverse_transform, codes),
        "`transform` of one row": partial(model.transform, X[:1]),
        "`fit_transform` after `ZCA`, in a pipeline": partial(
            make_pipeline(ZCA(), clone(model)).fit_transform, X
        ),
    }
    if hasattr(model, "score"):
        calls["`score`"] = partial(model.score, X)
        for n_jobs in (1, 2):
            calls[f"A search of four fits, `n_jobs={n_jobs}`"] = partial(
                _search, model, X, n_jobs
            )
    return calls


def interfaces(options):
    """Time each call, with 10 updates to a fit, beside scikit-learn's own learner."""
    X = _rows(options, "colour patches", 10_240)[0]
    models = _learners(options, 100, max_iter=10, tol=0)
    peer = MiniBatchDictionaryLearning(
        models[1].n_components,
        alpha=clone(models[1]).fit(X).alpha_,
        batch_size=1024,
        max_iter=1,
        fit_algorithm="cd",
        transform_algorithm="lasso_cd",
    )
    with warnings.catch_warnings(action="ignore"):
        for model in models:  # Starts joblib's processes, and loads their kernels.
            _search(model, X[:100], 2)
        columns = [_calls(model, X) for model in [*models, peer]]
    yield from header("Call", *NAMES, "scikit-learn")
    for name in columns[0]:
        cells = (name in calls and _time(options, calls[name]) for calls in columns)
        yield row(name, *(duration(cell) if cell else "" for cell in cells))
    one_row = _time(options, PCA(models[0].n_components).fit(X).transform, X[:1])
    yield row("`PCA.transform` of one row", *[""] * len(models), duration(one_row))


def products(options):
    """Compare the rate of multiplying with that of one large, bare product."""
    X = _rows(options, "Fashion-MNIST", 50_000)[0]
    (n, d), k = X.shape, 16 if options.quick else 1024
    square = np.ones((3 * k, 3 * k), np.float32)
    peak = 2 * len(square) ** 3 / _time(options, np.matmul, square, square)
    settings = {"max_iter": 1, "tol": 0}
    with warnings.catch_warnings(action="ignore"):
        sparse = SparseAutoencoder(k, **settings).fit(X[:1000])
        top = TopKAutoencoder(k, sparse_output=True, **settings).fit(X[:1000])
    jobs = {
        "`SparseAutoencoder.transform`": (sparse.transform, X, k),
        "`SparseAutoencoder.inverse_transform`": (
            sparse.inverse_transform, sparse.transform(X), k,
        ),
        "`TopKAutoencoder.transform`, sparse output": (top.transform, X, k),
        "`ZCA.transform`": (ZCA().fit(X[:5000]).transform, X, d),
    }  # fmt: skip
    yield from header("Call", f"Share of `sgemm`'s {peak / 1e9:.0f} GFLOPS")
    for name, (call, rows, width) in jobs.items():
        # The first few outputs land on memory that the process has never touched.
        rate = 2 * n * d * width / timed(call, rows, repeats=9)[1]
        yield row(name, f"{rate / peak:.0%}")


def threads(options):
    """Give the speed of two threads relative to that of one."""
    yield from header("Call", *NAMES)
    for n_rows, k in (100, 16), (20_000, 400):
        X = _rows(options, "colour patches", n_rows)[0]
        models = _learners(options, k, max_iter=20, tol=0)
        for model in models:
            _time(options, model.fit_transform, X[:100])  # Compiles.
        for method in ("fit", "transform"):
            seconds = [
                [
                    _time(options, getattr(model.set_params(n_jobs=n_jobs), method), X)
                    for n_jobs in (1, 2)
                ]
                for model in models
            ]
            gains = (f"{one / two:.2f}" for one, two in seconds)
            yield row(f"`{method}`, {n_rows:,} rows, k = {k}", *gains)


def _traced(call, X):
    tracemalloc.start()
    call(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def growth(options):
    """Give the factors by which time and peak memory grow with ten times the rows."""
    X = _rows(options, "tall table", 1_000_000)[0]
    yield from header("Call", *NAMES)
    models = _learners(options, 16, tol=0, max_iter=30)
    for method in ("fit", "transform"):
        cells = []
        for model in models:
            call, sizes = getattr(model, method), (X[: len(X) // 10], X)
            call(sizes[0])  # Compiles.
            small, large = (_time(options, call, rows) for rows in sizes)
            low, high = (_traced(call, rows) for rows in sizes)
            cells.append(f"{large / small:.1f}; {high / low:.1f}")
        yield row(f"`{method}`", *cells)


def stopping(options):
    """Give what three times the default's iterations gain on held-out rows."""
    yield from header("Data", *NAMES)
    for source, n_rows, k in (
        ("colour patches", 20_000, 100),
        ("Fashion-MNIST", 5000, 64),
    ):
        X, held_out = _rows(options, source, n_rows)
        cells = []
        for model in _learners(options, k):
            with warnings.catch_warnings(action="ignore"):
                model.fit(X)
                longer = clone(model).set_params(tol=0, max_iter=3 * model.n_iter_)
                best = longer.fit(X).objective(held_out).total
            gain = 1 - best / model.objective(held_out).total
            cells.append(f"{gain:.2%}")
        yield row(f"{source}, {n_rows:,} rows, k = {k}", *cells)


_IMPORT = """
import sklearn.decomposition, time
start = time.perf_counter()
import skufldl
print(time.perf_counter() - start)
"""
_FIRST_FIT = """
import numpy as np, skufldl, time
X, seconds = np.random.default_rng(0).normal(size=(200, 8)), []
for _ in range(2):
    start = time.perf_counter()
    skufldl.{}(9, max_iter=3, tol=0).fit_transform(X)
    seconds.append(time.perf_counter() - start)
print(seconds[0] - seconds[1])
"""


def _python(*arguments, cache):
    with tempfile.TemporaryDirectory() as folder:
        return subprocess.run(
            [sys.executable, *arguments],
            env=os.environ | {"NUMBA_CACHE_DIR": cache},
            cwd=folder,
            capture_output=True,
            check=True,
        ).stdout


def start(options):
    """Time what a new process pays once: with an empty cache, and then a full one."""
    yield from header("Cost", "First process", "Later ones")
    scripts = {"`import skufldl`, after scikit-learn": _IMPORT}
    for learner in LEARNERS[: 1 if options.quick else None]:
        name = learner.__name__
        scripts[f"Compiling for `{name}.fit_transform`"] = _FIRST_FIT.format(name)
    for name, script in scripts.items():
        with tempfile.TemporaryDirectory() as cache:
            seconds = [float(_python("-c", script, cache=cache)) for _ in range(2)]
        yield row(name, *map(duration, np.maximum(seconds, 0)))
    command = "-m", "skufldl", *["--help"] * options.quick
    with tempfile.TemporaryDirectory() as cache:
        seconds = [timed(_python, *command, cache=cache)[1] for _ in range(2)]
    yield row("The whole `skufldl` command", *map(duration, seconds))


CHECKS = {
    check.__name__: check
    for check in (interfaces, products, threads, growth, stopping, start)
}
