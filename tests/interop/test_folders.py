"""Folders written here by the formats' descriptions, with no PyTorch."""

import json
import pickle
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from references import planted
from safetensors.numpy import load_file, save_file
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skufldl import SparseAutoencoder, TopKAutoencoder
from skufldl.interop import load_sae, save_sae

WEIGHTS = "sae_weights.safetensors"
ROWS, ATOMS = planted(np.random.default_rng(0), 3000, 24, 32, 3, positive=True)


def fit(**settings):
    brief = {"n_nonzero_coefs": 3, "max_iter": 30, "tol": 0, "random_state": 0}
    return TopKAutoencoder(24, **brief | settings).fit(ROWS)


def edit(folder, **settings):
    path = folder / "cfg.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))


def write_planted(folder, architecture, **tensors):
    """Write a good model whose atoms have many lengths, as a foreign one's do."""
    lengths = np.linspace(0.3, 3, 24)
    tensors |= {
        "W_enc": np.linalg.pinv(ATOMS) / lengths,
        "b_enc": -0.01 / lengths,
        "W_dec": ATOMS * lengths[:, None],
        "b_dec": np.zeros(32),
    }
    tensors = {name: np.array(x, "f4", order="C") for name, x in tensors.items()}
    save_file(tensors, folder / WEIGHTS)
    config = {"architecture": architecture, "d_in": 32, "d_sae": 24}
    (folder / "cfg.json").write_text(json.dumps(config))


@pytest.mark.parametrize(
    ("format", "settings"),
    [
        ("saelens", {}),
        ("saelens", {"selection": "batch", "nested": (6, 12)}),
        ("sparsify", {}),
    ],
)
def test_round_trip_keeps_codes_and_settings(tmp_path, format, settings):
    save_sae(model := fit(**settings), tmp_path / "new" / "folder", format)
    loaded = pickle.loads(pickle.dumps(load_sae(tmp_path / "new" / "folder")))
    assert_array_equal(loaded.transform(ROWS), model.transform(ROWS))
    for name in "n_components", "n_nonzero_coefs", "selection", "nested":
        assert getattr(loaded, name) == getattr(model, name)
    if format == "saelens":
        assert_allclose(loaded.activation_frequency_, model.activation_frequency_, 1e-5)
    assert loaded.partial_fit(ROWS).score(ROWS) > model.score(ROWS)


def test_count_that_was_set_after_fit_is_saved(tmp_path):
    save_sae(model := fit().set_params(n_nonzero_coefs=5), tmp_path)
    assert_array_equal(load_sae(tmp_path).transform(ROWS), model.transform(ROWS))


def test_metadata_survives_loading_training_and_saving(tmp_path):
    save_sae(fit(), tmp_path, metadata={"hook_name": "blocks.3.hook_resid_pre"})
    save_sae(load_sae(tmp_path).partial_fit(ROWS), tmp_path)
    assert load_sae(tmp_path).metadata_["hook_name"] == "blocks.3.hook_resid_pre"


@pytest.mark.parametrize("method", ["partial_fit", "fit"])
@pytest.mark.parametrize("architecture", ["standard", "jumprelu"])
def test_foreign_model_trains_on_at_its_own_sparsity(tmp_path, architecture, method):
    extra = {"threshold": np.linspace(0.3, 0, 24)} if architecture == "jumprelu" else {}
    write_planted(tmp_path, architecture, **extra)
    model = load_sae(tmp_path).set_params(warm_start=True, random_state=0)
    before = model.transform(ROWS) > 0
    assert model.score(ROWS) > 0.9
    getattr(model, method)(ROWS)
    assert model.n_nonzero_coefs_ == round(before.sum(axis=1).mean())
    assert np.mean((model.transform(ROWS) > 0) == before) > 0.95
    assert model.score(ROWS) > 0.9


