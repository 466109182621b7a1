"""The forward pass of a top-k autoencoder, and what is measured on it."""

from collections.abc import Callable

import numpy as np

from skufldl._core.arrays import Array, namespace, to_numpy
from skufldl._core.coding.objective import row_errors
from skufldl._core.data.rows import Rows, Sums
from skufldl._core.networks.layers import Weights
from skufldl._core.topk.selection import (
    BatchTopK,
    Selection,
    firing_counts,
    level_for,
)

# Two threads then share a default mini-batch.
BLOCK_ROWS = 512
# Enough for a latent that fires once in a thousand rows to be seen.
_FREQUENCY_ROWS = 8192


def _activations(X: Array, weights: Weights) -> Array:
    return (X - weights.decoder_bias) @ weights.encoder.T


def encode(X: Array, weights: Weights, selection: Selection) -> Array:
    """Return the codes of a block; on the host as a CSR array."""
    return selection.select(_activations(X, weights), weights.encoder_bias)


def block_errors(
    rows: Rows, weights: Weights, selection: Selection
) -> Callable[[Array], Array]:
    """Return the function that gives the squared errors of a block of these rows."""
    errors = row_errors(rows, weights.decoder)
    return lambda X: errors(X - weights.decoder_bias, encode(X, weights, selection))


def mean_errors(
    rows: Rows,
    weights: Weights,
    selection: Selection,
    row_weights: Callable[[Array], Array] = lambda X: 1.0,
) -> tuple[float, float]:
    """Return the mean of half the squared error, plain and weighted."""
    errors_of = block_errors(rows := rows.sparsely(), weights, selection)

    def sums(X: Array) -> Sums:
        xp, errors = namespace(X), errors_of(X)
        return xp.sum(errors), xp.sum(errors * row_weights(X))

    plain, weighted = rows.sum(sums, weights.encoder.shape[0], BLOCK_ROWS)
    return float(plain) / (2 * len(rows)), float(weighted) / (2 * len(rows))


def count_firings(rows: Rows, weights: Weights, selection: Selection) -> Array:
    """Return how many of the rows use each latent."""

    def sums(X: Array) -> Sums:
        return (firing_counts(encode(X, weights, selection)),)

    return rows.sparsely().sum(sums, weights.encoder.shape[0], BLOCK_ROWS)[0]


def sampled_frequency(rows: Rows, weights: Weights, selection: Selection) -> np.ndarray:
    """Return about what share of the rows use each latent."""
    sample = rows.sample(_FREQUENCY_ROWS, np.random.default_rng(0))
    return to_numpy(count_firings(sample, weights, selection)) / len(sample)


def thresholds_for(rows: Rows, weights: Weights, selection: BatchTopK) -> Array:
    """Return the thresholds that keep what `selection` would of all the rows."""
    n_kept = round(selection.count * len(rows))

    def contenders(X: Array) -> np.ndarray:
        """Return the block's largest leads, with room for ties."""
        leads = _activations(X, weights) + (weights.encoder_bias - selection.handicaps)
        leads = namespace(leads).reshape(leads, (-1,))
        return to_numpy(leads[leads > level_for(leads, 2 * n_kept)])

    parts = rows.sparsely().map(contenders, weights.encoder.shape[0], BLOCK_ROWS)
    leads = np.concatenate(list(parts))
    # Halfway to the next, so that rounding moves none of these rows across.
    level = float(level_for(leads, n_kept)[0])
    above = leads[leads > level]
    gap = float(above.min()) - level if len(above) else 0.0
    return selection.handicaps + (level + gap / 2)
