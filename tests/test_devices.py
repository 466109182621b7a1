"""Arrays of other libraries give NumPy's results, on their own device."""

import io
import pickle
from collections import Counter
from functools import partial

import array_api_strict
import numpy as np
import pytest
import sklearn
from array_api_compat import device
from catalogue import name_of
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
        skufldl.TopKAutoencoder(16, selection="batch", nested="auto", **SHORT),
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
        skufldl.TopKAutoencoder(16, selection="batch", nested="auto", random_state=0),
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


PORTABLE = [
    skufldl.SparseAutoencoder(9, **SHORT),
    SparseCoder(16, **SHORT),
    TopographicSparseCoder(16, **SHORT),
    skufldl.TopKAutoencoder(16, n_nonzero_coefs=3, **SHORT),
    skufldl.ZCA(),
]
CONVOLUTION = ConvolutionalFeatures(
    n_components=4, pool_grid=2, image_shape=(8, 8), random_state=0
)


class NumPyOnly(pickle.Unpickler):
    def find_class(self, module, name):
        assert module.partition(".")[0] in ("numpy", "sklearn", "skufldl")
        return super().find_class(module, name)


def error_of(model, X):
    return np.mean(to_numpy(model.inverse_transform(model.transform(X)) - X) ** 2)


@pytest.mark.parametrize("model", [*PORTABLE, CONVOLUTION], ids=name_of)
def test_model_moves_to_numpy_and_back_and_trains_on(move, digits, model):
    X = digits[0][:200].astype("f4")
    data = move(X)
    model = clone(model).fit(data)
    expected = to_numpy(model.transform(data))
    saved = pickle.dumps(skufldl.move_model(model, like=X))
    model = NumPyOnly(io.BytesIO(saved)).load()
    assert_allclose(model.transform(X), expected, atol=0.02 * np.abs(expected).max())
    if streams := hasattr(model, "partial_fit"):
        before = error_of(model, X)
        model.partial_fit(X)
    model = skufldl.move_model(model, like=data)
    assert fetch(model.transform(data), data).shape == expected.shape
    if streams:
        assert error_of(model.partial_fit(data), data) < 1.05 * before + 1e-6


@pytest.mark.parametrize("model", PORTABLE, ids=name_of)
def test_outlier_is_pulled_in_on_the_device(move, digits, model):
    X, spoilt = digits[0][:300], digits[0][:300].copy()
    spoilt[5, 20] = 9999
    with pytest.warns(UserWarning, match="found 1 row"):
        errors = [
            error_of(clone(model).fit(f(spoilt)), f(X)) for f in (np.asarray, move)
        ]
    assert errors[1] == pytest.approx(errors[0], rel=0.05, abs=1e-9)


@pytest.mark.parametrize("dtype", ["f4", "i4"])
@pytest.mark.parametrize("model", [*PORTABLE, CONVOLUTION], ids=name_of)
def test_device_without_float64(digits, model, dtype):
    X = digits[0][:200].astype(dtype)
    expected = clone(model).fit_transform(X)
    with sklearn.config_context(array_api_dispatch=True):
        data = array_api_strict.asarray(X, device=array_api_strict.Device("no_float64"))
        model = clone(model).fit(data)
        codes = fetch(model.transform(data), data)
        if hasattr(model, "partial_fit"):
            model.partial_fit(data)
    assert codes.dtype == np.float32
    assert np.abs(codes).mean() == pytest.approx(np.abs(expected).mean(), rel=0.1)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("model", [*PORTABLE, CONVOLUTION], ids=name_of)
def test_activations_straight_from_a_network(digits, model, dtype):
    torch = pytest.importorskip("torch")
    X = torch.tensor(digits[0][:200], dtype=torch.float32)
    activations = 1 * X.to(getattr(torch, dtype)).requires_grad_()
    with sklearn.config_context(array_api_dispatch=True):
        expected = clone(model).fit_transform(X)
        with torch.autocast("cpu"):
            codes = clone(model).fit_transform(activations)
    assert not codes.requires_grad
    assert codes.dtype == torch.float32
    assert torch.equal(codes, expected)


