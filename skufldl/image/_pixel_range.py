"""Tell images on another scale than in `fit` from ones that are just dark or bright."""

import math
from typing import NamedTuple

import numpy as np

from skufldl._core.arrays import Array, as_float64, namespace, to_numpy
from skufldl.image._sets import ImageSet

# The usual scales end at 1, 255 and 65,535, and the digits' at 16.
_SCALE_FACTOR = 8
# Noise and resampling overshoot 1 by less than this.
_UNIT_PEAK = 2
# More pixels than this share are too many to be hot ones.
_HOT_SHARE = 0.01


def _ends(pixels: Array) -> tuple[float, float]:
    xp = namespace(pixels)
    return float(xp.min(pixels)), float(xp.max(pixels))


class PixelRange(NamedTuple):
    """The scale of the training images."""

    low: float
    high: float
    bright: float  # What a tenth of the patches reach. No hot pixel moves it.
    dtype: str

    @classmethod
    def of(cls, images: ImageSet, patches: Array) -> "PixelRange":
        """Measure the images by a sample of their patches."""
        peaks = np.abs(to_numpy(patches[:: 1 + patches.shape[0] // 4096, :])).max(
            axis=1
        )
        bright = float(np.quantile(peaks[peaks > 0], 0.9)) if peaks.any() else 0.0
        found = cls(*_ends(patches), bright, str(images.stacks[0].dtype))
        if images.container == "list" and any(
            map(found._has_other_scale, images.stacks)
        ):
            return found._replace(high=math.inf, bright=0.0)  # They have no one scale.
        return found

    def _has_other_scale(self, stack: Array) -> bool:
        xp, (low, high) = namespace(stack), _ends(stack)
        peak, limit = max(high, -low), max(self.high, -self.low)
        if peak > _SCALE_FACTOR * limit > 0:
            n_beyond = xp.count_nonzero(xp.abs(as_float64(stack)) > 2 * limit)
            return int(n_beyond) > _HOT_SHARE * math.prod(stack.shape)
        if not 0 < _SCALE_FACTOR * peak < self.bright:
            return False
        # These are dark, unless they look like the whole of a smaller scale.
        if str(stack.dtype) == self.dtype and xp.all(stack == xp.round(stack)):
            return False
        if xp.isdtype(stack.dtype, "integral"):
            return 127 < peak <= 255 or xp.iinfo(stack.dtype).max < self.bright
        is_standardised = self.low >= 0 and -low > high / _SCALE_FACTOR
        return (
            is_standardised or peak <= _UNIT_PEAK < self.bright / 4 or 127 < peak <= 255
        )

    def check(self, images: ImageSet) -> None:
        """Refuse images that are on another scale."""
        for index, stack in enumerate(images.stacks):
            if self._has_other_scale(stack):
                name = f"Image {index}" if images.container == "list" else "X"
                raise ValueError(
                    "{} has pixels from {:.6g} to {:.6g}, but those in fit ran from "
                    "{:.6g} to {:.6g}. Put both on one scale, such as 0 to 1 or 0 to "
                    "255.".format(name, *_ends(stack), self.low, self.high)
                )
