import pickle

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.callback import FitCallback, ScoringMonitor
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from skufldl import (
    ConvolutionalSparseCoder,
    SparseAutoencoder,
    SparseCoder,
    StackedAutoencoderClassifier,
    TopKAutoencoder,
    TopographicSparseCoder,
)

X, y = (part[:300] for part in load_digits(return_X_y=True))
BRIEF = {"max_iter": 12, "tol": 0, "random_state": 0}
LEARNERS = [
    SparseAutoencoder(6, **BRIEF),
    SparseAutoencoder(6, fit_solver="lbfgs", **BRIEF),
    SparseCoder(8, **BRIEF),
    TopographicSparseCoder(9, **BRIEF),
    TopKAutoencoder(16, **BRIEF),
    ConvolutionalSparseCoder(3, **BRIEF),
]
MODELS = [*LEARNERS, StackedAutoencoderClassifier(LEARNERS[0], **BRIEF)]


class Keeper(FitCallback):
    """Saves the model after each iteration, and may stop after some."""

    def __init__(self, n_steps=None):
        self.n_steps, self.saved, self.events = n_steps, [], []

    def on_fit_task_begin(self, estimator, context):
        self.events.append(f"begin {context.task_name}")

    def on_fit_task_end(self, estimator, context, *, fitted_estimator=None):
        self.events.append(f"end {context.task_name}")
        if context.task_name == "iter":
            self.saved.append(pickle.dumps(fitted_estimator))
        return len(self.saved) == self.n_steps


def explained(model, X, y=None):
    return model.score(X)


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_callback_sees_each_iteration_and_changes_nothing(model):
    watched = clone(model).set_callbacks(keeper := Keeper()).fit(X, y)
    assert keeper.events == ["begin fit", *["begin iter", "end iter"] * 12, "end fit"]
    expected = clone(model).fit(X, y).transform(X)
    assert_array_equal(watched.transform(X), expected)
    assert_array_equal(pickle.loads(keeper.saved[-1]).transform(X), expected)


@pytest.mark.parametrize("n_steps", [2, 7])
@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_stopping_keeps_the_model_that_the_callback_saw(model, n_steps):
    model = clone(model).set_params(max_iter=1000, tol=1e-3)
    model.set_callbacks(keeper := Keeper(n_steps)).fit(X, y)
    seen = pickle.loads(keeper.saved[-1])
    assert model.n_iter_ == seen.n_iter_ == len(keeper.saved) == n_steps
    assert_array_equal(model.transform(X), seen.transform(X))


@pytest.mark.parametrize("model", LEARNERS, ids=repr)
def test_checkpoint_holds_no_callback_and_trains_on(model):
    clone(model).set_callbacks(keeper := Keeper()).fit(X)
    assert b"allback" not in keeper.saved[3]
    checkpoint = pickle.loads(keeper.saved[3])
    before = checkpoint.objective(X).total
    assert checkpoint.partial_fit(X).partial_fit(X).objective(X).total < before


@pytest.mark.parametrize("model", LEARNERS, ids=repr)
def test_callback_follows_and_stops_partial_fit(model):
    model = clone(model).set_callbacks(keeper := Keeper(3)).partial_fit(X)
    assert keeper.events[0] == "begin partial_fit"
    assert model.n_iter_ == 3
    seen = pickle.loads(keeper.saved[-1])
    assert_array_equal(model.transform(X), seen.transform(X))


def test_checkpoint_has_the_columns_that_training_left_out():
    wide = np.pad(X, ((0, 0), (0, 3000)))
    model = SparseCoder(4, **BRIEF).set_callbacks(keeper := Keeper()).fit(wide)
    assert_array_equal(pickle.loads(keeper.saved[-1]).components_, model.components_)


def test_failing_callback_leaves_the_model_as_it_was():
    class Failing(Keeper):
        def on_fit_task_end(self, estimator, context):
            raise OSError("The disk is full.")

        def teardown(self, estimator, context):
            self.events.append("teardown")

    model = SparseCoder(4, **BRIEF).fit(X)
    atoms = model.components_
    with pytest.raises(OSError, match="disk"):
        model.set_callbacks(failing := Failing()).fit(X[:50])
    assert model.components_ is atoms
    assert failing.events[-1] == "teardown"


@pytest.mark.parametrize("model", [LEARNERS[2], LEARNERS[4]], ids=repr)
def test_scoring_monitor_gets_validation_rows_by_routing(model):
    with sklearn.config_context(enable_metadata_routing=True):
        monitor = ScoringMonitor(scoring_val=explained)
        monitor.set_on_fit_task_end_request(X_val=True)
        model = clone(model).set_callbacks(monitor).fit(X[:200], X_val=X[200:])
    scores = [row["score"] for row in monitor.get_logs().val_scores]
    assert len(scores) == 13
    assert_allclose(max(scores), model.score(X[200:]), atol=0.01)


def test_keyword_that_nothing_takes_is_refused():
    with pytest.raises(TypeError, match="takes no sample_weight"):
        SparseCoder().fit(X, sample_weight=y)


def test_callbacks_act_inside_a_pipeline_and_a_search():
    coder = SparseCoder(**BRIEF).set_callbacks(keeper := Keeper())
    grid = {"sparsecoder__n_components": [3, 4]}
    GridSearchCV(make_pipeline(coder), grid, cv=2).fit(X)
    assert len(keeper.saved) == 5 * 12
