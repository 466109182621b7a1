"""Fill an array's holes with a surface of little curvature."""

import numpy as np
from scipy.ndimage import laplace

from skufldl._core.kernels.jit import kernel
from skufldl._core.restoration.scales import halved

# At each scale. The mirrored border is renewed for each round of sweeps.
_N_ROUNDS, _N_SWEEPS = 3, 10
_REACH = 2  # Of the biharmonic stencil.


@kernel
def _relax(
    values: np.ndarray, holes: np.ndarray, offsets: np.ndarray, weights: np.ndarray
) -> None:
    """Sweep the holes, by Gauss-Seidel, with a stencil whose centre weighs 1."""
    for _ in range(_N_SWEEPS):
        for hole in holes:
            error = np.float32(0)
            for i, offset in enumerate(offsets):
                error += weights[i] * values[np.uint64(hole + offset)]
            values[hole] -= error


def _fill_channel(values: np.ndarray) -> None:
    if not (holes := np.nonzero(np.isnan(values)))[0].size:
        return
    _fill_channel(coarse := halved(values))
    values[holes] = coarse[tuple(axis // 2 for axis in holes)]

    reach = _REACH * np.greater(values.shape, 1)
    spike = np.pad(np.ones((1, 1, 1), np.float32), reach[:, None].repeat(2, axis=1))
    stencil = laplace(laplace(spike))
    shape, near = np.add(values.shape, 2 * reach), np.nonzero(stencil)
    centre = np.ravel_multi_index(reach, shape)
    offsets = np.ravel_multi_index(near, shape) - centre
    places = np.ravel_multi_index(holes, shape) + centre
    for _ in range(_N_ROUNDS):
        mirrored = np.pad(values, reach[:, None].repeat(2, axis=1), "symmetric").ravel()
        _relax(mirrored, places, offsets, stencil[near] / stencil[*reach])
        values[holes] = mirrored[places]


def fill_smoothly(pixels: np.ndarray) -> None:
    """Replace NaN, from coarse to fine. Each channel must have a known value."""
    for channel in np.moveaxis(pixels, 3, 0):
        _fill_channel(channel)
