"""Bring an image to the range and channels that restoration works on, and back."""

import numpy as np
from scipy.ndimage import uniform_filter

# Noise and highlights stay within this many times the range of most pixels.
_EXTREME_RANGES = 5
# That range needs the first number of pixels, and gains little from over the second.
_MIN_PIXELS_FOR_RANGE, _RANGE_PIXELS = 100, 10_000
# An alpha channel has under this share of the colours' roughness.
_ALPHA_ROUGHNESS = 0.2


def _roughness(channel: np.ndarray) -> float:
    """Return the typical second difference, as a share of the channel's range."""
    values = channel.ravel()
    step = 1 + len(values) // _RANGE_PIXELS
    bends = values[:-2:step] - 2.0 * values[1:-1:step] + values[2::step]
    return float(np.median(np.abs(bends)) / (np.ptp(values) or 1))


def _has_alpha(values: np.ndarray) -> bool:
    """Tell whether the last of two or four channels is too smooth to hold noise."""
    if values.shape[3] not in (2, 4) or values.shape[1] == 1:
        return False
    *colours, last = map(_roughness, np.moveaxis(values, 3, 0))
    return last < _ALPHA_ROUGHNESS * min(colours)


def _extreme_values(channel: np.ndarray) -> np.ndarray:
    """Mark hot and no-data values: far out, and either alone or at the range's end."""
    ends = channel.min(), channel.max()
    others = np.random.default_rng(0).choice(
        channel.ravel(), min(channel.size, _RANGE_PIXELS), replace=False
    )
    others = others[(ends[0] < others) & (others < ends[1])]
    if len(others) < _MIN_PIXELS_FOR_RANGE:
        return np.zeros(channel.shape, bool)
    low, high = np.quantile(others, [0.1, 0.9])
    slack = _EXTREME_RANGES * (high - low) or np.inf
    if low - slack <= ends[0] and ends[1] <= high + slack:
        return np.zeros(channel.shape, bool)
    is_end = (channel == ends[0]) | (channel == ends[1])
    is_far = (channel < low - slack) | (channel > high + slack)
    # Bright objects on a dark ground are far out too, but have company.
    company = uniform_filter(is_far & ~is_end, 3, np.float32)
    return is_far & (is_end | (company < 0.3))


class ScaledImage:
    """The `pixels` of an image's distinct `channels`, each in [0, 1], as float32.

    A copy of another channel, as in grey stored as RGB, is restored with it. With
    `holes`, NaN marks them and every other value is meant. Without, NaN is put in place
    of extreme values, and a channel that is constant or alpha is left out.
    """

    def __init__(self, values: np.ndarray, holes: bool = False) -> None:
        self._values, planes = values, list(np.moveaxis(values, 3, 0))
        if not holes and _has_alpha(values):
            planes.pop()
        firsts: dict[int, int] = {}
        self._sources = {
            i: firsts.setdefault(hash(plane.tobytes()), i)
            for i, plane in enumerate(planes)
            if holes or np.ptp(plane)
        }
        self.channels = np.array(list(firsts.values()), int)
        self.pixels = np.empty((*values.shape[:3], len(firsts)), np.float32)
        self._offsets, self.scales = np.empty((2, values.shape[3]))
        self._is_extreme = np.zeros(values.shape, bool)
        for place, i in enumerate(self.channels):
            if not holes:
                self._is_extreme[..., i] = _extreme_values(planes[i])
            plane = np.where(self._is_extreme[..., i], np.nan, planes[i])
            low, high = float(np.nanmin(plane)), float(np.nanmax(plane))
            self._offsets[i], self.scales[i] = low, high - low
            self.pixels[..., place] = (plane - low) / (high - low or 1)

    def keep(self, is_kept: np.ndarray) -> None:
        """Leave some more of the `channels` out."""
        self.channels, self.pixels = (
            self.channels[is_kept],
            self.pixels.compress(is_kept, axis=3),
        )

    @property
    def mixing(self) -> np.ndarray:
        """The matrix that takes differences of `pixels` to those of the image."""
        sources = [self._sources.get(i, -1) for i in range(len(self.scales))]
        return np.equal.outer(self.channels, sources) * self.scales[self.channels, None]

    def atoms_in_units(self, atoms: np.ndarray | None) -> np.ndarray | None:
        """Return atoms for `pixels`, from any with all the channels on a last axis."""
        if atoms is None:
            return None
        scales = self.scales[self.channels]
        scales = np.where(scales, scales / (scales.max() or 1), 1)
        return (atoms[..., self.channels] / scales).astype(np.float32)

    def in_original_units(self, pixels: np.ndarray) -> np.ndarray:
        """Undo the scaling of `pixels`, and put back what was left out of them."""
        restored = self._values.copy()
        for place, source in enumerate(self.channels):
            scale, offset = float(self.scales[source]), float(self._offsets[source])
            plane = pixels[..., place].astype(restored.dtype) * scale + offset
            is_ordinary = ~self._is_extreme[..., source]
            for i in (i for i, first in self._sources.items() if first == source):
                np.copyto(restored[..., i], plane, where=is_ordinary)
        return restored
