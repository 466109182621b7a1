"""Draw filters: as tiles of patches, as waveforms, or against named columns."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.base import BaseEstimator

from skufldl._estimator.models import (
    filters_of,
    flat_steps,
    grid_of,
    has_grid,
    last_step,
)
from skufldl._estimator.parameters import check_pair
from skufldl.coding.convolutional import ConvolutionalSparseCoder
from skufldl.image.convolution import ConvolutionalFeatures
from skufldl.image.patches import PatchExtractor
from skufldl.plotting._axes import axes_or_new
from skufldl.plotting._signals import draw_waveforms

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Unnamed rows that form a square are taken for patches from this size, 7 x 7, up.
_MIN_UNSTATED_PATCH = 49
# More names than this do not fit on a figure of the default size.
_MAX_COLUMNS = 36


def _steps(model: Any) -> list[Any]:
    return list(flat_steps(model)) if isinstance(model, BaseEstimator) else []


def stated_shape(model: Any, d: int) -> tuple[int, ...] | None:
    """Return the shape of the patches of `d` values that one of the steps cuts."""
    for step in _steps(model):
        if isinstance(step, PatchExtractor | ConvolutionalFeatures):
            size = check_pair("patch_size", step.patch_size, square=True)
            if math.prod(size) * step.n_channels_ == d and step.n_channels_ in (1, 3):
                return *size, step.n_channels_
    return None


def _square_shape(d: int) -> tuple[int, ...] | None:
    squares = ((math.isqrt(d // c), math.isqrt(d // c), c) for c in (1, 3))
    return next((shape for shape in squares if math.prod(shape) == d), None)


def as_patches(filters: np.ndarray, patch_shape: tuple[int, ...] | None) -> np.ndarray:
    """Return the filters shaped (k, height, width, channels)."""
    d = filters.shape[1]
    shape = (*(patch_shape or _square_shape(d) or ()), 1)[:3]
    if math.prod(shape) == d and len(shape) == 3 and shape[2] in (1, 3):
        return filters.reshape(-1, *shape)
    raise ValueError(
        f"Filters of {d} values do not form {patch_shape or 'square'} patches; give "
        "patch_shape=(height, width) or (height, width, 3)."
    )


def _column_names(model: Any) -> Any:
    """Return the names of the last step's input, if a frame or a vocabulary has any."""
    names = getattr(model, "columns", None)
    for step in (steps := _steps(model)):
        names = getattr(step, "feature_names_in_", names)
        if hasattr(step, "vocabulary_"):
            names = step.get_feature_names_out()
        elif names is not None and step is not steps[-1]:
            has_names = hasattr(step, "get_feature_names_out")
            names = step.get_feature_names_out(names) if has_names else None
    return names


def plot_filters(
    model: Any, *, patch_shape: tuple[int, ...] | None = None, ax: "Axes | None" = None
) -> "Axes":
    """Draw every filter, each at its own contrast.

    Filters of patches are tiles, with zero as mid grey. Those of a table are a heat
    map against the columns' names, or against the 36 columns of most weight. The
    waveforms of a `ConvolutionalSparseCoder` are lines, one for each channel.

    Parameters
    ----------
    model : fitted estimator, pipeline or array-like of shape (n_filters, n_features)
        A topographic model's tiles lie on its own grid. Of `ConvolutionalFeatures`,
        the encoder is drawn.
    patch_shape : tuple, default=None
        (height, width) or (height, width, 3). None takes that of a step that cuts
        patches. Failing that, 49 or more unnamed columns that form a square are one.
    ax : Axes, default=None
        Where to draw; None makes a new figure.

    Returns
    -------
    ax : Axes

    Examples
    --------
    >>> import numpy as np
    >>> from skufldl.plotting import plot_filters
    >>> ax = plot_filters(np.eye(16), patch_shape=(4, 4))
    """
    learner = model
    if _steps(model) and isinstance(last := last_step(model)[0], ConvolutionalFeatures):
        learner = last.encoder_
    if _steps(model) and isinstance(last, ConvolutionalSparseCoder):
        return draw_waveforms(last.components_, axes_or_new(ax))
    filters, names = filters_of(learner), _column_names(learner)
    d, peaks = filters.shape[1], np.abs(filters).max(axis=1, keepdims=True)
    filters = filters / np.where(peaks > 0, peaks, 1)
    patch_shape = patch_shape or stated_shape(model, d)
    if not patch_shape and names is None and d >= _MIN_UNSTATED_PATCH:
        patch_shape = _square_shape(d)
    if not patch_shape:
        return _draw_heat_map(filters, names, axes_or_new(ax))
    n_columns = grid_of(learner)[1] if has_grid(learner) else None
    return _draw_tiles(as_patches(filters, patch_shape), n_columns, axes_or_new(ax))


def _draw_tiles(patches: np.ndarray, n_columns: int | None, ax: "Axes") -> "Axes":
    k, height, width, _ = patches.shape
    n_columns = n_columns or math.ceil(math.sqrt(k))
    n_rows = math.ceil(k / n_columns)
    tiles = np.zeros((n_rows * n_columns, height + 1, width + 1, 3))
    tiles[:k, 1:, 1:] = 0.5 + patches / 2
    mosaic = tiles.reshape(n_rows, n_columns, height + 1, width + 1, 3).swapaxes(1, 2)
    mosaic = mosaic.reshape(n_rows * (height + 1), n_columns * (width + 1), 3)
    ax.imshow(np.pad(mosaic, [(0, 1), (0, 1), (0, 0)]), interpolation="nearest")
    ax.set_axis_off()
    return ax


def _draw_heat_map(filters: np.ndarray, names: Any, ax: "Axes") -> "Axes":
    d, sizes = filters.shape[1], np.abs(filters)
    shown = np.sort(np.argsort(-sizes.sum(axis=0), kind="stable")[:_MAX_COLUMNS])
    cells = ax.imshow(
        filters.T[shown], cmap="RdBu_r", vmin=-1, vmax=1, aspect="auto",
        interpolation="nearest",
    )  # fmt: skip
    labels = [f"x{j}" if names is None else str(names[j]) for j in shown]
    ax.set_yticks(range(len(shown)), labels, fontsize="x-small", parse_math=False)
    ax.locator_params(axis="x", integer=True)
    ax.set_xlabel("filter")
    if len(shown) < d:
        ax.set_ylabel(f"the {len(shown)} of {d} columns with most weight")
    ax.figure.colorbar(cells, ax=ax, label="weight, over the filter's largest")
    return ax
