import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from references import awkward_dictionary, elastic_net_violation, least_error_code, unit
from scipy import sparse
from scipy.optimize import nnls
from sklearn.linear_model import ElasticNet

from skufldl import SparseCoder, sparse_encode


@pytest.fixture
def D():
    return np.random.default_rng(1).standard_normal((12, 8))


@pytest.mark.parametrize("seed", range(48))
def test_weighted_elastic_net_codes_are_optimal(seed):
    rng = np.random.default_rng(seed)
    k, d = rng.integers(8, 50), rng.integers(2, 30)
    D = awkward_dictionary(rng, k, d) * rng.uniform(0.3, 3, (k, 1))
    X = rng.standard_normal((8, d))
    X[:4][rng.random((4, d)) < 0.3] = np.nan
    alpha, ridge = rng.uniform(0.01, 1, k), [0, 1e-3, 2][seed % 3]
    alpha[8:][rng.random(k - 8) < 0.2] = 0
    settings = {"alpha": alpha, "ridge_alpha": ridge, "positive_code": seed % 2 > 0}
    codes = sparse_encode(X, D, **settings)
    assert elastic_net_violation(X, codes, D, *settings.values()) < 1e-6


def test_elastic_net_agrees_with_scikit_learn(X, D):
    peer = ElasticNet((0.3 + 0.6) / 8, l1_ratio=1 / 3, fit_intercept=False, tol=1e-12)
    expected = peer.set_params(max_iter=10**5).fit(D.T, X.T).coef_
    for dtype, atol in ("f8", 1e-9), ("f4", 1e-5):
        codes = sparse_encode(X.astype(dtype), D, alpha=0.3, ridge_alpha=0.6)
        assert codes.dtype == dtype
        assert_allclose(codes, expected, atol=atol)


def test_no_penalty_gives_least_squares(X, D):
    expected = np.linalg.lstsq(D[:5].T, X.T)[0].T
    assert_allclose(sparse_encode(X, D[:5], alpha=0), expected, atol=1e-10)
    expected = [nnls(D[:7].T, x)[0] for x in X]
    codes = sparse_encode(X, D[:7], alpha=0, positive_code=True)
    assert_allclose(codes, expected, atol=1e-10)


@pytest.mark.parametrize("seed", range(12))
def test_pursuit_adds_the_atom_that_lowers_the_error_most(seed):
    rng = np.random.default_rng(seed)
    D = rng.standard_normal((rng.integers(10, 90), 16)) + seed % 3
    X = rng.standard_normal((6, 16))
    X[:3][rng.random((3, 16)) < 0.2] = np.nan
    expected = [least_error_code(x, D, 6) for x in X]
    assert_allclose(sparse_encode(X, D, n_nonzero_coefs=6), expected, atol=1e-8)
    codes = sparse_encode(X.astype("f4"), D, n_nonzero_coefs=6)
    assert_allclose(codes, expected, atol=1e-3)


@pytest.mark.parametrize("pursuit", ["least_error", "correlation"])
@pytest.mark.parametrize("positive", [False, True])
def test_selection_ignores_the_atoms_norms(X, D, pursuit, positive):
    norms = np.geomspace(1e-3, 1e3, len(D))
    settings = {"n_nonzero_coefs": 4, "pursuit": pursuit, "positive_code": positive}
    scaled = sparse_encode(X, norms[:, None] * D, **settings)
    assert_allclose(scaled * norms, sparse_encode(X, D, **settings), atol=1e-9)


def test_positive_pursuit_ends_at_the_non_negative_least_squares_error(X, D):
    codes = sparse_encode(X, D, max_error=0, positive_code=True)
    assert codes.min() >= 0
    errors = np.linalg.norm(X - codes @ D, axis=1)
    assert_allclose(errors, [nnls(D.T, x)[1] for x in X], atol=1e-8)


@pytest.mark.parametrize("pursuit", ["least_error", "correlation"])
def test_pursuit_stops_at_the_first_atom_that_reaches_the_error(X, D, pursuit):
    codes = sparse_encode(X, D, max_error=3, pursuit=pursuit)
    assert (np.sum((X - codes @ D) ** 2, axis=1) <= 3).all()
    for x, count in zip(X, np.count_nonzero(codes, axis=1), strict=True):
        fewer = sparse_encode(
            [x], D, n_nonzero_coefs=max(count - 1, 1), pursuit=pursuit
        )
        assert not count or np.sum((x - (count > 1) * fewer @ D) ** 2) > 3


@pytest.mark.parametrize(
    "settings",
    [{"alpha": 0.5, "ridge_alpha": 1}, {"alpha": np.arange(12)}, {"max_error": 1}],
)
def test_function_and_estimator_agree_on_every_container(X, D, settings):
    expected = SparseCoder(dict_init=D, max_iter=0, **settings).fit_transform(X)
    for rows in X, X.tolist(), sparse.coo_array(X), da.from_array(X, 7), X.copy("F"):
        assert_allclose(sparse_encode(rows, D, **settings), expected, atol=1e-12)
    codes = sparse_encode(X, D.copy("F"), sparse_output=True, **settings)
    assert_allclose(codes.toarray(), expected, atol=1e-12)


@pytest.mark.parametrize("settings", [{"ridge_alpha": 0.5}, {"alpha": [0.1, 1] * 6}])
def test_fit_lowers_the_objective_that_it_states(settings):
    X = np.random.default_rng(0).laplace(size=(2000, 6))
    settings = {"n_components": 12, "alpha": 0.3} | settings
    model = SparseCoder(**settings, random_state=0).fit(X)
    codes, ridge = model.transform(X), model.ridge_alpha
    cost = np.sum((X - model.inverse_transform(codes)) ** 2) + ridge * np.sum(codes**2)
    cost = (cost / 2 + np.sum(model.alpha_ * np.abs(codes))) / len(X)
    assert model.objective(X).total == pytest.approx(cost)
    assert np.mean(model.history_["total"][-5:]) == pytest.approx(cost, rel=0.05)
    start = SparseCoder(**settings, max_iter=0, random_state=0).fit(X)
    assert cost < 0.95 * start.objective(X).total


def test_weights_may_be_set_after_fit(X, D):
    model = SparseCoder(dict_init=unit(D), alpha=1, max_iter=0).fit(X)
    weights = np.linspace(0.1, 2, 12)
    expected = sparse_encode(X, unit(D), alpha=weights)
    assert_array_equal(model.set_params(alpha=weights).transform(X), expected)


def test_bad_input_is_named(X, D):
    with pytest.raises(ValueError, match="8 columns, but there are 12 in the dict"):
        sparse_encode(X, D.T)
    with pytest.raises(ValueError, match="dictionary contains NaN"):
        sparse_encode(X, D * np.nan)
    with pytest.raises(ValueError, match="infinity"):
        sparse_encode(X + np.inf, D)
    with pytest.raises(ValueError, match=r"sparse_encode\(X, D\)"):
        SparseCoder(D).transform(X)
