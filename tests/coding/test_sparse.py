import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from references import awkward_dictionary, edge_likeness, lasso_violation, planted, unit
from scipy import sparse
from scipy.optimize import nnls
from sklearn.base import clone
from sklearn.decomposition import sparse_encode
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import orthogonal_mp

from skufldl import SparseCoder
from skufldl.metrics import dictionary_similarity


def codes_for(X, D, **settings):
    return SparseCoder(dict_init=D, max_iter=0, **settings).fit_transform(X)


@pytest.fixture
def D():
    return unit(np.random.default_rng(1).standard_normal((12, 8)))


def test_transform_solves_the_problem_that_fit_trained_for(X):
    counts = []
    for alpha in (0.01, 1):
        model = SparseCoder(alpha=alpha, random_state=0).fit(X)
        codes = model.transform(X)
        assert lasso_violation(X - model.mean_, codes, model.components_, alpha) < 1e-8
        counts.append(np.count_nonzero(codes))
    assert counts[1] < counts[0]


@pytest.mark.parametrize("seed", range(40))
def test_codes_are_optimal_on_awkward_dictionaries(seed):
    rng = np.random.default_rng(seed)
    n_atoms, n_features = rng.integers(8, 70), rng.integers(1, 40)
    D = awkward_dictionary(rng, n_atoms, n_features)
    if seed % 3 == 0:
        D *= rng.uniform(0.1, 10, (n_atoms, 1))
    X = np.vstack([rng.standard_normal((20, n_features)), 3 * D[:8]])
    alpha, positive = 10 ** rng.uniform(-4, 0.5), bool(seed % 2)
    codes = codes_for(X, D, alpha=alpha, positive_code=positive)
    assert lasso_violation(X, codes, D, alpha, positive) < 1e-4
    assert not positive or codes.min() >= 0


def test_codes_are_optimal_on_many_atoms():
    rng = np.random.default_rng(0)
    D, X = rng.standard_normal((700, 30)), rng.standard_normal((20, 30))
    assert lasso_violation(X, codes_for(X, D, alpha=0.5), D, 0.5) < 1e-8


@pytest.mark.parametrize(
    ("n_rows", "n_atoms", "size"), [(1000, 8, 256), (2000, 8, 500), (2000, 200, 1024)]
)
def test_auto_batches_shrink_for_few_rows_and_atoms(n_rows, n_atoms, size):
    X = np.random.default_rng(0).standard_normal((n_rows, 10))
    model = SparseCoder(n_atoms, max_iter=3, tol=0, random_state=0)
    atoms = model.fit(X).components_
    assert_allclose(model.set_params(batch_size=size).fit(X).components_, atoms)


@pytest.mark.parametrize("positive", [False, True])
@pytest.mark.parametrize(("dtype", "atol"), [("f8", 1e-9), ("f4", 1e-4)])
def test_lasso_agrees_with_scikit_learn(X, D, positive, dtype, atol):
    expected = sparse_encode(X, D, algorithm="lasso_lars", alpha=0.3, positive=positive)
    codes = codes_for(X.astype(dtype), D, alpha=0.3, positive_code=positive)
    assert_allclose(codes, expected, atol=atol)


@pytest.mark.parametrize("count", [1, 3, 7])
def test_matching_pursuit_agrees_with_scikit_learn(X, D, count):
    expected = orthogonal_mp(D.T, X.T, n_nonzero_coefs=count).T
    codes = codes_for(X, D, n_nonzero_coefs=count, pursuit="correlation")
    assert_allclose(codes, expected, atol=1e-9)


def test_matching_pursuit_stops_when_a_row_is_rebuilt(X):
    D = awkward_dictionary(np.random.default_rng(1), 20, 8)
    rows = np.vstack([2 * D[10], np.zeros(8), X])
    codes = codes_for(rows, D, n_nonzero_coefs=15)
    assert_array_equal(np.count_nonzero(codes, axis=1), [1, 0] + [8] * 30)
    assert_allclose(codes @ D, rows, atol=1e-6)


def test_positive_pursuit_with_room_is_non_negative_least_squares(X, D):
    codes = codes_for(X, D[:6], n_nonzero_coefs=6, positive_code=True)
    assert_allclose(codes, [nnls(D[:6].T, x)[0] for x in X], atol=1e-9)


