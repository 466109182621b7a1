"""At default settings, features help a linear classifier on tables."""

import numpy as np
import pytest
from catalogue import ROW_ESTIMATORS, fitted, name_of
from numpy.testing import assert_allclose
from sklearn.datasets import load_iris, load_wine, make_gaussian_quantiles, make_moons
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale

import skufldl

LEARNERS = [type(model)(random_state=0) for model in ROW_ESTIMATORS[:4]]
ENCODER = skufldl.ThresholdEncoder(skufldl.SparseCoder(50, random_state=0))


def accuracy(X, y, *steps):
    model = make_pipeline(StandardScaler(), *steps, LogisticRegression(max_iter=999))
    return model.fit(X[::2], y[::2]).score(X[1::2], y[1::2])


@pytest.mark.parametrize("step", [LEARNERS[0], ENCODER], ids=name_of)
def test_features_straighten_a_curved_boundary(step):
    X, y = make_gaussian_quantiles(
        n_samples=1000, n_features=5, n_classes=2, random_state=0
    )
    assert accuracy(X, y) < 0.6
    assert accuracy(X, y, step) > 0.85


@pytest.mark.parametrize("step", [*LEARNERS, ENCODER], ids=name_of)
def test_features_keep_a_straight_boundary(step):
    X, y = load_wine(return_X_y=True)
    assert accuracy(X, y, step) > accuracy(X, y) - 0.05


@pytest.mark.parametrize("model", LEARNERS, ids=name_of)
def test_ordinary_tables_raise_no_warning(model):
    long_tailed = np.random.default_rng(0).lognormal(sigma=1.2, size=(3000, 6))
    for X in load_iris().data, scale(long_tailed):
        assert model.fit(X).score(X) > 0.5


def test_threshold_for_tables_bends_around_classes_in_two_columns():
    X, y = make_moons(1000, noise=0.2, random_state=0)
    model = make_pipeline(StandardScaler(), ENCODER, LogisticRegression())
    assert model.fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.95


def test_threshold_for_tables_keeps_all_that_is_linear(X):
    model = skufldl.ThresholdEncoder(PCA()).fit(X + 100)
    codes = np.c_[model.transform(X + 100), np.ones(len(X))]
    assert model.threshold_ < 0
    assert_allclose(model.mean_, X.mean(axis=0) + 100)
    residuals = X - codes @ np.linalg.lstsq(codes, X)[0]
    assert residuals.var() < 0.02 * X.var()


@pytest.mark.parametrize("model", ROW_ESTIMATORS[:4], ids=name_of)
def test_score_of_a_row_is_minus_its_squared_error(model, X):
    model = fitted(model, X)
    errors = X - model.inverse_transform(model.transform(X))
    assert_allclose(model.score_samples(X), -(errors**2).sum(axis=1))


def test_score_of_a_row_leaves_out_its_holes(X):
    model, X = fitted(ROW_ESTIMATORS[1], X), np.where(X > 1, np.nan, X)
    errors = X - model.inverse_transform(model.transform(X))
    assert_allclose(model.score_samples(X), -np.nansum(errors**2, axis=1))


@pytest.mark.parametrize("model", LEARNERS, ids=name_of)
def test_rows_off_the_others_subspace_score_low(model):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 3)) @ rng.normal(size=(3, 20))
    X[:30] = rng.normal(0, X.std(), (30, 20))
    scores = model.fit(X).score_samples(X)
    assert roc_auc_score(np.arange(1000) >= 30, scores) > 0.9
