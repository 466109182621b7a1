"""Remove Gaussian noise from an array with four axes, in any units."""

import numpy as np

from skufldl._core.restoration.denoising import remove_noise
from skufldl._core.restoration.noise import Noise
from skufldl._core.restoration.noise_estimation import measure_noise
from skufldl._core.restoration.smooth_fill import fill_smoothly
from skufldl._core.restoration.work import Work
from skufldl.image._scaled_image import ScaledImage

# Under this share of a channel's range, noise is float32's own rounding.
_NO_NOISE = 1e-6
# Noise of more than this many times the range changes no result, but may overflow.
_ALL_NOISE = 1e3


def noise_in(
    scaled: ScaledImage, sigmas: np.ndarray | None, rng: np.random.Generator
) -> Noise:
    """Return the noise of the scaled pixels, and leave out the channels with none."""
    if sigmas is not None:
        shares = sigmas[scaled.channels] / scaled.scales[scaled.channels]
        noise = Noise.white(np.diag(np.minimum(shares, _ALL_NOISE) ** 2))
    elif scaled.channels.size:
        noise = measure_noise(scaled.pixels, rng)
    else:
        noise = Noise.white(np.eye(0))
    scaled.keep(is_noisy := noise.sigmas > _NO_NOISE)
    return noise.mixed(np.eye(len(is_noisy))[:, is_noisy])


def denoised(
    values: np.ndarray,
    sigmas: np.ndarray | None,
    atoms: np.ndarray | None,
    rng: np.random.Generator,
    work: Work,
) -> np.ndarray:
    """Remove white noise of the given deviations, or whatever noise is found."""
    noise = noise_in(scaled := ScaledImage(values), sigmas, rng)
    if not scaled.channels.size:
        return values
    fill_smoothly(scaled.pixels)
    atoms = scaled.atoms_in_units(atoms)
    return scaled.in_original_units(
        remove_noise(scaled.pixels, noise, atoms, rng, work)
    )
