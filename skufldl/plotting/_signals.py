"""Draw waveforms, and a signal with its events."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from skufldl._estimator.models import last_step
from skufldl.coding._signals import read_signals
from skufldl.coding.convolutional import ConvolutionalSparseCoder
from skufldl.plotting._axes import axes_or_new

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# A line spans this share of its cell or row.
_FILL = 0.85
_MAX_CHANNELS = 6
# The area of the strongest event's dot, in square points.
_LARGEST_DOT = 80


def draw_waveforms(atoms: np.ndarray, ax: "Axes") -> "Axes":
    """Draw atoms shaped (atoms, channels, length) on a grid, each in its own colour."""
    n_columns, (_, n_channels, length) = math.ceil(math.sqrt(len(atoms))), atoms.shape
    for number, atom in enumerate(atoms):
        row, column = divmod(number, n_columns)
        heights = _FILL * (atom - atom.max()) / (np.ptp(atom) or 1) - row
        lines = ax.plot(
            column + np.linspace(0, _FILL, length),
            heights.T,
            f"C{number}",
            linewidth=1.2,
        )
        for line, opacity in zip(lines, np.linspace(1, 0.4, n_channels), strict=True):
            line.set_alpha(opacity)
        ax.text(column, -row, str(number), verticalalignment="top", fontsize="small")
    ax.set_axis_off()
    return ax


def plot_events(model: Any, signal: Any, *, ax: "Axes | None" = None) -> "Axes":
    """Draw a signal in grey, its reconstruction in black, and its events below.

    Each atom has a row of dots, at the middles of its events and sized by their
    amplitudes. Of more than six channels, those that vary most are drawn.

    Parameters
    ----------
    model : fitted ConvolutionalSparseCoder, or a pipeline that ends in one
        Finds the events.
    signal : array-like of shape (n_times,) or (n_channels, n_times)
        One signal. Slice a long one, so that its events can be told apart.
    ax : Axes, default=None
        Where to draw; None makes a new figure.

    Returns
    -------
    ax : Axes

    Examples
    --------
    >>> from skufldl import ConvolutionalSparseCoder
    >>> from skufldl.datasets import load_ecg
    >>> from skufldl.plotting import plot_events
    >>> coder = ConvolutionalSparseCoder(2, random_state=0).fit([load_ecg()])
    >>> ax = plot_events(coder, load_ecg()[:, :2000])
    """
    coder, X = last_step(model, [signal])
    if not isinstance(coder, ConvolutionalSparseCoder):
        raise ValueError(
            f"{type(coder).__name__} has no events; pass a ConvolutionalSparseCoder."
        )
    values = read_signals(X).rows[0].astype(float)
    events, (rebuilt,) = coder.encode([values]), coder.reconstruct([values])
    ax, (n_atoms, _, length) = axes_or_new(ax), coder.components_.shape
    known = np.ma.masked_invalid(values)
    shown = np.sort(
        np.argsort(-known.std(axis=1).filled(0), kind="stable")[:_MAX_CHANNELS]
    )
    # The channels together are about twice as tall as the rows of dots.
    height = max(2, 2 * n_atoms / len(shown))
    bottoms = 1 + height * np.arange(len(shown))[::-1]
    for channel, bottom in zip(shown, bottoms, strict=True):
        low, span = known[channel].min(), known[channel].ptp() or 1
        for line, colour in (values, "0.7"), (rebuilt, "black"):
            ax.plot(
                bottom + _FILL * height * (line[channel] - low) / span,
                color=colour,
                linewidth=0.9,
            )
    sizes = np.abs(events["amplitude"])
    ax.scatter(
        events["time"] + length // 2,
        -events["atom"],
        _LARGEST_DOT * sizes / (sizes.max(initial=0) or 1),
        [f"C{atom}" for atom in events["atom"]] or None,
    )
    labels = [f"channel {i}" for i in shown] + [f"atom {k}" for k in range(n_atoms)]
    ax.set_yticks([*bottoms + height / 3, *-np.arange(n_atoms)], labels)
    ax.set(xlabel="sample", xlim=(0, values.shape[1]))
    return ax
