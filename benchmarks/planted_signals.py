"""Signals made of known waveforms, and how well atoms match those."""

import numpy as np
from scipy import ndimage, signal


def planted(
    rng,
    n_atoms=3,
    n_channels=1,
    length=64,
    shape=(1, 60_000),
    rank_one=False,
    smoothing=2,
):
    """Return signals at a signal-to-noise ratio of 0 dB, and their atoms.

    Events come every two atom lengths on average, with amplitudes from 0.5 to 1.5.
    """
    waves = rng.standard_normal((n_atoms, 1 if rank_one else n_channels, length))
    atoms = ndimage.gaussian_filter1d(waves, smoothing) * np.hanning(length)
    atoms = atoms * rng.standard_normal((n_atoms, n_channels, 1)) if rank_one else atoms
    atoms /= np.linalg.norm(atoms, axis=(1, 2), keepdims=True)
    size = shape[0], n_atoms, 1, shape[1] - length + 1
    codes = rng.uniform(0.5, 1.5, size) * (
        rng.random(size) < 1 / (2 * length * n_atoms)
    )
    clean = signal.oaconvolve(codes, atoms[None], axes=3).sum(axis=1)
    return clean + clean.std() * rng.standard_normal(clean.shape), atoms


def matches(truth, atoms):
    """Return each true atom's best correlation with an atom, at any shift."""
    overlaps = signal.fftconvolve(truth[:, None], atoms[None, ..., ::-1], axes=3)
    return overlaps.sum(axis=2).max(axis=(1, 2))
