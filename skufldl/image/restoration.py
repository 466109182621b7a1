"""Remove noise from an image, or fill its holes, by sparse coding of its patches."""

import itertools
from typing import Any

import numpy as np
from scipy.ndimage import laplace
from scipy.special import chdtri

from skufldl._estimator.parameters import check_number
from skufldl.image._noise import Noise, estimate_noise
from skufldl.image._patch_restorer import PatchRestorer
from skufldl.image._scaled_image import ScaledImage

# The settings below were the best on the bundled photographs.
# A patch is done when its error is no more than noise alone gives this often.
_NOISE_QUANTILE = 0.8
_DENOISING = {"n_atoms": 256, "n_updates": 100}
_DENOISING_ALPHA = 3.0  # Times the noise.
_INPAINTING = {"n_atoms": 128, "n_updates": 40}
_INPAINTING_ALPHA = 0.6  # Times the contrast, as are the errors allowed in each pass.
_INPAINTING_ERRORS = 0.3 * 0.85 ** np.arange(8)
# Each pass moves the holes this many times as far as it suggests, to save passes.
_OVERSHOOT = 1.5
# The biharmonic operator's largest eigenvalue is 64, so this step is stable.
_SMOOTHING_STEP, _SMOOTHING_STEPS = 1 / 40, 30


def _fill_smoothly(pixels: np.ndarray) -> None:
    """Replace NaN by a surface of little curvature, from coarse to fine."""
    holes, (height, width, channels) = np.isnan(pixels), pixels.shape
    if not holes.any():
        return
    even = np.pad(pixels, [(0, height % 2), (0, width % 2), (0, 0)], mode="edge")
    cells = even.reshape(len(even) // 2, 2, -1, 2, channels)
    counts = (~np.isnan(cells)).sum(axis=(1, 3), dtype=np.float32)
    coarse = np.nansum(cells, axis=(1, 3)) / np.where(counts, counts, np.nan)
    _fill_smoothly(coarse)
    np.copyto(
        pixels, coarse.repeat(2, axis=0).repeat(2, axis=1)[:height, :width], where=holes
    )
    for channel, missing in zip(
        np.moveaxis(pixels, 2, 0), np.moveaxis(holes, 2, 0), strict=True
    ):
        for _ in range(_SMOOTHING_STEPS):
            channel -= missing * (_SMOOTHING_STEP * laplace(laplace(channel)))


def denoise(
    image: Any,
    sigma: float | None = None,
    *,
    coder: Any = None,
    n_jobs: int | None = None,
    random_state: Any = 0,
) -> np.ndarray:
    """Remove Gaussian noise from an image.

    Each patch takes atoms until what is left of it looks like noise, and the patches
    are averaged (Elad and Aharon 2006). Hot and no-data pixels, far outside the range
    of the others, are left as they are and do not affect their neighbours.

    Parameters
    ----------
    image : array-like of shape (height, width) or (height, width, channels)
        The noisy image, at any scale.
    sigma : float, default=None
        The standard deviation of white noise, in the image's units. None estimates
        the noise, and allows for what JPEG compression has made of it.
    coder : fitted coder, default=None
        Supplies atoms for square patches. None learns them from the image.
    n_jobs : int, default=None
        Number of threads; None takes as many as BLAS may use.
    random_state : int, Generator or RandomState, default=0
        Seeds the learning.

    Returns
    -------
    denoised : ndarray, shaped and scaled as `image` is
        Not clipped; float32 for float32 and 8- or 16-bit images.

    Examples
    --------
    >>> import numpy as np
    >>> from skufldl.datasets import load_photos
    >>> from skufldl.image import denoise
    >>> photo = load_photos()[2][100:200, 200:300]
    >>> noisy = photo + np.random.default_rng(0).normal(0, 0.1, photo.shape)
    >>> float(np.std(denoise(noisy) - photo)) < 0.05
    True
    """
    check_number("sigma", sigma, None)
    # A coder's atoms are made for all the channels.
    scaled = ScaledImage(image, has_holes=False, merge_channels=coder is None)
    restorer = PatchRestorer(scaled, coder, n_jobs)
    rng = np.random.default_rng(random_state)
    if sigma is None:
        noise = estimate_noise(scaled.pixels, rng)
    else:
        noise = Noise(sigma / scaled.scale)
    _fill_smoothly(scaled.pixels)
    if noise.sigma < 1e-6:
        return scaled.original
    patches, n_channels = restorer.sample(rng), scaled.pixels.shape[2]
    restorer.learn(patches, _DENOISING_ALPHA * noise.sigma, rng, **_DENOISING)
    n_noisy = noise.share * (patches.shape[1] - n_channels)
    error = noise.sigma**2 * chdtri(n_noisy, 1 - _NOISE_QUANTILE)
    return scaled.in_original_units(restorer.approximate(error))


def inpaint(
    image: Any, *, coder: Any = None, n_jobs: int | None = None, random_state: Any = 0
) -> np.ndarray:
    """Fill the holes of an image, which NaN marks.

    The holes start as a smooth surface. They then take their values from sparse
    approximations of the patches around them, each pass more exact than the last. A
    hole wider than a patch stays smooth.

    Parameters
    ----------
    image : array-like of shape (height, width) or (height, width, channels)
        The image, at any scale.
    coder : fitted coder, default=None
        Supplies atoms for square patches. None learns them from the image.
    n_jobs : int, default=None
        Number of threads; None takes as many as BLAS may use.
    random_state : int, Generator or RandomState, default=0
        Seeds the learning.

    Returns
    -------
    filled : ndarray, shaped and scaled as `image` is
        Known pixels are unchanged, and the others stay within their range.

    Examples
    --------
    >>> import numpy as np
    >>> from skufldl.datasets import load_photos
    >>> from skufldl.image import inpaint
    >>> photo = load_photos()[2][100:150, 200:250]
    >>> hidden = np.random.default_rng(0).random(photo.shape) < 0.5
    >>> holed = np.where(hidden, np.nan, photo)
    >>> float(np.std(inpaint(holed) - photo)) < 0.04
    True
    """
    scaled = ScaledImage(image, has_holes=True, merge_channels=coder is None)
    restorer = PatchRestorer(scaled, coder, n_jobs)
    rng = np.random.default_rng(random_state)
    holes = np.isnan(scaled.pixels)
    if not holes.any():
        return scaled.original
    _fill_smoothly(scaled.pixels)
    patches = restorer.sample(rng)
    if contrast := float(patches.std()):
        restorer.learn(patches, _INPAINTING_ALPHA * contrast, rng, **_INPAINTING)
        # Each pass takes another quarter of the patches.
        origins = itertools.cycle([(0, 0), (1, 1), (0, 1), (1, 0)])
        for share, origin in zip(_INPAINTING_ERRORS, origins, strict=False):
            rebuilt = restorer.approximate(
                patches.shape[1] * (share * contrast) ** 2, 2, origin
            )
            scaled.pixels[holes] += _OVERSHOOT * (rebuilt - scaled.pixels)[holes]
    filled = scaled.in_original_units(scaled.pixels.clip(0, 1))
    return np.where(np.isnan(scaled.original), filled, scaled.original)
