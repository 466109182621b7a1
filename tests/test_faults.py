"""Interruptions, other processes, odd installations and impossible requests."""

import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from catalogue import ESTIMATORS, fitted
from numpy.testing import assert_array_equal
from scipy import sparse

import skufldl

ROOT = Path(__file__).parents[1]
FIT = """
import numpy, skufldl
coder = skufldl.SparseCoder(4, max_iter=3, tol=0, random_state=0)
print(coder.fit(numpy.eye(9)).components_.sum())
"""


@pytest.mark.parametrize(
    "learner",
    [skufldl.SparseAutoencoder, skufldl.SparseCoder, skufldl.TopographicSparseCoder],
)
def test_ctrl_c_stops_a_threaded_fit_and_keeps_the_model(
    learner, white_patches, request
):
    # A process started in the background inherits an ignored Ctrl-C.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, handler))
    X = white_patches(8, 20_000)
    model = learner(64, max_iter=2, tol=0, n_jobs=2).fit(X)
    before = model.transform(X[:9])
    threading.Timer(0.3, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        model.set_params(max_iter=10_000).fit(X[:, :32])
    assert_array_equal(model.transform(X[:9]), before)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods()[:2])
def test_worker_process_gives_the_same_codes(white_patches, method):
    X = white_patches(8, 2000)
    model = skufldl.SparseCoder(16, max_iter=3, tol=0, n_jobs=2).fit(X)
    expected = model.transform(X)
    with multiprocessing.get_context(method).Pool(1) as pool:
        assert_array_equal(pool.apply_async(model.transform, [X]).get(300), expected)


def test_processes_may_compile_at_once(tmp_path):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    runs = [
        subprocess.Popen(
            [sys.executable, "-c", FIT], env=environment, stdout=subprocess.PIPE
        )
        for _ in range(3)
    ]
    outputs = {float(run.communicate()[0]) for run in runs}
    outputs.add(
        float(subprocess.check_output([sys.executable, "-c", FIT], env=environment))
    )
    assert len(outputs) == 1
    assert list(tmp_path.rglob("*.nbc"))


def test_works_where_no_cache_can_be_written(tmp_path):
    copy = tmp_path / "skufldl"
    shutil.copytree(
        Path(skufldl.__file__).parent,
        copy,
        ignore=shutil.ignore_patterns("__pycache__"),
    )
    # A file in a folder's place stops even a user whom permissions do not.
    blocked = copy / "_core" / "__pycache__"
    blocked.touch()
    environment = os.environ | dict.fromkeys(
        ["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocked)
    )
    code = f"{FIT}assert skufldl.__file__.startswith({str(tmp_path)!r})"
    output = subprocess.check_output(
        [sys.executable, "-c", code], cwd=tmp_path, env=environment
    )
    assert np.isfinite(float(output))


def test_kernels_stay_inside_their_arrays(tmp_path):
    chosen = "awkward or known_entries or pursuit or smoothed or largest"
    chosen += " or (plain_loops and encoder0) or strips or dense_products"
    run = subprocess.run(
        [
            sys.executable,
            "-m",
            "pytest",
            "-q",
            "-k",
            f"({chosen}) and not f4",
            "tests/core",
            "tests/coding",
            "tests/autoencoders",
            "tests/image",
        ],
        cwd=ROOT,
        env=os.environ | {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout


@pytest.mark.parametrize("estimator", ESTIMATORS[:4])
def test_impossible_sizes_are_refused(estimator, X):
    model = fitted(estimator, X)
    with pytest.raises(ValueError, match=r"GB.*lower n_components"):
        model.set_params(n_components=10**8).fit(X)


def test_output_beyond_memory_is_refused(X, monkeypatch):
    model = skufldl.SparseCoder(random_state=0).fit(X)
    monkeypatch.setattr("skufldl._core.memory._installed_bytes", lambda: 10**6)
    with pytest.raises(ValueError, match=r"100,000 x 15 values.*lower n_components"):
        model.transform(sparse.csr_array((100_000, 8)))
    with pytest.raises(ValueError, match=r"100,000 x 8 values.*fewer rows"):
        model.inverse_transform(sparse.csr_array((100_000, 15)))
    assert model.set_params(sparse_output=True).transform(np.tile(X, (400, 1))).nnz
