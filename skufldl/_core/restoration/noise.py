"""Describe stationary Gaussian noise, which may be correlated in space and colour."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
from scipy import fft

from skufldl._core.restoration.patches import Shape, n_dimensions


def _along_axes(
    matrix_for: Callable[[int], np.ndarray], array: np.ndarray
) -> np.ndarray:
    """Apply a matrix, made for the axis's length, along each of the first three."""
    for axis in range(3):
        array = np.tensordot(matrix_for(array.shape[axis]), array, (1, axis))
        array = np.moveaxis(array, 0, axis)
    return array


def _spectrum_to_covariance(side: int) -> np.ndarray:
    cosines, places = fft.dct(np.eye(side), axis=0, norm="ortho"), np.arange(side)
    is_at_distance = np.abs(places - places[:, None]) == places[:, None, None]
    return np.linalg.inv(np.einsum("ki,dij,kj->kd", cosines, is_at_distance, cosines))


def _covariance_of_pairs(n_distances: int) -> np.ndarray:
    matrix = np.zeros(((n_distances + 1) // 2, n_distances + 1))
    for distance, row in enumerate(matrix):
        np.add.at(row, np.abs(2 * distance + np.arange(-1, 2)), (0.25, 0.5, 0.25))
    return matrix[:, :n_distances]


class Noise(NamedTuple):
    """The channels' covariance between two pixels, by their distance along each axis.

    It is shaped (depths, heights, widths, channels, channels), and zero further out.
    """

    covariance: np.ndarray

    @classmethod
    def white(cls, channel_covariance: np.ndarray) -> Self:
        """Return noise that is independent from pixel to pixel."""
        return cls(channel_covariance[None, None, None])

    @classmethod
    def of_spectrum(cls, spectrum: np.ndarray) -> Self:
        """Return the noise with these covariances in a block's cosine transform."""
        return cls(_along_axes(_spectrum_to_covariance, spectrum))

    @property
    def is_white(self) -> bool:
        """Whether pixels are independent."""
        return self.covariance.shape[:3] == (1, 1, 1)

    @property
    def sigmas(self) -> np.ndarray:
        """The standard deviation in each channel."""
        return np.sqrt(np.diagonal(self.covariance[0, 0, 0]))

    @property
    def neighbour_correlations(self) -> np.ndarray:
        """The correlation between neighbours along each axis, over all channels."""
        if self.is_white:
            return np.zeros(3)
        sums = np.pad(np.trace(self.covariance, axis1=3, axis2=4), (0, 1))
        return sums[*np.eye(3, dtype=int)] / sums[0, 0, 0]

    def mixed(self, mixing: np.ndarray) -> Self:
        """Return the noise of ``pixels @ mixing``."""
        return type(self)(mixing.T @ self.covariance @ mixing)

    def halved(self, shape: Shape) -> Self:
        """Return the noise that `scales.halved` leaves in an array of this shape."""
        # The matrices also halve the variance along the axes that have one pixel.
        n_unused = 3 - n_dimensions(shape)
        return type(self)(
            2**n_unused * _along_axes(_covariance_of_pairs, self.covariance)
        )

    def in_patch(self, patch_shape: Shape) -> np.ndarray:
        """Return the covariance of a flat patch."""
        places = np.indices(patch_shape).reshape(3, -1)
        distances = np.abs(places[:, :, None] - places[:, None, :])
        beyond = [(0, side) for side in (*patch_shape, 0, 0)]
        blocks = np.pad(self.covariance, beyond)[tuple(distances)]
        covariance = blocks.swapaxes(1, 2).reshape(2 * [len(blocks) * blocks.shape[2]])
        if self.is_white:
            return covariance
        # What was measured by distance need not be positive as a whole.
        variances, axes = np.linalg.eigh(covariance)
        return axes * np.maximum(variances, 0) @ axes.T
