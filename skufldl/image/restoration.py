"""Remove noise from a picture, volume or signal, or fill its holes."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from tqdm.auto import tqdm

from skufldl._core.data.threads import start_workers
from skufldl._core.restoration.inpainting import fill_holes
from skufldl._core.restoration.patches import n_dimensions
from skufldl._core.restoration.work import Work
from skufldl._estimator.models import atoms_of
from skufldl._estimator.parameters import check_n_jobs, check_option, check_weights
from skufldl.image._gaussian import denoised, noise_in
from skufldl.image._poisson import denoised_counts
from skufldl.image._scaled_image import ScaledImage
from skufldl.image._volume import Volume


class NoiseEstimate(NamedTuple):
    """What `estimate_noise` found."""

    sigma: Any
    neighbour_correlation: np.ndarray
    channel_correlation: np.ndarray


@contextmanager
def _start_work(n_jobs: int | None, verbose: bool) -> Iterator[Work]:
    check_n_jobs(n_jobs)
    layout = "{l_bar}{bar}| {elapsed}<{remaining}"
    with (
        start_workers(n_jobs) as workers,
        tqdm(total=1, bar_format=layout, disable=not verbose) as bar,
    ):
        yield Work(workers, lambda share: bar.update(min(share, 1 - bar.n)))
        bar.update(1 - bar.n)


def _atoms_for(volume: Volume, coder: Any) -> np.ndarray | None:
    """Return a coder's atoms, shaped (n, depth, height, width, channels)."""
    if coder is None:
        return None
    atoms, (*sides, n_channels) = atoms_of(coder), volume.values.shape
    n_axes = n_dimensions(volume.values.shape)
    side = max(2, round((atoms.shape[1] / n_channels) ** (1 / n_axes)))
    shape = (1, 1, *n_axes * [side])[-3:]
    if side**n_axes * n_channels != atoms.shape[1] or np.greater(shape, sides).any():
        raise ValueError(
            f"The coder's atoms have {atoms.shape[1]} values, which make no square "
            f"patch of an image of shape {volume.shape}."
        )
    return atoms.reshape(-1, *shape, n_channels)


def _sigmas_for(volume: Volume, sigma: Any) -> np.ndarray | None:
    check_weights("sigma", sigma, None, each="channel")
    n_channels = volume.values.shape[3]
    if np.size(sigma) not in (1, n_channels):
        raise ValueError(
            f"sigma has {np.size(sigma)} values, but the image has {n_channels} "
            "channel(s); give one number, or one for each channel."
        )
    return (
        None if sigma is None else np.broadcast_to(np.asarray(sigma, float), n_channels)
    )


def estimate_noise(image: Any, *, channel_axis: Any = "auto") -> NoiseEstimate:
    """Measure the noise that `denoise` assumes at its default settings.

    It is measured in the flattest parts of the image, leaving out blank borders and
    clipped areas. Where the noise varies, the result is a typical level.

    Parameters
    ----------
    image : array-like
        A picture, volume or signal, at any scale.
    channel_axis : int, None or "auto", default="auto"
        As in `denoise`.

    Returns
    -------
    noise : named tuple
        sigma : float, or ndarray of shape (n_channels,) if there is a channel axis
            The standard deviation, in the image's units. It is 0 for a channel that
            `denoise` leaves alone.
        neighbour_correlation : ndarray of shape (n_spatial_axes,)
            Between neighbouring pixels, along each axis. White noise has none.
        channel_correlation : ndarray of shape (n_channels, n_channels)
            Between the channels of one pixel.

    Examples
    --------
    >>> import numpy as np
    >>> from skufldl.datasets import load_photos
    >>> from skufldl.image import estimate_noise
    >>> photo = load_photos(color=True)[0]
    >>> noise = np.random.default_rng(0).normal(0, [0.1, 0.05, 0.2], photo.shape)
    >>> estimate_noise(photo + noise).sigma.round(2)
    array([0.1 , 0.05, 0.2 ])
    """
    volume = Volume(image, channel_axis, allow_nan=False)
    noise = noise_in(
        scaled := ScaledImage(volume.values), None, np.random.default_rng(0)
    )
    neighbours, is_long = np.zeros(len(volume.space)), np.greater(volume.space, 1)
    neighbours[is_long] = noise.neighbour_correlations[-is_long.sum() :]
    noise = noise.mixed(scaled.mixing)
    sigmas = np.where(noise.sigmas, noise.sigmas, 1)
    return NoiseEstimate(
        float(noise.sigmas[0]) if volume.channel_axis is None else noise.sigmas,
        neighbours,
        noise.covariance[0, 0, 0] / sigmas / sigmas[:, None],
    )


