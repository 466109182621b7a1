"""Training goes on from the public weights, in whatever units the rows now have."""

import copy

import numpy as np
import pytest
from catalogue import name_of
from sklearn.base import clone

import skufldl

LEARNERS = [
    # For tables it stops early, so that more training would move the weights.
    skufldl.SparseAutoencoder(25, tuned_for="patches", random_state=0),
    skufldl.SparseCoder(25, random_state=0),
    skufldl.TopographicSparseCoder(25, random_state=0),
    skufldl.TopKAutoencoder(25, random_state=0),
    skufldl.TopKAutoencoder(25, selection="batch", nested="auto", random_state=0),
]
BY_LATENT = "components_", "intercept_", "decoder_components_", "threshold_"
WEIGHTS = *BY_LATENT, "decoder_intercept_"


@pytest.fixture(scope="module")
def X(digits):
    return digits[0][:1200]


@pytest.fixture(scope="module", params=LEARNERS, ids=name_of)
def trained(request, X):
    return clone(request.param).fit(X)


def agreement(first, second):
    pairs = zip(first, second, strict=True)
    return np.mean([np.corrcoef(a, b)[0, 1] for a, b in pairs])


@pytest.mark.parametrize(
    "change",
    [lambda X: 16 * X, lambda X: X + 100, lambda X: X / 16, lambda X: 5 + 1e-4 * X],
    ids=["scaled", "shifted", "unit interval", "both"],
)
def test_warm_start_in_other_units_matches_a_fresh_fit(trained, X, change):
    warm = copy.deepcopy(trained).set_params(warm_start=True).fit(change(X))
    assert warm.score(change(X)) > clone(trained).fit(change(X)).score(change(X)) - 0.01
    assert agreement(warm.components_, trained.components_) > 0.8


def test_warm_start_leaves_a_sigmoid_output_that_cannot_reach(X):
    model = skufldl.SparseAutoencoder(9, warm_start=True, random_state=0)
    expected = clone(model).fit(X).score(X)
    assert model.fit(X / 16).fit(X).score(X) > expected - 0.01


@pytest.mark.parametrize("method", ["partial_fit", "fit"])
@pytest.mark.parametrize("past", ["fit", "young stream", "none"])
def test_training_goes_on_from_weights_that_were_set(trained, X, past, method):
    model = clone(trained).set_params(random_state=1)
    if past != "none":
        model.fit(X) if past == "fit" else model.partial_fit(X[:200])
    for name in WEIGHTS:
        if hasattr(trained, name):
            setattr(model, name, getattr(trained, name).copy())
    getattr(model.set_params(warm_start=True), method)(X)
    assert agreement(model.components_, trained.components_) > 0.9
    assert model.score(X) > trained.score(X) - 0.02


def test_edit_in_place_is_noticed(trained, X):
    model = copy.deepcopy(trained)
    for name in BY_LATENT:
        if hasattr(model, name):
            getattr(model, name)[:] = getattr(trained, name)[::-1]
    assert agreement(model.partial_fit(X).components_, trained.components_[::-1]) > 0.9


def test_edited_model_still_follows_new_units(trained, X):
    model = copy.deepcopy(trained).set_params(warm_start=True)
    model.components_[0] *= 1.01
    assert model.fit(100 * X + 5000).score(100 * X + 5000) > trained.score(X) - 0.01


@pytest.mark.filterwarnings("ignore:.*check that X varies")
def test_warm_start_after_blank_rows_starts_afresh(trained, X):
    model = clone(trained).set_params(warm_start=True).fit(0 * X)
    assert model.fit(X).score(X) == trained.score(X)


def test_pruned_model_trains_on(trained, X):
    model = copy.deepcopy(trained)
    for name in BY_LATENT:
        if hasattr(model, name):
            setattr(model, name, getattr(model, name)[:20])
    assert model.partial_fit(X).transform(X).shape[1] == 20
    assert agreement(model.components_, trained.components_[:20]) > 0.8
    assert model.score(X) > trained.score(X) - 0.15


def test_weights_that_disagree_are_named(X):
    model = skufldl.TopKAutoencoder(25, random_state=0).fit(X)
    model.components_ = model.components_[:20]
    with pytest.raises(ValueError, match=r"intercept_ must be .* shape \(20,\)"):
        model.partial_fit(X)
