"""Train a softmax network: quickly, and again with care if classes stay confused."""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.stats import entropy

from skufldl._core.data.rows import Rows, Sums
from skufldl._core.networks.lbfgs import minimize
from skufldl._core.networks.softmax import (
    Layer,
    SoftmaxNetwork,
    flatten_layers,
    probabilities,
)
from skufldl._core.objective import FitOptions, Step
from skufldl._core.pca import SAMPLE_ROWS, PrincipalAxes
from skufldl._core.stopping import StoppingRule

# Once most rows are classified surely, few of them carry all the curvature.
_CURVATURE_ROWS = 4 * SAMPLE_ROWS
# The preconditioner costs about three steps. Tuned for time on public tables.
_STEPS_PER_PRECONDITIONER = 8
# A stall above this share of the labels' entropy may be a plateau.
_PLATEAU = 0.1
# Two classes are confused if their rows differ by less than this share in the mean
# probability that they give to the first.
_CONFUSED = 0.25
# The careful attempt has no looser tolerance than this.
_CAREFUL_TOL = 0.03


class _Attempt(NamedTuple):
    """Layers can collapse under their decay before the softmax has a use for them."""

    warm_up_steps: int
    warm_up_decay: float  # As a share of the full decay.
    plateau_steps: int


# Tuned on public tables; and on concentric circles and a stack of five layers.
_QUICK, _CAREFUL = _Attempt(10, 0.1, 24), _Attempt(15, 0.01, 128)


def label_entropy(labels: np.ndarray) -> float:
    """Return the cross-entropy of predicting the classes' shares for every row."""
    return float(entropy(np.bincount(labels)))


def _confuses_classes(layers: list[Layer], rows: Rows, labels: np.ndarray) -> bool:
    n_classes = len(layers[-1][1])

    def sums(X: np.ndarray, y: np.ndarray) -> Sums:
        return ((y == np.arange(n_classes)[:, None]) @ probabilities(layers, X),)

    means = rows.sum_with(labels, sums, n_classes)[0] / np.bincount(labels)[:, None]
    return bool(((means > (1 - _CONFUSED) * means.diagonal()).sum(axis=0) > 1).any())


def train_network(
    layers: list[Layer],
    decays: list[float],
    rows: Rows,
    labels: np.ndarray,
    options: FitOptions,
) -> tuple[list[Layer], bool]:
    """Train on standardised rows; return the layers, and whether they converged."""
    max_iter, tol, rng = options.max_iter, options.tol, options.rng
    axes = PrincipalAxes(rows.sample(_CURVATURE_ROWS, rng).gather(), rng)
    widths = [axes.sample.shape[1], *(len(bias) for _, bias in layers)]
    start = flatten_layers(layers).astype(axes.sample.dtype)
    unflatten = SoftmaxNetwork(widths, decays).unflatten
    options = options.converting(unflatten)
    n_steps, is_stopped = 0, False
    chance, is_convex = label_entropy(labels), len(layers) == 1

    def note(step: Step) -> bool:
        nonlocal n_steps, is_stopped
        n_steps, is_stopped = n_steps + 1, bool(options.report(step))
        return is_stopped

    def descend(
        point: np.ndarray, share: float, rule: StoppingRule, most: int
    ) -> tuple[np.ndarray, bool]:
        network = SoftmaxNetwork(widths, [share * decay for decay in decays])
        own = options._replace(max_iter=0 if is_stopped else most, report=note)
        return minimize(
            partial(network.evaluate, rows=rows, labels=labels),
            partial(network.inverse_curvature, axes, rng),
            point, rule, own, rows.workers,
            steps_per_preconditioner=_STEPS_PER_PRECONDITIONER,
        )  # fmt: skip

    def run(attempt: _Attempt, tol: float) -> tuple[list[Layer], bool]:
        n_warm = (
            0 if is_convex else min(attempt.warm_up_steps, (max_iter - n_steps) // 4)
        )
        point, _ = descend(
            start, attempt.warm_up_decay, StoppingRule(0, chance), n_warm
        )
        rule = StoppingRule(tol, chance, _PLATEAU, attempt.plateau_steps)
        point, converged = descend(point, 1.0, rule, max_iter - n_steps)
        return unflatten(point), converged

    layers, converged = run(_QUICK, tol)
    may_retry = converged and not is_convex and 2 * n_steps <= max_iter
    if may_retry and _confuses_classes(layers, rows, labels):
        return run(_CAREFUL, min(tol, _CAREFUL_TOL))
    return layers, converged
