"""Interruptions, other processes, odd installations and impossible requests."""

import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import threading
import tracemalloc
from pathlib import Path

import dask
import dask.array as da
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
    [
        skufldl.SparseAutoencoder,
        skufldl.SparseCoder,
        skufldl.TopographicSparseCoder,
        skufldl.TopKAutoencoder,
    ],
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
    for package in list(copy.rglob("__init__.py")):
        (blocked := package.with_name("__pycache__")).touch()
    environment = os.environ | dict.fromkeys(
        ["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocked)
    )
    code = f"{FIT}assert skufldl.__file__.startswith({str(tmp_path)!r})"
    output = subprocess.check_output(
        [sys.executable, "-c", code], cwd=tmp_path, env=environment
    )
    assert np.isfinite(float(output))


# The smallest kernel, so that compiling it again and again is quick.
MULTIPLY = """
import numpy, scipy.sparse
from skufldl._core.kernels.sparse_products import times
def multiply():
    return times(scipy.sparse.eye_array(2, 9, format="csr"), numpy.ones((9, 8))).sum()
"""


def python(code, cwd=ROOT, **variables):
    done = subprocess.run(
        [sys.executable, "-c", code],
        cwd=cwd,
        env=os.environ | variables,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_cache_serves_until_any_source_changes(tmp_path):
    shutil.copytree(
        ROOT / "skufldl",
        tmp_path / "skufldl",
        ignore=shutil.ignore_patterns("__pycache__"),
    )
    code, cache = (
        f"{MULTIPLY}print(multiply())",
        {"NUMBA_CACHE_DIR": str(tmp_path / "cache")},
    )
    assert python(code, tmp_path, **cache) == "16.0"
    (saved,) = tmp_path.rglob("*.nbc")
    written = saved.stat().st_mtime_ns
    assert python(code, tmp_path, **cache) == "16.0"
    assert saved.stat().st_mtime_ns == written
    lowering = tmp_path / "skufldl/_core/kernels/simd_llvm.py"
    lowering.write_text(lowering.read_text().replace('f"f{_name}"', '"fadd"'))
    assert python(code, tmp_path, **cache) == "32.0"
    assert len(list(tmp_path.rglob("*.nbc"))) == 1


def test_damaged_cache_and_full_disk_cost_only_time(tmp_path):
    code, cache = f"{MULTIPLY}print(multiply())", {"NUMBA_CACHE_DIR": str(tmp_path)}
    python(code, **cache)
    (saved,) = tmp_path.rglob("*.nbc")
    content = saved.read_bytes()
    for damaged in b"", content[:5000] + bytes(500) + content[5500:]:
        saved.write_bytes(damaged)
        assert python(code, **cache) == "16.0"
        assert saved.read_bytes() != damaged
    saved.unlink()
    pytest.importorskip("resource")
    full = "import resource, signal; signal.signal(signal.SIGXFSZ, signal.SIG_IGN)\n"
    full += "resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))"
    assert python(full + code, PYTHONDONTWRITEBYTECODE="1", **cache) == "16.0"
    assert not list(saved.parent.iterdir())


def test_ctrl_c_while_numba_is_imported_spoils_no_later_call():
    code = f"""{MULTIPLY}
import signal, sys, threading
signal.signal(signal.SIGINT, signal.default_int_handler)
class Interrupter:
    def find_spec(self, name, *_):
        if name == "numba.core.dispatcher":
            sys.meta_path.remove(self)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
sys.meta_path.insert(0, Interrupter())
try:
    multiply()
except KeyboardInterrupt:
    print(multiply())
"""
    assert python(code) == "16.0"


def test_kernels_give_the_same_results_in_plain_python(tmp_path):
    code = """
import numpy as np, skufldl as sk
from sklearn.pipeline import make_pipeline
rng = np.random.default_rng(0)
X, D = rng.normal(size=(12, 9)), rng.normal(size=(20, 9))
short = dict(max_iter=2, tol=0, random_state=0)
holed, images = np.where(X > 1.5, np.nan, X), rng.random((2, 8, 8, 3), "f4")
filters = rng.normal(size=(64, 75))
encoder = sk.ThresholdEncoder(sk.SparseCoder(dict_init=filters, max_iter=0))
np.savez(
    PATH,
    sk.SparseCoder(dict_init=D, alpha=0.1, max_iter=0).fit_transform(holed),
    sk.SparseCoder(dict_init=D, n_nonzero_coefs=6, max_iter=0).fit_transform(X),
    sk.SparseCoder(8, **short).fit(X).components_,
    sk.TopographicSparseCoder(9, **short).fit(X).components_,
    sk.TopKAutoencoder(8, n_nonzero_coefs=2, **short).fit_transform(X),
    sk.ConvolutionalFeatures(
        make_pipeline(sk.ContrastNormalizer(), encoder), pool_grid=2
    ).fit_transform(images),
)
"""
    for flag in "01":
        python(
            f"PATH = {str(tmp_path / flag)!r}{code}",
            NUMBA_DISABLE_JIT=flag,
            PYTHONWARNINGS="error::RuntimeWarning",
        )
    with np.load(tmp_path / "0.npz") as fast, np.load(tmp_path / "1.npz") as plain:
        for name in fast:
            np.testing.assert_allclose(plain[name], fast[name], atol=1e-3)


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
    monkeypatch.setattr("skufldl._core.memory.memory_limit", lambda: 10**6)
    with pytest.raises(ValueError, match=r"100,000 x 15 values.*lower n_components"):
        model.transform(sparse.csr_array((100_000, 8)))
    with pytest.raises(ValueError, match=r"100,000 x 8 values.*fewer rows"):
        model.inverse_transform(sparse.csr_array((100_000, 15)))
    assert model.set_params(sparse_output=True).transform(np.tile(X, (400, 1))).nnz


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_covariance_beyond_memory_is_refused(method):
    with pytest.raises(ValueError, match=r"GB.*reduce the columns"):
        getattr(skufldl.ZCA(), method)(sparse.eye_array(20, 2**20, format="csr"))


def test_lazy_array_is_streamed_when_there_is_no_cluster(monkeypatch):
    monkeypatch.setattr("skufldl._core.data.dask_rows.MAX_CACHED_ENTRIES", 2**16)
    monkeypatch.setattr("skufldl._core.data.dask_rows._POOL_ENTRIES", 2**16)
    X = da.random.default_rng(0).laplace(size=(400_000, 16), chunks=(10_000, 16))
    local = X.compute()
    coder = skufldl.TopKAutoencoder(16, n_nonzero_coefs=2, tol=0.05, random_state=0)
    expected = coder.fit(local).score(local[:5000])
    tracemalloc.start()
    with dask.config.set(num_workers=2):
        zca, coder = skufldl.ZCA().fit(X), coder.fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < local.nbytes / 3
    np.testing.assert_allclose(
        zca.whitening_, skufldl.ZCA().fit(local).whitening_, atol=1e-12
    )
    assert coder.score(local[:5000]) > expected - 0.03


def test_query_planning_is_refused_by_name():
    code = """
import dask.array as da, skufldl
try:
    skufldl.ZCA().fit_transform(da.random.random((50, 4), chunks=25)).compute()
except ValueError as error:
    assert "query-planning" in str(error)
"""
    python(code, DASK_ARRAY__QUERY_PLANNING="True")
