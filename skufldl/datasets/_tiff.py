"""Read the pages of a TIFF file."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from tifffile import EXTRASAMPLE, PHOTOMETRIC, TiffFile

from skufldl.datasets._pixels import scaled, upright

_GREY = PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE
_ALPHA = EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA
# tifffile turns YCbCr into RGB as it decodes these, which are JPEG's.
_JPEG = 6, 7, 33007, 34892


def _pages(file: Any) -> Iterator[Any]:
    """Yield what holds each full-size plane: a page, or a series that has only one."""
    if (
        len(file.pages) == 1 and file.series[0].is_truncated
    ):  # As ImageJ's large stacks.
        yield file.series[0]
        return
    for page in file.pages:
        if not (page.keyframe.is_reduced or page.keyframe.is_mask):
            yield page


def shapes(path: Path) -> Iterator[tuple[int, int, int]]:
    """Yield the number, height and width of each page's images."""
    with TiffFile(path) as file:
        for page in _pages(file):
            tags = page.keyframe
            area, n_samples = tags.imagelength * tags.imagewidth, tags.samplesperpixel
            count = page.size // area // (1 if tags.photometric in _GREY else n_samples)
            yield count, tags.imagelength, tags.imagewidth


def read(path: Path) -> Iterator[np.ndarray]:
    """Yield each image. Bands that are not colours are grey images of their own."""
    with TiffFile(path) as file:
        for page in _pages(file):
            tags = page.keyframe
            orientation = tags.tags.valueof("Orientation")
            for planes in page.asarray().reshape(-1, *tags.shaped):
                # Samples lie first if planar, and otherwise last.
                for samples in np.concatenate(list(planes), axis=3):
                    yield from _images_of(upright(samples, orientation), tags)


def _images_of(samples: np.ndarray, tags: Any) -> Iterator[np.ndarray]:
    kind, bits = tags.photometric, np.array(tags.bitspersample)
    if kind == PHOTOMETRIC.PALETTE:
        colours = tags.colormap.T
        colours = colours >> 8 if colours.max() > 255 else colours
        yield colours.astype(np.uint8)[samples[..., 0].astype(np.intp)]
        return
    is_packed = samples.dtype.kind == "u" and (bits % 8).any() and bits.max() < 16
    samples = samples / (2**bits - 1) if is_packed else scaled(samples)
    extras = tags.extrasamples
    n_colours = 1 if kind in _GREY else 4 if kind == PHOTOMETRIC.SEPARATED else 3
    colours, bands = samples[..., :n_colours], samples[..., n_colours:]
    if kind == PHOTOMETRIC.MINISWHITE:
        colours = 1.0 - colours
    elif kind == PHOTOMETRIC.SEPARATED:
        colours = (1.0 - colours[..., :3]) * (1.0 - colours[..., 3:])
    elif kind not in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB) and not (
        kind == PHOTOMETRIC.YCBCR and tags.compression in _JPEG
    ):
        colours = _converted(colours, kind, tags.bitspersample)
    if extras and extras[0] in _ALPHA:
        opacity, bands = 1.0 * bands[..., :1], bands[..., 1:]
        is_multiplied = extras[0] == EXTRASAMPLE.ASSOCALPHA
        colours = (
            np.dstack([colours, opacity])
            if not is_multiplied
            else colours + (1 - opacity)
        )
    yield colours
    yield from np.moveaxis(bands, 2, 0)


def _converted(colours: np.ndarray, kind: Any, bits: int) -> np.ndarray:
    if kind == PHOTOMETRIC.CIELAB and bits == 8:
        size, raw = colours.shape[1::-1], np.rint(255 * colours).astype(np.uint8)
        return scaled(
            np.asarray(Image.frombytes("LAB", size, raw.tobytes()).convert("RGB"))
        )
    if kind != PHOTOMETRIC.YCBCR:
        name = getattr(kind, "name", kind)
        raise ValueError(f"its colours are {name}; save it as grey, RGB or CMYK")
    luma, (blue, red) = colours[..., 0], np.moveaxis(colours[..., 1:] - 128 / 255, 2, 0)
    green = luma - 0.344136 * blue - 0.714136 * red  # ITU-R BT.601
    return np.dstack([luma + 1.402 * red, green, luma + 1.772 * blue]).clip(0, 1)
