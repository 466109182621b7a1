"""Read a set of images in any of its spellings, and cut windows from it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np
from array_api_compat import is_dask_array
from sklearn.base import BaseEstimator
from sklearn.utils import check_array
from sklearn.utils.validation import validate_data

from skufldl._core.arrays import Array, float_dtype, namespace, widest_float
from skufldl._estimator.lazy import map_rows, stand_in
from skufldl._estimator.validation import as_array, is_list_of_arrays, unwrap

Container = Literal["array", "list", "rows"]


@dataclass(frozen=True)
class ImageSet:
    """Images in stacks of one size, each (n, h, w) or (n, h, w, c), as views."""

    stacks: list[Array]
    container: Container

    def __len__(self) -> int:
        return sum(stack.shape[0] for stack in self.stacks)

    @property
    def dtype(self) -> Any:
        """The dtype of results: float32 only if it holds every image exactly."""
        xp = namespace(self.stacks[0])
        narrow = all(
            float_dtype(stack) == xp.float32
            or (
                xp.isdtype(stack.dtype, "integral") and xp.iinfo(stack.dtype).bits <= 16
            )
            for stack in self.stacks
        )
        return xp.float32 if narrow else widest_float(self.stacks[0])

    @property
    def n_channels(self) -> int:
        """The number of channels of the first image."""
        return math.prod(self.stacks[0].shape[3:])

    def check(self, patch_shape: tuple[int, int], n_channels: int) -> None:
        """Require that every image holds a patch, and has that many channels."""
        for index, stack in enumerate(self.stacks):
            (height, width), channels = stack.shape[1:3], math.prod(stack.shape[3:])
            if height < patch_shape[0] or width < patch_shape[1]:
                raise ValueError(
                    f"Image {index} is {height} x {width}, smaller than a patch of "
                    f"{patch_shape[0]} x {patch_shape[1]}; lower patch_size."
                )
            if channels != n_channels:
                raise ValueError(
                    f"Image {index} has {channels} channel(s), but the first image in "
                    f"fit had {n_channels}; make them all grey or all colour."
                )


def _unflatten(rows: Array, image_shape: Any) -> Array:
    if image_shape is None:
        raise ValueError(
            f"X has shape {tuple(rows.shape)}. Pass one image as [image], and rows of "
            "flattened images with image_shape=(height, width) or (height, width, "
            "channels)."
        )
    try:
        shape = np.broadcast_to(0, rows.shape[1]).reshape(image_shape).shape
    except (TypeError, ValueError):
        shape = ()
    if len(shape) not in (2, 3):
        raise ValueError(
            f"image_shape={image_shape!r} does not describe rows of {rows.shape[1]} "
            "values; give (height, width) or (height, width, channels), with at most "
            "one -1."
        )
    return namespace(rows).reshape(rows, (rows.shape[0], *shape))


def _check_image(image: Any, index: int) -> Array:
    if len(np.shape(image)) not in (2, 3) or 0 in np.shape(image):
        raise ValueError(
            f"Image {index} has shape {tuple(np.shape(image))}; an image is (height, "
            "width) or (height, width, channels)."
        )
    return check_array(unwrap(image), allow_nd=True, input_name=f"image {index}")


def _check_stack(X: Any) -> Array:
    if X.ndim == 3 and X.shape[2] in (3, 4):
        raise ValueError(
            f"X has shape {tuple(X.shape)}: is it one colour image, or {X.shape[0]} "
            "grey ones? Pass one colour image as [X], and grey ones as list(X)."
        )
    if X.ndim > 4 or 0 in X.shape:
        raise ValueError(
            f"X has shape {tuple(X.shape)}; images are (n, height, width) or (n, "
            "height, width, channels)."
        )
    return check_array(unwrap(X), allow_nd=True, input_name="X")


def _read_chunk(chunk: Array, shape: tuple[int, ...]) -> Array:
    return check_array(unwrap(chunk), allow_nd=True, input_name="X").reshape(-1, *shape)


def read_images(
    X: Any,
    estimator: BaseEstimator | None = None,
    image_shape: Any = None,
    *,
    reset: bool = True,
) -> ImageSet:
    """Validate images. For flat rows, the estimator records or checks the columns."""
    if isinstance(X, Iterator) or (isinstance(X, list | tuple) and not X):
        raise ValueError("X holds no images yet; pass a list or an array of them.")
    X = X if isinstance(X, list | tuple) else as_array(X)
    if is_dask_array(X):
        example = read_images(stand_in(X), estimator, image_shape, reset=reset)
        if math.isnan(X.shape[0]):
            X = X.copy().compute_chunk_sizes()
        read = partial(_read_chunk, shape=example.stacks[0].shape[1:])
        return ImageSet([map_rows(read, X, example.stacks[0])], example.container)
    if is_list_of_arrays(X, min_ndim=2):
        stacks = [_check_image(image, i)[None, ...] for i, image in enumerate(X)]
        images = ImageSet(stacks, "list")
    elif getattr(X, "ndim", 0) > 2:
        images = ImageSet([_check_stack(X)], "array")
    elif estimator is None:
        raise ValueError("Expected a list or an array of images; pass one as [image].")
    else:
        rows = validate_data(estimator, unwrap(X), reset=reset)
        return ImageSet([_unflatten(rows, image_shape)], "rows")
    if estimator is not None and reset:
        for stale in ("n_features_in_", "feature_names_in_"):
            vars(estimator).pop(stale, None)
    return images
