"""Dask arrays give the local results, and their rows stay on the workers."""

import os
import pickle
import platform
from functools import partial

import dask.array as da
import joblib
import numpy as np
import pytest
from catalogue import IMAGE_ESTIMATORS, ROW_ESTIMATORS, SHORT, fitted, name_of
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import skufldl
from skufldl._core.data import dask_rows
from skufldl._core.data.heap import reusing_memory
from skufldl._core.data.open import open_rows
from skufldl._core.objective import Objective
from skufldl.metrics import imputation_score
from skufldl.objectives import autoencoder_objective


@pytest.fixture(scope="module", autouse=True)
def client():
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            # Even with no dashboard, it would listen on port 8787 of every interface.
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            silence_logs="CRITICAL",
        ) as workers,
        Client(workers) as client,
    ):
        yield client


def awkward(X):
    """Cut into uneven chunks, some of them empty, of sizes that Dask does not know."""
    n = len(X)
    rows = (0, n // 7, 1, 0, n - n // 7 - 1)
    X = da.from_array(X, chunks=(rows, *[3] * (X.ndim - 1)))
    return X[da.ones(n, dtype=bool, chunks=(rows,))]


def test_autoencoder_objective_and_gradient_equal_the_local_ones(digits):
    X = digits[0][np.argsort(digits[1])] / 16
    parameters = np.random.default_rng(0).normal(0, 0.1, 2 * 5 * 64 + 5 + 64)
    value, gradient = autoencoder_objective(parameters, X)
    for chunked in (awkward(X), da.from_array(X, chunks=50)):
        remote_value, remote_gradient = autoencoder_objective(parameters, chunked)
        assert remote_value == pytest.approx(value, rel=1e-12)
        assert_allclose(remote_gradient, gradient, atol=1e-12)


@pytest.mark.parametrize("estimator", ROW_ESTIMATORS + IMAGE_ESTIMATORS, ids=name_of)
def test_every_estimator_gives_its_local_result(estimator, X):
    model = clone(estimator).fit(awkward(X), np.arange(30) % 2)
    result = model.transform(awkward(X))
    assert isinstance(result, da.Array)
    assert_allclose(result.compute(), fitted(estimator, X).transform(X), atol=1e-2)
    assert_allclose(result.compute(), model.transform(X), atol=1e-9)


@pytest.mark.parametrize(
    "model",
    [
        skufldl.SparseCoder(20),
        skufldl.TopographicSparseCoder(25),
        skufldl.TopKAutoencoder(100, n_nonzero_coefs=2),
    ],
    ids=name_of,
)
@pytest.mark.parametrize("limit", ["_ROUND_ENTRIES", "_POOL_ENTRIES"])
def test_many_sorted_chunks_train_as_well_as_local_rows(
    model, limit, white_patches, monkeypatch
):
    # Batches then stay on the workers, or else come from fetched pools.
    monkeypatch.setattr(dask_rows, limit, 25 * (100 if "ROUND" in limit else 8000))
    X, held_out = white_patches(5, 12_000), white_patches(5, 5000, seed=1)
    model = clone(model).set_params(max_iter=80, tol=0, random_state=0)
    local = model.fit(X).objective(held_out).total
    remote = model.fit(da.from_array(X, chunks=500)).objective(held_out).total
    # A batch reads only 8 of the 24 chunks, which spares tasks but adds noise. Over ten
    # seeds that costs top-k 1.7% on average, and 2.6% at most.
    assert remote < local * (1.03 if "TopK" in name_of(model) else 1.01)


def test_fetched_rows_get_the_threads_that_were_asked_for(X):
    with open_rows(da.from_array(X, chunks=10), n_jobs=2) as rows:
        assert next(rows.batches(5, np.random.default_rng(0))).workers.n_threads == 2


def test_rows_that_fit_in_a_pool_train_exactly_as_local_ones(digits):
    model = skufldl.SparseCoder(9, batch_size=100, max_iter=40, tol=0, random_state=0)
    local = model.fit(digits[0]).components_
    assert_allclose(model.fit(awkward(digits[0])).components_, local, atol=1e-3)


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="It tunes glibc.")
def test_workers_reuse_memory_in_our_tasks_and_in_no_others(client):
    def count_faults():
        import resource

        before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
        for _ in range(20):
            np.ones(2**17)
        return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before

    def inside_and_after():
        with reusing_memory():
            inside = count_faults()
        return inside, count_faults()

    inside, after = client.submit(inside_and_after).result()
    assert 5 * inside < after


