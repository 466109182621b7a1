"""Estimate an array's noise from the spectrum of its flattest blocks.

Each band of the blocks' cosine transform is measured where the other bands are weakest.
Stationary noise is independent between bands, so that choice leaves it unbiased while
it avoids texture. The idea is Ponomarenko's, and others' (2007). The shape of the
spectrum then tells correlated noise from what texture is left.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import fft, linalg
from scipy.special import chdtri

from skufldl._core.restoration.noise import Noise
from skufldl._core.restoration.patches import fitting_shape, sample_patches

# A block's side in a signal, a picture (JPEG's own) and a volume.
_SIDES = 32, 8, 6
# Enough blocks to leave several hundred flat ones, unless they hold so many values.
_N_BLOCKS, _MAX_VALUES = 12_000, 2**23
# Where bands meet, in half cycles across 8 pixels. The last two are about as large.
_BAND_EDGES = (0.5, 2.1, 3.7, 5.5, 7.3)
# The flattest blocks: this share, and enough to cover some 400 pixels.
_FLAT_SHARE, _MIN_FLAT = 0.05, 200
# Blocks with up to this many times their energy differ from them by chance.
_AS_FLAT = 1.2
# Blank lines of more colours than this are no border, but a smooth, clean picture.
_MAX_BLANK_COLOURS = 8
# The noise in a band is at most this many times its median over all blocks.
_OVER_TYPICAL = 2
# Texture shows most in this many bands.
_N_LOW_BANDS = 2
# Bands are level within this ratio of variance.
_LEVEL = 1.2
# In a small image, bands differ by chance: by this over the root of its pixel count.
_CHANCE = 20
# Texture falls by more than this from the second band to the last.
_WHITE = 1.35
# A block with under this share of the noise's energy has none of it.
_QUIET = 0.1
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
_TINY = 1e-30


class _Spectrum(NamedTuple):
    """What the flattest blocks hold, in each colour component and band."""

    variances: np.ndarray
    is_flat: np.ndarray  # Has a last axis, of blocks.
    unevenness: np.ndarray  # The next flattest blocks' variances, over these.


def _touch_blank_area(blocks: np.ndarray) -> np.ndarray:
    """Mark the blocks in which a whole line, along any axis, has a border's colour."""
    is_blank, colours = np.zeros(len(blocks), bool), set[float]()
    for axis in 1 + np.flatnonzero(np.array(blocks.shape[1:4]) > 1):
        lines = (blocks == blocks.take([0], axis)).all(axis=(axis, 4))
        is_blank |= lines.any(axis=(1, 2))
        colours.update(np.unique(blocks[..., 0].take(0, axis)[lines]))
    return is_blank & (len(colours) <= _MAX_BLANK_COLOURS)


def _may_be_clipped(
    blocks: np.ndarray, low: np.ndarray, high: np.ndarray
) -> np.ndarray:
    """Mark the blocks whose noise may reach an end of the range."""
    pixels = np.moveaxis(blocks, 4, 1).reshape(len(blocks), blocks.shape[4], -1)
    means, reach = pixels.mean(axis=2), 2 * pixels.std(axis=2)
    return ((means - reach < low) | (means + reach > high)).any(axis=1)


