"""How training went."""

from typing import TYPE_CHECKING, Any

import numpy as np

from skufldl._estimator.models import fitted_attribute
from skufldl.plotting._axes import axes_or_new

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# What a history may hold besides the objective's terms.
_MEASURES = "explained_variance", "n_dead"


def plot_history(model: Any, *, ax: "Axes | None" = None) -> "Axes":
    """Draw the objective and its terms against the iteration.

    Parameters
    ----------
    model : fitted learner, or a pipeline that ends in one
        Terms that are zero throughout are left out. A `TopKAutoencoder`'s held-out
        explained variance gets an axis on the right, and its dead latents a shade.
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
    drawn: list[Any] = list(ax.lines)
    if "n_dead" in history:
        k = len(fitted_attribute(model, "components_", "a learner"))
        drawn.append(
            ax.fill_between(
                steps, history["n_dead"] / k, transform=ax.get_xaxis_transform(),
                color="C3", alpha=0.4, label="dead latents, as a share of the height",
            )
        )  # fmt: skip
    if (explained := history.get("explained_variance")) is None:
        ax.legend(handles=drawn)
    else:  # Curves then fill the axes, so the legend goes above them.
        right, known = ax.twinx(), np.isfinite(explained)
        right.set_ylabel(label := "held-out explained variance")
        drawn += right.plot(steps[known], explained[known], "C2.-", label=label)
        ax.legend(handles=drawn, loc="lower left", bbox_to_anchor=(0, 1), frameon=False)
    return ax