def test_only_sums_and_small_samples_come_back(monkeypatch):
    X, received = da.random.default_rng(0).random((200_000, 4, 4), chunks=50_000), []

    def compute(*tasks, real=dask_rows.compute):
        results = real(*tasks)
        received.append(len(pickle.dumps(results)))
        return results

    monkeypatch.setattr(dask_rows, "compute", compute)
    steps = skufldl.ContrastNormalizer(), skufldl.ZCA(), skufldl.PatchScaler()
    pipeline = make_pipeline(*steps, skufldl.SparseAutoencoder(3, **SHORT))
    assert isinstance(pipeline.fit_transform(X), da.Array)
    assert 0 < sum(received) < X.nbytes / 20


def test_transform_is_lazy_and_keeps_the_model_of_its_time(X):
    model = skufldl.SparseCoder(4, **SHORT).fit(X)
    broken = da.from_array(X, chunks=10).map_blocks(lambda X: 1 / 0, meta=X)
    assert model.transform(broken).shape == (30, 4)
    expected = model.inverse_transform(model.transform(X))
    rebuilt = model.inverse_transform(model.transform(awkward(X)))
    model.fit(-2 * X)
    assert_allclose(rebuilt.compute(), expected)


def test_sparse_output_and_scores(X):
    model = skufldl.SparseCoder(4, sparse_output=True, **SHORT).fit(X)
    codes = model.transform(da.from_array(X, chunks=7)).compute()
    assert_allclose(codes.toarray(), model.transform(X).toarray())
    assert model.score(awkward(X)) == pytest.approx(model.score(X))
    assert imputation_score(model, da.from_array(X)) == imputation_score(model, X)


def test_images_give_the_local_patches_and_features():
    images = np.random.default_rng(0).integers(256, size=(20, 9, 9, 3), dtype=np.uint8)
    for model in (
        skufldl.PatchExtractor(3, stride=2),
        skufldl.PatchExtractor(3, n_patches=50, random_state=0),
        skufldl.ConvolutionalFeatures(n_components=4, random_state=0),
    ):
        result = model.fit_transform(awkward(images))
        assert result.dtype == np.float32
        assert_allclose(result.compute(), model.fit_transform(images), atol=1e-4)


def test_bad_input_is_named(X):
    model = skufldl.ZCA().fit(X)
    with pytest.raises(ValueError, match="X has 5 features"):
        model.transform(awkward(X[:, :5]))
    with pytest.raises(ValueError, match="no rows"):
        model.fit(awkward(X[:9]).map_blocks(lambda X: X[:0], meta=X))
    X[20, 3] = np.inf
    with pytest.raises(ValueError, match="infinity"):
        model.fit(awkward(X))


def test_grid_search_runs_on_the_cluster(digits):
    search = GridSearchCV(skufldl.SparseCoder(**SHORT), {"n_components": [2, 9]}, cv=2)
    expected = search.fit(digits[0]).cv_results_["mean_test_score"]
    with joblib.parallel_config(backend="dask"):
        search.set_params(n_jobs=2).fit(digits[0])
    assert_allclose(search.cv_results_["mean_test_score"], expected)


def test_killed_worker_costs_only_time(client, digits, monkeypatch):
    X, model = (
        da.from_array(digits[0], chunks=300),
        skufldl.SparseAutoencoder(9, **SHORT),
    )
    expected, pids = model.fit(X).components_, client.run(os.getpid)
    victims = iter([None, None, next(iter(pids.values()))])

    def kill_at_third_step(objective, factor):
        if pid := next(victims, None):
            os.kill(pid, 9)
        return objective

    monkeypatch.setattr(Objective, "scaled", kill_at_third_step)
    assert_array_equal(model.fit(X).components_, expected)
    assert client.run(os.getpid) != pids


@pytest.mark.parametrize("estimator", ROW_ESTIMATORS + IMAGE_ESTIMATORS, ids=name_of)
def test_frames_in_and_out_are_refused_and_not_gathered(estimator, X):
    lazy = da.from_array(X, chunks=10)
    model = fitted(estimator, X)
    for call in model.transform, partial(clone(model).fit, y=np.arange(30) % 2):
        with pytest.raises(ValueError, match="Dask DataFrame"):
            call(lazy.to_dask_dataframe())
    with pytest.raises(ValueError, match="pandas output would load"):
        model.set_output(transform="pandas").transform(lazy)


def test_outliers_are_pulled_in_on_the_workers(digits):
    X = digits[0].copy()
    X[700, 20] = 9999
    with pytest.warns(UserWarning, match="found 1 row"):
        remote, local = (skufldl.ZCA().fit(rows) for rows in (awkward(X), X))
    assert_allclose(remote.whitening_, local.whitening_, atol=1e-9)
