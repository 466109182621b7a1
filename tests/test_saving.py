"""Saved models load whole. Those in ``saved/`` stay as they are, for ever.

``saved/make.py`` adds those of a new format or a new estimator.
"""

import pickle
from pathlib import Path

import joblib
import numpy as np
import pytest
import skops.io
from catalogue import ESTIMATORS, fitted, name_of
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import BaseEstimator, clone

import skufldl
from skufldl._core.arrays import to_dense

SAVED = Path(__file__).parent / "saved"


def through_pickle(model, _):
    return pickle.loads(pickle.dumps(model))


def through_memory_map(model, path):
    joblib.dump(model, path)
    return joblib.load(path, mmap_mode="r")


def through_skops(model, path):
    skops.io.dump(model, path)
    untrusted = skops.io.get_untrusted_types(file=path)
    assert set(untrusted) <= {f"skufldl.{name}" for name in skufldl.__all__}
    return skops.io.load(path, trusted=untrusted)


def train_on(model, X):
    if "warm_start" in model.get_params(deep=False):
        model.set_params(warm_start=True)
    return model.fit(X, np.arange(len(X)) % 2).transform(X)


@pytest.mark.parametrize("reload", [through_pickle, through_memory_map, through_skops])
@pytest.mark.parametrize("estimator", ESTIMATORS, ids=name_of)
def test_reloaded_model_transforms_and_trains_alike(estimator, reload, X, tmp_path):
    model = fitted(estimator, X)
    loaded = reload(model, tmp_path / "model")
    assert_array_equal(loaded.transform(X), model.transform(X))
    assert_array_equal(train_on(loaded, X), train_on(model, X))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize(
    "path", sorted(SAVED.glob("*.pkl")), ids=lambda path: path.stem
)
def test_model_saved_by_an_earlier_version_loads_whole(path):
    model, X, expected = pickle.loads(path.read_bytes())
    # Topographic codes are only as reproducible as their tolerance.
    loose = isinstance(model, skufldl.TopographicSparseCoder)
    tolerance = 1e-2 if loose else 1e-4 if X.dtype == np.float32 else 1e-9
    assert_allclose(to_dense(model.transform(X)), to_dense(expected), atol=tolerance)
    assert vars(model).keys() == vars(fitted(clone(model), X)).keys()
    assert np.isfinite(to_dense(train_on(model, X))).all()


def test_every_estimator_has_a_saved_model():
    public = [getattr(skufldl, name) for name in skufldl.__all__]
    names = {
        c.__name__
        for c in public
        if isinstance(c, type) and issubclass(c, BaseEstimator)
    }
    assert names == {path.stem.split("-")[0] for path in SAVED.glob("*.pkl")}
