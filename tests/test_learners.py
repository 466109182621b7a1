"""Behaviour that all the learners share."""

import copy
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction import image as sklearn_image
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from threadpoolctl import threadpool_info

import skufldl
from skufldl import PatchExtractor, PatchScaler
from skufldl._core.objective import Objective

LEARNERS = [
    skufldl.SparseAutoencoder,
    skufldl.SparseCoder,
    skufldl.TopographicSparseCoder,
    skufldl.TopKAutoencoder,
]


@pytest.fixture(params=LEARNERS)
def make(request):
    return lambda *args, **kwargs: request.param(*args, **{"random_state": 0} | kwargs)


def test_fit_transform_equals_fit_then_transform(make, X):
    assert_array_equal(make().fit_transform(X), make().fit(X).transform(X))


def test_code_of_a_row_ignores_its_batch(make, X):
    model = make().fit(X)
    alone = np.vstack([model.transform(row[None]) for row in X])
    assert_allclose(alone, model.transform(X), atol=1e-10)


def test_edited_model_encodes_as_it_now_is(make, X):
    model = make(6).fit(X)
    model.transform(X)
    model.components_[:] = model.components_[::-1].copy()
    assert_array_equal(model.transform(X), copy.deepcopy(model).transform(X))
    assert not np.allclose(model.transform(X), make(6).fit_transform(X))


def test_memory_layout_does_not_matter(make, X):
    frozen, wide = X.copy(), np.repeat(X, 2, axis=1)
    frozen.flags.writeable = False
    expected = make().fit_transform(X)
    for variant in (
        np.asfortranarray(X),
        frozen,
        wide[:, ::2],
        X.astype(">f8"),
        X.tolist(),
    ):
        assert_array_equal(make().fit_transform(variant), expected)


def test_patches_are_flattened(make, X):
    expected = make().fit_transform(X)
    takes_tokens = isinstance(make(), skufldl.TopKAutoencoder)
    for shape in [(30, 2, 4), (30, 2, 2, 2)][takes_tokens:]:
        assert_array_equal(make().fit_transform(X.reshape(shape)), expected)


@pytest.mark.parametrize(
    "dtype", ["float32", "float64", "float16", "uint8", "int64", "bool"]
)
def test_only_single_and_half_precision_give_float32(make, X, dtype):
    data = (np.abs(X) * 2).round().astype(dtype)
    model = make().fit(data)
    codes = model.transform(data)
    expected = np.float32 if dtype in ("float32", "float16") else np.float64
    assert codes.dtype == model.inverse_transform(codes).dtype == expected


@pytest.mark.parametrize(("factor", "offset"), [(16, 0), (1 / 300, 2), (1, 100)])
def test_defaults_follow_the_scale_and_offset_of_digits(make, digits, factor, offset):
    X, moved = digits[0][:600], factor * digits[0][:600] + offset
    plain, other = make(36).fit(X), make(36).fit(moved)
    assert other.score(moved) == pytest.approx(plain.score(X), abs=2e-3)
    active = [
        np.mean(np.abs(m.transform(Z)) > 0) for m, Z in [(plain, X), (other, moved)]
    ]
    assert active[0] == pytest.approx(active[1], abs=2e-3)


@pytest.mark.parametrize(
    ("factor", "offset", "dtype"),
    [
        (1e-20, 0, "f4"),
        (1e20, 0, "f4"),
        (1e-20, 0, "f8"),
        (1e20, 0, "f8"),
        (1, 1e8, "f8"),
    ],
)
def test_extreme_scales_lose_nothing(make, X, factor, offset, dtype):
    moved = (factor * X + offset).astype(dtype)
    # Top-k selection soon turns a last-bit difference into another local minimum.
    settings = (
        {"max_iter": 5, "tol": 0} if isinstance(make(), skufldl.TopKAutoencoder) else {}
    )
    scores = [make(**settings).fit(Z).score(Z) for Z in (moved, X)]
    assert scores[0] == pytest.approx(scores[1], abs=0.01)


def test_infinity_is_named(make, X):
    X[3, 4] = np.inf
    with pytest.raises(ValueError, match="infinity"):
        make().fit(X)


def test_model_does_not_depend_on_threads(make, white_patches):
    X = white_patches(8, 5000)
    one, three = (make(25, max_iter=30, tol=0, n_jobs=n).fit(X) for n in (1, 3))
    assert_array_equal(one.components_, three.components_)
    assert_array_equal(one.transform(X), three.transform(X))


def test_concurrent_calls_leave_everything_as_found(make, white_patches):
    X = white_patches(8, 2000)
    before = X.copy(), threadpool_info(), pickle.dumps(np.random.get_state())  # noqa: NPY002
    model = make(16, max_iter=5, tol=0, random_state=None).fit(X)
    with ThreadPoolExecutor(4) as pool:
        for codes in pool.map(model.transform, [X] * 8):
            assert_array_equal(codes, model.transform(X))
    assert_array_equal(X, before[0])
    assert (threadpool_info(), pickle.dumps(np.random.get_state())) == before[1:]  # noqa: NPY002


