"""Arrays of other libraries give NumPy's results, on their own device."""

from functools import partial

import numpy as np
import pytest
import sklearn
from array_api_compat import device
from numpy.testing import assert_allclose
from references import awkward_dictionary, coding_cost, grid_groups
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

import skufldl
from skufldl import ConvolutionalFeatures, SparseCoder, TopographicSparseCoder
from skufldl._core.arrays import to_numpy


@pytest.fixture(params=["array_api_strict", "torch", "torch-cuda", "cupy"])
def move(request):
    """Return the function that puts a NumPy array on the device."""
    library, _, place = request.param.partition("-")
    xp = pytest.importorskip(library)
    if place and not xp.cuda.is_available():
        pytest.skip("There is no GPU.")
    # This pretend device refuses every silent conversion to NumPy.
    place = xp.Device("device1") if library == "array_api_strict" else place
    with sklearn.config_context(array_api_dispatch=True):
        yield partial(xp.asarray, device=place) if place else xp.asarray


def fetch(array, example):
    assert type(array) is type(example)
    assert device(array) == device(example)
    return to_numpy(array)


SHORT = {"max_iter": 10, "tol": 0, "random_state": 0}


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(
    "model",
    [
        skufldl.SparseAutoencoder(9, **SHORT),
        skufldl.SparseAutoencoder(9, output_activation="linear", **SHORT),
        TopographicSparseCoder(16, **SHORT),
        TopographicSparseCoder(16, wrap=False, epsilon=1e-3, output="pooled", **SHORT),
        SparseCoder(16, epsilon=1e-3, positive_code=True, **SHORT),
        SparseCoder(16, epsilon=1e-3, weight_decay=0.01, **SHORT),
        skufldl.TopKAutoencoder(16, n_nonzero_coefs=3, **SHORT),
        skufldl.ZCA(),
    ],
    ids=repr,
)
def test_same_algorithm_gives_the_same_model(move, digits, model, dtype):
    X = (digits[0][:600] / 16).astype(dtype)
    expected, data = clone(model).fit_transform(X), move(X)
    codes = fetch(clone(model).fit_transform(data), data)
    assert codes.dtype == dtype
    assert np.linalg.norm(codes - expected) < 0.01 * np.linalg.norm(expected)


@pytest.mark.parametrize(
    "model",
    [
        skufldl.SparseAutoencoder(9, random_state=0),
        TopographicSparseCoder(9, random_state=0),
        skufldl.TopKAutoencoder(16, n_nonzero_coefs=3, random_state=0),
        skufldl.ZCA(),
    ],
    ids=lambda model: type(model).__name__,
)
def test_stream_rebuilds_rows_as_well(move, digits, model):
    X, errors = digits[0][:150], []
    for place in (np.asarray, move):
        streamed = clone(model).partial_fit(place(X[:100])).partial_fit(place(X[100:]))
        rebuilt = to_numpy(streamed.inverse_transform(streamed.transform(place(X))))
        errors.append(np.mean((rebuilt - X) ** 2))
    assert errors[1] == pytest.approx(errors[0], rel=0.1, abs=1e-9)


def test_missing_entries_give_equally_good_codes(move, X):
    X[np.random.default_rng(1).random(X.shape) < 0.1] = np.nan
    model = SparseCoder(
        alpha=0.2,
        dict_init=awkward_dictionary(np.random.default_rng(1), 12, 8),
        max_iter=0,
    )
    expected, data = model.fit(X).objective(X).total, move(X)
    assert model.fit(data).objective(data).total == pytest.approx(expected, rel=1e-4)


def test_lasso_dictionary_is_as_good(move, digits):
    X, model = digits[0], SparseCoder(32, max_iter=60, tol=0, random_state=0)
    expected, data = clone(model).fit(X), move(X)
    assert model.fit(data).objective(data).total == pytest.approx(
        expected.objective(X).total, rel=0.01
    )
    rebuilt = fetch(model.inverse_transform(model.transform(data)), data)
    assert model.score(data) == pytest.approx(
        1 - np.mean((rebuilt - X) ** 2) / X.var(axis=0).mean()
    )


@pytest.mark.parametrize("positive", [False, True])
def test_lasso_codes_are_within_tolerance_of_the_exact_ones(move, X, positive):
    D = awkward_dictionary(np.random.default_rng(1), 12, 8)
    model = SparseCoder(alpha=0.2, positive_code=positive, dict_init=D, max_iter=0)
    exact, data = model.fit_transform(X), move(X)
    codes = fetch(model.fit_transform(data), data)
    cost = partial(coding_cost, D=D, groups=grid_groups((1, 12), 1), alpha=0.2)
    assert_allclose(list(map(cost, X, codes)), list(map(cost, X, exact)), rtol=1e-4)
    assert np.mean(codes == 0) > 0.2


@pytest.mark.parametrize("pooling", ["mean", "max"])
@pytest.mark.parametrize(
    "last",
    [
        skufldl.ThresholdEncoder(SparseCoder(6, epsilon=1e-3, **SHORT)),
        skufldl.SparseAutoencoder(6, **SHORT),
    ],
    ids=["threshold", "sigmoid"],
)
def test_convolution_gives_the_same_features(move, last, pooling):
    images = np.random.default_rng(0).integers(
        256, size=(20, 12, 15, 3), dtype=np.uint8
    )
    encoder = make_pipeline(skufldl.ContrastNormalizer(), skufldl.ZCA(), last)
    model = ConvolutionalFeatures(
        encoder,
        patch_size=(3, 2),
        stride=(1, 2),
        n_patches=500,
        pooling=pooling,
        pool_overlap=0.5,
        power=0.5,
        random_state=0,
    )
    expected, data = model.fit_transform(images), move(images)
    assert_allclose(fetch(model.fit_transform(data), data), expected, atol=0.01)


@pytest.mark.parametrize(
    "settings",
    [
        {"n_nonzero_coefs": 2},
        {"sparse_output": True},
        {"fit_solver": "cg", "epsilon": 1},
    ],
)
def test_option_that_needs_the_host_says_so(move, X, settings):
    with pytest.raises(
        ValueError, match=f"{next(iter(settings))}=.* needs a NumPy array"
    ):
        SparseCoder(**settings).fit(move(X))
