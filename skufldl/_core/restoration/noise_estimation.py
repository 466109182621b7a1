"""Tell noise from texture, by the shape of the flattest blocks' spectrum."""

import math

import numpy as np

from skufldl._core.restoration.flat_blocks import (
    BAND_EDGES,
    LEVEL,
    TINY,
    WHITE,
    Spectrum,
    sample_cosines,
)
from skufldl._core.restoration.noise import Noise

# In a small image, bands differ by chance: by this over the root of its pixel count.
_CHANCE = 20
# Filtered noise falls from the first band to the second by this power of its next
# fall, as it does under Gaussian filters, and by at most this ratio.
_FIRST_FALL, _MAX_FIRST_FALL = 0.57, 6
# A fall is at most the first power of the next, and speeds up beyond the second.
_SECOND_FALL, _SPEEDING_UP = 1.5, 1.1
# The rest were tuned on the bundled photographs and Set12. Noise is even if the next
# flattest blocks have under this many times the variance, and a fall by more is steep.
_EVEN, _STEEP = 1.35, 2.2
# Texture that is this uneven can fall as noise does.
_UNEVEN = 2.2
# Below this, correlation between channels is due to texture that they share.
_SHARED_TEXTURE = 0.3
# Measured correlations are about this far off.
_CHANCE_CORRELATION = 0.05
# Brightness this many times above the colours' noise has grain of its own.
_MOST_TEXTURE = 200


def _is_filtered_noise(variances: np.ndarray, unevenness: float, slack: float) -> bool:
    """Tell whether one component's spectrum falls as smoothed noise does.

    That falls ever faster, or steeply until texture takes over. Texture falls ever more
    slowly, down to the level of any white noise, and varies from place to place.
    """
    _, second, third, last = variances[:-1] / variances[1:]
    speeds_up = max(third, last) > second**_SPEEDING_UP and third * last > slack * LEVEL
    return bool(
        (speeds_up and unevenness < _UNEVEN) or (third > _STEEP and unevenness < _EVEN)
    )


def _allow_for_filters(
    noise: np.ndarray, spectrum: Spectrum, units: np.ndarray, slack: float
) -> None:
    """Replace the white `noise` of each component where a filter has smoothed it."""
    # A band that stands above a coarser one holds a pattern.
    floors = np.minimum.accumulate(spectrum.variances, axis=1)
    floors = np.minimum(spectrum.variances, LEVEL * floors)
    for found, bands, unevenness in zip(
        noise, floors, spectrum.unevenness, strict=True
    ):
        if _is_filtered_noise(bands, unevenness[1], slack):
            found[:] = bands
            for band, power in (1, _SECOND_FALL), (0, _FIRST_FALL):
                next_fall = max(1, found[band + 1] / found[band + 2])
                found[band] = min(found[band], found[band + 1] * next_fall**power)
    # JPEG leaves noise only in the coarsest colour, where it looks like texture. It is
    # no stronger there than in brightness.
    strongest = (noise[:, :1] * units[:, None]).max() / units[:, None]
    is_thinned = floors[:, 1:2] > _STEEP * floors[:, -1:]
    is_thinned &= strongest > _STEEP * noise[:, :1]
    np.copyto(noise, np.minimum(floors, strongest), where=is_thinned)


def _each_cosine(
    noise: np.ndarray,
    squares: np.ndarray,
    is_flat: np.ndarray,
    frequencies: np.ndarray,
    bands: np.ndarray,
) -> np.ndarray:
    """Share one component's noise in each band among the band's cosines."""
    # Shading hides the slowest, so they follow a Gaussian through the first two bands.
    first, second = (np.mean(frequencies[bands == band] ** 2) for band in (0, 1))
    steps = np.maximum(-1, (first - frequencies**2) / (second - first))
    powers = noise[0] * np.clip(noise[0] / noise[1], 1, _MAX_FIRST_FALL) ** steps
    for band in range(1, len(noise)):
        shares = squares[is_flat[band]][:, bands == band].mean(axis=0) + TINY
        powers[bands == band] = noise[band] * shares / shares.mean()
    return powers


def _white_level(variances: np.ndarray, sizes: np.ndarray, slack: float) -> float:
    """Pool the bands that are level with the last, which holds the least texture."""
    is_level = (variances < slack * variances[-1]) & (variances[-1] < slack * variances)
    return float(np.average(variances, weights=is_level * sizes))


def _is_texture_over_white(variances: np.ndarray) -> bool:
    """Tell whether only the first component falls, while colour shows white noise."""
    is_white = variances[:, 1] < WHITE * variances[:, -1]
    if len(variances) == 1 or is_white[0] or not is_white[1:].all():
        return False
    return bool(variances[0, 1] < _MOST_TEXTURE * variances[1:, 1].min())


def _white_covariance(
    mixing: np.ndarray, levels: np.ndarray, is_textured: bool
) -> np.ndarray:
    """Return the channels' covariance, less any texture in the first component.

    Texture correlates the channels, and so would explain a weak correlation.
    """
    covariance = mixing.T * levels @ mixing
    if len(levels) == 1:
        return covariance
    scales, is_pair = np.sqrt(np.diag(covariance)), ~np.eye(len(levels), dtype=bool)
    correlations = (covariance / np.outer(scales, scales))[is_pair]
    if np.abs(correlations).mean() > _SHARED_TEXTURE and not is_textured:
        return covariance
    pattern = np.outer(mixing[0] / scales, mixing[0] / scales)[is_pair]
    # A component in one channel alone correlates nothing, so its texture is unknown.
    weight = np.mean(pattern**2) * levels[0] ** 2 + _CHANCE_CORRELATION**2
    share = np.mean(correlations * pattern) * levels[0] / weight
    texture = np.clip(share, 0, 1) * levels[0]
    return np.diag(np.maximum(scales**2 - texture * mixing[0] ** 2, 0))


def measure_noise(pixels: np.ndarray, rng: np.random.Generator) -> Noise:
    """Estimate the noise of an array, which may hold NaN."""
    cosines = sample_cosines(pixels, rng)
    spectrum, sizes, mixing = cosines.spectrum(), cosines.band_sizes, cosines.mixing
    slack = max(LEVEL, 1 + _CHANCE / math.sqrt(pixels[..., 0].size))
    levels = np.array([_white_level(row, sizes, slack) for row in spectrum.variances])
    noise, is_textured = levels[:, None].repeat(len(sizes), axis=1), False
    # In a signal, a steady spectrum is what the user is after.
    if cosines.shape[1] > 1 and len(sizes) == len(BAND_EDGES):
        units = (mixing**2).sum(axis=1)
        is_textured = _is_texture_over_white(spectrum.variances * units[:, None])
        if not is_textured:
            _allow_for_filters(noise, spectrum, units, slack)
    if not np.ptp(noise, axis=1).any():
        return Noise.white(_white_covariance(mixing, levels, is_textured))
    powers = [
        _each_cosine(*component, cosines.frequencies, cosines.bands)
        for component in zip(noise, cosines.squares, spectrum.is_flat, strict=True)
    ]
    covariances = mixing.T * np.transpose(powers)[:, None, :] @ mixing
    return Noise.of_spectrum(covariances.reshape(*cosines.shape, *mixing.shape))
