"""Flatten the spectrum of photographs, as Olshausen and Field (1997) did."""

from typing import Any

import numpy as np
from scipy import fft

from skufldl.image._sets import read_images

# In cycles a pixel. Above it, photographs hold mostly noise and aliasing.
_CUTOFF = 0.4
# The variance of the UFLDL exercises' images, which their settings assume.
_VARIANCE = 0.1


def _whiten(image: np.ndarray) -> np.ndarray:
    height, width = image.shape
    f = np.hypot(fft.fftfreq(height)[:, None], fft.rfftfreq(width))
    # Measured from its own minimum, a flat image is exactly zero.
    spectrum = fft.rfft2(image - image.min()) * f * np.exp(-((f / _CUTOFF) ** 4))
    white = fft.irfft2(spectrum, image.shape)
    return white * (np.sqrt(_VARIANCE) / (white.std() or 1.0))


def whiten_images(images: Any) -> Any:
    """Filter each grey image by ``f * exp(-(f / 0.4)**4)`` and scale to variance 0.1.

    ``f`` is in cycles a pixel. Photographs have most of their variance at low
    frequencies; without this step, learned filters are blobs and not edges.

    Parameters
    ----------
    images : list of 2-D arrays, or array of shape (n, height, width)
        Grey images. One image is ``[image]``.

    Returns
    -------
    whitened : list or ndarray
        As given, with zero mean. An image of one colour gives zeros.

    Examples
    --------
    >>> from skufldl.datasets import load_photos
    >>> from skufldl.image import whiten_images
    >>> round(float(whiten_images(load_photos())[0].var()), 3)
    0.1
    """
    checked = read_images(images)
    whitened: list[np.ndarray] = []
    dtype = checked.dtype
    for image in (image for stack in checked.stacks for image in stack):
        if image.shape[2:] not in ((), (1,)):
            raise ValueError(
                f"Image {len(whitened)} has shape {image.shape}, but whiten_images "
                "takes grey images; convert it, or load it with color=False."
            )
        white = _whiten(image.reshape(image.shape[:2]).astype(np.float64))
        whitened.append(white.reshape(image.shape).astype(dtype))
    return whitened if checked.container == "list" else np.stack(whitened)
