"""The sparse autoencoder's objective and its gradient."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from skufldl._core.arrays import (
    Array,
    as_float64,
    at_least,
    cast,
    like,
    namespace,
    sigmoid_in_place,
    squared_norm,
)
from skufldl._core.data.rows import Rows
from skufldl._core.data.units import Units
from skufldl._core.networks.layers import Weights, sigmoid_layer, sigmoid_slope
from skufldl._core.objective import Objective

# A unit that never fires, or always does, still has a finite divergence.
MIN_ACTIVITY = 1e-12


class Evaluation(NamedTuple):
    """The objective at one point, with by-products that describe its curvature."""

    objective: Objective
    gradient: Array  # flat
    activity: Array  # (k,), each unit's mean activation p
    activity_by_weights: Array  # (k, d), the derivative of p in W1
    activity_by_bias: Array  # (k,), the derivative of p in b1
    sparsity_slope: Array  # (k,), the derivative of the sparsity term in p


@dataclass(frozen=True)
class AutoencoderProblem:
    """The objective, on rows that were standardised in these `units`.

    Errors are measured in those units too. A linear output predicts the standardised
    row, and a sigmoid output the original one.
    """

    sparsity_target: float
    sparsity_weight: float
    encoder_decay: float
    decoder_decay: float
    sigmoid_output: bool
    units: Units

    def evaluate(self, weights: Weights, rows: Rows) -> Evaluation:
        """Return the objective and its gradient, from one pass over the rows.

        The KL term's slope is known only after the pass. So the pass also sums
        the derivatives of each mean activation, and the chain rule is finished here.
        """
        k = weights.encoder.shape[0]
        error, activity, encoder, encoder_bias, decoder, decoder_bias = (
            total / len(rows)
            for total in rows.sum(partial(self._block_sums, weights), width=k)
        )
        divergence, sparsity_slope = self._divergence(activity)
        decay = self.encoder_decay * squared_norm(weights.encoder)
        decay += self.decoder_decay * squared_norm(weights.decoder)
        by_weights, by_bias = encoder[k:, :], encoder_bias[k:]
        gradient = Weights(
            encoder[:k, :]
            + sparsity_slope[:, None] * by_weights
            + self.encoder_decay * weights.encoder,
            encoder_bias[:k] + sparsity_slope * by_bias,
            decoder + self.decoder_decay * weights.decoder,
            decoder_bias,
        )
        objective = Objective.of(error / 2, divergence, decay / 2)
        return Evaluation(
            objective, gradient.flatten(), activity, by_weights, by_bias, sparsity_slope
        )

    def output(self, weights: Weights, hidden: Array) -> Array:
        """Return the output layer's values."""
        output = hidden @ weights.decoder
        output += weights.decoder_bias
        return sigmoid_in_place(output) if self.sigmoid_output else output

    def decode(self, weights: Weights, hidden: Array) -> tuple[Array, Array]:
        """Return the standardised output, and its slope if that is not 1."""
        output = self.output(weights, hidden)
        if not self.sigmoid_output:
            return output, None
        slope = sigmoid_slope(output)
        slope *= 1 / self.units.scale
        output -= like(output, self.units.mean)
        output *= 1 / self.units.scale
        return output, slope

    def to_standard_units(self, weights: Weights) -> Weights:
        """Return the weights that do to standardised rows what these do to rows."""
        units, (_, _, decoder, bias) = self.units, weights
        if not self.sigmoid_output:
            decoder, bias = decoder / units.scale, units.to_standard(bias)
        return Weights(*units.layer_to_standard(*weights[:2]), decoder, bias)

    def to_original_units(self, weights: Weights, dtype: Any) -> Weights:
        """Undo `to_standard_units`."""
        units, (decoder, bias) = self.units, map(as_float64, weights[2:])
        if not self.sigmoid_output:
            decoder, bias = decoder * units.scale, units.to_original(bias)
        encoder = units.layer_to_original(*weights[:2], dtype)
        return Weights(
            *encoder, *(namespace(x).astype(x, dtype) for x in (decoder, bias))
        )

    def _block_sums(self, weights: Weights, X: Array) -> tuple[Array, ...]:
        xp, X = namespace(X), cast(X, weights.encoder.dtype)
        # A row for each unit keeps loops long, however few units there are.
        hidden = sigmoid_layer(weights.encoder, X.T, weights.encoder_bias[:, None])
        delta, output_slope = self.decode(weights, hidden.T)
        delta -= X
        error = squared_norm(delta)
        if output_slope is not None:
            delta *= output_slope
        slope = sigmoid_slope(hidden)
        hidden_delta = weights.decoder @ delta.T
        hidden_delta *= slope
        backward = xp.concat([hidden_delta, slope])
        return (
            error,
            xp.sum(hidden, axis=1),
            backward @ X,
            xp.sum(backward, axis=1),
            hidden @ delta,
            xp.ones_like(X[:, 0]) @ delta,
        )

    def _divergence(self, activity: Array) -> tuple[Array, Array]:
        """Return the weighted KL divergence, and its derivative in each mean."""
        xp, t = namespace(activity), self.sparsity_target
        p = at_least(as_float64(activity), MIN_ACTIVITY)
        q = at_least(1 - as_float64(activity), MIN_ACTIVITY)
        value = xp.sum(t * xp.log(t / p) + (1 - t) * xp.log((1 - t) / q))
        sparsity_slope = self.sparsity_weight * ((1 - t) / q - t / p)
        return self.sparsity_weight * value, cast(sparsity_slope, activity.dtype)
