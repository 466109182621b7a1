"""The folder of SAELens."""

from pathlib import Path
from typing import Any

import numpy as np

from skufldl._core.networks.layers import Weights
from skufldl.interop._files import (
    Tensors,
    check_tensors,
    read_config,
    read_tensors,
    require,
    size_in,
    write_folder,
)
from skufldl.interop._model import PlainModel

WEIGHTS, _SPARSITY = "sae_weights.safetensors", "sparsity.safetensors"
# Each architecture, and the tensor with its threshold. The last two are checkpoints.
_THRESHOLDS = {
    "standard": None,
    "topk": None,
    "jumprelu": "threshold",
    "batchtopk": "topk_threshold",
    "matryoshka_batchtopk": "topk_threshold",
}
# SAELens stores the logarithm of each frequency plus this.
_FREQUENCY_FLOOR = 1e-10
# Before 6.0 these stood among the settings. A file without a version is read as such.
_OLD_METADATA, _VERSION = ("model_name", "hook_name", "hook_head_index"), "6.0.0"


def _up_to_date(config: dict[str, Any]) -> dict[str, Any]:
    """Return settings from before SAELens 6.0 in today's words."""
    renamed = {
        "hook_point": "hook_name",
        "hook_point_head_index": "hook_head_index",
        "activation_fn_str": "activation_fn",
    }
    config = {renamed.get(name, name): value for name, value in config.items()}
    options = config.get("activation_fn_kwargs") or {}
    if require(config, "activation_fn", "relu", "topk") == "topk":
        require(config, "architecture", "standard", "topk")
        require(options, "signed", False)
        config["architecture"] = "topk"
    config["normalize_activations"] = config.get("normalize_activations") or "none"
    metadata = {name: config[name] for name in _OLD_METADATA if name in config}
    return {"k": options.get("k"), "metadata": metadata} | config


def _weights_in(tensors: Tensors, config: dict[str, Any]) -> Weights:
    """Return weights that give the same codes and rows with no options."""
    encoder, bias = tensors["W_enc"].T, tensors["b_enc"]
    decoder, centre = tensors["W_dec"], tensors["b_dec"]
    if not config.get("apply_b_dec_to_input", True):
        bias = bias + encoder @ centre.astype(float)
    if config.get("rescale_acts_by_decoder_norm"):
        norms = np.linalg.norm(decoder, axis=1, keepdims=True)
        encoder, bias = encoder * norms, bias * norms[:, 0]
        decoder = decoder / np.where(norms > 0, norms, 1)
    parts = encoder, bias, decoder, centre
    return Weights(*(np.ascontiguousarray(part, decoder.dtype) for part in parts))


def _frequency_in(folder: Path, k: int) -> np.ndarray | None:
    if not (folder / _SPARSITY).exists():
        return None
    check_tensors(tensors := read_tensors(folder / _SPARSITY), {"sparsity": (k,)})
    frequency = 10 ** tensors["sparsity"].astype(float)
    return np.where(frequency > 2 * _FREQUENCY_FLOOR, frequency, 0)


def read(folder: Path) -> PlainModel:
    """Return the folder's model."""
    config = _up_to_date(read_config(folder))
    architecture = require(config, "architecture", *_THRESHOLDS)
    require(config, "normalize_activations", "none")
    d, k = size_in(config, "d_in"), size_in(config, "d_sae")
    tensors = read_tensors(folder / WEIGHTS)
    if np.allclose(tensors.get("scaling_factor", 0), 1):
        del tensors["scaling_factor"]
    shapes: dict[str, tuple[int, ...]] = {
        "W_enc": (d, k),
        "b_enc": (k,),
        "W_dec": (k, d),
        "b_dec": (d,),
    }
    if name := _THRESHOLDS[architecture]:
        shapes[name] = (k,) if architecture == "jumprelu" else ()
    check_tensors(tensors, shapes)

    weights, metadata = _weights_in(tensors, config), dict(config["metadata"] or {})
    training = config | metadata.pop("skufldl", {})
    nested = tuple(x for x in training.get("matryoshka_widths", ()) if x < k)
    count: int | None
    if architecture == "topk":
        thresholds, count = None, size_in(config, "k", k)
    else:
        levels = np.maximum(tensors[name], 0) if name else 0
        thresholds = np.full_like(weights.encoder_bias, levels)
        count = round(training["k"] or 0) or None
    frequency = _frequency_in(folder, k)
    return PlainModel(weights, thresholds, count, metadata, nested, frequency)


def write(model: PlainModel, folder: Path) -> None:
    """Put the model in the folder."""
    encoder, bias, decoder, centre = model.weights
    tensors = {"W_enc": encoder.T, "b_enc": bias, "W_dec": decoder, "b_dec": centre}
    training = {"k": model.n_nonzeros, "matryoshka_widths": model.nested}
    is_by_head = "hook_z" in str(model.metadata.get("hook_name"))
    config = {
        "d_in": encoder.shape[1],
        "d_sae": encoder.shape[0],
        "dtype": encoder.dtype.name,
        "device": "cpu",
        "apply_b_dec_to_input": True,
        "normalize_activations": "none",
        "reshape_activations": "hook_z" if is_by_head else "none",
        "metadata": model.metadata
        | {"sae_lens_version": _VERSION, "skufldl": training},
    }
    if model.thresholds is None:
        config |= {"architecture": "topk", "k": model.n_nonzeros}
        config["rescale_acts_by_decoder_norm"] = False
    else:
        config["architecture"], tensors["threshold"] = "jumprelu", model.thresholds
    files = {WEIGHTS: tensors}
    if model.frequency is not None:
        sparsity = np.log10(model.frequency + _FREQUENCY_FLOOR).astype(np.float32)
        files[_SPARSITY] = {"sparsity": sparsity}
    write_folder(folder, config, files)
    if model.frequency is None:  # It would be an earlier model's.
        (folder / _SPARSITY).unlink(missing_ok=True)
