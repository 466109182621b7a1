"""Estimates of a network's inverse Hessian, from a sample of rows.

A layer's curvature is taken as a scale for every weight, around one matrix of
correlations between its units. Weights are first turned onto the principal axes of
the layer's input, and each bias is separated from the weights that it trades with.
"""

from collections.abc import Callable

import numpy as np

from skufldl._core.arrays import (
    Array,
    at_least,
    cast,
    eigh,
    identity,
    inverse,
    like,
    namespace,
    to_numpy,
)
from skufldl._core.backprop import (
    MIN_ACTIVITY,
    AutoencoderProblem,
    Evaluation,
    Weights,
    sigmoid_layer,
    sigmoid_slope,
)

# Enough rows to estimate curvature from.
SAMPLE_ROWS = 1024
# Wider data keeps only leading axes, and one scale for all the others.
_MAX_FULL_AXES, _MAX_LEADING_AXES, _AXES_PER_UNIT, _SPARE_AXES = 1024, 256, 2, 32
# How far the sample's correlations between units are trusted.
_COUPLING = 0.7
# A weight that the sample says nothing about gets this share of the mean curvature.
_CURVATURE_FLOOR = 1e-4


def _inverse_root(curvature: Array, decay: float) -> Array:
    xp = namespace(curvature)
    floor = _CURVATURE_FLOOR * xp.mean(curvature) + MIN_ACTIVITY
    return (curvature + (decay + floor)) ** -0.5


def _inverse_correlation(products: Array) -> Array:
    xp = namespace(products)
    scale = at_least(xp.linalg.diagonal(products), MIN_ACTIVITY) ** -0.5
    correlation = products * scale * scale[:, None]
    eye = identity(products, products.shape[0])
    return inverse(_COUPLING * correlation * (1 - eye) + eye)


class PrincipalAxes:
    """A centred sample of the input to `n_units`, and its principal axes."""

    def __init__(
        self, sample: Array, rng: np.random.Generator, n_units: int = _MAX_LEADING_AXES
    ) -> None:
        xp, (n, d) = namespace(sample), sample.shape
        self.sample = sample
        if d <= _MAX_FULL_AXES:
            self._axes = eigh(sample.T @ sample)[1]
        else:
            count = min(n, _AXES_PER_UNIT * n_units + _SPARE_AXES, _MAX_LEADING_AXES)
            probes = like(sample, rng.standard_normal((n, count)))
            span = xp.linalg.qr(sample.T @ (sample @ (sample.T @ probes)))[0]
            inside = sample @ span
            self._axes = span @ eigh(inside.T @ inside)[1]
        self.squares = (sample @ self._axes) ** 2
        self._n_others = d - self._axes.shape[1]
        if self._n_others:
            others = xp.sum(sample**2, axis=1) - xp.sum(self.squares, axis=1)
            others = at_least(others, 0.0)[:, None] / self._n_others
            self.squares = xp.concat([self.squares, others], axis=1)

    def leading_variance(self, n_axes: int) -> float:
        """Return the variance along that many axes, for data whose mean one is 1."""
        xp, d = namespace(self.squares), self.sample.shape[1]
        variances = to_numpy(xp.mean(self.squares, axis=0))
        variances = np.sort(np.pad(variances, (0, d - len(variances)), "edge"))
        share = float(variances[-n_axes:].sum()) / (
            float(xp.sum(self.sample**2)) / self.sample.shape[0] or 1.0
        )
        return d * (share or 1.0)

    def enter(self, matrix: Array, scale: Array) -> Array:
        """Scale rows along each axis; a last scale serves all the axes left out."""
        axes = cast(self._axes, matrix.dtype)
        if not self._n_others:
            return (matrix @ axes) * scale
        rest = scale[:, -1:]
        return rest * matrix + ((matrix @ axes) * (scale[:, :-1] - rest)) @ axes.T

    def leave(self, matrix: Array, scale: Array) -> Array:
        """Apply the transpose of `enter`."""
        if self._n_others:
            return self.enter(matrix, scale)
        return (matrix * scale) @ cast(self._axes, matrix.dtype).T

    def flatten_spectrum(self, rows: Array) -> Array:
        """Whiten standardised rows halfway: damp the axes of large variance."""
        variances = namespace(rows).mean(self.squares, axis=0, keepdims=True)
        scale = (variances + 1.0) ** -0.25
        return self.leave(self.enter(rows, scale), scale)


