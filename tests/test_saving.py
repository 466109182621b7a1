"""Saved models load whole. Those in ``saved/`` stay as they are, for ever.

``saved/make.py`` adds those of a new format or a new estimator.
"""

import inspect
import io
import pickle
import pkgutil
from pathlib import Path

import joblib
import numpy as np
import pytest
import skops.io
from catalogue import ESTIMATORS, fitted, name_of
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from sklearn.base import BaseEstimator, clone

import skufldl
from skufldl._core.arrays import to_dense
from skufldl._estimator.saving import FORMAT

SAVED = Path(__file__).parent / "saved"
# skops files name these, so each must go on being importable.
SKOPS_NAMES = [
    "skufldl.autoencoders.sparse.SparseAutoencoder",
    "skufldl.autoencoders.stacked.StackedAutoencoderClassifier",
    "skufldl.autoencoders.topk.TopKAutoencoder",
    "skufldl.coding.convolutional.ConvolutionalSparseCoder",
    "skufldl.coding.imputer.SparseImputer",
    "skufldl.coding.sparse.SparseCoder",
    "skufldl.coding.threshold.ThresholdEncoder",
    "skufldl.coding.topographic.TopographicSparseCoder",
    "skufldl.image.convolution.ConvolutionalFeatures",
    "skufldl.image.patches.PatchExtractor",
    "skufldl.preprocessing.contrast.ContrastNormalizer",
    "skufldl.preprocessing.contrast.PatchScaler",
    "skufldl.preprocessing.zca.ZCA",
]


class Plain:
    """Holds a saved estimator's attributes just as the file has them."""


class PlainUnpickler(pickle.Unpickler):
    def find_class(self, module, name):
        if module != "skufldl":
            return super().find_class(module, name)
        return (lambda _: Plain()) if name == "_blank" else Plain


def through_pickle(model, _):
    return pickle.loads(pickle.dumps(model))


def through_memory_map(model, path):
    joblib.dump(model, path)
    return joblib.load(path, mmap_mode="r")


def through_skops(model, path):
    skops.io.dump(model, path)
    untrusted = skops.io.get_untrusted_types(file=path)
    assert set(untrusted) <= set(SKOPS_NAMES)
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
    tolerance = 1e-4 if X.dtype == np.float32 else 1e-9
    assert_allclose(to_dense(model.transform(X)), to_dense(expected), atol=tolerance)
    assert vars(model).keys() == vars(fitted(clone(model), X)).keys()
    assert repr(model).startswith(type(model).__name__)
    assert np.isfinite(to_dense(train_on(model, X))).all()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize(
    "path", sorted(SAVED.glob("*.pkl")), ids=lambda path: path.stem
)
def test_saved_model_keeps_its_attributes_and_streams_on(path):
    model, X, _ = pickle.loads(path.read_bytes())
    for name, value in vars(
        PlainUnpickler(io.BytesIO(path.read_bytes())).load()[0]
    ).items():
        if not name.startswith("_") and not isinstance(value, Plain | BaseEstimator):
            assert_equal(getattr(model, name), value)
    if hasattr(model, "n_iter_") and hasattr(model, "partial_fit"):
        n_iter, before = model.n_iter_, model.objective(X).total
        model.partial_fit(np.tile(X, (20, 1)))
        assert model.n_iter_ > n_iter or not model.max_iter
        # These atoms are solved from the last 16 rows alone, so they do not improve.
        if not path.stem.endswith("decay"):
            assert model.objective(X).total < 1.05 * before


def test_parameter_that_a_file_lacks_gets_its_default(X):
    model = skufldl.SparseCoder(4, random_state=0).fit(X)
    expected = model.get_params(), model.transform(X)
    del model.positive_code, model.verbose
    loaded = through_pickle(model, None)
    assert_equal((loaded.get_params(), loaded.transform(X)), expected)


def test_file_from_a_later_version_is_refused(monkeypatch):
    with monkeypatch.context() as later:
        later.setattr("skufldl._estimator.saving.FORMAT", 99)
        saved = pickle.dumps(skufldl.ZCA())
    with pytest.raises(ValueError, match=r"format 99.*upgrade"):
        pickle.loads(saved)


def test_every_estimator_has_a_saved_model():
    public = [getattr(skufldl, name) for name in skufldl.__all__]
    names = {
        c.__name__
        for c in public
        if isinstance(c, type) and issubclass(c, BaseEstimator)
    }
    assert names == {path.stem.split("-")[0] for path in SAVED.glob(f"*-{FORMAT}.pkl")}


@pytest.mark.parametrize("name", SKOPS_NAMES)
def test_class_is_where_files_and_readers_look_for_it(name):
    public = getattr(skufldl, name.rpartition(".")[2])
    assert pkgutil.resolve_name(name) is public
    assert inspect.getsource(public).startswith(f"class {public.__name__}(")
