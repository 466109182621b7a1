"""Filter an array by groups of similar patches."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from skufldl._core.kernels.simd import SINGLES
from skufldl._core.restoration.matching import nearest_patches
from skufldl._core.restoration.noise import Noise
from skufldl._core.restoration.patches import (
    Shape,
    Tile,
    average,
    flat,
    n_dimensions,
    patches_at,
    runs_of,
    tiles_of,
)
from skufldl._core.restoration.wiener import add_noise_estimates
from skufldl._core.restoration.work import Work

# Where similar patches are sought in a signal, a picture and a volume. Wider windows
# gain nothing on photographs.
_WINDOWS = (1, 1, 2048), (1, 32, 32), (9, 9, 16)
# The beta of the Kaiser window that favours a patch's centre.
_TAPER = 1.5
# A group takes at most this share of a small array's patches, or they are not alike.
_MAX_SHARE = 0.25


class Grouping(NamedTuple):
    """How one pass forms groups and filters them."""

    patch_shape: Shape
    stride: int
    group_size: int
    # Mixing patches is the sharper filter, but treats all frequencies alike.
    mixes_patches: bool
    turn: int  # Successive passes move the grid.


def _expected_product(noise: Noise, grouping: Grouping, size: int) -> np.ndarray:
    """Return `N` as `add_noise_estimates` takes it."""
    if grouping.mixes_patches:
        variance = math.prod(grouping.patch_shape) * np.sum(noise.sigmas**2)
        product = variance * np.eye(size)
    else:
        product = size * noise.in_patch(grouping.patch_shape)
    return np.pad(product, [(0, SINGLES), (0, 0)]).astype(np.float32)


def noise_in_groups(
    noisy: np.ndarray,
    pilot: np.ndarray,
    guide: Callable[[tuple[slice, ...]], np.ndarray],
    noise: Noise,
    grouping: Grouping,
    work: Work,
    wanted: np.ndarray | None = None,
) -> np.ndarray:
    """Estimate the noise in each value, or at least in the `wanted` ones.

    `guide` gives the values in a box by which patches are compared.
    """
    shape, patch_shape, turn = noisy.shape, grouping.patch_shape, grouping.turn
    n_corners = np.subtract(shape[:3], patch_shape) + 1
    window = tuple(np.minimum(_WINDOWS[n_dimensions(shape) - 1], n_corners).tolist())
    size = min(grouping.group_size, math.ceil(_MAX_SHARE * math.prod(window)))
    product = _expected_product(noise, grouping, size)

    def sums_of(tile: Tile) -> np.ndarray:
        corners, sums = tile.corners, tile.empty_sums()
        if wanted is not None:
            is_wanted = patches_at(wanted[tile.box], patch_shape, corners)
            is_needed = is_wanted.any(axis=(1, 2, 3, 4))
            corners = tuple(axis[is_needed] for axis in corners)
        groups = nearest_patches(guide(tile.box), patch_shape, corners, window, size)
        add_noise_estimates(
            sums,
            flat(noisy[tile.box]),
            flat(pilot[tile.box]),
            groups * shape[3],
            runs_of(tile.shape, patch_shape, _TAPER),
            product,
            grouping.mixes_patches,
        )
        return sums

    tiles = tiles_of(
        shape, patch_shape, grouping.stride, (turn, 2 * turn, 3 * turn), window
    )
    if wanted is not None:
        tiles = [tile for tile in tiles if wanted[tile.box].any()]
    return average(shape, tiles, sums_of, work)
