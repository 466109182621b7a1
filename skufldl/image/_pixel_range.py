"""Tell images on another scale than in `fit` from ones that are just dark or bright."""

import math

from skufldl._core.arrays import Array, namespace
from skufldl.image._sets import ImageSet

# The usual scales end at 1, 255 and 65,535, and the digits' at 16.
_SCALE_FACTOR = 8
# Resampling overshoots a scale's end by less than this factor.
_OVERSHOOT = 1.25
# More pixels than this share are too many to be hot ones.
_HOT_SHARE = 0.01


def pixel_range(pixels: Array) -> tuple[float, float]:
    """Return the lowest and the highest value."""
    xp = namespace(pixels)
    return float(xp.min(pixels)), float(xp.max(pixels))


def _has_other_scale(stack: Array, low: float, high: float, dtype: str) -> bool:
    xp, (own_low, own_high) = namespace(stack), pixel_range(stack)
    peak, own_peak = max(high, -low), max(own_high, -own_low)
    if own_peak > _SCALE_FACTOR * peak > 0:
        n_beyond = int(xp.count_nonzero(xp.abs(1.0 * stack) > 2 * peak))
        return n_beyond > _HOT_SHARE * math.prod(stack.shape)
    if not 0 < _SCALE_FACTOR * own_peak < peak:
        return False
    if xp.isdtype(stack.dtype, "integral"):
        # These are dark, unless their type cannot be any brighter.
        return _SCALE_FACTOR * xp.iinfo(stack.dtype).max < peak
    if str(stack.dtype) == dtype and xp.all(stack == xp.round(stack)):
        return False
    is_standardised = low >= 0 and -own_low > own_high / _SCALE_FACTOR
    return (
        is_standardised or own_peak <= _OVERSHOOT or 255 / _OVERSHOOT < own_peak <= 255
    )


def check_pixel_range(images: ImageSet, low: float, high: float, dtype: str) -> None:
    """Refuse images whose scale is not that of pixels in this range and type."""
    for index, stack in enumerate(images.stacks):
        if _has_other_scale(stack, low, high, dtype):
            own_low, own_high = pixel_range(stack)
            name = f"Image {index}" if images.container == "list" else "X"
            raise ValueError(
                f"{name} has pixels from {own_low:.6g} to {own_high:.6g}, but those in "
                f"fit ran from {low:.6g} to {high:.6g}. Put both on one scale, such as "
                "0 to 1 or 0 to 255."
            )