def test_settings_from_before_version_6_are_read(tmp_path):
    write_planted(tmp_path, "standard", scaling_factor=np.ones(24))
    old = {"activation_fn_str": "topk", "activation_fn_kwargs": {"k": 2}}
    edit(tmp_path, **old, normalize_activations=False, hook_point="here")
    model = load_sae(tmp_path)
    assert (model.selection, model.n_nonzero_coefs) == ("row", 2)
    assert model.metadata_ == {"hook_name": "here"}


@pytest.mark.parametrize(
    ("format", "settings", "message"),
    [
        ("saelens", {"architecture": "gated"}, "architecture='gated'"),
        ("saelens", {"normalize_activations": "layer_norm"}, "layer_norm"),
        ("saelens", {"normalize_activations": True}, "normalize_activations"),
        ("saelens", {"activation_fn_str": "tanh-relu"}, "tanh-relu"),
        ("saelens", {"architecture": "jumprelu"}, "threshold is missing"),
        ("saelens", {"d_sae": 25}, r"W_enc has shape \(32, 24\).*\(32, 25\)"),
        ("saelens", {"k": 99}, "k=99"),
        ("saelens", {"d_in": None}, "d_in=None"),
        ("sparsify", {"activation": "groupmax"}, "groupmax"),
        ("sparsify", {"transcode": True}, "transcode"),
        ("sparsify", {"skip_connection": True}, "skip_connection"),
        ("sparsify", {"num_latents": 0}, "encoder.weight has shape"),
    ],
)
def test_what_cannot_be_represented_is_named(tmp_path, format, settings, message):
    save_sae(fit(max_iter=0), tmp_path, format)
    edit(tmp_path, **settings)
    with pytest.raises(ValueError, match=message):
        load_sae(tmp_path)


@pytest.mark.parametrize("name", [WEIGHTS, "cfg.json", "sparsity.safetensors"])
@pytest.mark.parametrize("length", [0, 20, -3])
def test_truncated_file_is_named(tmp_path, name, length):
    save_sae(fit(max_iter=0), tmp_path)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:length])
    with pytest.raises(ValueError, match=f"{name} is damaged or cut short"):
        load_sae(tmp_path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"W_skip": np.eye(32)}, "W_skip has no place"),
        ({"scaling_factor": np.full(24, 2.0)}, "scaling_factor has no place"),
        ({"b_dec": np.full(32, np.nan)}, "b_dec has values that are not finite"),
        ({"b_dec": np.zeros(32, "i1")}, "b_dec is of type I8"),
    ],
)
def test_odd_tensor_is_named(tmp_path, change, message):
    save_sae(fit(max_iter=0), tmp_path)
    save_file(load_file(tmp_path / WEIGHTS) | change, tmp_path / WEIGHTS)
    with pytest.raises(ValueError, match=message):
        load_sae(tmp_path)


def test_folder_of_a_run_points_to_its_models(tmp_path):
    save_sae(fit(max_iter=0), tmp_path / "layers.10", "sparsify")
    with pytest.raises(FileNotFoundError, match=r"one of its folders: layers\.10"):
        load_sae(tmp_path)


def test_refused_export_leaves_the_folder_as_it_was(tmp_path):
    save_sae(model := fit(max_iter=0), tmp_path, "sparsify")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for given, error, message in [
        (fit(selection="batch", max_iter=0), ValueError, "no thresholds"),
        (TopKAutoencoder(), NotFittedError, "not fitted"),
        (SparseAutoencoder(), ValueError, "SparseAutoencoder cannot"),
        (make_pipeline(StandardScaler(), model), ValueError, "Pipeline cannot"),
    ]:
        with pytest.raises(error, match=message):
            save_sae(given, tmp_path, "sparsify")
    with pytest.raises(FileExistsError, match="sparsify"):
        save_sae(model, tmp_path)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_loading_and_saving_import_no_pytorch(tmp_path):
    save_sae(fit(max_iter=0), tmp_path)
    code = "import sys; from skufldl.interop import *; folder = sys.argv[1]\n"
    code += "save_sae(load_sae(folder), folder); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code, tmp_path], check=True)