class LayerInverse:
    """The inverse curvature of one layer's weights (k, d) and bias (k,).

    `bend` (n, k) is the objective's curvature in each unit's input, for each row of
    the sample, and `products` (k, k) is that between units. The weights move around
    `centres`, and the bias alone feels `stiffness`.
    """

    def __init__(
        self,
        axes: PrincipalAxes,
        bend: Array,
        products: Array,
        decay: float,
        centres: Array,
        stiffness: Array = 0.0,
    ) -> None:
        self._axes, self._centres = axes, centres
        curvature = bend.T @ cast(axes.squares, bend.dtype) / bend.shape[0]
        self._scale = _inverse_root(curvature, decay)
        self._coupling = _inverse_correlation(products)
        bias_curvature = namespace(bend).mean(bend, axis=0) + stiffness
        self._bias_scale = _inverse_root(bias_curvature, 0.0) ** 2

    def __call__(self, weights: Array, bias: Array) -> tuple[Array, Array]:
        weights = self._axes.enter(weights - bias[:, None] * self._centres, self._scale)
        weights = self._axes.leave(self._coupling @ weights, self._scale)
        shift = namespace(bias).sum(weights * self._centres, axis=1)
        return weights, self._bias_scale * bias - shift


def autoencoder_inverse(
    problem: AutoencoderProblem,
    axes: PrincipalAxes,
    rng: np.random.Generator,
    point: Array,
    here: Evaluation,
) -> Callable[[Array], Array]:
    """Return the function that applies the estimate at this point."""
    xp, (n, d) = namespace(point), axes.sample.shape
    X, weights = cast(axes.sample, point.dtype), Weights.unflatten(point, d)
    t, p = problem.sparsity_target, here.activity
    hidden = sigmoid_layer(X, weights.encoder.T, weights.encoder_bias)
    slope, spread = sigmoid_slope(hidden), hidden - p
    output_slope = problem.decode(weights, hidden)[1]
    gains = xp.ones_like(X) if output_slope is None else output_slope**2
    gain = xp.mean(gains, axis=0)

    # The sparsity term is stiff in each mean activation. Weights move around the
    # centre that leaves it alone, so that only the bias feels that stiffness.
    by_bias = at_least(here.activity_by_bias, MIN_ACTIVITY)
    stiffness = t * (by_bias / at_least(p, MIN_ACTIVITY)) ** 2
    stiffness += (1 - t) * (by_bias / at_least(1 - p, MIN_ACTIVITY)) ** 2
    encoder_inverse = LayerInverse(
        axes,
        bend=slope**2 * (gains @ (weights.decoder**2).T) + xp.abs(here.pull) * slope,
        products=(slope.T @ slope) * ((weights.decoder * gain) @ weights.decoder.T),
        decay=problem.encoder_decay,
        centres=here.activity_by_weights / by_bias[:, None],
        stiffness=problem.sparsity_weight * stiffness,
    )
    # Outputs do not interact, so the decoder needs no correlations between them.
    hidden_axes = PrincipalAxes(spread, rng)
    scale = _inverse_root(gains.T @ hidden_axes.squares / n, problem.decoder_decay)
    bias_scale = _inverse_root(gain, problem.decoder_decay) ** 2

    def apply(vector: Array) -> Array:
        part = Weights.unflatten(vector, d)
        decoder = part.decoder - p[:, None] * part.decoder_bias
        decoder = hidden_axes.leave(hidden_axes.enter(decoder.T, scale), scale).T
        return Weights(
            *encoder_inverse(part.encoder, part.encoder_bias),
            decoder,
            bias_scale * part.decoder_bias - p @ decoder,
        ).flatten()

    return apply
