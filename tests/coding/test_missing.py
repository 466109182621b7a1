import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from references import (
    awkward_dictionary,
    coding_cost,
    dual_bound,
    grid_groups,
    lasso_violation,
    planted,
    unit,
)
from sklearn.linear_model import orthogonal_mp
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from skufldl import (
    PatchScaler,
    SparseAutoencoder,
    SparseCoder,
    TopographicSparseCoder,
    sparse_encode,
)
from skufldl.metrics import dictionary_similarity, imputation_score

CODERS = [SparseCoder, TopographicSparseCoder]


def with_holes(X, share, seed=1):
    return np.where(np.random.default_rng(seed).random(X.shape) < share, np.nan, X)


@pytest.mark.parametrize("seed", range(20))
def test_lasso_codes_are_optimal_for_the_known_entries(seed):
    rng = np.random.default_rng(seed)
    D = awkward_dictionary(rng, rng.integers(8, 50), rng.integers(2, 30))
    X = with_holes(rng.standard_normal((20, D.shape[1])), rng.uniform(0.02, 0.8), seed)
    alpha, positive = 10 ** rng.uniform(-3, 0), bool(seed % 2)
    model = SparseCoder(alpha=alpha, positive_code=positive, dict_init=D, max_iter=0)
    for x, code in zip(X, model.fit_transform(X), strict=True):
        seen = ~np.isnan(x)
        assert lasso_violation(x[seen], code, D[:, seen], alpha, positive) < 1e-4


def test_pursuit_agrees_with_scikit_learn_on_the_known_entries(X):
    D, X = unit(np.random.default_rng(1).standard_normal((12, 8))), with_holes(X, 0.2)
    codes = sparse_encode(X, D, n_nonzero_coefs=2, pursuit="correlation")
    for x, code in zip(X, codes, strict=True):
        atoms = D[:, ~np.isnan(x)]
        expected = orthogonal_mp(unit(atoms).T, x[~np.isnan(x)], n_nonzero_coefs=2)
        assert_allclose(code * np.linalg.norm(atoms, axis=1), expected, atol=1e-9)


@pytest.mark.parametrize("n_features", [8, 20])
def test_topographic_codes_are_certified_for_the_known_entries(n_features):
    rng, groups = np.random.default_rng(0), grid_groups((3, 4))
    D = awkward_dictionary(rng, 12, n_features)
    X = with_holes(3 * rng.standard_normal((4, n_features)), 0.4)
    codes = TopographicSparseCoder(alpha=0.2, dict_init=D, max_iter=0).fit_transform(X)
    for x, code in zip(X, codes, strict=True):
        x, atoms = x[~np.isnan(x)], D[:, ~np.isnan(x)]
        assert dual_bound(x, atoms, groups, 0.2) >= (1 - 1e-4) * coding_cost(
            x, code, atoms, groups, 0.2
        )


@pytest.mark.parametrize("coder", CODERS)
@pytest.mark.parametrize(
    "settings", [{}, {"fit_solver": "cg", "epsilon": 1e-3, "max_iter": 5}]
)
def test_holes_are_left_out_of_everything(X, coder, settings):
    X[0, 3] = X[1] = np.nan
    model = coder(**settings, random_state=0).fit(X)
    codes = model.transform(X)
    errors = (model.inverse_transform(codes) - X) ** 2
    assert np.isfinite(codes).all()
    assert not codes[1].any()
    assert_allclose(codes[2:], model.transform(X[2:]), atol=1e-12)
    assert_allclose(model.mean_, np.nanmean(X, axis=0))
    assert model.objective(X).reconstruction == pytest.approx(np.nansum(errors) / 60)
    assert model.score(X) == pytest.approx(
        1 - np.nansum(errors) / np.nansum((X - model.mean_) ** 2)
    )
    hidden = np.ma.array(np.nan_to_num(X, nan=999), mask=np.isnan(X))
    assert_array_equal(model.transform(hidden), codes)


def test_planted_dictionary_is_recovered_through_holes():
    X, D = planted(np.random.default_rng(0), 3000, 30, 32, 2)
    holed = with_holes(X, 0.3)
    model = SparseCoder(30, alpha=0.05, random_state=0).fit(holed)
    assert dictionary_similarity(model, D) > 0.96
    assert (
        np.mean((model.inverse_transform(model.transform(holed)) - X) ** 2)
        < 0.05 * X.var()
    )


@pytest.mark.parametrize("coder", CODERS)
def test_imputes_digits_far_better_than_column_means(digits, coder):
    X = digits[0][:800]
    holed = with_holes(X, 0.2)
    model = coder(64, random_state=0).fit(holed)
    errors = (model.inverse_transform(model.transform(holed)) - X)[np.isnan(holed)]
    assert np.mean(errors**2) < 0.5 * X.var(axis=0).mean()


def test_refusals_name_the_way_out(X):
    X[:, 2] = np.nan
    with pytest.raises(ValueError, match="Column 2 of X is all NaN"):
        SparseCoder().fit(X)
    with pytest.raises(ValueError, match="imputer"):
        SparseAutoencoder().fit(X)


def test_imputation_score_picks_a_good_interior_alpha():
    rng = np.random.default_rng(0)
    clean, _ = planted(rng, 2000, 40, 32, 3)
    X = clean + 0.15 * rng.standard_normal(clean.shape)
    alphas = [0.05, 0.1, 0.2, 0.4, 0.8]
    coder = SparseCoder(40, random_state=0)
    search = GridSearchCV(
        coder, {"alpha": alphas}, scoring=imputation_score, cv=2, refit=False
    ).fit(X)
    errors = [
        np.mean((coder.inverse_transform(codes) - clean) ** 2)
        for codes in (
            coder.set_params(alpha=alpha).fit_transform(X) for alpha in alphas
        )
    ]
    assert 0 < search.best_index_ < len(alphas) - 1
    assert errors[search.best_index_] <= 1.1 * min(errors)


def test_imputation_score_hides_entries_at_the_coders_input(digits):
    X = digits[0][:300]
    coder = TopographicSparseCoder(16, output="pooled", random_state=0)
    pipeline = make_pipeline(PatchScaler(), coder).fit(X)
    assert (
        imputation_score(pipeline, X)
        == imputation_score(coder, pipeline[0].transform(X))
        > 0
    )
    with pytest.raises(ValueError, match="PatchScaler cannot encode rows with holes"):
        imputation_score(pipeline[0], X)


def test_imputation_score_hides_other_entries_than_a_seeded_user_did(digits):
    X = digits[0][:300].copy()
    X[np.random.default_rng(0).random(X.shape) < 0.1] = np.nan
    model = SparseCoder(20, max_iter=10, tol=0, random_state=0).fit(X)
    assert imputation_score(model, X) > 0.3
