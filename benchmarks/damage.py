"""Clean arrays for the restoration benchmark, and ways to spoil them."""

import io
from pathlib import Path

import numpy as np
import pywt
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

from skufldl.datasets import load_photos

SENTENCE = "Each patch of a picture is a few atoms, and similar patches share them. "


def photos(color):
    """Return the bundled photographs, from 0 to 255."""
    return [255 * p for p in load_photos(color) if not color or np.ptp(p, axis=2).any()]


def scored_set(folder, name):
    mode = "RGB" if name.startswith("C") else "L"
    paths = sorted(Path(folder, name).iterdir())
    return [np.asarray(Image.open(path).convert(mode), np.float32) for path in paths]


def signals():
    """Return Donoho and Johnstone's four test signals, and an ECG."""
    names = "Blocks", "Bumps", "HeaviSine", "Doppler"
    found = [pywt.data.demo_signal(name, 8192) for name in names] + [pywt.data.ecg()]
    return [255 * (signal - signal.min()) / np.ptp(signal) for signal in found]


def volumes(rng, side=64):
    """Return phantoms of two tissues, each shaded, with borders of some roughness."""

    def field(width):
        values = ndimage.gaussian_filter(rng.standard_normal(3 * [side]), width)
        return values / values.std()

    return [np.clip(80 + 90 * (field(w) > 0.3) + 20 * field(3), 0, 255) for w in (2, 5)]


def cubes(rng, side=160, n_bands=31):
    """Return scenes of six materials, whose amounts are photographs."""
    amounts = np.dstack(
        [photo[100:, 100:][:side, :side] for photo in photos(False)[:6]]
    )
    spectra = ndimage.gaussian_filter1d(rng.random((2, 6, n_bands)) ** 3, 2)
    return [255 * (cube := amounts @ each) / cube.max() for each in spectra]


def white(clean, rng, sigma):
    return clean + sigma * rng.standard_normal(clean.shape, np.float32)


def smoothed(clean, rng, sigma=12, width=1):
    noise = ndimage.gaussian_filter(white(0 * clean, rng, 1), width, axes=(0, 1))
    return clean + sigma * noise / noise.std()


def demosaiced(clean, rng, sigma=15):
    """Add the noise of a Bayer sensor, interpolated linearly."""
    noise, is_measured = white(0 * clean, rng, sigma), np.zeros(clean.shape, bool)
    is_measured[::2, ::2, 0] = is_measured[1::2, 1::2, 2] = True
    is_measured[..., 1] = ~is_measured.any(axis=2)
    spread = np.outer([1, 2, 1], [1, 2, 1])[..., None]
    sums, counts = (ndimage.convolve(x * is_measured, spread) for x in (noise, 1.0))
    return clean + np.where(is_measured, noise, sums / counts)


def compressed(clean, rng, sigma=12, quality=90):
    pixels = white(clean, rng, sigma).round().clip(0, 255).astype(np.uint8)
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=quality)
    return np.asarray(Image.open(file), np.float32)


def half_mask(shape, rng):
    return rng.random(shape[:2]) < 0.5


def text_mask(shape, rng, size=18):
    """Return lines of text, which cover over a quarter of a picture."""
    page, font = Image.new("1", shape[1::-1]), ImageFont.load_default(size)
    for top in range(2, shape[0], round(1.4 * size)):
        line = (9 * SENTENCE)[rng.integers(len(SENTENCE)) :]
        ImageDraw.Draw(page).text((2, top), line, fill=1, font=font, stroke_width=0.5)
    return np.asarray(page.convert("L")) > 0
