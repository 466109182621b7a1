"""A few far-out rows leave the others the model that they would have had."""

import numpy as np
import pytest
from catalogue import ESTIMATORS, fitted, name_of
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.datasets import load_breast_cancer
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import StandardScaler

import skufldl

LEARNERS = [
    skufldl.SparseAutoencoder,
    skufldl.SparseCoder,
    skufldl.TopographicSparseCoder,
    skufldl.TopKAutoencoder,
]


def with_cells(X, value, n_rows=1):
    X = X.copy()
    X[np.arange(n_rows), np.arange(n_rows) * 7 % X.shape[1]] = value
    return X


@pytest.mark.parametrize("learner", LEARNERS)
def test_other_rows_score_as_after_a_clean_fit(digits, learner):
    X, model = digits[0] / 16, learner(25, random_state=0)
    expected = model.fit(X).score(X[50:])
    for spoilt, count in [
        (with_cells(X, 9999), "1 row"),
        (with_cells(X, np.finfo(float).min), "1 row"),
        (with_cells(X, -999, 50).astype("f4"), "50 rows"),
        (sparse.csr_array(np.r_[100 * X[:3], X[3:]]), "3 rows"),
    ]:
        with pytest.warns(ConvergenceWarning, match=f"found {count} of 1797"):
            model.fit(spoilt)
        assert model.score(X[50:]) == pytest.approx(expected, abs=0.03)
        assert getattr(model, "output_activation_", "sigmoid") == "sigmoid"


def test_sentinel_is_found_among_missing_values(digits):
    X, model = digits[0].copy(), skufldl.SparseCoder(max_iter=0)
    X[np.random.default_rng(0).random(X.shape) < 0.2] = np.nan
    expected = model.fit(X).alpha_
    with pytest.warns(ConvergenceWarning, match="found 1 row"):
        assert model.fit(with_cells(X, 9999)).alpha_ == pytest.approx(
            expected, rel=0.01
        )


@pytest.mark.parametrize(
    ("step", "name"),
    [
        (skufldl.PatchScaler(), "std_"),
        (skufldl.ContrastNormalizer(), "epsilon_"),
        (skufldl.ZCA(), "coloring_"),
        (
            skufldl.ThresholdEncoder(
                skufldl.SparseCoder(dict_init=np.eye(64), max_iter=0)
            ),
            "threshold_",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_preprocessing_does_not_follow_a_sentinel(digits, step, name):
    expected = getattr(step.fit(digits[0]), name)
    with pytest.warns(ConvergenceWarning, match="found 1 row") as caught:
        step.fit(with_cells(digits[0], 9999))
    assert len(caught) == 1
    assert_allclose(getattr(step, name), expected, atol=0.1 * np.abs(expected).max())


def test_another_librarys_learner_does_not_get_the_sentinel(digits):
    step = skufldl.ThresholdEncoder(KMeans(9, random_state=0))
    with pytest.warns(ConvergenceWarning, match="found 1 row"):
        step.fit(with_cells(digits[0], 9999))
    assert step.components_.max() <= 16


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("estimator", ESTIMATORS, ids=name_of)
def test_rare_signal_and_wild_value_give_finite_output(estimator):
    X = np.random.default_rng(0).normal(0, 1e-3, (1000, 8))
    X[::200, :4] += 1
    X[7, 1] = 1e3
    assert np.isfinite(fitted(estimator, X).transform(X)).all()


def test_recurring_loud_rows_are_rebuilt_and_cost_the_others_little():
    """A language model's first token has some 28 times the norm of the others."""
    rng = np.random.default_rng(0)
    codes = rng.exponential(size=(8192, 128)) * (rng.random((8192, 128)) < 1 / 32)
    clean = (codes @ rng.normal(size=(128, 48))).astype("f4")
    X = clean.copy()
    X[::128, 0] += 28 * np.linalg.norm(clean, axis=1).mean()
    model = skufldl.TopKAutoencoder(128, n_nonzero_coefs=6, random_state=0)
    expected = model.fit(clean).score(clean[1:128])
    model.fit(X)
    assert model.score(clean[1:128]) > expected - 0.02
    assert model.score(X) > 0.95


def test_heavy_tails_leave_most_rows_a_code():
    X = np.random.default_rng(0).pareto(1, (20_000, 5))
    with pytest.warns(ConvergenceWarning, match="outliers"):
        codes = skufldl.SparseCoder(random_state=0).fit_transform(X)
    assert codes.any(axis=1).mean() > 0.8


def test_ordinary_rows_are_left_alone(digits, white_patches):
    cancer = load_breast_cancer().data
    mostly_blank = np.r_[np.zeros((5000, 64)), digits[0][:200]]
    for X in (
        digits[0],
        cancer,
        StandardScaler().fit_transform(cancer),
        white_patches(8, 20_000).astype(float),
        mostly_blank,
    ):
        assert_allclose(skufldl.ZCA().fit(X).mean_, X.mean(axis=0), atol=1e-9)


def test_outlier_is_encoded_as_given_and_the_input_is_kept(X):
    spoilt = with_cells(X, 1e6)
    with pytest.warns(ConvergenceWarning, match="found 1 row"):
        model = skufldl.SparseCoder(16, random_state=0).fit(spoilt)
    assert_array_equal(spoilt, with_cells(X, 1e6))
    rebuilt = model.inverse_transform(model.transform(spoilt))
    assert rebuilt[0, 0] == pytest.approx(1e6, rel=1e-3)


@pytest.mark.parametrize("n_rows", [162, 180, 216, 600])
def test_sentinel_in_too_many_rows_is_never_silent(digits, n_rows):
    X = np.random.default_rng(0).permutation(with_cells(digits[0], -9999, n_rows))
    with pytest.warns(ConvergenceWarning, match="check X for sentinels"):
        skufldl.SparseCoder(max_iter=0).fit(X)
