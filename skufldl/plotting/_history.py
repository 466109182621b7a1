"""How training went."""

from typing import TYPE_CHECKING, Any

import numpy as np

from skufldl._estimator.models import fitted_attribute
from skufldl.plotting._axes import axes_or_new

if TYPE_CHECKING:
    from matplotlib.axes import Axes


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
    ax = axes_or_new(ax)
    for name, values in history.items():
        if values.any():
            ax.plot(np.arange(1, len(values) + 1), values, label=name.replace("_", " "))
    ax.set(xlabel="iteration", ylabel="objective", yscale="log")
    ax.legend()
    return ax
