"""The folder of EleutherAI's sparsify."""

from pathlib import Path

from skufldl._core.networks.layers import Weights
from skufldl.interop._files import (
    check_tensors,
    read_config,
    read_tensors,
    require,
    size_in,
    write_folder,
)
from skufldl.interop._model import PlainModel

WEIGHTS = "sae.safetensors"
_NAMES = "encoder.weight", "encoder.bias", "W_dec", "b_dec"
_DEFAULTS = {"k": 32, "expansion_factor": 32}


def read(folder: Path) -> PlainModel:
    """Return the folder's model."""
    config = _DEFAULTS | read_config(folder)
    require(config, "activation", "topk")
    for option in "transcode", "skip_connection", "signed":
        require(config, option, False)
    d = size_in(config, "d_in")
    if config.get("num_latents"):
        k = size_in(config, "num_latents")
    else:
        k = d * size_in(config, "expansion_factor")
    tensors = read_tensors(folder / WEIGHTS)
    check_tensors(tensors, dict(zip(_NAMES, [(k, d), (k,), (k, d), (d,)], strict=True)))
    weights = Weights(*(tensors[name] for name in _NAMES))
    return PlainModel(weights, None, size_in(config, "k", k), {})


def write(model: PlainModel, folder: Path) -> None:
    """Put the model in the folder."""
    if model.thresholds is not None:
        raise ValueError(
            "sparsify has no thresholds, so it cannot hold a model with "
            "selection='batch'; use format='saelens'."
        )
    k, d = model.weights.encoder.shape
    config = model.metadata | {"d_in": d, "num_latents": k, "k": model.n_nonzeros}
    write_folder(
        folder, config, {WEIGHTS: dict(zip(_NAMES, model.weights, strict=True))}
    )
