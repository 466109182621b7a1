"""Bring one image to the range and channels that restoration works on, and back."""

from typing import Any

import numpy as np
from scipy.ndimage import uniform_filter
from sklearn.utils import check_array

from skufldl._estimator.validation import unwrap
from skufldl.image._sets import ImageSet

# Noise and highlights stay within this many times the range of most pixels.
_EXTREME_RANGES = 5
# That range needs the first number of pixels, and gains little from over the second.
_MIN_PIXELS_FOR_RANGE, _RANGE_PIXELS = 100, 10_000


def _distinct_channels(
    pixels: np.ndarray, merge: bool
) -> tuple[list[int], dict[int, int]]:
    """Return the channels to restore, and each channel's place among them.

    A copy of another, as in grey stored as RGB, shares its place. One that is constant,
    as an opaque alpha is, has none.
    """
    channels = list(np.moveaxis(pixels, 2, 0))
    varying = [i for i, values in enumerate(channels) if np.ptp(values) != 0]
    if not (merge and varying):
        return list(range(len(channels))), {i: i for i in range(len(channels))}
    firsts = {
        i: next(
            j
            for j in varying
            if i == j or np.array_equal(channels[i], channels[j], equal_nan=True)
        )
        for i in varying
    }
    kept = sorted(set(firsts.values()))
    return kept, {i: kept.index(first) for i, first in firsts.items()}


def _extreme_values(pixels: np.ndarray) -> np.ndarray:
    """Mark hot and no-data values: far out, and either alone or at the range's end."""
    ends = pixels.min(), pixels.max()
    others = np.random.default_rng(0).choice(
        pixels.ravel(), min(pixels.size, _RANGE_PIXELS), replace=False
    )
    others = others[(ends[0] < others) & (others < ends[1])]
    if len(others) < _MIN_PIXELS_FOR_RANGE:
        return np.zeros(pixels.shape, bool)
    low, high = np.quantile(others, [0.1, 0.9])
    slack = _EXTREME_RANGES * (high - low) or np.inf
    if low - slack <= ends[0] and ends[1] <= high + slack:
        return np.zeros(pixels.shape, bool)
    is_end = (pixels == ends[0]) | (pixels == ends[1])
    is_far = (pixels < low - slack) | (pixels > high + slack)
    is_far &= ~is_far.all(axis=(0, 1))  # Not a whole channel.
    # Bright objects on a dark ground are far out too, but have company.
    company = uniform_filter(is_far & ~is_end, 3, np.float32, axes=(0, 1))
    return is_far & (is_end | (company < 0.3))


class ScaledImage:
    """`pixels` in [0, 1], shaped (height, width, channels), with NaN for extremes."""

    def __init__(self, image: Any, has_holes: bool, merge_channels: bool) -> None:
        shape = np.shape(image)
        if len(shape) not in (2, 3) or shape[2:] > (4,) or min(shape[:2]) < 2:
            raise ValueError(
                f"image has shape {shape}; give one image of at least 2 x 2, shaped "
                "(height, width) or (height, width, channels), with up to 4 channels."
            )
        finite = "allow-nan" if has_holes else True
        image = check_array(
            unwrap(image), allow_nd=True, ensure_all_finite=finite, input_name="image"
        )
        self.original = image.astype(ImageSet([image], "list").dtype, order="C")
        pixels = np.atleast_3d(self.original)
        if np.isnan(pixels).all(axis=(0, 1)).any():
            raise ValueError(
                "A whole channel of the image is NaN; there is nothing to go on."
            )
        kept, self._sources = _distinct_channels(pixels, merge_channels)
        pixels = np.take(pixels, kept, axis=2)
        # Where NaN marks the holes, every other value is meant.
        self._is_extreme = (
            np.zeros(pixels.shape, bool) if has_holes else _extreme_values(pixels)
        )
        pixels[self._is_extreme] = np.nan
        self._offset = float(np.nanmin(pixels))
        self.scale = float(np.nanmax(pixels)) - self._offset or 1.0
        self.pixels = np.ascontiguousarray(
            (pixels - self._offset) / self.scale, np.float32
        )

    def in_original_units(self, pixels: np.ndarray) -> np.ndarray:
        """Undo the scaling of `pixels`, and put back what was left out of them."""
        restored = np.atleast_3d(self.original).copy()
        for channel, source in self._sources.items():
            values = pixels[..., source].astype(restored.dtype) * self.scale
            is_ordinary = ~self._is_extreme[..., source]
            np.copyto(restored[..., channel], values + self._offset, where=is_ordinary)
        return restored.reshape(self.original.shape)