@pytest.mark.parametrize("positive", [False, True])
def test_smoothed_codes_are_stationary(X, D, positive):
    codes = codes_for(
        X, 2 * D, alpha=0.5, epsilon=0.01, positive_code=positive, transform_tol=1e-12
    )
    slope = (codes @ (2 * D) - X) @ (2 * D).T + 0.5 * codes / np.sqrt(codes**2 + 0.01)
    moved = np.maximum(codes - slope, 0 if positive else -np.inf)
    assert_allclose(moved, codes, atol=1e-4)


def test_fixed_dictionary_is_used_as_given(X, D):
    model = SparseCoder(dict_init=3 * D, max_iter=0).fit(X + 5)
    assert_array_equal(model.components_, 3 * D)
    assert not model.mean_.any()


@pytest.mark.parametrize("settings", [{"alpha": 0.1}, {"n_nonzero_coefs": 3}, {}])
def test_recovers_a_planted_dictionary(settings):
    X, D = planted(np.random.default_rng(0), 4000, 40, 24, 3)
    model = SparseCoder(40, random_state=0, **settings).fit(X)
    assert dictionary_similarity(model, D) > 0.97
    assert_allclose(np.linalg.norm(model.components_, axis=1), 1)


@pytest.mark.parametrize("factor", [0.1, 1000])
def test_scaling_the_data_scales_only_the_codes(X, factor):
    plain, scaled = (SparseCoder(random_state=0).fit(Z) for Z in (X, factor * X))
    assert_allclose(scaled.components_, plain.components_, atol=1e-6)
    assert_allclose(
        scaled.transform(factor * X) / factor, plain.transform(X), atol=1e-5
    )


def test_positive_codes_are_not_centred(X):
    model = SparseCoder(positive_code=True, random_state=0).fit(np.abs(X))
    assert model.transform(np.abs(X)).min() == 0
    assert not model.mean_.any()
    assert model.score(np.abs(X)) > 0.5


@pytest.mark.parametrize(
    "settings", [{}, {"n_nonzero_coefs": 2}, {"weight_decay": 0.01}]
)
def test_dead_atom_is_redrawn_and_used(X, settings):
    X[:, 4:] = 0
    model = SparseCoder(
        dict_init=np.eye(8)[[0, 1, 2, 7]], random_state=0, **settings
    ).fit(X)
    assert model.transform(X)[:, 3].any()
    assert_allclose(model.components_[3, 4:], 0, atol=1e-6)


def test_sparse_output_holds_the_same_codes(digits):
    model = SparseCoder(20, max_iter=5, tol=0, random_state=0).fit(digits[0])
    dense = model.transform(digits[0])
    codes = model.set_params(sparse_output=True).transform(digits[0])
    assert isinstance(codes, sparse.csr_array)
    assert_array_equal(codes.toarray(), dense)
    assert_allclose(
        model.inverse_transform(codes), model.inverse_transform(dense), atol=1e-12
    )


def test_weight_decay_takes_the_closed_form_step(X, D):
    model = SparseCoder(
        dict_init=D,
        alpha=1e-3,
        epsilon=1.0,
        weight_decay=0.2,
        fit_solver="lbfgs",
        max_iter=1,
        tol=0,
    )
    S = X @ D[:4].T @ np.linalg.inv(D[:4] @ D[:4].T)  # So weak a penalty barely acts.
    expected = np.linalg.solve(S.T @ S / 30 + 0.2 * np.eye(4), S.T @ X / 30)
    assert_allclose(
        model.set_params(dict_init=D[:4]).fit(X).components_, expected, atol=2e-3
    )
    decay = model.objective(X).weight_decay
    assert decay == pytest.approx(0.1 * np.sum(model.components_**2))


def test_codes_of_zero_warn(X):
    with pytest.warns(ConvergenceWarning, match="lower alpha"):
        SparseCoder(alpha=100, random_state=0).fit(X)


