"""Load the bundled photographs and ECG, or your own pictures."""

import os
from collections.abc import Iterable
from importlib.resources import files

import numpy as np

from skufldl._core.memory import check_fits_in_memory
from skufldl.datasets._files import count_pixels, list_files, read_file
from skufldl.datasets._pixels import finish

__all__ = ["load_ecg", "load_images", "load_photos"]


def load_ecg() -> np.ndarray:
    """Return two minutes of a two-lead electrocardiogram, with 148 beats.

    It is the start of record 100 of the MIT-BIH Arrhythmia Database (Moody and Mark
    2001), from PhysioNet, under ODC-By. See ``skufldl/data/CREDITS.md``.

    Returns
    -------
    signal : float32 array of shape (2, 43200)
        The leads MLII and V5 in millivolts, at 360 samples a second.

    Examples
    --------
    >>> from skufldl.datasets import load_ecg
    >>> load_ecg().shape
    (2, 43200)
    """
    with (files("skufldl") / "data/ecg.npz").open("rb") as file, np.load(file) as ecg:
        return ecg["microvolts"] / np.float32(1000)


def load_photos(color: bool = False) -> list[np.ndarray]:
    """Return eight photographs of about 512 x 512 pixels.

    They are in the public domain or under CC0, and come from scikit-image. The file
    ``skufldl/data/CREDITS.md`` names their makers.

    Parameters
    ----------
    color : bool, default=False
        Whether to give three channels. Four of the photographs are grey even so.

    Returns
    -------
    images : list of float32 arrays
        With values in [0, 1].

    Examples
    --------
    >>> from skufldl.datasets import load_photos
    >>> load_photos()[0].shape, load_photos(color=True)[0].shape
    ((512, 512), (512, 512, 3))
    """
    with (
        (files("skufldl") / "data/photos.npz").open("rb") as file,
        np.load(file) as photos,
    ):
        return [finish(pixels, color) for pixels in photos.values()]


def load_images(
    paths: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    color: bool = False,
) -> list[np.ndarray]:
    """Read images from files, upright and with transparency laid over white.

    Parameters
    ----------
    paths : path or iterable of paths
        Pictures (PNG, JPEG, JPEG 2000, TIFF, AVIF, BMP, GIF, WebP, PPM, TGA), arrays
        (``.npy``, ``.npz``, ``.mat``) or folders. A folder gives such files in and
        below it, through links and in the order of their names, without hidden ones;
        it warns of pictures in other formats. Every page or frame is an image. An
        array is one image or a stack, which in a ``.mat`` file lies along the last
        axis. Nothing is unpickled.
    color : bool, default=False
        Whether to give three channels or grey.

    Returns
    -------
    images : list of float32 arrays
        Unsigned pixels of up to 16 bits are scaled to [0, 1]; others keep their values.

    Examples
    --------
    >>> import tempfile
    >>> from PIL import Image
    >>> from skufldl.datasets import load_images
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     Image.new("RGB", (3, 2), "white").save(f"{folder}/blank.png")
    ...     load_images(folder)
    [array([[1., 1., 1.],
           [1., 1., 1.]], dtype=float32)]
    """
    found = list_files(paths)
    shape = count_pixels(found), 3 if color else 1
    check_fits_in_memory(shape, np.float32, "load fewer pictures at a time")
    return [image for path in found for image in read_file(path, color)]
