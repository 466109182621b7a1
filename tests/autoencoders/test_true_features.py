"""Selection by batch, nested latents, and what is shown of top-k training."""

from functools import partial
from itertools import pairwise

import dask.array
import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from references import numerical_gradient
from scipy import sparse
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skufldl import TopKAutoencoder
from skufldl._core.data.rows import Rows
from skufldl._core.data.threads import ONE_THREAD
from skufldl._core.topk.gradients import Loudness, Network
from skufldl._core.topk.selection import BatchTopK

BOTH = {"selection": "batch", "nested": "auto", "random_state": 0}


@pytest.fixture(scope="module")
def families():
    """Return rows, and the sizes and atoms of 8 parents and their 3 children each."""
    rng, n = np.random.default_rng(0), 12_000
    parents = rng.random((n, 8)) < 3 / 14  # So 3 features are in the mean row.
    children = parents[..., None] & (rng.integers(4, size=(n, 8, 1)) == np.arange(3))
    truth = np.hstack([parents, children.reshape(n, 24)]) * rng.normal(1, 0.1, (n, 32))
    atoms = np.linalg.qr(rng.normal(size=(48, 32)))[0].T
    return (truth @ atoms + rng.normal(0, 0.03, (n, 48))).astype("f4"), truth, atoms


def mean_f1(model, X, truth, atoms):
    """Take each latent as a detector of its nearest true feature."""
    present = truth[:, (model.decoder_components_ @ atoms.T).argmax(axis=1)] > 0
    fires = model.transform(X) > 0
    return np.mean(2 * (fires & present).sum(0) / (fires.sum(0) + present.sum(0)))


@pytest.mark.parametrize("way", ["fit", "stream", "dask"])
def test_latents_detect_parents_and_children(families, way):
    X, model = families[0], TopKAutoencoder(32, n_nonzero_coefs=3, **BOTH)
    if way == "stream":
        for batch in np.split(X, 6) * 4:
            model.partial_fit(batch)
    elif way == "dask":
        model.set_params(max_iter=100, tol=0).fit(dask.array.from_array(X, (6000, -1)))
    else:
        model.fit(X)
    plain = TopKAutoencoder(32, n_nonzero_coefs=3, random_state=0).fit(X)
    assert mean_f1(model, *families) > max(0.85, mean_f1(plain, *families) + 0.1)


@pytest.mark.parametrize("seed", range(20))
def test_batch_selection_keeps_the_largest_leads_of_the_block(seed):
    rng = np.random.default_rng(seed)
    n, k = rng.integers(1, 60, 2)
    count, handicaps = rng.uniform(0.5, k / (1 + seed)) % k, rng.random(k) * (seed % 2)
    activations, bias = rng.normal(size=(n, k)), rng.normal(size=k)
    leads = activations + bias - handicaps
    ranks = (-leads).argsort(axis=None).argsort().reshape(n, k)
    expected = (activations + bias) * ((ranks < round(count * n)) & (leads > 0))
    codes = BatchTopK(count, handicaps).select(activations, bias)
    assert_allclose(codes.toarray(), expected, atol=1e-12)


def test_threshold_gives_the_mean_count_and_ignores_other_rows(digits):
    X = digits[0]
    model = TopKAutoencoder(64, n_nonzero_coefs=5, **BOTH).fit(X)
    codes = model.transform(X)
    linear = (X - model.decoder_intercept_) @ model.components_.T + model.intercept_
    assert_allclose(codes, linear * (linear > model.threshold_), atol=1e-10)
    counts = np.count_nonzero(codes, axis=1)
    assert (counts.mean(), model.nested_) == (5, (8, 16, 32, 64))
    assert counts.min() < 5 < counts.max()
    assert_allclose(model.transform(X[7:8]), codes[7:8], atol=1e-10)
    assert_allclose(model.activation_frequency_, np.mean(codes > 0, axis=0))


def test_first_latents_rebuild_the_rows_alone(digits):
    def explained_by_eight(nested):
        model = TopKAutoencoder(64, n_nonzero_coefs=5, nested=nested, random_state=0)
        codes = model.fit_transform(X := digits[0]) * (np.arange(64) < 8)
        return 1 - (model.inverse_transform(codes) - X).var(0).sum() / X.var(0).sum()

    assert explained_by_eight([8]) > max(0.4, explained_by_eight(None) + 0.15)


