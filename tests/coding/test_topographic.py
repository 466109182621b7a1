import numpy as np
import pytest
from numpy.testing import assert_allclose
from references import (
    awkward_dictionary,
    coding_cost,
    dual_bound,
    edge_likeness,
    grid_groups,
)
from sklearn.exceptions import ConvergenceWarning

from skufldl import TopographicSparseCoder
from skufldl.metrics import topographic_order


@pytest.mark.parametrize(
    ("shape", "pool_size", "wrap"),
    [
        ((4, 4), 3, True),
        ((3, 5), 3, False),
        ((2, 6), 3, True),
        ((1, 9), 5, False),
        ((3, 3), 1, True),
    ],
)
@pytest.mark.parametrize(("dtype", "tol"), [("f4", 1e-4), ("f8", 1e-4), ("f8", 1e-6)])
def test_duality_gap_is_within_tolerance_on_awkward_atoms(
    X, shape, pool_size, wrap, dtype, tol
):
    D = 1.5 * awkward_dictionary(np.random.default_rng(0), shape[0] * shape[1], 8)
    X = (X[:4] * [[0.3], [1], [3], [10]]).astype(dtype)
    model = TopographicSparseCoder(
        grid_shape=shape,
        pool_size=pool_size,
        wrap=wrap,
        alpha=0.3,
        dict_init=D,
        max_iter=0,
        transform_tol=tol,
    )
    groups = grid_groups(shape, pool_size, wrap)
    for x, code in zip(
        X.astype(float), model.fit_transform(X).astype(float), strict=True
    ):
        cost = coding_cost(x, code, D, groups, 0.3)
        assert -1e-12 <= 1 - dual_bound(x, D, groups, 0.3) / cost <= tol + 1e-7


def test_objective_and_pooled_output_follow_the_groups(X):
    model = TopographicSparseCoder(
        20, alpha=0.1, epsilon=0.01, wrap=False, random_state=0
    ).fit(X)
    codes = model.transform(X)
    groups = grid_groups((4, 5), wrap=False)
    score = model.score(X)
    costs = [
        coding_cost(x - model.mean_, code, model.components_, groups, 0.1, 0.01)
        for x, code in zip(X, codes, strict=True)
    ]
    model.set_params(output="pooled")
    assert model.objective(X).total == pytest.approx(np.mean(costs))
    assert model.score(X) == score
    assert_allclose(
        model.transform(X).T, [np.linalg.norm(codes[:, g], axis=1) for g in groups]
    )
    with pytest.raises(ValueError, match="cannot be inverted"):
        model.inverse_transform(codes)


@pytest.mark.parametrize(("size", "side"), [(8, 11), (16, 16)])
def test_defaults_give_an_ordered_map_of_edges_with_exact_zeros(
    white_patches, size, side
):
    model = TopographicSparseCoder(random_state=0).fit(white_patches(size, 20_000))
    held_out = white_patches(size, 2000, seed=1)
    assert model.grid_shape_ == (side, side)
    assert topographic_order(model, held_out) > 0.26
    assert min(edge_likeness(model.components_)) > 0.7
    assert np.mean(model.transform(held_out) == 0) > 0.2


# L-BFGS solves the codes better, which with weight decay makes the map worse.
@pytest.mark.parametrize(("solver", "order"), [("cg", 0.2), ("lbfgs", 0.1)])
def test_ufldl_recipe_gives_a_map(white_patches, solver, order):
    X = white_patches(8, 20_000)
    model = TopographicSparseCoder(
        121, alpha=0.05, epsilon=1e-5, weight_decay=1e-2, batch_size=1000, max_iter=40,
        fit_solver=solver, random_state=0,
    )  # fmt: skip
    assert topographic_order(model.fit(X), X) > order
    assert model.n_iter_ == 40


def test_atoms_of_a_very_overcomplete_map_stay_apart(white_patches):
    X = white_patches(8, 20_000)
    model = TopographicSparseCoder(400, max_iter=0, tol=0, random_state=0).fit(X)
    model.set_params(alpha=0.3 * model.alpha_, transform_tol=1e-3)
    early = model.set_params(max_iter=20).fit(X).objective(X[:300]).total
    assert model.set_params(max_iter=300).fit(X).objective(X[:300]).total < 0.9 * early
    # No direction holds an eighth of the atoms' energy.
    assert np.linalg.norm(model.components_, 2) ** 2 < 400 / 8


@pytest.mark.parametrize("seed", range(3))
def test_small_map_does_not_stop_on_a_plateau(white_patches, seed):
    X, held_out = white_patches(8, 50_000), white_patches(8, 5000, seed=1)
    model = TopographicSparseCoder(25, random_state=seed)
    reached = model.fit(X).objective(held_out).total
    model.set_params(max_iter=3 * model.n_iter_, tol=0)
    assert reached < 1.007 * model.fit(X).objective(held_out).total


def test_running_out_of_steps_warns(X, monkeypatch):
    monkeypatch.setattr("skufldl._core.coding.splitting.certified._MAX_CHECKS", 2)
    model = TopographicSparseCoder(transform_tol=1e-12, random_state=0).fit(X)
    with pytest.warns(ConvergenceWarning, match="duality gap"):
        model.transform(X)


def test_prime_number_of_atoms_warns_unless_a_row_is_asked_for(X):
    with pytest.warns(UserWarning, match="single row"):
        TopographicSparseCoder(7, random_state=0).fit(X)
    assert TopographicSparseCoder(7, grid_shape=(1, 7)).fit(X).grid_shape_ == (1, 7)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"n_components": 10, "grid_shape": (3, 3)}, "has 9 cells"),
        ({"dict_init": np.eye(8), "grid_shape": (3, 3)}, "has 9 cells"),
        ({"grid_shape": 9}, "two positive integers"),
        ({"pool_size": 2}, "odd number"),
        ({"weight_decay": 0.01}, "fit_solver='cg'"),
    ],
)
def test_conflicting_settings_are_refused(X, settings, message):
    with pytest.raises(ValueError, match=message):
        TopographicSparseCoder(**settings).fit(X)


@pytest.mark.parametrize("alpha", [1e3, 1e45])
def test_huge_alpha_warns_and_leaves_finite_atoms(X, alpha):
    with pytest.warns(ConvergenceWarning, match="only codes of zero"):
        model = TopographicSparseCoder(16, alpha=alpha, max_iter=20, tol=0).fit(X)
    assert np.isfinite(model.components_).all()