@pytest.mark.parametrize("warm_start", [False, True])
def test_interrupted_fit_changes_nothing(make, X, monkeypatch, warm_start):
    model = make(warm_start=warm_start).fit(X)
    before, steps = pickle.dumps(model), iter(range(5))

    def interrupt_sixth_step(objective, factor):
        if next(steps, None) is None:
            raise KeyboardInterrupt
        return objective

    monkeypatch.setattr(Objective, "scaled", interrupt_sixth_step)
    with pytest.raises(KeyboardInterrupt):
        model.fit(3 * (X if warm_start else X[:, :5]))
    assert pickle.dumps(model) == before


def test_warm_start_goes_on_from_the_fitted_model(make, digits):
    X = digits[0]
    model = make(25, max_iter=20, tol=0, warm_start=True).fit(X)
    first = copy.deepcopy(model)
    assert model.fit(X).objective(X).total < first.objective(X).total
    assert model.history_["total"][0] < first.history_["total"][:3].mean()
    with pytest.raises(
        ValueError, match="warm_start cannot go from 25 components to 36"
    ):
        model.set_params(n_components=36).fit(X)


def test_score_is_explained_variance(make, X):
    model = make().fit(X[:20])
    error = np.sum((model.inverse_transform(model.transform(X)) - X) ** 2)
    assert model.score(X) == pytest.approx(
        1 - error / np.sum((X - X.mean(axis=0)) ** 2)
    )


def test_score_counts_a_row_as_often_as_its_weight(make, X):
    model, weights = make(6).fit(X), np.arange(30) % 4
    assert model.score(X, sample_weight=weights) == pytest.approx(
        model.score(np.repeat(X, weights, axis=0))
    )
    with pytest.raises(ValueError, match="give 30 finite weights"):
        model.score(X, sample_weight=-weights)


def test_pipeline_scores_under_metadata_routing(make, X):
    pipeline = make_pipeline(skufldl.ZCA(), make(6)).fit(X)
    with sklearn.config_context(enable_metadata_routing=True):
        score = pipeline.score(X)
    assert score == pipeline.score(X)


def test_history_holds_each_term_of_each_iteration(make, X):
    model = make(max_iter=7, tol=0).fit(X)
    total, *terms = (model.history_[name] for name in model.objective(X)._fields)
    assert len(total) == model.n_iter_ == 7
    assert_allclose(total, sum(terms))


def test_stopping_early_warns(make, X):
    with pytest.warns(ConvergenceWarning, match="raise max_iter"):
        make(max_iter=2).fit(X)


def test_constant_data_warns(make):
    with pytest.warns(ConvergenceWarning, match="check that X varies"):
        model = make().fit(np.full((20, 4), 7.1))
    assert np.isfinite(model.transform(np.eye(4))).all()


def test_verbose_shows_the_terms(make, X, capsys):
    make(verbose=1).fit(X)
    assert "error " in capsys.readouterr().err


@pytest.mark.parametrize(
    "bad",
    [
        {"n_components": 0},
        {"n_components": 2.5},
        {"tol": np.nan},
        {"max_iter": -1},
        {"n_jobs": 0},
        {"warm_start": "yes"},
    ],
)
def test_bad_parameter_is_named(make, X, bad):
    with pytest.raises(ValueError, match=f"{next(iter(bad))}=.* is not valid"):
        make(**bad).fit(X)


def test_pickles_name_no_private_module(make, X):
    assert b"skufldl." not in pickle.dumps(make().fit(X))


def test_memory_stays_within_one_copy_of_the_data(make):
    X = np.random.default_rng(0).standard_normal((200_000, 32), dtype=np.float32)
    model = make(16, max_iter=20, tol=0, n_jobs=2)
    model.fit(X[:100]).transform(X[:100])  # Compiles.
    tracemalloc.start()
    codes = model.fit(X).transform(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes + codes.nbytes


@pytest.mark.parametrize(
    "extractor",
    [
        PatchExtractor(6, n_patches=500, random_state=0),
        sklearn_image.PatchExtractor(
            patch_size=(6, 6), max_patches=200, random_state=0
        ),
    ],
)
def test_follows_a_patch_extractor(make, photos, extractor):
    images = np.stack(photos[:3])
    pipeline = make_pipeline(extractor, PatchScaler(), make(25)).fit(images)
    assert pipeline.transform(images).shape[1] == 25
    assert pipeline.score(images) > 0.3


def test_grid_search_runs_on_images(photos):
    pipeline = make_pipeline(
        PatchExtractor(6, n_patches=2000, random_state=0),
        PatchScaler(),
        skufldl.SparseAutoencoder(random_state=0),
    )
    search = GridSearchCV(pipeline, {"sparseautoencoder__n_components": [2, 25]}, cv=2)
    assert search.fit(photos).best_params_ == {"sparseautoencoder__n_components": 25}


# scikit-learn passes the filter that makes our warnings errors on to its workers.
@pytest.mark.filterwarnings("ignore:lbfgs failed to converge")
def test_default_features_classify_digits_as_well_as_pixels(make, digits):
    classifier = LogisticRegression(max_iter=1000)
    search = GridSearchCV(
        make_pipeline(make(), classifier),
        {"logisticregression__fit_intercept": [True]},
        cv=3,
        n_jobs=2,
        error_score="raise",
    )
    assert (
        search.fit(*digits).best_score_
        > cross_val_score(classifier, *digits, cv=3).mean() - 0.01
    )
