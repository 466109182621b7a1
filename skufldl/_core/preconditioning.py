"""An estimate of the autoencoder's inverse Hessian, from a sample of rows.

Each layer's curvature is taken as a scale for every weight, around one matrix of
correlations between hidden units. The encoder's weights are first turned onto the
data's principal axes, and each bias is separated from the weights it trades with.
"""

from collections.abc import Callable

import numpy as np

from skufldl._core.arrays import Array, at_least, cast, identity, like, namespace
from skufldl._core.backprop import (
    MIN_ACTIVITY,
    AutoencoderProblem,
    Evaluation,
    Weights,
    sigmoid_layer,
    sigmoid_slope,
)

# Wider data keeps only this many leading axes, and one scale for all the others.
_MAX_FULL_AXES, _LEADING_AXES = 1024, 512
# How far the sample's correlations between units are trusted.
_ENCODER_COUPLING, _DECODER_COUPLING = 0.7, 0.9
# A weight that the sample says nothing about gets this share of the mean curvature.
_CURVATURE_FLOOR = 1e-4


def _inverse_root(curvature: Array, decay: float) -> Array:
    xp = namespace(curvature)
    floor = _CURVATURE_FLOOR * xp.mean(curvature) + MIN_ACTIVITY
    return (curvature + (decay + floor)) ** -0.5


def _inverse_correlation(products: Array, trust: float) -> Array:
    xp = namespace(products)
    scale = at_least(xp.linalg.diagonal(products), MIN_ACTIVITY) ** -0.5
    correlation = products * scale * scale[:, None]
    eye = identity(products, products.shape[0])
    return xp.linalg.inv(trust * correlation * (1 - eye) + eye)


class Preconditioner:
    """A sample of standardised rows, and its principal axes."""

    def __init__(self, sample: Array, rng: np.random.Generator) -> None:
        xp, (n, d) = namespace(sample), sample.shape
        self.sample = sample
        if d <= _MAX_FULL_AXES:
            axes = xp.linalg.eigh(sample.T @ sample)[1]
        else:
            probes = like(sample, rng.standard_normal((n, min(n, _LEADING_AXES))))
            span = xp.linalg.qr(sample.T @ probes)[0]
            inside = sample @ span
            axes = span @ xp.linalg.eigh(inside.T @ inside)[1]
        self._axes = axes
        self._squares = (sample @ axes) ** 2
        self._n_other_axes = d - axes.shape[1]
        if self._n_other_axes:
            others = xp.sum(sample**2, axis=1) - xp.sum(self._squares, axis=1)
            others = at_least(others, 0.0)[:, None] / self._n_other_axes
            self._squares = xp.concat([self._squares, others], axis=1)

    def _to_axes(self, matrix: Array, scale: Array) -> Array:
        """Scale along each principal axis; a last scale serves all the others."""
        axes = cast(self._axes, matrix.dtype)
        if not self._n_other_axes:
            return (matrix @ axes) * scale
        rest = scale[:, -1:]
        return rest * matrix + ((matrix @ axes) * (scale[:, :-1] - rest)) @ axes.T

    def _from_axes(self, matrix: Array, scale: Array) -> Array:
        """Apply the transpose of `_to_axes`."""
        if self._n_other_axes:
            return self._to_axes(matrix, scale)
        return (matrix * scale) @ cast(self._axes, matrix.dtype).T

    def flatten_spectrum(self, rows: Array) -> Array:
        """Whiten rows halfway: damp the axes whose variance is above the mean."""
        variances = namespace(rows).mean(self._squares, axis=0, keepdims=True)
        scale = (variances + 1.0) ** -0.25
        return self._from_axes(self._to_axes(rows, scale), scale)

    def at(
        self, problem: AutoencoderProblem, weights: Weights, here: Evaluation
    ) -> Callable[[Array], Array]:
        """Return the function that applies the estimate at these weights."""
        xp, dtype = namespace(self.sample), weights.encoder.dtype
        X, (n, d) = cast(self.sample, dtype), self.sample.shape
        hidden = sigmoid_layer(X, weights.encoder.T, weights.encoder_bias)
        slope, spread = sigmoid_slope(hidden), hidden - here.activity
        output_slope = problem.decode(weights, hidden)[1]
        gains = xp.ones_like(X[:, :]) if output_slope is None else output_slope**2
        gain = xp.mean(gains, axis=0)

        # Gauss-Newton's curvature for each row and unit, and the sparsity term's.
        bend = slope**2 * (gains @ (weights.decoder**2).T) + xp.abs(here.pull) * slope
        encoder_scale = _inverse_root(
            bend.T @ cast(self._squares, dtype) / n, problem.encoder_decay
        )
        encoder_coupling = _inverse_correlation(
            (slope.T @ slope) * ((weights.decoder * gain) @ weights.decoder.T),
            _ENCODER_COUPLING,
        )
        decoder_scale = _inverse_root((spread**2).T @ gains / n, problem.decoder_decay)
        decoder_coupling = _inverse_correlation(spread.T @ spread, _DECODER_COUPLING)
        decoder_bias_scale = _inverse_root(gain, problem.decoder_decay) ** 2

        # The sparsity term is stiff in each mean activation. Weights move around the
        # centre that leaves it alone, so that only the bias feels that stiffness.
        t, p = problem.sparsity_target, here.activity
        by_bias = at_least(here.activity_by_bias, MIN_ACTIVITY)
        centres = here.activity_by_weights / by_bias[:, None]
        stiffness = t * (by_bias / at_least(p, MIN_ACTIVITY)) ** 2
        stiffness += (1 - t) * (by_bias / at_least(1 - p, MIN_ACTIVITY)) ** 2
        bias_curvature = xp.mean(bend, axis=0) + problem.sparsity_weight * stiffness
        encoder_bias_scale = _inverse_root(bias_curvature, 0.0) ** 2

        def apply(vector: Array) -> Array:
            part = Weights.unflatten(vector, d)
            encoder = part.encoder - part.encoder_bias[:, None] * centres
            encoder = encoder_coupling @ self._to_axes(encoder, encoder_scale)
            encoder = self._from_axes(encoder, encoder_scale)
            decoder = part.decoder - p[:, None] * part.decoder_bias
            decoder = decoder_scale * (decoder_coupling @ (decoder_scale * decoder))
            return Weights(
                encoder,
                encoder_bias_scale * part.encoder_bias
                - xp.sum(encoder * centres, axis=1),
                decoder,
                decoder_bias_scale * part.decoder_bias - p @ decoder,
            ).flatten()

        return apply
