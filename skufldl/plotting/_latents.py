"""How often latents fire."""

from typing import TYPE_CHECKING, Any

import numpy as np

from skufldl.metrics import DENSE_SHARE, latent_report
from skufldl.plotting._axes import axes_or_new

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_BINS_PER_DECADE = 8


def plot_latents(model: Any, X: Any, *, ax: "Axes | None" = None) -> "Axes":
    """Draw a histogram of the latents' firing frequencies, on a logarithmic axis.

    Parameters
    ----------
    model : fitted learner with sparse codes, or a pipeline that ends in one
        A `TopKAutoencoder` or a coder.
    X : array-like
        Input to the model. Latents that never fire on it are counted in the title.
    ax : Axes, default=None
        Where to draw; None makes a new figure.

    Returns
    -------
    ax : Axes

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from skufldl import TopKAutoencoder
    >>> from skufldl.plotting import plot_latents
    >>> X = load_digits().data
    >>> ax = plot_latents(TopKAutoencoder(64, random_state=0).fit(X), X)
    """
    report = latent_report(model, X)
    living = report.frequency[report.frequency > 0]
    n_decades = int(np.ceil(-np.log10(living.min(initial=DENSE_SHARE / 2))))
    edges = np.logspace(-n_decades, 0, _BINS_PER_DECADE * n_decades + 1)
    ax = axes_or_new(ax)
    ax.hist(living.clip(edges[0]), list(edges))
    ax.axvline(DENSE_SHARE, color="grey", linestyle=":")
    ax.set(xscale="log", xlabel="share of rows on which it fires", ylabel="latents")
    ax.set_title(
        f"{report.n_dead} dead and {report.n_dense} dense of {len(report.frequency)} "
        f"latents\nL0 {report.l0:.1f}, explained variance "
        f"{report.explained_variance:.3f}"
    )
    return ax
