"""Fill an array's holes from similar patches, by removing ever fainter noise."""

import math

import numpy as np

from skufldl._core.restoration.groups import Grouping, noise_in_groups
from skufldl._core.restoration.noise import Noise
from skufldl._core.restoration.patches import (
    fitting_shape,
    n_dimensions,
    sample_patches,
)
from skufldl._core.restoration.smooth_fill import fill_smoothly
from skufldl._core.restoration.sparse_patches import sparse_estimate
from skufldl._core.restoration.work import Work

# The settings were tuned on the bundled photographs and Set12.
# The noise that each pass assumes, as a share of the contrast within a patch.
_NOISE_LEVELS = np.geomspace(1.0, 0.07, 24)
# Passes take turns with these sides of a patch, in a signal, a picture and a volume.
_SIDES = (64, 11, 6), (32, 7, 4), (48, 9, 5)
_STRIDES, _GROUP_SIZE = (24, 7, 4), 48
# Holes move this many times as far as a pass suggests, and keep some of their speed.
_OVERSHOOT, _MOMENTUM = 1.5, 0.75
_N_PATCHES_FOR_CONTRAST = 2000


def _contrast(pixels: np.ndarray, rng: np.random.Generator) -> float:
    shape = fitting_shape(pixels.shape, _SIDES[1])
    patches = sample_patches(pixels, shape, _N_PATCHES_FOR_CONTRAST, rng)
    return math.sqrt(patches.var(axis=(1, 2, 3)).mean())


def fill_holes(
    pixels: np.ndarray, atoms: np.ndarray | None, rng: np.random.Generator, work: Work
) -> None:
    """Replace NaN in place. Any `atoms` improve on the smooth first guess."""
    holes = np.isnan(pixels)
    fill_smoothly(pixels)
    if not (contrast := _contrast(pixels, rng)):
        return
    noises = [
        Noise.white((level * contrast) ** 2 * np.eye(pixels.shape[3]))
        for level in _NOISE_LEVELS
    ]
    work = work.part(1 / (len(noises) + (atoms is not None)))
    if atoms is not None:
        pixels[holes] = sparse_estimate(pixels, noises[-1], atoms, rng, work)[holes]
    stride, speed = _STRIDES[n_dimensions(pixels.shape) - 1], np.float32(0)
    for turn, noise in enumerate(noises):
        shape = fitting_shape(pixels.shape, _SIDES[turn % len(_SIDES)])
        grouping = Grouping(shape, stride, _GROUP_SIZE, True, turn)
        errors = noise_in_groups(
            pixels, pixels, pixels.__getitem__, noise, grouping, work, holes
        )[holes]
        speed = _MOMENTUM * speed - _OVERSHOOT * errors
        pixels[holes] += speed
