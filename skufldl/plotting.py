"""Pictures of a fitted model. Matplotlib is imported only when one is drawn."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from skufldl._estimator.models import filters_of, fitted_attribute, grid_of, has_grid

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = ["plot_filters", "plot_history", "plot_orientation_map"]

# Filters are padded to this many times their size, for a finer spectrum.
_SPECTRUM_PADDING = 4


def _axes(ax: "Axes | None") -> "Axes":
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]


def _as_patches(atoms: np.ndarray, patch_shape: tuple[int, ...] | None) -> np.ndarray:
    """Return the atoms shaped (k, height, width, channels)."""
    d = atoms.shape[1]
    squares = [(math.isqrt(d // c), math.isqrt(d // c), c) for c in (1, 3)]
    for shape in squares if patch_shape is None else [(*patch_shape, 1)[:3]]:
        if math.prod(shape) == d and len(shape) == 3 and shape[2] in (1, 3):
            return atoms.reshape(-1, *shape)
    raise ValueError(
        f"Filters of {d} values do not form {patch_shape or 'square'} patches; give "
        "patch_shape=(height, width) or (height, width, 3)."
    )


def plot_filters(
    model: Any, *, patch_shape: tuple[int, ...] | None = None, ax: "Axes | None" = None
) -> "Axes":
    """Draw every filter as a tile, each at its own contrast, with zero as mid grey.

    Parameters
    ----------
    model : fitted estimator, pipeline or array-like of shape (n_filters, n_features)
        A topographic model is drawn on its own grid.
    patch_shape : tuple, default=None
        (height, width) or (height, width, 3). None assumes square patches.
    ax : Axes, default=None
        Where to draw; None makes a new figure.

    Returns
    -------
    ax : Axes

    Examples
    --------
    >>> import numpy as np
    >>> from skufldl.plotting import plot_filters
    >>> ax = plot_filters(np.eye(16))
    """
    patches = _as_patches(filters_of(model), patch_shape)
    k, height, width, _ = patches.shape
    if has_grid(model):
        n_rows, n_columns = grid_of(model)
    else:
        n_columns = math.ceil(math.sqrt(k))
        n_rows = math.ceil(k / n_columns)
    peaks = np.abs(patches).max(axis=(1, 2, 3), keepdims=True)
    tiles = np.zeros((n_rows * n_columns, height + 1, width + 1, 3))
    tiles[:k, 1:, 1:] = 0.5 + patches / np.where(peaks > 0, 2 * peaks, 1)
    mosaic = tiles.reshape(n_rows, n_columns, height + 1, width + 1, 3).swapaxes(1, 2)
    mosaic = mosaic.reshape(n_rows * (height + 1), n_columns * (width + 1), 3)
    ax = _axes(ax)
    ax.imshow(np.pad(mosaic, [(0, 1), (0, 1), (0, 0)]), interpolation="nearest")
    ax.set_axis_off()
    return ax


def plot_history(model: Any, *, ax: "Axes | None" = None) -> "Axes":
    """Draw the objective and its terms against the iteration.

    Parameters
    ----------
    model : fitted learner, or a pipeline that ends in one
        Terms that are zero throughout are left out.
    ax : Axes, default=None
        Where to draw; None makes a new figure.

    Returns
    -------
    ax : Axes

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from skufldl import SparseAutoencoder
    >>> from skufldl.plotting import plot_history
    >>> ax = plot_history(SparseAutoencoder(9, random_state=0).fit(load_digits().data))
    """
    history = fitted_attribute(model, "history_", "one of skufldl's learners")
    if not history["total"].any():
        raise ValueError(
            "The model has no history to draw; fit it with max_iter above 0."
        )
    ax = _axes(ax)
    for name, values in history.items():
        if values.any():
            ax.plot(np.arange(1, len(values) + 1), values, label=name.replace("_", " "))
    ax.set(xlabel="iteration", ylabel="objective", yscale="log")
    ax.legend()
    return ax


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

    shape, patches = grid_of(model), _as_patches(filters_of(model), patch_shape)
    angles, clarity = _orientations(patches)
    ax = _axes(ax)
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
