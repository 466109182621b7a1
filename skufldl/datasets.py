"""Load the bundled photographs, or your own pictures."""

import os
from collections.abc import Iterable, Iterator
from importlib.resources import files
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

__all__ = ["load_images", "load_photos"]

# ITU-R BT.601, as in JPEG and Pillow.
_LUMA = np.array([0.299, 0.587, 0.114])


def _finish(pixels: np.ndarray, color: bool) -> np.ndarray:
    """Scale unsigned integers to [0, 1], and give the image one channel or three."""
    if pixels.dtype.kind == "u":
        pixels = pixels / np.iinfo(pixels.dtype).max
    if color and pixels.ndim == 2:
        pixels = np.stack([pixels] * 3, axis=2)
    elif not color and pixels.ndim == 3:
        pixels = pixels @ _LUMA
    return pixels.astype(np.float32)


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


def _read_picture(path: Path) -> np.ndarray:
    with Image.open(path) as stored:
        picture = ImageOps.exif_transpose(stored)
        # Pillow clips these to 8 bits when it converts them.
        if picture.mode == "F" or picture.mode.startswith("I;16"):
            return np.asarray(picture)
        if picture.mode == "I":
            pixels = np.asarray(picture)
            if pixels.min() < 0 or pixels.max() > 65535:
                raise ValueError(
                    "its integers exceed 16 bits, so their range is unknown"
                )
            return pixels.astype(np.uint16)
        if picture.has_transparency_data:
            paper = Image.new("RGBA", picture.size, "white")
            picture = Image.alpha_composite(paper, picture.convert("RGBA"))
        return np.asarray(picture.convert("RGB"))


def _list_files(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
        return
    suffixes = {
        s for s, kind in Image.registered_extensions().items() if kind in Image.OPEN
    }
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
    """Read picture files, upright and with transparency laid over white.

    Parameters
    ----------
    paths : path or iterable of paths
        Files that Pillow reads, or folders. A folder gives the pictures in and below
        it in the order of their names, without hidden files.
    color : bool, default=False
        Whether to give three channels or grey.

    Returns
    -------
    images : list of float32 arrays
        8- and 16-bit pictures are scaled to [0, 1].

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
            images.append(_finish(_read_picture(file), color))
        except FileNotFoundError:
            raise
        except (
            OSError,
            ValueError,
            SyntaxError,
            Image.DecompressionBombError,
        ) as error:
            raise ValueError(f"Cannot read {file}: {error}") from error
    return images
