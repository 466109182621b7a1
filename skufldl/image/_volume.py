"""Read a signal, picture or volume as (depth, height, width, channels), and go back."""

from typing import Any

import numpy as np
from sklearn.utils import check_array

from skufldl._estimator.parameters import check_integer
from skufldl._estimator.validation import unwrap
from skufldl.image._sets import ImageSet

# A longer last axis could as well be a volume's.
_MAX_AUTO_CHANNELS = 4


def _settle_axis(shape: tuple[int, ...], channel_axis: Any) -> int | None:
    check_integer("channel_axis", channel_axis, "auto", None, minimum=-len(shape))
    if channel_axis == "auto":
        if len(shape) > 3 or shape[2:] > (_MAX_AUTO_CHANNELS,):
            raise ValueError(
                f"image has shape {shape}, which may hold channels or not. Pass "
                "channel_axis=None for a volume, or the number of the channels' axis. "
                "For several images, give one image at a time."
            )
        return 2 if len(shape) == 3 else None
    if channel_axis is not None and channel_axis >= len(shape):
        raise ValueError(
            f"channel_axis={channel_axis} is no axis of an image of shape {shape}."
        )
    return None if channel_axis is None else channel_axis % len(shape)


class Volume:
    """The user's array as float `values` with four axes. Axes of length 1 lead."""

    def __init__(self, image: Any, channel_axis: Any, allow_nan: bool) -> None:
        self.shape = shape = tuple(np.shape(image))
        self.channel_axis = axis = _settle_axis(shape, channel_axis)
        self.space = tuple(n for i, n in enumerate(shape) if i != axis)
        long_axes = [n for n in self.space if n != 1]
        if 0 in shape or not 1 <= len(long_axes) <= 3:
            raise ValueError(
                f"image has shape {shape}; besides any channels it needs one, two or "
                "three axes of at least 2 values."
            )
        image = check_array(
            unwrap(image),
            ensure_2d=False,
            allow_nd=True,
            ensure_all_finite="allow-nan" if allow_nan else True,
            input_name="image",
        )
        self._given_dtype, self._sides = image.dtype, (1, 1, *long_axes)[-3:]
        dtype = ImageSet([image], "list").dtype
        self.values = self._arranged(image).astype(dtype, order="C")

    def _arranged(self, array: np.ndarray) -> np.ndarray:
        if self.channel_axis is not None:
            array = np.moveaxis(array, self.channel_axis, -1)
        return array.reshape(*self._sides, -1)

    def hide(self, mask: Any) -> None:
        """Put NaN where the mask is true."""
        mask = np.asarray(unwrap(mask))
        if mask.shape not in (self.space, self.shape):
            raise ValueError(
                f"mask has shape {mask.shape}; give it the image's, {self.shape}, "
                "with or without any channels."
            )
        if mask.dtype.kind not in "biuf" or np.isnan(mask).any():
            raise ValueError("mask must be true or non-zero at holes, and 0 elsewhere.")
        has_channels = mask.shape == self.shape
        mask = self._arranged(mask) if has_channels else mask.reshape(*self._sides, 1)
        np.copyto(self.values, np.nan, where=mask != 0)

    def as_given(self, values: np.ndarray) -> np.ndarray:
        """Shape `values` as the user's array, and keep them in its integers' range."""
        if self._given_dtype.kind in "iu":
            limits = np.iinfo(self._given_dtype)
            np.clip(values, limits.min, limits.max, out=values)
        if self.channel_axis is None:
            return values.reshape(self.shape)
        values = values.reshape(*self.space, -1)
        return np.ascontiguousarray(np.moveaxis(values, -1, self.channel_axis))