def test_rough_products_leave_the_codes_within_tolerance(digits, monkeypatch):
    """Products are rounded here as TF32 rounds them, to 10 bits."""
    torch = pytest.importorskip("torch")
    X, exact = (
        torch.tensor(digits[0][:50], dtype=torch.float32),
        torch.Tensor.__matmul__,
    )

    def rounded(x):
        is_single = x.dtype == torch.float32
        return (
            (x.contiguous().view(torch.int32) & -(2**13)).view(x.dtype)
            if is_single
            else x
        )

    with sklearn.config_context(array_api_dispatch=True):
        model = TopographicSparseCoder(16, **SHORT).fit(X)
        expected = model.objective(X).total
        monkeypatch.setattr(
            torch.Tensor, "__matmul__", lambda a, b: exact(rounded(a), rounded(b))
        )
        assert model.objective(X).total == pytest.approx(expected, rel=1e-4)


def test_sparse_codes_stay_on_the_device(move, digits, monkeypatch):
    monkeypatch.setattr("skufldl._core.data.rows._DEVICE_BLOCK_ENTRIES", 4000)
    data = move(digits[0][:120].astype("f4"))
    model = skufldl.TopKAutoencoder(16, n_nonzero_coefs=3, **SHORT).fit(data)
    expected = model.transform(data)
    model.set_params(sparse_output=True)
    if "strict" in type(data).__module__:
        with pytest.raises(ValueError, match=r"sparse_output=True needs a NumPy array"):
            model.transform(data)
        return
    codes = model.transform(data)
    dense = codes.toarray() if hasattr(codes, "toarray") else codes.to_dense()
    assert_allclose(fetch(dense, data), to_numpy(expected))
    assert_allclose(
        fetch(model.inverse_transform(codes), data),
        to_numpy(model.inverse_transform(expected)),
        atol=1e-4,
    )


def test_sparse_codes_of_tokens_keep_their_axes(digits):
    torch = pytest.importorskip("torch")
    X = torch.tensor(digits[0][:120], dtype=torch.float32)
    with sklearn.config_context(array_api_dispatch=True):
        model = skufldl.TopKAutoencoder(16, n_nonzero_coefs=3, **SHORT).fit(X)
        expected = model.transform(tokens := X.reshape(4, 5, 6, 64))
        codes = model.set_params(sparse_output=True).transform(tokens)
        assert torch.equal(codes.to_dense(), expected)
        assert codes.values().numel() <= 3 * len(X)
        rebuilt = model.inverse_transform(codes)
        assert_allclose(rebuilt, model.inverse_transform(expected), atol=1e-4)


def calls_in_fit(torch, model, X):
    """Count the calls that compute on tensors, and those that fetch from them."""
    calls = Counter()

    class Operations(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            calls["operations"] += not function.is_view
            return function(*args, **kwargs or {})

    class Waits(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            fetching = "__float__", "__int__", "__bool__", "numpy", "nonzero"
            calls["waits"] += function.__name__ in fetching
            return function(*args, **kwargs or {})

    with sklearn.config_context(array_api_dispatch=True), Operations(), Waits():
        model.fit(X)
    return calls


def test_update_of_a_dictionary_makes_few_calls_and_waits():
    torch = pytest.importorskip("torch")
    X = torch.tensor(np.random.default_rng(0).standard_normal((4000, 16), "f4"))
    model = SparseCoder(512, batch_size=100, tol=0, random_state=0)
    fourth = calls_in_fit(torch, model.set_params(max_iter=4), X)
    fourth -= calls_in_fit(torch, model.set_params(max_iter=3), X)
    assert 100 < fourth["operations"] < 380
    assert 0 < fourth["waits"] <= 4