def _whole_blocks(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Sample blocks whose noise is intact, if there are enough."""
    shape = fitting_shape(pixels.shape, _SIDES)
    n_blocks = min(_N_BLOCKS, _MAX_VALUES // (math.prod(shape) * pixels.shape[3]))
    blocks = sample_patches(pixels, shape, max(n_blocks, _MIN_FLAT), rng)
    if (n_holes := np.isnan(blocks).sum(axis=(1, 2, 3, 4))).any():
        blocks = blocks[n_holes <= np.quantile(n_holes, _FLAT_SHARE)]
        blocks = np.nan_to_num(blocks, nan=np.nanmean(pixels))
    planes = np.moveaxis(pixels, 3, 0)
    ends = np.array([(np.nanmin(plane), np.nanmax(plane)) for plane in planes]).T
    is_clipped = _may_be_clipped(blocks, *ends)
    is_whole = ~is_clipped & ~_touch_blank_area(blocks)
    return blocks[is_whole] if is_whole.sum() >= _MIN_FLAT else blocks


def _frequencies_of(shape: tuple[int, ...]) -> np.ndarray:
    """Return each cosine's frequency, on the scale of a picture's 8 x 8 block."""
    cycles = np.indices(shape).reshape(3, -1).T * (8 / np.array(shape))
    return np.sqrt(2 * (cycles**2).sum(axis=1) / np.greater(shape, 1).sum())


def _n_flat(n_blocks: int) -> int:
    return min(n_blocks, max(_MIN_FLAT, int(_FLAT_SHARE * n_blocks)))


def _colour_components(cosines: np.ndarray, bands: np.ndarray) -> np.ndarray:
    """Return the unmixing under which channels are uncorrelated, in coarse and fine.

    Each component then has a spectrum of its own, as brightness and colour do in a
    camera or a JPEG. The one with the most coarse detail is first.
    """
    roughness = (cosines[:, bands == 0] ** 2).sum(axis=(1, 2))
    flattest = cosines[np.argsort(roughness)[: 4 * _n_flat(len(cosines))]]
    coarse, every = (
        np.tensordot(values, values, ((0, 1), (0, 1))).astype(np.float64)
        for values in (
            flattest[:, bands == min(1, bands.max())],
            flattest[:, bands >= min(1, bands.max())],
        )
    )
    every += np.diag(1e-5 * np.diag(every) + _TINY)
    variances, unmixing = linalg.eigh(coarse, every)
    strengths = variances * (linalg.inv(unmixing) ** 2).sum(axis=1)
    return unmixing[:, np.argsort(-strengths)]


def _flattest(energies: np.ndarray, sizes: np.ndarray, scores: np.ndarray) -> _Spectrum:
    """Measure each component and band where its score is lowest."""
    n_flat, order = _n_flat(energies.shape[2]), np.argsort(scores)
    is_flat = scores <= _AS_FLAT * np.take_along_axis(
        scores, order[..., [n_flat - 1]], 2
    )
    flat_medians = [
        np.median(energies[at][is_flat[at]]) for at in np.ndindex(scores.shape[:2])
    ]
    # In a chirp, a band is strongest just where the others are weakest.
    typical = _OVER_TYPICAL * np.median(energies, axis=2)
    medians = np.minimum(np.reshape(flat_medians, typical.shape), typical)
    ranked = np.take_along_axis(energies, order[..., : 4 * n_flat], axis=2) + _TINY
    following = ranked[..., min(n_flat, ranked.shape[2] // 2) :]
    return _Spectrum(
        medians / chdtri(sizes, 0.5) + _TINY,
        is_flat,
        np.median(following, axis=2) / np.median(ranked[..., :n_flat], axis=2),
    )


def _noise_spectrum(energies: np.ndarray, sizes: np.ndarray) -> _Spectrum:
    """Return the spectrum of the whitest blocks if it is white, or of the quietest.

    The quietest blocks hold the least texture. But where noise varies, as photon noise
    does, they also hold the least noise.
    """
    is_low = np.arange(len(sizes))[:, None] < _N_LOW_BANDS
    low, high = (
        (side * energies).sum(axis=(0, 1)) - side * energies
        for side in (is_low, ~is_low)
    )
    quietest = _flattest(energies, sizes, np.maximum(low + high, 0))
    tilts = np.maximum(low, 0) / np.maximum(high, _TINY)
    whitest = _flattest(energies, sizes, tilts).variances
    detail = whitest[0, 1:]
    is_white = len(detail) > 1 and max(detail[[0, -1]]) < _WHITE * min(detail[[0, -1]])
    if not (is_white and whitest[0, -1] > _LEVEL * quietest.variances[0, -1]):
        return quietest
    is_noisy = energies.sum(axis=(0, 1)) > _QUIET * np.sum(whitest * sizes)
    return _flattest(energies, sizes, np.where(is_noisy, tilts, np.inf))


def _is_filtered_noise(variances: np.ndarray, unevenness: float, slack: float) -> bool:
    """Tell whether one component's spectrum falls as smoothed noise does.

    That falls ever faster, or steeply until texture takes over. Texture falls ever more
    slowly, down to the level of any white noise, and varies from place to place.
    """
    _, second, third, last = variances[:-1] / variances[1:]
    speeds_up = (
        max(third, last) > second**_SPEEDING_UP and third * last > slack * _LEVEL
    )
    return bool(
        (speeds_up and unevenness < _UNEVEN) or (third > _STEEP and unevenness < _EVEN)
    )


def _allow_for_filters(
    noise: np.ndarray, spectrum: _Spectrum, units: np.ndarray, slack: float
) -> None:
    """Replace the white `noise` of each component where a filter has smoothed it."""
    # A band that stands above a coarser one holds a pattern.
    floors = np.minimum.accumulate(spectrum.variances, axis=1)
    floors = np.minimum(spectrum.variances, _LEVEL * floors)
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
        shares = squares[is_flat[band]][:, bands == band].mean(axis=0) + _TINY
        powers[bands == band] = noise[band] * shares / shares.mean()
    return powers


def _white_level(variances: np.ndarray, sizes: np.ndarray, slack: float) -> float:
    """Pool the bands that are level with the last, which holds the least texture."""
    is_level = (variances < slack * variances[-1]) & (variances[-1] < slack * variances)
    return float(np.average(variances, weights=is_level * sizes))


def _is_texture_over_white(variances: np.ndarray) -> bool:
    """Tell whether only the first component falls, while colour shows white noise."""
    is_white = variances[:, 1] < _WHITE * variances[:, -1]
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
    blocks = _whole_blocks(pixels, rng)
    frequencies = _frequencies_of(shape := blocks.shape[1:4])
    # Cosines too slow to measure are in band -1.
    bands = np.unique(np.digitize(frequencies, _BAND_EDGES), return_inverse=True)[1] - 1
    cosines = fft.dctn(blocks, axes=(1, 2, 3), norm="ortho").reshape(
        len(blocks), len(bands), -1
    )
    unmixing = _colour_components(cosines, bands)
    squares = np.tensordot(unmixing, cosines, (0, 2)) ** 2
    members = bands[:, None] == np.arange(bands.max() + 1)
    sizes = members.sum(axis=0)
    spectrum = _noise_spectrum((squares @ members).swapaxes(1, 2), sizes)
    slack = max(_LEVEL, 1 + _CHANCE / math.sqrt(pixels[..., 0].size))

    mixing = linalg.inv(unmixing)
    # In a signal, a steady spectrum is what the user is after.
    may_be_filtered = shape[1] > 1 and len(sizes) == len(_BAND_EDGES)
    levels = np.array([_white_level(row, sizes, slack) for row in spectrum.variances])
    noise = levels[:, None].repeat(len(sizes), axis=1)
    units = (mixing**2).sum(axis=1)
    is_textured = may_be_filtered and _is_texture_over_white(
        spectrum.variances * units[:, None]
    )
    if may_be_filtered and not is_textured:
        _allow_for_filters(noise, spectrum, units, slack)
    if not np.ptp(noise, axis=1).any():
        return Noise.white(_white_covariance(mixing, levels, is_textured))
    powers = [
        _each_cosine(*component, frequencies, bands)
        for component in zip(noise, squares, spectrum.is_flat, strict=True)
    ]
    covariances = mixing.T * np.transpose(powers)[:, None, :] @ mixing
    return Noise.of_spectrum(covariances.reshape(*shape, *mixing.shape))