def denoise(
    image: Any,
    sigma: Any = None,
    *,
    noise: str = "gaussian",
    channel_axis: Any = "auto",
    coder: Any = None,
    n_jobs: int | None = None,
    verbose: bool = False,
    random_state: Any = 0,
) -> np.ndarray:
    """Remove the noise from a picture, a volume or a signal.

    Sparse codes of the patches give a first estimate. Groups of patches that are alike
    in it are then filtered together. An alpha channel is left as it is. So are hot and
    no-data pixels, far outside the range of the others.

    Parameters
    ----------
    image : array-like
        One, two or three axes of space or time, and perhaps one of channels. Any scale.
    sigma : float or array-like of shape (n_channels,), default=None
        The standard deviation of white noise, in the image's units. None finds the
        noise as `estimate_noise` does; it may then be correlated. With
        ``noise="poisson"``, this is the camera's read noise, and None means none.
    noise : {"gaussian", "poisson"}, default="gaussian"
        "poisson" is for photon counts, or any multiple of them, with no offset.
    channel_axis : int, None or "auto", default="auto"
        The axis of the channels. None says that there are none, so that a 3-D array is
        a volume. "auto" takes the last of three axes, if it has up to 4 values.
    coder : fitted coder, default=None
        Supplies the first estimate's atoms, for square patches with channels last.
        None learns them from the image.
    n_jobs : int, default=None
        Number of threads; None takes as many as BLAS may use.
    verbose : bool, default=False
        Whether to show a progress bar.
    random_state : int, Generator or RandomState, default=0
        Seeds the sampling of patches.

    Returns
    -------
    denoised : ndarray, shaped and scaled as `image` is
        Of float32 for float32 and 8- or 16-bit images. For an integer image it stays
        within the range of that type; round it before you cast it back.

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
    check_option("noise", noise, "gaussian", "poisson")
    volume = Volume(image, channel_axis, allow_nan=False)
    sigmas, atoms = _sigmas_for(volume, sigma), _atoms_for(volume, coder)
    restore = denoised if noise == "gaussian" else denoised_counts
    rng = np.random.default_rng(random_state)
    with _start_work(n_jobs, verbose) as work:
        return volume.as_given(restore(volume.values, sigmas, atoms, rng, work))


def inpaint(
    image: Any,
    mask: Any = None,
    *,
    channel_axis: Any = "auto",
    coder: Any = None,
    n_jobs: int | None = None,
    verbose: bool = False,
    random_state: Any = 0,
) -> np.ndarray:
    """Fill the holes of a picture, a volume or a signal.

    The holes start as a smooth surface. They then take their values from groups of
    similar patches, each pass more exact than the last. The middle of a hole much wider
    than a patch stays smooth.

    Parameters
    ----------
    image : array-like
        As in `denoise`. NaN and masked values are holes.
    mask : array-like, default=None
        True at further holes. It has the image's shape, with or without the channels.
    channel_axis : int, None or "auto", default="auto"
        As in `denoise`.
    coder : fitted coder, default=None
        Supplies atoms for square patches, whose codes improve on the smooth start.
    n_jobs : int, default=None
        Number of threads; None takes as many as BLAS may use.
    verbose : bool, default=False
        Whether to show a progress bar.
    random_state : int, Generator or RandomState, default=0
        Seeds the sampling of patches.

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
    >>> float(np.std(inpaint(photo, hidden) - photo)) < 0.04
    True
    """
    volume = Volume(image, channel_axis, allow_nan=True)
    if mask is not None:
        volume.hide(mask)
    values, atoms = volume.values, _atoms_for(volume, coder)
    if (holes := np.isnan(values)).all(axis=(0, 1, 2)).any():
        raise ValueError(
            "A whole channel of the image is NaN or masked; there is nothing to go on."
        )
    scaled, rng = ScaledImage(values, holes=True), np.random.default_rng(random_state)
    with _start_work(n_jobs, verbose) as work:
        fill_holes(scaled.pixels, scaled.atoms_in_units(atoms), rng, work)
    np.copyto(values, scaled.in_original_units(scaled.pixels.clip(0, 1)), where=holes)
    return volume.as_given(values)
