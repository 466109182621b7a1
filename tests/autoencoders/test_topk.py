from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from references import numerical_gradient, planted
from scipy import sparse
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import KFold, cross_val_score
from sklearn.preprocessing import StandardScaler

from skufldl import TopKAutoencoder
from skufldl._core.data.rows import Rows
from skufldl._core.data.threads import ONE_THREAD
from skufldl._core.topk.gradients import Network
from skufldl._core.topk.selection import RowTopK
from skufldl.metrics import dictionary_similarity


def keep_largest(activations, count):
    ranks = (-activations).argsort(axis=1).argsort(axis=1)
    return np.where(ranks < count, np.maximum(activations, 0), 0)


@pytest.mark.parametrize("seed", range(30))
def test_selection_keeps_the_largest_positive_entries(seed):
    rng = np.random.default_rng(seed)
    k = rng.integers(1, 300)
    count = rng.integers(1, min(k, 10 ** (1 + seed % 3)) + 1)
    bias = rng.standard_normal(k)
    activations = rng.standard_normal((20, k)) + rng.normal(0, 3, (20, 1))
    expected = keep_largest(activations + bias, count)
    assert_array_equal(RowTopK(count).select(activations, bias).toarray(), expected)


def test_ties_for_largest_do_not_exceed_the_count():
    assert RowTopK(7).select(np.ones((3, 100)), np.zeros(100)).nnz == 21


def test_codes_and_reconstructions_follow_the_formula(digits):
    X = digits[0]
    model = TopKAutoencoder(64, n_nonzero_coefs=2, random_state=0).fit(X)
    expected = keep_largest(
        (X - model.decoder_intercept_) @ model.components_.T + model.intercept_, 2
    )
    codes = model.set_params(sparse_output=True).transform(X)
    assert isinstance(codes, sparse.csr_array)
    assert_allclose(codes.toarray(), expected, atol=1e-10)
    rebuilt = expected @ model.decoder_components_ + model.decoder_intercept_
    assert_allclose(model.inverse_transform(codes), rebuilt, atol=1e-10)
    assert_allclose(np.linalg.norm(model.decoder_components_, axis=1), 1)
    assert_allclose(model.activation_frequency_, np.mean(expected > 0, axis=0))
    assert model.n_dead_ == np.sum(~expected.any(axis=0)) <= 2
    assert model.score(X) > 0.6


def test_recovers_a_planted_dictionary():
    X, D = planted(np.random.default_rng(0), 10_000, 60, 48, 3, positive=True)
    model = TopKAutoencoder(60, n_nonzero_coefs=3, random_state=0).fit(X)
    assert dictionary_similarity(model.decoder_components_, D) > 0.95


def test_bad_request_leaves_the_fitted_model(digits):
    X = digits[0][:300]
    model = TopKAutoencoder(4, n_nonzero_coefs=2, warm_start=True, random_state=0).fit(
        X
    )
    before = model.transform(X)
    with pytest.raises(ValueError, match="imputer"):
        model.fit(X * np.nan)
    with pytest.raises(ValueError, match="X has 5 features"):
        model.fit(X[:, :5])
    with pytest.raises(ValueError, match="n_nonzero_coefs=5 exceeds n_components=4"):
        model.set_params(n_nonzero_coefs=5).fit(X)
    assert_array_equal(model.set_params(n_nonzero_coefs=2).transform(X), before)


@pytest.mark.parametrize(("share", "is_revived"), [(0.02, False), (0.2, True)])
def test_late_in_training_only_a_long_silence_revives_a_latent(X, share, is_revived):
    model = TopKAutoencoder(4, n_nonzero_coefs=2, max_iter=1, tol=0, random_state=0)
    optimizer = model.fit(X)._checkpoint["optimizer"]
    state = optimizer["state"]
    state["gain"][0], state["offset"][0], state["bias"][0] = 0, 0, -1
    optimizer["n_steps"] = 7999
    optimizer["idle_rows"][:] = share * 8000 * len(X)
    model.set_params(warm_start=True).fit(X)
    assert (model._checkpoint["optimizer"]["state"]["gain"][0, 0] > 0) == is_revived


def test_small_table_is_not_overfitted():
    X = StandardScaler().fit_transform(load_breast_cancer().data)
    folds = KFold(3, shuffle=True, random_state=0)
    assert cross_val_score(TopKAutoencoder(random_state=0), X, cv=folds).min() > 0.78


def test_fit_refuses_tokens_and_names_both_reshapes(digits):
    tokens = digits[0][:1600].reshape(50, 32, 64)
    for learn in TopKAutoencoder().fit, TopKAutoencoder().partial_fit:
        for given in tokens, list(tokens), tokens.reshape(50, 4, 8, 64):
            with pytest.raises(
                ValueError, match=r"reshape\(-1, 64\).*reshape\(50, -1\)"
            ):
                learn(given)


@pytest.mark.parametrize("sparse_output", [False, True])
@pytest.mark.parametrize("leading", [(5, 6), (30, 1), (2, 3, 5)])
def test_tokens_keep_their_leading_axes(X, leading, sparse_output):
    model = TopKAutoencoder(6, n_nonzero_coefs=2, random_state=0).fit(X)
    flat, tokens = model.transform(X), X.reshape(*leading, 8)
    codes = model.set_params(sparse_output=sparse_output).transform(tokens)
    assert_array_equal(
        codes.toarray() if sparse_output else codes, flat.reshape(*leading, 6)
    )
    assert_allclose(
        model.inverse_transform(codes),
        model.inverse_transform(flat).reshape(tokens.shape),
    )
    assert model.score(tokens) == model.score(X)


def test_patches_of_the_fitted_size_are_flattened(X):
    model = TopKAutoencoder(6, n_nonzero_coefs=2, random_state=0).fit(X)
    assert_array_equal(model.transform(X.reshape(30, 2, 4)), model.transform(X))


@pytest.mark.parametrize("seed", range(5))
def test_backward_pass_equals_the_numerical_gradient(seed):
    rng, (n, k, d) = np.random.default_rng(seed), (1100, 7, 5)
    X, axis_gain = rng.normal(size=(n, d)), rng.normal(0, 0.3, (1, d))
    shapes = {"encoder": (k, d), "bias": (k,), "decoder": (k, d), "centre": (1, d)}
    parts = {name: rng.normal(size=shape) for name, shape in shapes.items()}
    damping = rng.uniform(0.5, 2, d)

    def error(name, flat):
        p = parts | {name: flat.reshape(shapes[name])}
        codes = keep_largest(X * np.exp(axis_gain) @ p["encoder"].T + p["bias"], 3)
        return np.sum((codes @ p["decoder"] + p["centre"] - X) ** 2) / 2

    network = Network(
        **parts, axis_gain=axis_gain, damping=damping, selection=RowTopK(3)
    )
    gradients = network.gradients(Rows(X, ONE_THREAD))
    for (name, part), gradient in zip(parts.items(), gradients, strict=False):
        expected = numerical_gradient(partial(error, name), part.ravel(), 1e-7)
        undamped = gradient if name == "bias" else gradient / damping
        assert_allclose(undamped.ravel(), expected, rtol=1e-5, atol=1e-2)
