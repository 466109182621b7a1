"""The forward and backward passes of a top-k autoencoder."""

from collections.abc import Callable
from typing import NamedTuple

from skufldl._core.arrays import Array, namespace, squared_norm
from skufldl._core.coding.objective import row_errors
from skufldl._core.data.rows import Rows, Sums
from skufldl._core.kernels.sparse_products import by_latent, times
from skufldl._core.kernels.sparse_residuals import (
    errors_and_correlations,
    gram_of,
    weighted_sums,
)
from skufldl._core.networks.layers import Weights
from skufldl._core.topk.selection import RowTopK, firing_counts

# Two threads then share a default mini-batch.
_BLOCK_ROWS = 512


def encode(X: Array, weights: Weights, selection: RowTopK) -> Array:
    """Return the codes of a block; on the host as a CSR array."""
    activations = (X - weights.decoder_bias) @ weights.encoder.T
    return selection.select(activations, weights.encoder_bias)


def block_errors(
    rows: Rows, weights: Weights, selection: RowTopK
) -> Callable[[Array], Array]:
    """Return the function that gives the squared errors of a block of these rows."""
    errors = row_errors(rows, weights.decoder)
    return lambda X: errors(X - weights.decoder_bias, encode(X, weights, selection))


def mean_error(rows: Rows, weights: Weights, selection: RowTopK) -> float:
    """Return the mean of half the squared error."""
    errors = block_errors(rows := rows.sparsely(), weights, selection)

    def sums(X: Array) -> Sums:
        return (namespace(X).sum(errors(X)),)

    (error,) = rows.sum(sums, weights.encoder.shape[0], _BLOCK_ROWS)
    return float(error) / (2 * len(rows))


def count_firings(rows: Rows, weights: Weights, selection: RowTopK) -> Array:
    """Return how many of the rows use each latent."""

    def sums(X: Array) -> Sums:
        return (firing_counts(encode(X, weights, selection)),)

    return rows.sparsely().sum(sums, weights.encoder.shape[0], _BLOCK_ROWS)[0]


class Network(NamedTuple):
    """All that a forward and a backward pass need, and so all that a worker gets."""

    encoder: Array  # without `axis_gain`
    bias: Array
    axis_gain: Array  # a logarithm
    decoder: Array
    centre: Array
    damping: Array
    selection: RowTopK

    def _encode(self, X: Array) -> tuple[Array, Array]:
        inputs = X * namespace(X).exp(self.axis_gain)
        return inputs, self.selection.select(inputs @ self.encoder.T, self.bias)

    def forward(self, X: Array) -> tuple[Array, Array, Array]:
        inputs, codes = self._encode(X)
        residual = times(codes, self.decoder)
        residual += self.centre
        residual -= X
        return inputs, codes, residual

    def gradients(self, batch: Rows) -> Sums:
        """Return damped gradients, the summed codes, the error and the firings.

        The gradients are of `encoder`, `bias`, `decoder` and `centre`. That of
        `axis_gain` follows from the encoder's.
        """
        xp, k = namespace(self.encoder), self.encoder.shape[0]
        if (batch := batch.sparsely()).keeps_sparse:
            return self._sparse_gradients(batch)

        def backward(X: Array) -> tuple[Array, ...]:
            inputs, codes, residual = self.forward(X)
            error = squared_norm(residual)
            deltas = self.selection.backpropagate(codes, residual, self.decoder)
            inputs *= self.damping
            residual *= self.damping
            return codes, deltas, inputs, residual, error

        codes, deltas, inputs, residuals, errors = zip(
            *batch.map(backward, k, _BLOCK_ROWS), strict=True
        )
        codes_t, deltas_t = by_latent(codes), by_latent(deltas)
        residual = xp.concat(residuals)
        return (
            times(deltas_t, xp.concat(inputs), batch.workers),
            xp.sum(deltas_t, axis=1)[:, None],
            times(codes_t, residual, batch.workers),
            xp.sum(residual, axis=0, keepdims=True),
            xp.sum(codes_t, axis=1)[:, None],
            sum(errors),
            sum(map(firing_counts, codes)),
        )

    def _sparse_gradients(self, batch: Rows) -> Sums:
        X, decoder, workers = batch.gather(), self.decoder, batch.workers
        (inputs, codes), centred = self._encode(X), X - self.centre[0]
        errors, correlations = errors_and_correlations(
            centred, codes, decoder, gram_of(decoder, workers)
        )
        deltas, usage = -correlations, codes.sum(axis=0)
        overlap = codes.T @ codes.toarray()
        by_decoder = weighted_sums(codes, centred, workers, (overlap, decoder))
        by_decoder *= -self.damping
        return (
            weighted_sums(deltas, inputs * self.damping, workers),
            deltas.sum(axis=0)[:, None],
            by_decoder,
            (usage @ decoder - centred.column_sums())[None] * self.damping,
            usage[:, None],
            errors.sum(),
            firing_counts(codes),
        )
