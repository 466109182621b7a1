"""Denoise an array: sparse codes give a pilot, and groups of patches refine it."""

import math
from typing import NamedTuple

import numpy as np

from skufldl._core.restoration.groups import Grouping, noise_in_groups
from skufldl._core.restoration.noise import Noise
from skufldl._core.restoration.patches import fitting_shape, n_dimensions
from skufldl._core.restoration.scales import coarse_share, halved, take_slow_variations
from skufldl._core.restoration.sparse_patches import sparse_estimate
from skufldl._core.restoration.work import Work


class _Pass(NamedTuple):
    sides: tuple[int, int, int]  # Of a patch in a signal, a picture and a volume.
    group_size: int
    strength: float  # The filter assumes this many times the variance that is left.
    kept: float  # The share of the noise that is left for the next pass to remove.


# The settings were tuned on the bundled photographs and Set12, on an ECG and Donoho and
# Johnstone's signals, and on an MRI and phantoms. First, white noise in one channel.
_PLAIN_PASSES = (
    _Pass((40, 5, 3), 64, 1.05, 0.8),
    _Pass((56, 6, 3), 64, 1.25, 0.75),
    _Pass((40, 5, 3), 48, 1.45, 0.7),
    _Pass((72, 7, 3), 64, 1.75, 0.6),
    _Pass((56, 6, 3), 48, 2.3, 0.5),
    _Pass((96, 8, 3), 48, 3.3, 0.0),
)
_OTHER_PASSES = (
    _Pass((16, 4, 3), 64, 0.8, 0.7),
    _Pass((32, 6, 3), 64, 1.0, 0.65),
    _Pass((16, 4, 3), 64, 1.3, 0.6),
    _Pass((24, 5, 3), 64, 1.6, 0.5),
    _Pass((48, 6, 3), 64, 2.4, 0.0),
)
# Finer grids gain under 0.01 dB.
_STRIDES = 16, 6, 3
# Patches are compared with this share of their noise. On the pilot alone, its errors
# would find their like and be confirmed.
_GUIDE_NOISE = 0.5
# More channels than this are restored as principal components, this many at a time.
_MAX_CHANNELS, _N_TOGETHER = 4, 3
# A component is noise up to this many times the most variance that noise gives.
_ONLY_NOISE = 1.02
# Measured correlated noise is best taken as this many times stronger.
_CORRELATED_MARGIN = 1.12
_PILOT_SHARE = 0.2  # Of the time.


def _is_plain(noise: Noise) -> bool:
    """Tell whether all values have the same noise, so that patches can be mixed."""
    return noise.is_white and len(noise.sigmas) == 1


def _refine(
    noisy: np.ndarray, pilot: np.ndarray, noise: Noise, work: Work
) -> np.ndarray:
    """Remove the noise a part at a time. Each pass is the next one's pilot."""
    is_plain = _is_plain(noise)
    passes = _PLAIN_PASSES if is_plain else _OTHER_PASSES
    stride = _STRIDES[n_dimensions(noisy.shape) - 1]
    rest, left = noisy.copy(), 1.0

    def guide(box: tuple[slice, ...]) -> np.ndarray:
        return pilot[box] + _GUIDE_NOISE * (noisy[box] - pilot[box])

    for turn, (sides, size, strength, kept) in enumerate(passes, 1):
        patch_shape = fitting_shape(noisy.shape, sides)
        grouping = Grouping(patch_shape, stride, size, is_plain, turn)
        assumed = Noise(strength * left**2 * noise.covariance)
        found = noise_in_groups(
            rest, pilot, guide, assumed, grouping, work.part(1 / len(passes))
        )
        np.subtract(rest, found, out=pilot)
        rest -= np.multiply(found, 1 - kept, out=found)
        left *= kept
        del found  # Before the next is made.
    return pilot


def _denoise_at_one_scale(
    pixels: np.ndarray,
    noise: Noise,
    atoms: np.ndarray | None,
    rng: np.random.Generator,
    work: Work,
) -> np.ndarray:
    pilot = sparse_estimate(pixels, noise, atoms, rng, work.part(_PILOT_SHARE))
    return _refine(pixels, pilot, noise, work.part(1 - _PILOT_SHARE))


def _denoise_together(
    pixels: np.ndarray,
    noise: Noise,
    atoms: np.ndarray | None,
    rng: np.random.Generator,
    work: Work,
) -> np.ndarray:
    """Denoise all channels at once, taking slow variations from a halved array.

    Patches are too small to see slow noise. That matters where noise is correlated, and
    beside the faint detail of colour.
    """
    share = 0 if _is_plain(noise) else coarse_share(pixels.shape)
    restored = _denoise_at_one_scale(pixels, noise, atoms, rng, work.part(1 - share))
    if share:
        coarse = halved(pixels), noise.halved(pixels.shape)
        take_slow_variations(
            restored, _denoise_at_one_scale(*coarse, atoms, rng, work.part(share))
        )
    return restored


def _denoise_components(
    pixels: np.ndarray, noise: Noise, rng: np.random.Generator, work: Work
) -> np.ndarray:
    """Denoise the principal components that stand above the noise; drop the others."""
    rows = pixels.reshape(-1, n_channels := pixels.shape[3])
    variances, axes = np.linalg.eigh(np.cov(rows, rowvar=False))
    axes, mean = axes[:, ::-1].astype(np.float32), rows.mean(axis=0, dtype=np.float64)
    # Marchenko and Pastur's edge.
    edge = (1 + math.sqrt(n_channels / len(rows))) ** 2 * noise.mixed(axes).sigmas ** 2
    axes = axes[:, variances[::-1] > _ONLY_NOISE * edge]
    rows = rows - mean.astype(np.float32)
    restored = np.broadcast_to(mean, pixels.shape).astype(np.float32)
    for first in range(0, axes.shape[1], _N_TOGETHER):
        some = axes[:, first : first + _N_TOGETHER]
        components = (rows @ some).reshape(*pixels.shape[:3], -1)
        part = work.part(some.shape[1] / axes.shape[1])
        restored += (
            _denoise_together(components, noise.mixed(some), None, rng, part) @ some.T
        )
    return restored


def remove_noise(
    pixels: np.ndarray,
    noise: Noise,
    atoms: np.ndarray | None,
    rng: np.random.Generator,
    work: Work,
) -> np.ndarray:
    """Return a denoised array. `pixels` are overwritten."""
    # In these units, a channel counts in comparisons by how far it can be trusted.
    units = noise.sigmas.astype(np.float32)
    pixels /= units
    noise = noise.mixed(np.diag((1 if noise.is_white else _CORRELATED_MARGIN) / units))
    if atoms is None and len(units) > _MAX_CHANNELS:
        restored = _denoise_components(pixels, noise, rng, work)
    else:
        atoms = None if atoms is None else atoms / units
        restored = _denoise_together(pixels, noise, atoms, rng, work)
    return np.multiply(restored, units, out=restored)
