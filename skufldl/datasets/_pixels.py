"""Bring pixels of any type, and with any channels, to one form."""

import numpy as np

# ITU-R BT.601, as in JPEG and Pillow.
_LUMA = np.array([0.299, 0.587, 0.114])
# Quarter turns anticlockwise, then whether to mirror, for each EXIF orientation.
_UPRIGHT = {2: (0, 1), 3: (2, 0), 4: (2, 1), 5: (3, 1), 6: (3, 0), 7: (1, 1), 8: (1, 0)}


def upright(pixels: np.ndarray, orientation: int | None) -> np.ndarray:
    """Turn pixels as an EXIF or TIFF orientation says."""
    turns, is_mirrored = _UPRIGHT.get(orientation or 1, (0, 0))
    pixels = np.rot90(pixels, turns)
    return pixels[:, ::-1] if is_mirrored else pixels


def scaled(pixels: np.ndarray) -> np.ndarray:
    """Scale unsigned 8- and 16-bit pixels to [0, 1]. Others keep their values."""
    if pixels.dtype.kind == "c":
        raise ValueError("its values are complex; save their size or their real part")
    if pixels.dtype.kind == "u" and pixels.itemsize <= 2:
        return pixels / np.iinfo(pixels.dtype).max
    return pixels


def finish(pixels: np.ndarray, color: bool) -> np.ndarray:
    """Return one channel or three. A second or a fourth is opacity, over white."""
    pixels = scaled(pixels)
    if pixels.shape[2:] in ((2,), (4,)):
        opacity = 1.0 * pixels[..., -1:]
        if not 0 <= opacity.min() <= opacity.max() <= 1:
            raise ValueError("its last channel is not an opacity between 0 and 1")
        pixels = opacity * pixels[..., :-1] + (1 - opacity)
    pixels = pixels[..., 0] if pixels.shape[2:] == (1,) else pixels
    if color and pixels.ndim == 2:
        pixels = np.stack([pixels] * 3, axis=2)
    elif not color and pixels.ndim == 3:
        pixels = pixels @ _LUMA
    return np.array(pixels, np.float32, order="C")
