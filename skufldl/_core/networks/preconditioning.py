"""Estimates of a network's inverse Hessian, from a sample of rows.

A layer's curvature is taken as a scale for every weight, around one matrix of
correlations between its units. Weights are first turned onto the principal axes of
the layer's input, and each bias is separated from the weights that it trades with.
"""

from collections.abc import Callable

import numpy as np

from skufldl._core.arrays import Array, at_least, cast, identity, inverse, namespace
from skufldl._core.networks.layers import Weights, sigmoid_layer, sigmoid_slope
from skufldl._core.networks.sigmoid import MIN_ACTIVITY, AutoencoderProblem, Evaluation
from skufldl._core.pca import PrincipalAxes

# The sample's correlations between units are shrunk by this factor. Tuned for few
# iterations on patches and digits.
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


class LayerInverse:
    """The inverse curvature of one layer's weights (k, d) and bias (k,).

    `hessian_diagonal` (n, k) is the objective's curvature in each unit's input, for
    each row of the sample, and `products` (k, k) is that between units. The weights
    act on inputs less `centres`, and `bias_curvature` adds to the bias's alone.
    """

    def __init__(
        self,
        axes: PrincipalAxes,
        hessian_diagonal: Array,
        products: Array,
        decay: float,
        centres: Array,
        bias_curvature: Array = 0.0,
    ) -> None:
        self._axes, self._centres = axes, centres
        curvature = (
            hessian_diagonal.T
            @ cast(axes.squares, hessian_diagonal.dtype)
            / hessian_diagonal.shape[0]
        )
        self._scale = _inverse_root(curvature, decay)
        self._coupling = _inverse_correlation(products)
        mean_diagonal = namespace(products).mean(hessian_diagonal, axis=0)
        self._bias_scale = _inverse_root(mean_diagonal + bias_curvature, 0.0) ** 2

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

    # The KL term curves sharply in each mean activation. Inputs are centred so that
    # the weights leave that mean alone, and only the bias meets this curvature.
    by_bias = at_least(here.activity_by_bias, MIN_ACTIVITY)
    bias_curvature = t * (by_bias / at_least(p, MIN_ACTIVITY)) ** 2
    bias_curvature += (1 - t) * (by_bias / at_least(1 - p, MIN_ACTIVITY)) ** 2
    encoder_inverse = LayerInverse(
        axes,
        hessian_diagonal=slope**2 * (gains @ (weights.decoder**2).T)
        + xp.abs(here.sparsity_slope) * slope,
        products=(slope.T @ slope) * ((weights.decoder * gain) @ weights.decoder.T),
        decay=problem.encoder_decay,
        centres=here.activity_by_weights / by_bias[:, None],
        bias_curvature=problem.sparsity_weight * bias_curvature,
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
