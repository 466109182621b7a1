"""The orientations and positions of a topographic map's filters."""

from typing import TYPE_CHECKING, Any

import numpy as np

from skufldl._estimator.models import filters_of, grid_of
from skufldl.plotting._axes import axes_or_new
from skufldl.plotting._filters import as_patches, stated_shape

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Filters are padded to this many times their size, for a finer spectrum.
_SPECTRUM_PADDING = 4


def _orientations(patches: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each filter's angle, anticlockwise from level, and its 0-to-1 clarity."""
    side = _SPECTRUM_PADDING * max(patches.shape[1:3])
    power = (np.abs(np.fft.fft2(patches, (side, side), axes=(1, 2))) ** 2).sum(axis=3)
    frequencies = np.fft.fftfreq(side)
    # An edge runs at right angles to its waves. Doubling makes opposite ways agree.
    edges = frequencies[:, None] + 1j * frequencies
    doubled = np.exp(2j * np.angle(edges)) * (edges != 0)
    resultant = np.tensordot(power, doubled) / np.maximum(
        power.sum(axis=(1, 2)), 1e-300
    )
    return np.angle(resultant) / 2 % np.pi, np.abs(resultant)


def _positions(patches: np.ndarray) -> np.ndarray:
    """Return the (x, y) of each filter's energy, from -0.5 to 0.5 of the patch."""
    energy = (patches**2).sum(axis=3)
    energy /= np.maximum(energy.sum(axis=(1, 2), keepdims=True), 1e-300)
    y, x = ((np.arange(length) + 0.5) / length - 0.5 for length in energy.shape[1:])
    return np.column_stack([energy.sum(axis=1) @ x, energy.sum(axis=2) @ y])


def plot_orientation_map(
    model: Any, *, patch_shape: tuple[int, ...] | None = None, ax: "Axes | None" = None
) -> "Axes":
    """Draw each filter's orientation and position on the topographic grid.

    A cell's hue is its filter's orientation, and is paler where that is unclear. Its
    bar has that orientation, and lies where the filter lies within the patch.

    Parameters
    ----------
    model : TopographicSparseCoder, or a pipeline that ends in one
        A model fitted on image patches.
    patch_shape : tuple, default=None
        (height, width) or (height, width, 3). None assumes square patches.
    ax : Axes, default=None
        Where to draw; None makes a new figure.

    Returns
    -------
    ax : Axes

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from skufldl import TopographicSparseCoder
    >>> from skufldl.plotting import plot_orientation_map
    >>> coder = TopographicSparseCoder(16, random_state=0).fit(load_digits().data)
    >>> ax = plot_orientation_map(coder)
    """
    from matplotlib.collections import LineCollection

    shape, filters = grid_of(model), filters_of(model)
    patches = as_patches(filters, patch_shape or stated_shape(model, filters.shape[1]))
    angles, clarity = _orientations(patches)
    ax = axes_or_new(ax)
    cells = ax.imshow(
        np.degrees(angles).reshape(shape),
        alpha=np.minimum(clarity, 0.8).reshape(shape),
        cmap="hsv",
        vmin=0,
        vmax=180,
        interpolation="nearest",
    )
    centres = np.indices(shape)[::-1].reshape(2, -1).T + 0.8 * _positions(patches)
    reach = 0.25 * clarity[:, None] * np.column_stack([np.cos(angles), -np.sin(angles)])
    bars = list(np.stack([centres - reach, centres + reach], axis=1))
    ax.add_collection(LineCollection(bars, colors="black"), autolim=False)
    ax.set(xticks=[], yticks=[])
    ax.figure.colorbar(
        cells, ax=ax, label="orientation (degrees)", ticks=range(0, 181, 45)
    )
    return ax
