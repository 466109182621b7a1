import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose
from references import unit
from sklearn.decomposition import NMF

from skufldl import SparseCoder
from skufldl.metrics import dictionary_similarity


def nmf(k, alpha=0, **settings):
    settings = {"random_state": 0} | settings
    return SparseCoder(
        k, alpha=alpha, positive_code=True, positive_dict=True, **settings
    )


def parts(n_atoms=10, n_features=50, n_rows=3000, seed=0):
    rng = np.random.default_rng(seed)
    D = unit(rng.random((n_atoms, n_features)) ** 6)
    is_used = rng.random((n_rows, n_atoms)).argsort(axis=1) < 3
    return (is_used * rng.uniform(0.5, 1.5, is_used.shape)) @ D, D


@pytest.mark.parametrize("hidden", [0, 0.2])
@pytest.mark.parametrize(("alpha", "n_atoms"), [(0, 10), ("auto", 10), (0.05, 60)])
def test_planted_atoms_are_recovered(alpha, n_atoms, hidden):
    X, D = parts(n_atoms)
    rng = np.random.default_rng(1)
    X += 0.01 * rng.standard_normal(X.shape)  # Some entries go below zero.
    X[rng.random(X.shape) < hidden] = np.nan
    model = nmf(n_atoms, alpha).fit(X)
    assert model.components_.min() >= 0
    assert model.transform(X).min() >= 0
    assert (model.components_ @ D.T).max(axis=0).mean() > 0.98


def test_error_is_as_low_as_scikit_learns(digits):
    X = digits[0]
    peer, model = NMF(16, max_iter=1000, random_state=0).fit(X), nmf(16).fit(X)
    error = np.linalg.norm(X - model.inverse_transform(model.transform(X)))
    assert error < 1.02 * peer.reconstruction_err_


def test_atoms_meet_their_optimality_conditions():
    X = parts(n_rows=200)[0] + 0.05 * np.random.default_rng(1).random((200, 50))
    model = nmf(6, 0.05, max_iter=1500, tol=0).fit(X)
    codes, D = model.transform(X), model.components_
    downhill = codes.T @ (X - codes @ D)
    multipliers = np.vecdot(downhill, D)[:, None]
    assert_allclose(D, np.maximum(D + (downhill - multipliers * D) / 200, 0), atol=1e-4)


def test_streams_memory_maps_and_dask_learn_the_same_parts(tmp_path):
    X, D = parts()
    np.save(tmp_path / "X.npy", X)
    streamed = nmf(10)
    for batch in np.array_split(X, 30) * 2:
        streamed.partial_fit(batch)
    mapped = nmf(10).fit(np.load(tmp_path / "X.npy", mmap_mode="r"))
    lazy = nmf(10, max_iter=60, tol=0).fit(da.from_array(X, (1000, 50)))
    for model in streamed, mapped, lazy:
        assert model.components_.min() >= 0
        assert dictionary_similarity(model, D) > 0.98


def test_signed_codes_fit_negative_rows_with_positive_atoms():
    X = parts()[0] * np.random.default_rng(0).choice([-1, 1], (3000, 1))
    model = SparseCoder(10, positive_dict=True, random_state=0).fit(X)
    assert model.components_.min() >= 0
    assert model.score(X) > 0.9


def test_atoms_that_were_signed_train_on_as_positive():
    X = parts()[0]
    model = SparseCoder(10, center=False, warm_start=True, random_state=0).fit(X)
    assert model.set_params(positive_dict=True).fit(X).components_.min() >= 0
    assert model.score(X) > 0.9


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_atoms_do_not_depend_on_the_scale(scale):
    X = parts(n_rows=300)[0]
    expected = nmf(10, max_iter=20, tol=0).fit(X).components_
    assert_allclose(
        nmf(10, max_iter=20, tol=0).fit(scale * X).components_, expected, atol=1e-2
    )


def test_rows_of_lower_rank_than_the_atoms_are_rebuilt():
    X = parts(n_atoms=3)[0]
    assert nmf(8, max_iter=100, tol=0).fit(X).score(X) > 0.999


def test_negative_batch_is_refused_and_the_model_kept():
    X = parts()[0]
    model = nmf(10).partial_fit(X[:1500])
    atoms = model.components_.copy()
    for size in 1, 1500:
        with pytest.raises(ValueError, match="Negative values hold"):
            model.partial_fit(-X[:size])
    assert (model.components_ == atoms).all()
    model.partial_fit(np.full((1, 50), -1e-3))  # A blank row's noise passes.
