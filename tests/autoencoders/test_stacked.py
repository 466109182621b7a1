import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from references import numerical_gradient
from scipy.special import expit, softmax
from sklearn.datasets import load_wine, make_circles
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from skufldl import ZCA, SparseAutoencoder, StackedAutoencoderClassifier


def stack(*widths, **settings):
    layers = make_pipeline(*map(SparseAutoencoder, widths))
    return StackedAutoencoderClassifier(layers, random_state=0, **settings)


def test_fine_tuning_ends_where_the_stated_objective_is_flat(X):
    X, y = 3 * X + 1, np.arange(30) % 3
    model = stack(4, 3, weight_decay=1e-3, tol=1e-9, max_iter=5000).fit(X, y)

    def forward(flat):
        W1, W2, W3, b1, b2, b3 = np.split(flat, np.cumsum([32, 12, 9, 4, 3]))
        hidden = expit(expit(X @ W1.reshape(4, 8).T + b1) @ W2.reshape(3, 4).T + b2)
        return hidden, softmax(hidden @ W3.reshape(3, 3).T + b3, axis=1)

    def objective(flat):
        return (
            -np.log(forward(flat)[1][range(30), y]).mean()
            + 5e-4 * flat[:53] @ flat[:53]
        )

    fitted = np.concatenate([part.ravel() for part in model.coefs_ + model.intercepts_])
    assert_allclose(model.transform(X), forward(fitted)[0], atol=1e-15)
    assert_allclose(model.predict_proba(X), forward(fitted)[1])
    assert model.history_["total"][-1] == pytest.approx(objective(fitted), rel=1e-5)
    assert_allclose(numerical_gradient(objective, fitted), 0, atol=1e-5)


def test_without_fine_tuning_it_is_logistic_regression_on_the_codes(digits):
    X, y = digits[0][:400], digits[1][:400]
    model = stack(20, fine_tune=False, weight_decay=1 / 400, tol=1e-8).fit(X, y)
    codes = model.encoder_.transform(X)
    expected = LogisticRegression(tol=1e-9).fit(codes, y)
    assert_allclose(model.transform(X), codes)
    assert_allclose(model.predict_proba(X), expected.predict_proba(codes), atol=1e-3)


@pytest.mark.parametrize("factor", [1, 1e-3])
def test_fine_tuning_helps_on_digits_at_any_scale(digits, factor):
    X, y = factor * digits[0] - 1, digits[1]
    tuned, frozen = (
        stack(60, 40, fine_tune=tune).fit(X[::2], y[::2]).score(X[1::2], y[1::2])
        for tune in (True, False)
    )
    assert tuned > max(frozen + 0.01, 0.94)


@pytest.mark.parametrize("kind", [int, object, str])
def test_unlabelled_rows_serve_pretraining_only(digits, kind):
    X = digits[0][:300]
    names = np.arange(10) if kind is int else np.array(list("abcdefghij"), object)
    y = np.where(np.arange(300) < 100, names[digits[1][:300]], -1).astype(kind)
    model = stack(20, unlabeled=-1).fit(X, y)
    assert_array_equal(model.classes_, names)
    assert_array_equal(
        model.encoder_[0].components_,
        stack(20).fit(X, digits[1][:300]).encoder_[0].components_,
    )
    assert model.score(X[100:], names[digits[1][100:300]]) > 0.8


def test_minus_one_is_a_class_by_default(X):
    assert_array_equal(stack(4).fit(X, np.sign(X[:, 0])).classes_, [-1, 1])


def test_grid_search_reaches_each_layer(digits):
    grid = {"encoder__sparseautoencoder-2__n_components": [1, 20]}
    search = GridSearchCV(stack(20, 20), grid, cv=2).fit(
        digits[0][:400], digits[1][:400]
    )
    assert search.best_estimator_.coefs_[1].shape == (20, 20)


def test_bad_input_is_named(X):
    with pytest.raises(ValueError, match="not a SparseAutoencoder"):
        StackedAutoencoderClassifier(make_pipeline(ZCA(), SparseAutoencoder())).fit(
            X, np.arange(30) % 2
        )
    with pytest.raises(ValueError, match="hold 0 class"):
        stack(4, unlabeled=-1).fit(X, np.full(30, -1))


def test_unlabelled_rows_among_pandas_strings_are_not_scored(X):
    y = pd.Series(np.where(X[:, 0] > 0, "a", "b")).mask(np.arange(30) % 2 == 0, "-1")
    model = stack(4, unlabeled=-1).fit(X, y)
    assert model.score(X, y) == np.mean(model.predict(X[1::2]) == y[1::2])
    assert list(model.classes_) == ["a", "b"]


def test_one_large_column_does_not_silence_the_others():
    X, y = load_wine(return_X_y=True)
    model = StackedAutoencoderClassifier(random_state=0).fit(X[::2], y[::2])
    assert model.score(X[1::2], y[1::2]) > 0.9


def flag_among_noise():
    rng = np.random.default_rng(0)
    flag = rng.integers(0, 2, 1500)
    return np.c_[flag, rng.normal(50, 20, (1500, 6))], flag


def quadrants_beside(spread, n_columns):
    """Return two columns whose product's sign is the label, and columns of noise."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 2))
    return np.c_[X, rng.normal(0, spread, (1500, n_columns))], X.prod(axis=1) > 0


def circles_beside_a_blob():
    X, y = make_circles(1000, noise=0.05, random_state=0)
    blob = np.random.default_rng(0).normal(4, 0.3, (1000, 2))
    return np.r_[X, blob], np.r_[y, [2] * 1000]


@pytest.mark.parametrize(
    "data",
    [
        flag_among_noise(),
        make_circles(1500, noise=0.05, random_state=0),
        make_circles(400, noise=0.05, random_state=0),
        circles_beside_a_blob(),
        quadrants_beside(1000, 3),
        quadrants_beside(0.05, 38),
    ],
    ids=[
        "mixed units",
        "circles",
        "few circles",
        "one easy class",
        "loud noise",
        "faint noise",
    ],
)
def test_fit_outlasts_its_plateau(data):
    X, y = data
    model = StackedAutoencoderClassifier(random_state=0).fit(X[::2], y[::2])
    assert model.score(X[1::2], y[1::2]) > 0.94


def test_five_layers_learn(digits):
    X, y = digits
    assert stack(*[30] * 5).fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.93


def test_sentinel_leaves_the_other_rows_their_labels(digits):
    X, y = digits[0].copy(), digits[1]
    X[4, 20] = 9999
    with pytest.warns(ConvergenceWarning, match="found 1 row"):
        model = stack(50).fit(X[::2], y[::2])
    assert model.score(X[1::2], y[1::2]) > 0.95


def test_class_of_outliers_is_told_apart():
    rng = np.random.default_rng(0)
    y = rng.random(2000) < 0.04
    X = rng.normal(size=(2000, 3)) + 1000 * y[:, None]
    with pytest.warns(ConvergenceWarning, match="outliers"):
        model = stack(20).fit(X[::2], y[::2])
    assert model.score(X[1::2], y[1::2]) == 1


@pytest.mark.parametrize("tol", [0, 0.03])
def test_fit_at_chance_warns(digits, tol):
    with pytest.warns(ConvergenceWarning, match="hardly better than chance"):
        stack(9, weight_decay=10, tol=tol).fit(digits[0][:300], digits[1][:300])