def test_unused_atoms_warn(X):
    with pytest.warns(ConvergenceWarning, match="atoms unused"):
        SparseCoder(40, n_nonzero_coefs=1, random_state=0).fit(X)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (
            {"n_components": 4, "n_nonzero_coefs": 5},
            "n_nonzero_coefs=5 exceeds n_components=4",
        ),
        ({"dict_init": np.eye(8), "max_iter": 0, "n_nonzero_coefs": 9}, "exceeds"),
        ({"n_components": 4, "dict_init": np.eye(8)}, "conflicts with the 8 rows"),
        ({"dict_init": np.eye(3)}, "dict_init has 3 columns but X has 8"),
        ({"fit_solver": "cg"}, "needs a smooth penalty"),
        (
            {"fit_solver": "cg", "epsilon": 1, "positive_code": True},
            "cannot keep codes",
        ),
        ({"n_nonzero_coefs": 2, "epsilon": 1}, "does not go with epsilon"),
        ({"alpha": 0, "epsilon": 1}, "alpha=0 does not go with epsilon"),
        ({"alpha": -1}, "alpha=-1 is not valid"),
        ({"alpha": [1, -1]}, "is not valid"),
        ({"alpha": [1, 2], "n_components": 3}, "2 values, but there are 3 atoms"),
        ({"ridge_alpha": 1, "max_error": 1}, "set one or the other"),
        ({"positive_dict": True, "weight_decay": 1}, "positive_dict=True does not"),
        ({"positive_dict": True, "dict_init": -np.eye(8)}, "dict_init has negative"),
        ({"positive_dict": True, "positive_code": True}, "Negative values hold"),
        ({"positive_dict": True, "positive_code": True, "center": True}, "makes rows"),
        ({"n_components": np.eye(8)}, r"skufldl.sparse_encode\(X, D\)"),
    ],
)
def test_conflicting_settings_are_refused(X, settings, message):
    with pytest.raises(ValueError, match=message):
        SparseCoder(**settings).fit(X)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {
            "alpha": 0.05,
            "epsilon": 1e-5,
            "weight_decay": 1e-2,
            "fit_solver": "cg",
            "max_iter": 100,
            "tol": 0,
            "batch_size": 500,
        },
    ],
    ids=["defaults", "recipe"],
)
def test_learns_edges_from_photographs(white_patches, settings):
    model = SparseCoder(**settings, random_state=0).fit(white_patches(8, 20_000))
    selectivity, localisation = edge_likeness(model.components_)
    assert selectivity > 0.6
    assert localisation > 0.8


def test_learning_fills_an_awkward_start_of_mostly_zero_atoms():
    rng = np.random.default_rng(0)
    X, D = rng.standard_normal((2000, 8)), np.zeros((144, 8))
    D[0] = 1
    model = SparseCoder(dict_init=D, max_iter=30, tol=0, random_state=0).fit(X)
    assert model.score(X) > 0.9


@pytest.mark.parametrize("alpha", [1e-3, 1e-5, 1e-12])
@pytest.mark.parametrize("hidden", [0, 0.2])
def test_float32_codes_at_a_tiny_alpha_are_those_of_float64(alpha, hidden):
    rng = np.random.default_rng(0)
    D = unit(rng.normal(size=(128, 64))).astype("f4")
    X = (100 * rng.normal(size=(20, 64))).astype("f4")
    X[rng.random(X.shape) < hidden] = np.nan
    X[::2] *= alpha  # Beside these rows it is not tiny.
    codes = codes_for(X, D, alpha=alpha)
    assert codes.dtype == np.float32
    expected = codes_for(X.astype("f8"), D, alpha=alpha)
    assert np.abs(codes - expected).max() < 1e-3 * np.abs(expected).max()


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(
    "settings", [{"alpha": 1e-5}, {"alpha": 1e-12}, {"n_nonzero_coefs": 60}]
)
def test_nearly_dependent_atoms_never_make_a_row_worse(settings, dtype):
    D = unit(np.exp(-((np.arange(64) - np.linspace(0, 63, 128)[:, None]) ** 2) / 18))
    rng = np.random.default_rng(0)
    X = 100 * np.r_[rng.normal(size=(9, 64)), rng.normal(size=(9, 3)) @ D[[3, 20, 41]]]
    errors = np.linalg.norm(X - codes_for(X.astype(dtype), D, **settings) @ D, axis=1)
    assert (errors < np.repeat([0.9, 1e-3], 9) * np.linalg.norm(X, axis=1)).all()


def test_pursuit_learns_better_atoms_by_starting_from_lasso_codes(white_patches):
    X, held_out = white_patches(6, 10_000), white_patches(6, 3000, seed=1)
    model = SparseCoder(100, n_nonzero_coefs=6, max_iter=100, tol=0, random_state=0)
    start = clone(model).set_params(max_iter=0).fit(X).components_
    # Given atoms are trained on the pursuit's codes throughout.
    plain = clone(model).set_params(dict_init=start, center=True).fit(X)
    assert (
        model.fit(X).objective(held_out).total < 0.98 * plain.objective(held_out).total
    )
