import numpy as np
import pytest
from numpy.testing import assert_allclose
from references import autoencoder_terms, edge_likeness
from scipy.optimize import minimize
from sklearn.datasets import make_blobs, make_classification
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import scale

from skufldl import PatchExtractor, PatchScaler, SparseAutoencoder
from skufldl.datasets import load_photos
from skufldl.objectives import autoencoder_objective


def weights_of(model):
    return (
        model.components_,
        model.intercept_,
        model.decoder_components_,
        model.decoder_intercept_,
    )


@pytest.mark.parametrize("output", ["sigmoid", "linear"])
@pytest.mark.parametrize("decay", ["auto", 1e-3])
def test_objective_and_history_follow_the_formula(digits, output, decay):
    X = digits[0][:200] / 16
    model = SparseAutoencoder(
        9, weight_decay=decay, output_activation=output, random_state=0
    ).fit(X)
    decays = model.encoder_weight_decay_, model.weight_decay_
    terms = autoencoder_terms(
        *weights_of(model), X, 0.1, model.sparsity_weight_, decays, output
    )
    assert_allclose(model.objective(X), [sum(terms), *terms])
    assert model.history_["total"][-1] == pytest.approx(sum(terms), rel=1e-4)


@pytest.mark.parametrize("output", ["sigmoid", "linear"])
def test_tight_tolerance_reaches_a_minimum_of_the_literal_objective(X, output):
    X, settings = 0.5 + X / 8, (0.2, 0.05, 1e-4, output)
    names = "sparsity_target", "sparsity_weight", "weight_decay", "output_activation"
    model = SparseAutoencoder(
        3, tol=1e-10, random_state=0, **dict(zip(names, settings, strict=True))
    ).fit(X)
    start = np.concatenate([part.ravel() for part in weights_of(model)])
    polished = minimize(
        autoencoder_objective, start, (X, *settings), jac=True, tol=1e-12
    )
    assert model.objective(X).total == pytest.approx(polished.fun, rel=1e-8)


@pytest.mark.parametrize(
    ("low", "high", "output"),
    [
        (0, 1.0000000000000002, "sigmoid"),
        (-1e-7, 1, "sigmoid"),
        (0, 1.001, "linear"),
        (0, 1e-20, "linear"),
    ],
)
def test_output_suits_the_range_of_the_data(digits, low, high, output):
    X = low + (high - low) * digits[0][:300] / 16
    model = SparseAutoencoder(random_state=0).fit(X)
    assert model.output_activation_ == output
    assert model.score(X) > 0.6


def test_sigmoid_output_refuses_data_that_it_cannot_reach(X):
    with pytest.raises(ValueError, match="sigmoid output cannot reach X"):
        SparseAutoencoder(output_activation="sigmoid").fit(X)


def test_linear_output_gives_the_same_activations_at_any_scale(digits):
    X = digits[0][:300]
    plain, moved = (
        SparseAutoencoder(9, random_state=0).fit_transform(Z) for Z in (X, 1000 * X - 7)
    )
    assert_allclose(moved, plain, atol=1e-3)


@pytest.mark.parametrize("target", [0.01, 0.1, 0.3])
@pytest.mark.parametrize("factor", [16, 1 / 300])
def test_mean_activation_lands_near_the_target(digits, target, factor):
    model = SparseAutoencoder(25, sparsity_target=target, random_state=0)
    codes = model.fit_transform(factor * digits[0])
    assert codes.mean() == pytest.approx(target, rel=0.25)
    assert codes.std(axis=0).min() > 0.02


def test_wide_data_converges():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((700, 3)) @ rng.standard_normal((3, 1500))
    X += 0.1 * rng.standard_normal(X.shape)
    assert (
        SparseAutoencoder(12, sparsity_target=0.3, random_state=0).fit(X).score(X) > 0.9
    )


