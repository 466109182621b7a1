"""Estimate an image's noise from the spectrum of its flattest patches.

Each band of the patches' cosine transform is measured where the other bands are
weakest. White noise is independent between bands, so that choice leaves it unbiased
while it avoids texture. The idea is Ponomarenko's, and others' (2007).
"""

from typing import NamedTuple

import numpy as np
from scipy import fft
from scipy.special import chdtri

from skufldl._core.conv.windows import Windows

# JPEG's block size, and enough patches to leave several hundred flat ones.
_SIDE, _N_PATCHES = 8, 12_000
# Where bands meet, in half cycles across a patch. The last two have about equal sizes.
_BAND_EDGES = (0.5, 2.1, 3.7, 5.5, 7.3)
# The flattest patches: this share, and enough to cover some 400 pixels.
_FLAT_SHARE, _MIN_FLAT = 0.05, 200
# Patches with up to this many times their energy differ from them by chance.
_AS_FLAT = 1.2
# Texture shows most in this many bands.
_N_LOW_BANDS = 2
# Neighbouring bands are on a plateau, and are level, within these ratios of variance.
_PLATEAU, _LEVEL = 1.7, 1.2
# In a small image, bands differ by chance: by this over the root of its pixel count.
_CHANCE = 20
# Texture falls by more than this from the second band to the last.
_WHITE = 1.35
# A patch with under this share of the noise's energy has none of it.
_QUIET = 0.1
# Colour components with over this share of the highest level have the same noise.
_SAME_NOISE = 0.5
_TINY = 1e-30


class Noise(NamedTuple):
    """Noise of deviation `sigma` in a `share` of a patch's dimensions.

    White noise fills them all. JPEG removes it from fine detail and most colour.
    """

    sigma: float
    share: float = 1.0


def _touch_blank_area(patches: np.ndarray) -> np.ndarray:
    """Mark the patches in which a whole row or column has one colour."""
    rows = (patches == patches[:, :, :1]).reshape(*patches.shape[:2], -1).all(axis=2)
    columns = (patches == patches[:, :1]).all(axis=1).all(axis=2)
    return rows.any(axis=1) | columns.any(axis=1)


def _may_be_clipped(patches: np.ndarray, low: float, high: float) -> np.ndarray:
    """Mark the patches whose noise may reach an end of the range."""
    pixels = np.moveaxis(patches, 3, 1).reshape(len(patches), patches.shape[3], -1)
    means, reach = pixels.mean(axis=2), 2 * pixels.std(axis=2)
    return ((means - reach < low) | (means + reach > high)).any(axis=1)


def _band_energies(patches: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return energies shaped (colour components, bands, n), and the bands' sizes."""
    shape = np.array(patches.shape[1:3])
    frequencies = np.hypot(*np.indices(tuple(shape)) * (_SIDE / shape)[:, None, None])
    bands = np.digitize(frequencies, _BAND_EDGES)
    members = bands[..., None] == np.unique(bands)[1:]
    squares = fft.dctn(patches, axes=(1, 2, 3), norm="ortho") ** 2
    energies = np.tensordot(squares, members.astype(np.float64), ((1, 2), (0, 1)))
    return np.ascontiguousarray(np.moveaxis(energies, 0, 2)), members.sum(axis=(0, 1))


def _spectrum(
    energies: np.ndarray, sizes: np.ndarray, scores: np.ndarray
) -> np.ndarray:
    """Return the variance in each component and band, where its score is lowest."""
    n = energies.shape[2]
    n_flat = min(n, max(_MIN_FLAT, int(_FLAT_SHARE * n)))
    is_flat = (
        scores <= _AS_FLAT * np.partition(scores, n_flat - 1)[..., n_flat - 1, None]
    )
    medians = [
        np.median(energies[at][is_flat[at]]) for at in np.ndindex(scores.shape[:2])
    ]
    return np.reshape(medians, scores.shape[:2]) / chdtri(sizes, 0.5)


def _noise_spectrum(energies: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return the spectrum of the whitest patches if it is white, or of the quietest.

    The quietest patches hold the least texture. But where noise varies, as photon noise
    does, they also hold the least noise.
    """
    is_low = np.arange(len(sizes))[:, None] < _N_LOW_BANDS
    low, high = (
        (side * energies).sum(axis=(0, 1)) - side * energies
        for side in (is_low, ~is_low)
    )
    quietest = _spectrum(energies, sizes, low + high)
    tilts = low / np.maximum(high, _TINY)
    whitest = _spectrum(energies, sizes, tilts)
    detail = whitest[0, 1:]
    is_white = len(detail) > 1 and max(detail[[0, -1]]) < _WHITE * min(detail[[0, -1]])
    if not (is_white and whitest[0, -1] > _LEVEL * quietest[0, -1]):
        return quietest
    is_noisy = energies.sum(axis=(0, 1)) > _QUIET * np.sum(whitest * sizes)
    return _spectrum(energies[..., is_noisy], sizes, tilts[..., is_noisy])


def _noise_level(variances: np.ndarray, slack: float) -> float:
    """Return the level of the plateau in one component's spectrum.

    Texture falls towards the noise, so the last band is the cleanest. But compression
    empties the last bands, and the spectrum then falls again after its plateau.
    """
    falls = (variances[:-1] + _TINY) / (variances[1:] + _TINY)
    if len(falls) and falls.min() < min(_PLATEAU, falls[-1] / slack):
        return float(variances[1 + falls.argmin()])
    return float(variances[-1])


def estimate_noise(pixels: np.ndarray, rng: np.random.Generator) -> Noise:
    """Estimate the noise of an image shaped (height, width, channels), with NaN."""
    height, width = (min(_SIDE, max(2, side // 2)) for side in pixels.shape[:2])
    patches = Windows((height, width), (1, 1)).extract(
        [pixels[None]], _N_PATCHES, rng, np.float32
    )
    patches = patches.reshape(len(patches), height, width, -1)
    if (n_holes := np.isnan(patches).sum(axis=(1, 2, 3))).any():
        patches = patches[n_holes <= np.quantile(n_holes, _FLAT_SHARE)]
        patches = np.nan_to_num(patches, nan=np.nanmean(pixels))
    is_clipped = _may_be_clipped(patches, np.nanmin(pixels), np.nanmax(pixels))
    is_whole = ~is_clipped & ~_touch_blank_area(patches)
    patches = patches[is_whole] if is_whole.sum() >= _MIN_FLAT else patches
    slack = max(_LEVEL, 1 + _CHANCE / np.sqrt(pixels[..., 0].size))
    return _noise_of(patches, slack)


def _noise_of(patches: np.ndarray, slack: float) -> Noise:
    """Pool the bands whose variance is within `slack` times the noise level."""
    energies, sizes = _band_energies(patches)
    variances = _noise_spectrum(energies, sizes)
    levels = np.array([_noise_level(component, slack) for component in variances])
    if not (level := levels[levels >= _SAME_NOISE * levels.max()].min()):
        return Noise(0.0)
    is_level = (variances < slack * level) & (level < slack * variances)
    level = np.average(variances, weights=is_level * sizes)
    # A band that compression has thinned keeps a few large values.
    shares = np.where(is_level, 1.0, np.sqrt(np.minimum(variances / level, 1.0)))
    return Noise(float(np.sqrt(level)), float(np.mean(shares @ sizes) / sizes.sum()))
