"""Read the picture formats that Pillow knows."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from skufldl.datasets._pixels import upright

# Pillow knows more, but some of those run other programs or are not pictures.
_FORMATS = "PNG", "JPEG", "JPEG2000", "AVIF", "BMP", "GIF", "WEBP", "PPM", "TGA"


def suffixes() -> set[str]:
    """Return the suffixes of the formats that are read."""
    known = Image.registered_extensions()
    return {suffix for suffix, name in known.items() if name in _FORMATS}


def _open(path: Path) -> Image.Image:
    Image.init()
    return Image.open(path, formats=[name for name in _FORMATS if name in Image.OPEN])


def _n_frames(picture: Image.Image) -> int:
    # A camera's JPEG may hold previews and depth maps as further frames.
    return 1 if picture.format == "MPO" else getattr(picture, "n_frames", 1)


def shapes(path: Path) -> Iterator[tuple[int, int, int]]:
    """Yield the number, height and width of the frames."""
    with _open(path) as picture:
        yield _n_frames(picture), picture.height, picture.width


def read(path: Path) -> Iterator[np.ndarray]:
    """Yield each frame."""
    with _open(path) as picture:
        for frame in range(_n_frames(picture)):
            picture.seek(frame)
            pixels = _pixels_of(picture, path)
            yield upright(pixels, picture.getexif().get(ExifTags.Base.Orientation))


def _pixels_of(picture: Image.Image, path: Path) -> np.ndarray:
    if picture.format == "PNG" and _n_frames(picture) == 1:
        from imagecodecs import png_decode  # Pillow reads 16-bit colour at 8 bits.

        picture.load()  # It is stricter about damage.
        return png_decode(path.read_bytes())
    if picture.mode == "F":
        return np.asarray(picture)
    if picture.mode.startswith("I"):  # 16-bit grey, which converting would clip.
        return np.asarray(picture).astype(np.uint16)
    return np.asarray(
        picture.convert("RGBA" if picture.has_transparency_data else "RGB")
    )
