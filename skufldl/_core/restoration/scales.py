"""Halve an array's sides, and hand the slow variations back."""

import numpy as np
from scipy.ndimage import gaussian_filter

from skufldl._core.restoration.patches import Shape, n_dimensions

# A shorter side leaves too few patches.
_MIN_SIDE = 48
# A halved array supplies what a Gaussian filter of this tuned width passes.
_BLEND_WIDTH = 1.5


def halved(values: np.ndarray) -> np.ndarray:
    """Average pairs along each axis of space, where they are not NaN."""
    for axis in np.flatnonzero(np.greater(values.shape[:3], 1)):
        lines = np.moveaxis(values, axis, 0)
        halves, seconds = lines[::2].copy(), lines[1::2]
        firsts = halves[: len(seconds)]
        firsts[:] = (np.fmin(firsts, seconds) + np.fmax(firsts, seconds)) / 2
        values = np.moveaxis(halves, 0, axis)
    return np.ascontiguousarray(values)


def coarse_share(shape: Shape) -> float:
    """Return the `halved` array's share of the values in both; 0 if too small."""
    is_large = min(length for length in shape[:3] if length > 1) >= _MIN_SIDE
    return is_large / (1 + 2 ** n_dimensions(shape))


def take_slow_variations(fine: np.ndarray, coarse: np.ndarray) -> None:
    """Correct an estimate in place, by one of the `halved` array."""
    twice = np.ix_(*(np.arange(length) // 2 for length in fine.shape[:3]))
    change = (coarse - halved(fine))[twice]
    fine += gaussian_filter(change, _BLEND_WIDTH, axes=(0, 1, 2), output=change)
