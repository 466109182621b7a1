"""Pictures of a fitted model. Matplotlib is imported only when one is drawn."""

from skufldl.plotting._filters import plot_filters
from skufldl.plotting._history import plot_history
from skufldl.plotting._latents import plot_latents
from skufldl.plotting._orientation import plot_orientation_map
from skufldl.plotting._signals import plot_events

__all__ = [
    "plot_events",
    "plot_filters",
    "plot_history",
    "plot_latents",
    "plot_orientation_map",
]
