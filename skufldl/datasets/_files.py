"""Find the picture files among paths, and hand each to its reader."""

import mimetypes
import os
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from skufldl._core.memory import check_fits_in_memory
from skufldl.datasets import _arrays, _pictures
from skufldl.datasets._pixels import finish

_TIFF_SUFFIXES = {".tif", ".tiff", ".btf", ".tf8", ".lsm", ".stk", ".svs"}
# Pictures that neither Pillow nor every machine's table of media types knows.
_UNREAD_SUFFIXES = {
    ".arw", ".cr2", ".cr3", ".czi", ".dcm", ".dng", ".exr", ".hdr", ".heic", ".heif",
    ".jxl", ".lif", ".mrc", ".nd2", ".nef", ".nii", ".nrrd", ".orf", ".raf", ".rw2",
}  # fmt: skip


def _walk(folder: Path, visited: set[Path]) -> Iterator[Path]:
    """Yield the files that are not hidden, through links, from each folder once."""
    visited.add(folder.resolve())
    for path in sorted(folder.iterdir()):
        if path.name.startswith("."):
            continue
        if path.is_file() or not path.exists():  # A broken link is to be named.
            yield path
        elif path.is_dir() and path.resolve() not in visited:
            yield from _walk(path, visited)


def _looks_like_a_picture(path: Path) -> bool:
    suffix, (media_type, _) = path.suffix.lower(), mimetypes.guess_type(path.name)
    is_known = suffix in _UNREAD_SUFFIXES or suffix in Image.registered_extensions()
    return is_known or (media_type or "").startswith("image/")


def _pictures_in(folder: Path) -> list[Path]:
    readable = _pictures.suffixes() | _TIFF_SUFFIXES | _arrays.SUFFIXES
    found, unread = [], []
    for path in _walk(folder, set()):
        if path.suffix.lower() in readable:
            found.append(path)
        elif _looks_like_a_picture(path):
            unread.append(path)
    if unread:
        kinds = ", ".join(sorted({path.suffix for path in unread}))
        warnings.warn(
            f"Skipped {len(unread)} file(s) in formats that are not read ({kinds}), "
            f"such as {unread[0]}; convert them to PNG or TIFF.",
            stacklevel=4,
        )
    if not found:
        raise ValueError(f"The folder {folder} holds no pictures that can be read.")
    return found


def list_files(paths: Any) -> list[Path]:
    """Return the files among one path or several, and the pictures in the folders."""
    files = []
    for path in map(Path, [paths] if isinstance(paths, str | os.PathLike) else paths):
        files += _pictures_in(path) if path.is_dir() else [path]
    return files


def _reader_of(path: Path) -> Any:
    if path.suffix.lower() in _arrays.SUFFIXES:
        return _arrays
    with path.open("rb") as file:
        if file.read(2) not in (b"II", b"MM"):  # TIFF's two byte orders.
            return _pictures
    from skufldl.datasets import _tiff  # Its import is slow.

    return _tiff


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Put the file's name in any error. Decoders fail in many ways."""
    try:
        yield
    except FileNotFoundError:
        raise
    except Exception as error:
        raise ValueError(f"Cannot read {path}: {error}") from error


def count_pixels(files: Iterable[Path]) -> int:
    """Add up the pixels from the files' headers, and refuse an oversized picture."""
    total = 0
    for path in files:
        with naming(path):
            reader = _reader_of(path)
            limit = None if reader is _arrays else Image.MAX_IMAGE_PIXELS
            for count, height, width in reader.shapes(path):
                if limit and height * width > limit:
                    raise ValueError(
                        f"{width} x {height} exceeds PIL.Image.MAX_IMAGE_PIXELS"
                    )
                check_fits_in_memory(
                    (height, width, 4), np.float64, "crop or shrink it"
                )
                total += count * height * width
    return total


def read_file(path: Path, color: bool) -> Iterator[np.ndarray]:
    """Yield a file's images, one at a time."""
    image = None
    with naming(path):
        for pixels in _reader_of(path).read(path):
            yield (image := finish(pixels, color))
    if image is None:
        raise ValueError(f"{path} holds no image.")