def test_crushing_weight_decay_warns(X):
    with pytest.warns(ConvergenceWarning, match="lower weight_decay"):
        SparseAutoencoder(4, weight_decay=1e3, random_state=0).fit(X)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {
            "n_components": 25,
            "sparsity_target": 0.01,
            "sparsity_weight": 3,
            "weight_decay": 1e-4,
        },
        {"n_components": 25, "fit_solver": "lbfgs"},
    ],
    ids=["defaults", "tutorial", "scipy"],
)
def test_learns_edges_from_photographs(white_patches, settings):
    X = PatchScaler().fit_transform(white_patches(8, 10_000))
    model = SparseAutoencoder(**settings, random_state=0).fit(X)
    assert edge_likeness(model.components_)[0] > 0.6


def test_default_decay_lets_sparse_rows_generalise():
    rng = np.random.default_rng(0)
    topics = np.arange(1200) % 8
    X = 0.4 * (rng.random((1200, 400)) < 0.01)
    for word in range(2):
        X[np.arange(1200), 2 * topics + word] = 0.4 * (rng.random(1200) < 0.8)
    model = SparseAutoencoder(16, sparsity_target=0.1, random_state=0).fit(X[:400])
    assert model.output_activation_ == "sigmoid"
    assert model.score(X[400:]) > 0.1


@pytest.mark.parametrize("solver", ["lbfgs", "cg"])
@pytest.mark.parametrize("top", [1, 16], ids=["sigmoid", "linear"])
def test_default_solver_reaches_scipys_objective_in_fewer_steps(digits, solver, top):
    X = digits[0][:400] * (top / 16)
    # With fewer units, local minima lie up to 3% apart.
    ours = SparseAutoencoder(25, tuned_for="patches", random_state=0).fit(X)
    exercise = SparseAutoencoder(
        25, tuned_for="patches", fit_solver=solver, max_iter=600, tol=0, random_state=0
    ).fit(X)
    reached = exercise.objective(X).total
    assert exercise.history_["total"][-1] == pytest.approx(reached, rel=1e-5)
    assert ours.objective(X).total == pytest.approx(reached, rel=0.01)
    assert exercise.history_["total"][ours.n_iter_] > ours.objective(X).total


@pytest.mark.parametrize("solver", ["lbfgs", "cg"])
def test_scipy_solvers_stop_warn_and_go_on_as_the_default_does(digits, solver):
    X = digits[0][:300]
    model = SparseAutoencoder(9, fit_solver=solver, max_iter=15, random_state=0)
    with pytest.warns(ConvergenceWarning, match="max_iter=15"):
        first = model.fit(X).objective(X).total
    model.set_params(warm_start=True, max_iter=5000).fit(X)
    assert model.history_["total"][0] < first
    assert model.n_iter_ < 5000
    assert model.score(X) > 0.35
    streamed = SparseAutoencoder(9, fit_solver=solver, random_state=0)
    for _ in range(30):
        streamed.partial_fit(X)
    assert streamed.score(X) > 0.7 * model.score(X)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("solver", ["lbfgs", "cg"])
def test_scipy_solvers_take_constant_rows_and_no_iterations(solver):
    X = np.full((20, 3), 7.0)
    model = SparseAutoencoder(2, fit_solver=solver, random_state=0).fit(X)
    assert_allclose(model.inverse_transform(model.transform(X)), X, atol=1e-2)
    assert model.set_params(max_iter=0).fit(X).n_iter_ == 0


def test_patches_are_told_from_tables(white_patches, digits):
    def kind(X):
        return SparseAutoencoder(4, max_iter=0).fit(X).tuned_for_

    raw = PatchExtractor(6, n_patches=2000, random_state=0).fit_transform(load_photos())
    assert {kind(raw), kind(white_patches(8, 2000))} == {"patches"}
    table = make_classification(2000, 36, random_state=0)[0]
    assert {kind(table), kind(digits[0]), kind(scale(digits[0]))} == {"tables"}


def test_sample_of_very_many_sorted_rows_stands_for_them_all():
    X, _ = make_blobs(300_000, 4, centers=4, shuffle=False, random_state=0)
    X = X.astype(np.float32)
    model = SparseAutoencoder(4, tuned_for="patches", random_state=0).fit(X)
    from_sample = model.objective(X).total
    model.set_params(tol=0, max_iter=10, warm_start=True).fit(X)
    assert from_sample < 1.01 * model.objective(X).total
