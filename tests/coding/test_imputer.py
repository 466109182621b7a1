import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_breast_cancer
from sklearn.decomposition import PCA
from sklearn.impute import KNNImputer

from skufldl import SparseCoder, SparseImputer
from skufldl._core.imputation.gaussian import conditional_means
from skufldl._core.imputation.neighbours import NearestAtoms

CANCER = load_breast_cancer().data


def with_holes(X, share=0.2):
    return np.where(np.random.default_rng(1).random(X.shape) < share, np.nan, X)


def fill(X, **settings):
    return SparseImputer(random_state=0, **settings).fit_transform(X)


def error(filled, X):
    return np.sqrt(
        np.mean(((filled - X) / X.std(axis=0))[np.isnan(with_holes(X))] ** 2)
    )


@pytest.mark.parametrize("coder", [None, SparseCoder(20)], ids=["rows", "coder"])
def test_fills_beat_neighbours_and_stay_in_range_in_any_units(coder):
    holed, spread = with_holes(CANCER), CANCER.std(axis=0)
    filled, known = fill(holed, coder=coder), ~np.isnan(holed)
    neighbours = KNNImputer().fit_transform(holed / spread) * spread
    assert error(filled, CANCER) < 0.8 * error(neighbours, CANCER)
    assert_array_equal(filled[known], CANCER[known])
    assert (np.nanmin(holed, 0) <= filled).all()
    assert (filled <= np.nanmax(holed, 0)).all()


def test_fills_follow_each_columns_units():
    holed, units = with_holes(CANCER), np.logspace(-12, 12, 30)
    assert_allclose(fill((holed + 7) * units) / units - 7, fill(holed), atol=1e-6)


def test_curved_relation_is_followed():
    t = np.random.default_rng(0).uniform(-1, 1, 2000)
    X = np.c_[t, t**2, np.sin(6 * t), np.cos(6 * t), t**3]
    assert error(fill(with_holes(X)), X) < 0.3


def test_wide_table_is_filled_in_groups_of_columns():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 5)) @ rng.normal(size=(5, 600))
    assert error(fill(with_holes(X)), X) < 0.15


def test_fill_of_a_row_ignores_its_batch_and_the_threads(digits):
    holed = with_holes(digits[0] // 8)  # Many distances tie.
    model = SparseImputer(n_jobs=1, random_state=0).fit(holed)
    filled = model.transform(holed)
    assert_array_equal(fill(holed, n_jobs=2), filled)
    alone = np.vstack([model.transform(row[None]) for row in holed[:50]])
    assert_allclose(alone, filled[:50], atol=1e-9)
    lazy = model.transform(da.from_array(holed, chunks=(700, -1)))
    assert_allclose(lazy.compute(), filled, atol=1e-9)


def test_sentinel_passes_through_and_spoils_no_fill():
    holed = with_holes(CANCER)
    spoilt = holed.copy()
    spoilt[np.flatnonzero(holed[:, 4] > 0)[0], 4] = 1e9
    filled = fill(spoilt)
    assert filled.max() == 1e9
    assert error(filled, CANCER) < 1.05 * error(fill(holed), CANCER)


def test_blank_row_and_rare_column_get_typical_values():
    X = np.random.default_rng(0).normal(5, 1, (50_000, 2))
    X[1:, 1] = X[-1] = np.nan
    assert_allclose(fill(X)[-1], [5, X[0, 1]], atol=0.5)


def test_bad_input_is_named(X):
    with pytest.raises(ValueError, match="Column 8 of X is all NaN"):
        fill(np.c_[X, np.full(len(X), np.nan)])
    with pytest.raises(ValueError, match="cannot encode rows with holes"):
        fill(X, coder=PCA())


def test_regression_follows_the_gaussian_formula(X):
    covariance, holed = np.cov(X.T), with_holes(X, 0.5)
    filled = conditional_means(holed, np.linalg.inv(covariance))
    for row, result in zip(holed, filled, strict=True):
        seen = ~np.isnan(row)
        weights = np.linalg.solve(covariance[seen][:, seen], row[seen])
        assert_allclose(result, covariance[:, seen] @ weights, atol=1e-10)


def test_first_estimate_is_the_mean_of_the_nearest_atoms(X):
    atoms, holed = np.random.default_rng(2).normal(size=(400, 8)), with_holes(X)
    nearest = np.nansum((holed[:, None] - atoms) ** 2, axis=2).argsort(axis=1)[:, :16]
    assert_allclose(NearestAtoms(atoms)(holed), atoms[nearest].mean(axis=1))
