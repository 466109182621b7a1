"""Approximate a noisy array by sparse codes of its patches (Elad and Aharon 2006)."""

import math

import numpy as np
from scipy import fft
from scipy.special import chdtri

from skufldl._core.coding.learning import Strategy, atoms_from_rows, learn_dictionary
from skufldl._core.coding.penalties import L0, L1
from skufldl._core.data.open import open_rows
from skufldl._core.data.threads import ONE_THREAD
from skufldl._core.kernels.sparse_products import times
from skufldl._core.objective import FitOptions
from skufldl._core.restoration.noise import Noise
from skufldl._core.restoration.patches import (
    Shape,
    Tile,
    average,
    fitting_shape,
    patches_at,
    runs_of,
    sample_patches,
    tiles_of,
)
from skufldl._core.restoration.work import Work

# The settings were tuned on the bundled photographs and Set12.
# A patch's side in a signal, a picture and a volume, with one channel and with more.
_SIDES, _COLOUR_SIDES = (64, 8, 4), (24, 6, 3)
_N_ATOMS, _N_UPDATES, _BATCH_SIZE = 256, 60, 1024
_ALPHA = 2.2  # Times the noise.
_STRIDE = 2
# A patch is done when its error is no more than noise alone gives this often.
_NOISE_QUANTILE, _COLOUR_NOISE_QUANTILE = 0.85, 0.7
# Atoms learned from fewer patches hold so much of their noise that cosines do better.
_MIN_PATCHES = 5000
# Whitening stops at this share of the mean variance, or faint detail takes many atoms.
_NOISE_FLOOR = 0.5


def _cosine_atoms(shape: Shape) -> np.ndarray:
    """Return the basis of the discrete cosine transform, one flat patch in each row."""
    size = math.prod(shape)
    spikes = np.eye(size, dtype=np.float32).reshape(size, *shape)
    return fft.idctn(spikes, axes=(1, 2, 3, 4), norm="ortho").reshape(size, size)


class _Whitening:
    """Removes each channel's mean from flat patches, and evens out their noise."""

    def __init__(self, noise: Noise, patch_shape: Shape) -> None:
        n_pixels, n_channels = math.prod(patch_shape), len(noise.sigmas)
        averaging = np.tile(np.eye(n_channels) / n_pixels, (n_pixels, n_pixels))
        centring = np.eye(len(averaging)) - averaging
        covariance = centring @ noise.in_patch(patch_shape) @ centring
        variances, axes = np.linalg.eigh(covariance)
        scales = np.sqrt(np.maximum(variances, _NOISE_FLOOR * variances.mean()))
        self.averaging = averaging.astype(np.float32)
        self.matrix = (centring @ (axes / scales) @ axes.T).astype(np.float32)
        self.inverse = ((axes * scales) @ axes.T).astype(np.float32)
        # Satterthwaite's chi-squared for the energy of whitened noise.
        left = variances / scales**2
        scale = np.sum(left**2) / left.sum()
        quantile = _NOISE_QUANTILE if n_channels == 1 else _COLOUR_NOISE_QUANTILE
        self.noise_energy = scale * chdtri(left.sum() / scale, 1 - quantile)


def _learn_atoms(
    pixels: np.ndarray,
    patch_shape: Shape,
    whitening: _Whitening,
    rng: np.random.Generator,
    n_threads: int,
) -> np.ndarray:
    """Learn from the whitened patches that are not blank, unless those are few."""
    n_channels = pixels.shape[3]
    patches = sample_patches(pixels, patch_shape, _N_UPDATES * _BATCH_SIZE, rng)
    patches = patches.reshape(len(patches), -1)
    patches = patches[(patches[:, n_channels:] != patches[:, :-n_channels]).any(axis=1)]
    if len(patches) < _MIN_PATCHES:
        return _cosine_atoms((*patch_shape, n_channels))
    with open_rows(patches @ whitening.matrix, n_threads) as rows:
        start, options = (
            atoms_from_rows(rows, _N_ATOMS, rng),
            FitOptions(_N_UPDATES, 0, rng),
        )
        return learn_dictionary(
            rows, start, Strategy(L1(_ALPHA)), _BATCH_SIZE, options
        )[0]


def sparse_estimate(
    pixels: np.ndarray,
    noise: Noise,
    atoms: np.ndarray | None,
    rng: np.random.Generator,
    work: Work,
) -> np.ndarray:
    """Give each patch atoms until the rest looks like noise, and average the patches.

    `atoms` are shaped (n, *patch_shape, channels). None learns them.
    """
    n_channels = pixels.shape[3]
    sides = _SIDES if n_channels == 1 else _COLOUR_SIDES
    patch_shape = (
        fitting_shape(pixels.shape, sides) if atoms is None else atoms.shape[1:4]
    )
    whitening = _Whitening(noise, patch_shape)
    if atoms is None:
        atoms = _learn_atoms(
            pixels, patch_shape, whitening, rng, work.workers.n_threads
        )
    else:
        atoms = atoms.reshape(len(atoms), -1) @ whitening.matrix
    # The other rule gains under 0.05 dB here, and takes a tenth longer.
    penalty = L0(
        atoms.shape[1], max_error=whitening.noise_energy, pursuit="correlation"
    )
    solver, coloured = (
        penalty.solver(atoms, ONE_THREAD, tol=0),
        atoms @ whitening.inverse,
    )

    def sums_of(tile: Tile) -> np.ndarray:
        patches = patches_at(pixels[tile.box], patch_shape, tile.corners)
        patches = patches.reshape(len(patches), -1)
        codes = solver(patches @ whitening.matrix)
        rebuilt = times(codes, coloured) + patches @ whitening.averaging
        # Each atom lets a share of the noise through.
        weights = 1 / (n_channels + np.diff(codes.indptr))
        return tile.sums_of(rebuilt, weights, runs_of(tile.shape, patch_shape))

    return average(
        pixels.shape, tiles_of(pixels.shape, patch_shape, _STRIDE), sums_of, work
    )
