"""Load, save and convert."""

import os
from pathlib import Path
from typing import Any

from skufldl._estimator.parameters import check_option
from skufldl.autoencoders.topk import TopKAutoencoder
from skufldl.interop import _saelens, _sparsify
from skufldl.interop._model import PlainModel

_FORMATS = {"saelens": _saelens, "sparsify": _sparsify}


def _formats_in(folder: Path) -> list[str]:
    return [name for name, x in _FORMATS.items() if (folder / x.WEIGHTS).exists()]


def load_sae(folder: str | os.PathLike[str]) -> TopKAutoencoder:
    """Load a top-k, JumpReLU or ReLU autoencoder that SAELens or sparsify saved.

    It needs no PyTorch, and unpickles nothing. Any other kind of model is refused.

    Parameters
    ----------
    folder : path
        It holds ``cfg.json``, and ``sae_weights.safetensors`` or ``sae.safetensors``.

    Returns
    -------
    model : TopKAutoencoder
        It gives the same codes. A JumpReLU or ReLU model has ``selection="batch"``; its
        `n_nonzero_coefs_` is None until training measures it, unless the folder tells.
        `metadata_` holds SAELens's metadata. `activation_frequency_` and `n_dead_` are
        set only if the folder has them.

    Examples
    --------
    >>> import tempfile
    >>> from sklearn.datasets import load_digits
    >>> from skufldl import TopKAutoencoder
    >>> from skufldl.interop import load_sae, save_sae
    >>> X = load_digits().data
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save_sae(TopKAutoencoder(32, random_state=0).fit(X), folder)
    ...     load_sae(folder).transform(X).shape
    (1797, 32)
    """
    path = Path(folder).expanduser()
    files = " or ".join(x.WEIGHTS for x in _FORMATS.values())
    if not (found := _formats_in(path)):
        inner = sorted(x.name for x in path.glob("*/") if _formats_in(x))
        hint = f"; pass one of its folders: {', '.join(inner)}" if inner else ""
        raise FileNotFoundError(f"{path} is not a folder with {files}{hint}.")
    if len(found) > 1:
        raise ValueError(f"{path} holds two models; move {files} elsewhere.")
    try:
        return _FORMATS[found[0]].read(path).as_estimator()
    except ValueError as error:
        raise ValueError(f"Cannot load {path}: {error}") from error


def save_sae(
    model: TopKAutoencoder,
    folder: str | os.PathLike[str],
    format: str = "saelens",
    *,
    metadata: dict[str, Any] | None = None,
) -> None:
    """Save a model for SAELens or sparsify to load from disk.

    Parameters
    ----------
    model : TopKAutoencoder
        A fitted model. With ``selection="batch"`` it is saved as SAELens's JumpReLU,
        which sparsify does not have.
    folder : path
        It is made if need be. A model of the same format in it is replaced.
    format : {"saelens", "sparsify"}, default="saelens"
        Whose files to write.
    metadata : dict, default=None
        Notes for ``cfg.json``, added to those of a loaded model. SAELens needs
        "model_name" and "hook_name" to splice the model in by itself.

    Examples
    --------
    >>> import os, tempfile
    >>> from sklearn.datasets import load_digits
    >>> from skufldl import TopKAutoencoder
    >>> from skufldl.interop import save_sae
    >>> model = TopKAutoencoder(32, random_state=0).fit(load_digits().data)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save_sae(model, folder, format="sparsify")
    ...     sorted(os.listdir(folder))
    ['cfg.json', 'sae.safetensors']
    """
    check_option("format", format, *_FORMATS)
    plain, path = PlainModel.of(model), Path(folder).expanduser()
    if others := set(_formats_in(path)) - {format}:
        raise FileExistsError(
            f"{path} holds a model in the format {others.pop()!r}, whose cfg.json "
            "would be lost; use another folder."
        )
    plain = plain._replace(metadata=plain.metadata | (metadata or {}))
    _FORMATS[format].write(plain, path)


def to_torch(model: TopKAutoencoder) -> Any:
    """Return a PyTorch module to splice into a network.

    Parameters
    ----------
    model : TopKAutoencoder
        A fitted model. Its weights are copied to the CPU.

    Returns
    -------
    module : torch.nn.Module
        ``module.encode(x)`` and ``module.decode(codes)`` are `transform` and
        `inverse_transform`, for tensors of shape (..., n_features). ``module(x)`` does
        both, and keeps the dtype of ``x``. Gradients pass through all three.

    Examples
    --------
    >>> from skufldl.interop import load_sae, to_torch
    >>> sae = to_torch(load_sae("my-sae"))  # doctest: +SKIP
    >>> layer.register_forward_hook(lambda _, x, output: sae(output))  # doctest: +SKIP
    """
    plain = PlainModel.of(model)
    from skufldl.interop._torch import SparseAutoencoderModule

    return SparseAutoencoderModule(plain)