@pytest.mark.parametrize("is_sparse", [False, True])
def test_each_level_descends_its_own_error_and_the_whole(is_sparse):
    rng, (n, k, d), edges = np.random.default_rng(0), (60, 7, 5), (0, 2, 4, 7)
    X = rng.normal(size=(n, d)) * (rng.random((n, d)) < 0.6)
    X[0] = 9
    weights = np.r_[2**2 / (X[0] @ X[0]), np.ones(n - 1)]
    shapes = {"encoder": (k, d), "bias": (k,), "decoder": (k, d), "centre": (1, d)}
    parts = {name: rng.normal(size=shape) for name, shape in shapes.items()}
    selection = BatchTopK(3, np.zeros(k))
    codes = selection.select(X @ parts["encoder"].T, parts["bias"]).toarray()
    mean_codes = np.average(codes, 0, weights)

    def error(name, size, flat):
        p = parts | {name: flat.reshape(shapes[name])}
        now = (X @ p["encoder"].T + p["bias"]) * (codes > 0)
        whole = now @ p["decoder"] + p["centre"] - X
        own = whole - (now - mean_codes)[:, size:] @ p["decoder"][size:]
        return weights @ (whole**2 + (size < k) * own**2).sum(axis=1) / 2

    network = Network(
        **parts, axis_gain=np.zeros((1, d)), damping=np.ones(d), selection=selection,
        inner_sizes=edges[1:-1], loudness=Loudness(2, 10),
    )  # fmt: skip
    rows = Rows(sparse.csr_array(X), ONE_THREAD, is_very_sparse=is_sparse)
    gradients = dict(zip(parts, network.gradients(rows), strict=False))
    for name, part in parts.items():
        for start, size in [(0, k)] if name == "centre" else pairwise(edges):
            expected = numerical_gradient(
                partial(error, name, size), part.ravel(), 1e-6
            )
            found = gradients[name].reshape(part.shape)[start:size]
            assert_allclose(found, expected.reshape(part.shape)[start:size], 1e-5, 1e-4)


def test_latents_keep_their_numbers_when_training_goes_on(families):
    X = families[0]
    model = TopKAutoencoder(32, n_nonzero_coefs=3, **BOTH).fit(X)
    before = model.decoder_components_
    model.partial_fit(X).set_params(warm_start=True).fit(X)
    assert np.vecdot(before, model.decoder_components_).min() > 0.9


def test_threshold_follows_a_new_count_only_with_rows(digits):
    X = digits[0]
    model = TopKAutoencoder(32, n_nonzero_coefs=3, max_iter=20, tol=0, **BOTH).fit(X)
    with pytest.raises(ValueError, match="warm_start=True and max_iter=0"):
        model.set_params(n_nonzero_coefs=2).transform(X)
    model.set_params(warm_start=True, max_iter=0).fit(X)
    assert np.count_nonzero(model.transform(X)) == 2 * len(X)
    codes = model.set_params(selection="row").transform(X)
    assert np.count_nonzero(codes, axis=1).max() == 2


@pytest.mark.parametrize(
    "nested", [(4, 2), (0, 2), (), 3, "yes", (1.5, 2), [(1, 2), 3], (2, 99)], ids=repr
)
def test_sizes_that_do_not_grow_within_the_latents_are_refused(X, nested):
    with pytest.raises(ValueError, match="nested="):
        TopKAutoencoder(8, nested=nested).fit(X)


def test_history_and_bar_show_the_held_out_rows(digits, capsys):
    X, X_val = np.split(digits[0], [1200])
    model = TopKAutoencoder(32, max_iter=70, tol=0, verbose=1, random_state=0)
    history = model.fit(X, X_val=X_val.reshape(3, -1, 64)).history_
    assert_array_equal(np.isfinite(history["explained_variance"]).nonzero(), [[63, 69]])
    assert_allclose(history["explained_variance"][-1], model.score(X_val), atol=1e-4)
    assert history["n_dead"][-1] == model.n_dead_
    model.partial_fit(X, X_val=X_val)
    assert {len(values) for values in model.history_.values()} == {model.n_iter_}
    shown = f"0 dead, held-out explained variance {model.score(X_val):.3f}"
    assert shown[:-1] in capsys.readouterr().err.partition(" 70/70 ")[2]


def test_pipeline_transforms_the_validation_rows(digits):
    X, X_val = np.split(digits[0], [1200])
    with sklearn.config_context(enable_metadata_routing=True):
        last = TopKAutoencoder(16, max_iter=5, tol=0).set_fit_request(X_val=True)
        model = make_pipeline(StandardScaler(), last, transform_input=["X_val"])
        score = model.fit(X, X_val=X_val).score(X_val)
    assert_allclose(last.history_["explained_variance"][-1], score, atol=0.01)


def test_validation_rows_decide_when_to_stop(digits):
    X, noise = digits[0], np.random.default_rng(0).normal(5, 4, (200, 64))
    model = TopKAutoencoder(32, random_state=0)
    assert np.isfinite(model.fit(X).history_["explained_variance"][-1])
    n_iter = model.n_iter_
    assert model.fit(X, X_val=noise).n_iter_ < n_iter
    with pytest.raises(ValueError, match=r"X_val.*5 features"):
        model.fit(X, X_val=noise[:, :5])
