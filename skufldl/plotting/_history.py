"""How training went."""

from typing import TYPE_CHECKING, Any

import numpy as np

from skufldl._estimator.models import fitted_attribute
from skufldl.plotting._axes import axes_or_new

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# What a history may hold besides the objective's terms, and how each is drawn.
_MEASURES: dict[str, dict[str, Any]] = {
    "explained_variance": {
        "label": "held-out explained variance",
        "color": "C2",
        "marker": ".",
    },
    "n_dead": {"label": "dead latents", "color": "C3"},
}


def plot_history(model: Any, *, ax: "Axes | None" = None) -> "Axes":
    """Draw the objective and its terms against the iteration.

    Parameters
    ----------
    model : fitted learner, or a pipeline that ends in one
        Terms that are zero throughout are left out. A `TopKAutoencoder`'s held-out
        explained variance and share of dead latents get an axis on the right.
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
    terms = {
        name: x for name, x in history.items() if name not in _MEASURES and x.any()
    }
    if len(terms) == 2:  # The one term is the total.
        del terms["total"]
    steps = np.arange(1, len(history["total"]) + 1)
    for name, values in terms.items():
        ax.plot(steps, values, label=name.replace("_", " "))
    ax.set(xlabel="iteration", ylabel="objective", yscale="log")
    lines, top = list(ax.lines), ax
    if measured := [name for name in _MEASURES if name in history]:
        top, k = ax.twinx(), len(fitted_attribute(model, "components_", "a learner"))
        for name in measured:
            shares = history[name] / (k if name == "n_dead" else 1)
            known = np.isfinite(shares)
            lines += top.plot(steps[known], shares[known], **_MEASURES[name])
        top.set(ylabel="share", ylim=(-0.02, 1.02))
    top.legend(handles=lines)
    return ax
