"""Measure the spectrum of an array's flattest blocks.

Each band of the blocks' cosine transform is measured where the other bands are weakest.
Stationary noise is independent between bands, so that choice leaves it unbiased while
it avoids texture. The idea is Ponomarenko's, and others' (2007).
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import fft, linalg
from scipy.special import chdtri

from skufldl._core.restoration.patches import Shape, fitting_shape, sample_patches

# A block's side in a signal, a picture (JPEG's own) and a volume.
_SIDES = 32, 8, 6
# Enough blocks to leave several hundred flat ones, unless they hold so many values.
_N_BLOCKS, _MAX_VALUES = 12_000, 2**23
# Where bands meet, in half cycles across 8 pixels. The last two are about as large.
BAND_EDGES = (0.5, 2.1, 3.7, 5.5, 7.3)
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
LEVEL = 1.2
# Texture falls by more than this from the second band to the last.
WHITE = 1.35
# A block with under this share of the noise's energy has none of it.
_QUIET = 0.1
TINY = 1e-30


class Spectrum(NamedTuple):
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
    every += np.diag(1e-5 * np.diag(every) + TINY)
    variances, unmixing = linalg.eigh(coarse, every)
    strengths = variances * (linalg.inv(unmixing) ** 2).sum(axis=1)
    return unmixing[:, np.argsort(-strengths)]


def _flattest(energies: np.ndarray, sizes: np.ndarray, scores: np.ndarray) -> Spectrum:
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
    ranked = np.take_along_axis(energies, order[..., : 4 * n_flat], axis=2) + TINY
    following = ranked[..., min(n_flat, ranked.shape[2] // 2) :]
    return Spectrum(
        medians / chdtri(sizes, 0.5) + TINY,
        is_flat,
        np.median(following, axis=2) / np.median(ranked[..., :n_flat], axis=2),
    )


def _noise_spectrum(energies: np.ndarray, sizes: np.ndarray) -> Spectrum:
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
    tilts = np.maximum(low, 0) / np.maximum(high, TINY)
    whitest = _flattest(energies, sizes, tilts).variances
    detail = whitest[0, 1:]
    is_white = len(detail) > 1 and max(detail[[0, -1]]) < WHITE * min(detail[[0, -1]])
    if not (is_white and whitest[0, -1] > LEVEL * quietest.variances[0, -1]):
        return quietest
    is_noisy = energies.sum(axis=(0, 1)) > _QUIET * np.sum(whitest * sizes)
    return _flattest(energies, sizes, np.where(is_noisy, tilts, np.inf))


class Cosines(NamedTuple):
    """The cosine transform of some blocks, in uncorrelated colour components."""

    shape: Shape  # Of a block.
    frequencies: np.ndarray
    bands: np.ndarray  # Cosines too slow to measure are in band -1.
    mixing: np.ndarray  # Each component's colour, in a row.
    squares: np.ndarray  # Shaped (components, blocks, cosines).

    @property
    def band_sizes(self) -> np.ndarray:
        """The number of cosines in each band."""
        return np.bincount(self.bands[self.bands >= 0])

    def spectrum(self) -> Spectrum:
        """Return what the flattest blocks hold."""
        members = self.bands[:, None] == np.arange(len(self.band_sizes))
        return _noise_spectrum((self.squares @ members).swapaxes(1, 2), self.band_sizes)


def sample_cosines(pixels: np.ndarray, rng: np.random.Generator) -> Cosines:
    """Transform a sample of an array's blocks. The array may hold NaN."""
    blocks = _whole_blocks(pixels, rng)
    frequencies = _frequencies_of(shape := blocks.shape[1:4])
    bands = np.unique(np.digitize(frequencies, BAND_EDGES), return_inverse=True)[1] - 1
    cosines = fft.dctn(blocks, axes=(1, 2, 3), norm="ortho")
    cosines = cosines.reshape(len(blocks), len(bands), -1)
    unmixing = _colour_components(cosines, bands)
    squares = np.tensordot(unmixing, cosines, (0, 2)) ** 2
    return Cosines(shape, frequencies, bands, linalg.inv(unmixing), squares)
