"""Load the bundled photographs, or your own pictures."""

import os
from collections.abc import Iterable, Iterator
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.format import open_memmap
from numpy.lib.npyio import NpzFile
from PIL import Image, ImageOps, ImageSequence

from skufldl._core.memory import check_fits_in_memory

__all__ = ["load_images", "load_photos"]

# Pillow knows more, but some of those run other programs or are not pictures.
_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "GIF", "WEBP", "PPM")
# ITU-R BT.601, as in JPEG and Pillow.
_LUMA = np.array([0.299, 0.587, 0.114])


def _finish(pixels: np.ndarray, color: bool) -> np.ndarray:
    """Scale 8- and 16-bit pixels to [0, 1], and give one channel or three."""
    check_fits_in_memory((*pixels.shape[:2], 4), np.float64, "crop or shrink it")
    if pixels.dtype.kind == "u" and pixels.itemsize <= 2:
        pixels = pixels / np.iinfo(pixels.dtype).max
    if pixels.shape[2:] == (4,):
        opacity = pixels[..., 3:]
        if not 0 <= opacity.min() <= opacity.max() <= 1:
            raise ValueError("its fourth channel is not an opacity between 0 and 1")
        pixels = opacity * pixels[..., :3] + (1 - opacity)
    pixels = pixels[..., 0] if pixels.shape[2:] == (1,) else pixels
    if color and pixels.ndim == 2:
        pixels = np.stack([pixels] * 3, axis=2)
    elif not color and pixels.ndim == 3:
        pixels = pixels @ _LUMA
    return np.array(pixels, np.float32, order="C")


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
        return [_finish(pixels, color) for pixels in photos.values()]


def _pixels_of(picture: Image.Image) -> np.ndarray:
    if picture.width * picture.height > (Image.MAX_IMAGE_PIXELS or np.inf):
        raise ValueError(
            f"{picture.width} x {picture.height} exceeds PIL.Image.MAX_IMAGE_PIXELS"
        )
    picture = ImageOps.exif_transpose(picture)
    # Pillow clips these to 8 bits when it converts them.
    if picture.mode == "F" or picture.mode.startswith("I;16"):
        return np.asarray(picture)
    if picture.mode == "I":
        pixels = np.asarray(picture)
        if pixels.min() < 0 or pixels.max() > 65535:
            raise ValueError("its integers exceed 16 bits, so their range is unknown")
        return pixels.astype(np.uint16)
    return np.asarray(
        picture.convert("RGBA" if picture.has_transparency_data else "RGB")
    )


def _images_in(arrays: Iterable[Any], stack_axis: int) -> Iterator[np.ndarray]:
    """Yield the images of each array, passing over labels, scalars and text."""
    numeric = [
        a
        for a in arrays
        if isinstance(a, np.ndarray) and a.ndim > 1 and a.dtype.kind in "biuf"
    ]
    colour = [(1,), (3,), (4,)] if stack_axis == 0 else [(3,)]
    stack_sizes = {
        a.shape[stack_axis] for a in numeric if a.shape[2:] not in [(), *colour]
    }
    for array in numeric:
        if array.ndim == 2:
            # MATLAB's vectors are thin matrices; one-hot labels are as long as a stack.
            if min(array.shape) > 1 and array.shape[stack_axis] not in stack_sizes:
                yield array
        elif array.shape[2:] in colour:
            yield array
        else:
            stack = np.moveaxis(array, stack_axis, 0)
            if stack.shape[3:] not in [(), (1,), (3,), (4,)]:
                raise ValueError(
                    f"an array of shape {array.shape} is no stack of images"
                )
            yield from stack


def _read_file(path: Path) -> Iterator[np.ndarray]:
    suffix = path.suffix.lower()
    if suffix == ".npy":
        yield from _images_in([open_memmap(path, mode="r")], 0)
    elif suffix == ".npz":
        with path.open("rb") as file, NpzFile(file, allow_pickle=False) as archive:
            yield from _images_in(archive.values(), 0)
    elif suffix == ".mat":
        from scipy.io import loadmat

        with path.open("rb") as file:
            yield from _images_in(loadmat(file).values(), -1)
    else:
        with Image.open(path, formats=list(_FORMATS)) as picture:
            pages = (
                ImageSequence.Iterator(picture)
                if picture.format == "TIFF"
                else [picture]
            )
            yield from map(_pixels_of, pages)


def _list_files(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
        return
    suffixes = {
        s for s, kind in Image.registered_extensions().items() if kind in _FORMATS
    }
    suffixes |= {".npy", ".npz", ".mat"}
    found = [
        file
        for file in sorted(path.rglob("*"))
        if file.suffix.lower() in suffixes
        and file.is_file()
        and not any(part.startswith(".") for part in file.relative_to(path).parts)
    ]
    if not found:
        raise ValueError(f"The folder {path} holds no pictures.")
    yield from found


def load_images(
    paths: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    color: bool = False,
) -> list[np.ndarray]:
    """Read images from files, upright and with transparency laid over white.

    Parameters
    ----------
    paths : path or iterable of paths
        Pictures (PNG, JPEG, TIFF, BMP, GIF, WebP, PPM), arrays (``.npy``, ``.npz``,
        ``.mat``) or folders. A folder gives such files in and below it, in the order
        of their names, without hidden ones. An array is one image or a stack, which
        in a ``.mat`` file lies along the last axis. Nothing is unpickled.
    color : bool, default=False
        Whether to give three channels or grey.

    Returns
    -------
    images : list of float32 arrays
        Unsigned 8- and 16-bit pixels are scaled to [0, 1]; others keep their values.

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
    given = [paths] if isinstance(paths, str | os.PathLike) else paths
    images = []
    for file in (file for path in given for file in _list_files(Path(path))):
        try:
            found = [_finish(pixels, color) for pixels in _read_file(file)]
        except FileNotFoundError:
            raise
        except Exception as error:  # Decoders fail in many ways; all need the name.
            raise ValueError(f"Cannot read {file}: {error}") from error
        if not found:
            raise ValueError(f"{file} holds no array of two or more dimensions.")
        images += found
    return images
