"""Read and write the JSON and safetensors files of a model's folder."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

type Tensors = dict[str, np.ndarray]

CONFIG = "cfg.json"
# NumPy has no bfloat16, which is the upper half of a float32.
_STORED_AS = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2"}


def read_config(folder: Path) -> dict[str, Any]:
    """Return the folder's settings."""
    try:
        config = json.loads((folder / CONFIG).read_bytes())
    except ValueError as error:
        raise ValueError(f"{CONFIG} is damaged or cut short: {error}.") from error
    if not isinstance(config, dict):
        raise ValueError(f"{CONFIG} holds no settings.")
    return config


def require(config: dict[str, Any], name: str, *allowed: Any) -> Any:
    """Return a setting that has one of these values. The first is its default."""
    if (value := config.get(name, allowed[0])) not in allowed:
        raise ValueError(
            f"{CONFIG} has {name}={value!r}, which TopKAutoencoder cannot represent; "
            f"it takes {' or '.join(map(repr, allowed))}."
        )
    return value


def size_in(config: dict[str, Any], name: str, most: float = np.inf) -> int:
    """Return a setting that is a positive whole number."""
    value = config.get(name)
    if not (isinstance(value, int | float) and 1 <= value <= most and value % 1 == 0):
        limit = f" to {most}" if most < np.inf else " up"
        raise ValueError(
            f"{CONFIG} has {name}={value!r}, not a whole number from 1{limit}."
        )
    return int(value)


def read_tensors(path: Path) -> Tensors:
    """Return a file's tensors, with half precision as float32."""
    import safetensors

    try:
        entries = safetensors.deserialize(path.read_bytes())
    except safetensors.SafetensorError as error:
        raise ValueError(f"{path.name} is damaged or cut short: {error}.") from error
    tensors = {}
    for name, entry in entries:
        if (kind := entry["dtype"]) not in _STORED_AS:
            raise ValueError(
                f"{name} is of type {kind}, not a float of 16 bits or more."
            )
        values = np.frombuffer(entry["data"], _STORED_AS[kind]).reshape(entry["shape"])
        if kind == "BF16":
            values = np.asarray(values.astype(np.uint32) << 16).view(np.float32)
        tensors[name] = values.astype(
            float if kind == "F64" else np.float32, copy=False
        )
    return tensors


def check_tensors(tensors: Tensors, shapes: dict[str, tuple[int, ...]]) -> None:
    """Require these finite tensors, and no others."""
    if odd := sorted(tensors.keys() ^ shapes.keys()):
        fault = "is missing" if odd[0] in shapes else "has no place in TopKAutoencoder"
        raise ValueError(f"the tensor {odd[0]} {fault}.")
    for name, shape in shapes.items():
        if (found := tensors[name].shape) != shape:
            raise ValueError(f"{name} has shape {found}, but {CONFIG} implies {shape}.")
        if not np.isfinite(tensors[name]).all():
            raise ValueError(f"{name} has values that are not finite.")


def write_folder(
    folder: Path, config: dict[str, Any], files: dict[str, Tensors]
) -> None:
    """Write settings, and files of tensors. No file is replaced until all are ready."""
    from safetensors.numpy import save

    text = json.dumps(config, indent=2)
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=folder) as draft:
        Path(draft, CONFIG).write_text(text, "utf-8")
        for name, tensors in files.items():
            in_order = {key: np.ascontiguousarray(x) for key, x in tensors.items()}
            Path(draft, name).write_bytes(save(in_order))
        for name in *files, CONFIG:
            Path(draft, name).replace(folder / name)
