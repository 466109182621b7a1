import numpy as np
import pytest
from numpy.testing import assert_allclose
from references import autoencoder_terms, coding_cost, grid_groups, numerical_gradient
from scipy.special import logit

from skufldl.objectives import (
    autoencoder_objective,
    code_objective,
    dictionary_objective,
)


def assert_matches(objective, reference, point):
    value, gradient = objective(point)
    assert value == pytest.approx(reference(point), rel=1e-12)
    assert_allclose(gradient, numerical_gradient(reference, point), atol=1e-7)


@pytest.mark.parametrize("output", ["sigmoid", "linear"])
def test_autoencoder_matches_a_loop_and_finite_differences(X, output):
    def reference(flat):
        W1, b1, W2, b2 = np.split(flat, [24, 27, 51])
        weights = W1.reshape(3, 8), b1, W2.reshape(3, 8), b2
        return sum(autoencoder_terms(*weights, X, 0.1, 3, (0.02, 0.02), output))

    point = np.random.default_rng(1).standard_normal(59)
    assert_matches(
        lambda p: autoencoder_objective(p, X, 0.1, 3, 0.02, output), reference, point
    )


def test_divergence_takes_the_mean_over_all_rows():
    # Sorted, so that no block of rows has the mean of the whole.
    X = np.repeat(logit([0.01, 0.19]), 200_000)[:, None]
    values = [
        autoencoder_objective([1, 0, 0, 0], X, 0.1, weight)[0] for weight in (0, 1e3)
    ]
    assert values[1] == pytest.approx(values[0], abs=1e-9)


@pytest.mark.parametrize("bias", [-1e4, 1e4])
def test_saturated_units_stay_finite(X, bias):
    point = np.r_[np.ones(8), bias, np.ones(16)]
    value, gradient = autoencoder_objective(point, (100 * X).astype(np.float32))
    assert np.isfinite([value, *gradient]).all()


@pytest.mark.parametrize(
    ("shape", "wrap"), [(None, True), ((3, 4), True), ((3, 4), False)]
)
def test_codes_match_a_loop_and_finite_differences(X, shape, wrap):
    rng, X = np.random.default_rng(1), X[:4]
    D = rng.standard_normal((12, 8))
    groups = grid_groups(shape, wrap=wrap) if shape else [[j] for j in range(12)]

    def reference(flat):
        pairs = zip(X, flat.reshape(4, 12), strict=True)
        return np.mean([coding_cost(x, s, D, groups, 0.3, 0.01) for x, s in pairs])

    assert_matches(
        lambda p: code_objective(p, X, D, 0.3, 0.01, shape, wrap=wrap),
        reference,
        rng.standard_normal(48),
    )


def test_dictionary_matches_the_formula_and_finite_differences(X):
    rng = np.random.default_rng(1)
    S = rng.standard_normal((30, 5))

    def reference(flat):
        return np.sum((X - S @ flat.reshape(5, 8)) ** 2) / 60 + 0.1 * flat @ flat

    assert_matches(
        lambda p: dictionary_objective(p, X, S, 0.2), reference, rng.standard_normal(40)
    )


def test_wrong_lengths_are_named(X):
    with pytest.raises(ValueError, match=r"need 17 \* k \+ 8"):
        autoencoder_objective(np.ones(30), X)
    with pytest.raises(ValueError, match="codes has 7 values"):
        code_objective(np.ones(7), X, np.eye(8), 1)
