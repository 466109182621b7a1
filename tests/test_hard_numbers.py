"""Degenerate data gives a finite, right result, or an error that names the cause."""

import numpy as np
import pytest
from catalogue import ROW_ESTIMATORS, SIGNAL_ESTIMATORS, fitted, name_of
from references import lasso_violation
from sklearn.base import clone

import skufldl

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X = np.random.default_rng(0).standard_normal((30, 8))
HARD = {
    "two rows": X[:2],
    "one column": X[:, :1],
    "constant": np.full((30, 8), 0.1),
    "zero": 0 * X,
    "zero and constant rows": np.vstack([X, np.zeros((9, 8)), np.ones((9, 8))]),
    "zero and constant columns": np.hstack(
        [X, np.zeros((30, 2)), np.full((30, 2), 7.7)]
    ),
    "duplicate rows": np.tile(X[:3], (10, 1)),
    "duplicate columns": np.tile(X[:, :2], 4),
    "tiny": np.float32(1e-20 * X),
    "huge": np.float32(1e20 * X),
    "offset": X + 1e8,
    "mixed units": X * np.logspace(-9, 9, 8),
}
LEARNERS = [
    skufldl.SparseAutoencoder,
    skufldl.SparseCoder,
    skufldl.TopographicSparseCoder,
    skufldl.TopKAutoencoder,
]


@pytest.mark.parametrize("data", HARD.values(), ids=HARD)
@pytest.mark.parametrize("estimator", ROW_ESTIMATORS + SIGNAL_ESTIMATORS, ids=name_of)
def test_output_is_finite(estimator, data):
    if estimator in SIGNAL_ESTIMATORS:
        estimator = clone(estimator).set_params(atom_length=min(4, data.shape[1]))
    assert np.isfinite(fitted(estimator, data).transform(data)).all()


@pytest.mark.parametrize("data", [*HARD.values(), X[:1]], ids=[*HARD, "one row"])
@pytest.mark.parametrize("learner", LEARNERS)
def test_learners_with_more_atoms_than_rows_rebuild_the_data(learner, data):
    model = learner(36, random_state=0).fit(data)
    error = model.inverse_transform(model.transform(data)).astype(float) - data
    size = np.abs(data).max()
    assert np.mean(error**2) <= 0.5 * data.astype(float).var(axis=0).mean() + (
        1e-12 * size
    ) ** 2 + 1e-8 * (np.ptp(data, axis=0).max() == 0)


@pytest.mark.parametrize(
    "name", ["duplicate rows", "duplicate columns", "offset", "mixed units"]
)
def test_lasso_codes_stay_optimal(name):
    model = skufldl.SparseCoder(36, random_state=0).fit(HARD[name])
    centred, codes = HARD[name] - model.mean_, model.transform(HARD[name])
    assert lasso_violation(centred, codes, model.components_, model.alpha_) < 1e-6


@pytest.mark.parametrize("learner", LEARNERS)
def test_heavy_tails_are_learned(learner):
    data = np.random.default_rng(0).lognormal(sigma=2, size=(5000, 8))
    model, sizes = learner(9, random_state=0).fit(data), np.linalg.norm(data, axis=1)
    assert model.score(data[sizes < np.quantile(sizes, 0.9)]) > 0.5
    # A hundredth of the rows hold 92% of the variance, out of any sigmoid's reach.
    if is_sigmoid := learner is skufldl.SparseAutoencoder:
        model.set_params(tuned_for="patches").fit(data)  # Trains to convergence.
    assert model.score(data) > (0.1 if is_sigmoid else 0.9)


@pytest.mark.parametrize("k", [1, 2, 25])
def test_few_units_on_wide_white_data_do_not_collapse(k):
    data = np.random.default_rng(0).laplace(size=(3000, 100))
    assert (
        skufldl.SparseAutoencoder(k, random_state=0)
        .fit_transform(data)
        .std(axis=0)
        .min()
        > 0.01
    )


@pytest.mark.parametrize("factor", [1e-100, 1e100])
def test_scale_beyond_the_limit_is_named(factor):
    with pytest.raises(ValueError, match="rescale it first"):
        skufldl.SparseAutoencoder().fit(factor * X)
