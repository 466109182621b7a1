"""The backward pass of a top-k autoencoder.

With nested sizes, the latents between two sizes make a level. They answer for two
errors: that of all the latents, and that of their own and the earlier levels alone,
less its mean. Unlike Bussmann et al. (2025), no level answers for the error of a later
one, which found planted features better.
"""

import math
from itertools import pairwise
from typing import NamedTuple

from scipy import sparse

from skufldl._core.arrays import (
    Array,
    at_least,
    cast,
    namespace,
    row_dots,
    squared_row_norms,
)
from skufldl._core.data.outliers import Bulk
from skufldl._core.data.rows import Rows, Sums, add_up
from skufldl._core.kernels.sparse_products import by_latent, dots_where_active, times
from skufldl._core.kernels.sparse_residuals import (
    errors_and_correlations,
    gram_of,
    weighted_sums,
)
from skufldl._core.sparse_block import SparseBlock
from skufldl._core.topk.network import BLOCK_ROWS
from skufldl._core.topk.selection import Selection, firing_counts


class Loudness(NamedTuple):
    """Has a centred row whose norm passes `cutoff` count as one of norm `radius`."""

    radius: float = 1.0
    cutoff: float = math.inf

    @classmethod
    def of(cls, bulk: Bulk, scale: float) -> "Loudness":
        """Return the rule for this bulk's outliers, in units of `scale`."""
        if math.isinf(bulk.radius):
            return cls()
        return cls(bulk.radius / scale, bulk.cutoff / scale)

    def row_weights(self, X: Array) -> Array:
        """Return the weight of each row's squared error."""
        is_sparse = isinstance(X, SparseBlock)
        squares = cast(squared_row_norms(X), X.dtype) if is_sparse else row_dots(X, X)
        shares = self.radius**2 / at_least(squares, self.radius**2)
        return namespace(X).where(squares > self.cutoff**2, shares, 1.0)


class Network(NamedTuple):
    """All that a forward and a backward pass need, and so all that a worker gets."""

    encoder: Array  # without `axis_gain`
    bias: Array
    axis_gain: Array  # a logarithm
    decoder: Array
    centre: Array
    damping: Array
    selection: Selection
    inner_sizes: tuple[int, ...] = ()
    loudness: Loudness = Loudness()

    @property
    def _levels(self) -> list[slice]:
        edges = 0, *self.inner_sizes, self.encoder.shape[0]
        return [slice(*pair) for pair in pairwise(edges)]

    def _encode(self, X: Array) -> tuple[Array, Array]:
        inputs = X * namespace(X).exp(self.axis_gain)
        return inputs, self.selection.select(inputs @ self.encoder.T, self.bias)

    def forward(self, X: Array) -> tuple[Array, Array, Array]:
        """Return the encoder's inputs, the codes and the residuals."""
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
        inputs, levels, sums = zip(
            *batch.map(self._backward, k, BLOCK_ROWS), strict=True
        )
        inputs = xp.concat(inputs)

        def of_level(blocks: tuple[tuple[Array, ...], ...]) -> tuple[Array, ...]:
            codes, deltas, residuals = zip(*blocks, strict=True)
            deltas_t = by_latent(deltas)
            return (
                times(deltas_t, inputs, batch.workers),
                xp.sum(deltas_t, axis=1)[:, None],
                times(by_latent(codes), xp.concat(residuals), batch.workers),
            )

        parts = batch.workers.map(of_level, zip(*levels, strict=True))
        stacked = (
            xp.concat(part) if self.inner_sizes else part[0]
            for part in zip(*parts, strict=True)
        )
        return *stacked, *add_up(iter(sums))

    def _backward(self, X: Array) -> tuple[Array, list[tuple[Array, ...]], Sums]:
        """Return a block's inputs; each level's codes, deltas and residuals; sums."""
        xp, weights = namespace(X), self.loudness.row_weights(X)
        inputs, codes, residual = self.forward(X)
        error = xp.sum(weights * row_dots(residual, residual))
        usage = weights @ codes
        by_centre = (weights @ residual)[None, :] * self.damping
        mean_codes, levels = usage / xp.sum(weights), []
        for place, level in enumerate(reversed(self._levels)):
            own = codes[:, level] if self.inner_sizes else codes
            atoms, weighted = self.decoder[level, :], residual * weights[:, None]
            deltas = dots_where_active(own, weighted, atoms)
            weighted *= self.damping
            levels.append((own, deltas, weighted))
            if place == 0 and self.inner_sizes:  # From here on it holds both errors.
                residual *= 2
            if level.start:
                residual -= times(own, atoms)
                residual += mean_codes[level] @ atoms
        inputs *= self.damping
        sums = by_centre, usage[:, None], error, firing_counts(codes)
        return inputs, levels[::-1], sums

    def _sparse_gradients(self, batch: Rows) -> Sums:
        X, decoder, workers = batch.gather(), self.decoder, batch.workers
        (inputs, codes), centred = self._encode(X), X - self.centre[0]
        weights, gram = self.loudness.row_weights(X), gram_of(decoder, workers)
        weighted = sparse.csr_array(codes * weights[:, None])
        usage, overlap = weighted.sum(axis=0), weighted.T @ codes.toarray()
        errors, correlations = errors_and_correlations(centred, codes, decoder, gram)
        by_decoder = weighted_sums(weighted, centred, workers, (overlap, decoder))
        inner = []
        for level in self._levels[:-1]:
            size = level.stop
            atoms = decoder[:size]
            rest = centred - usage[size:] @ decoder[size:] / weights.sum()
            own = errors_and_correlations(
                rest, codes[:, :size], atoms, gram[:size, :size]
            )
            inner.append(own[1][:, level])
            less = overlap[level, :size], atoms
            by_decoder[level] += weighted_sums(weighted[:, level], rest, workers, less)
        if inner:
            inner.append(sparse.csr_array((len(weights), len(decoder) - size)))
            correlations += sparse.hstack(inner, "csr", codes.dtype)
        deltas = sparse.csr_array(correlations * -weights[:, None])
        by_decoder *= -self.damping
        return (
            weighted_sums(deltas, inputs * self.damping, workers),
            deltas.sum(axis=0)[:, None],
            by_decoder,
            (usage @ decoder - weights[None] @ centred) * self.damping,
            usage[:, None],
            weights @ errors,
            firing_counts(codes),
        )
