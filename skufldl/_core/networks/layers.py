"""Sigmoid layers, and the weights of an autoencoder."""

from typing import NamedTuple

from skufldl._core.arrays import Array, namespace, sigmoid_in_place


class Weights(NamedTuple):
    """An autoencoder's parameters, or the gradient with respect to them."""

    encoder: Array  # W1, (k, d)
    encoder_bias: Array  # b1, (k,)
    decoder: Array  # W2, (k, d)
    decoder_bias: Array  # b2, (d,)

    def flatten(self) -> Array:
        """Return all parameters as one vector."""
        xp = namespace(self.encoder)
        return xp.concat([xp.reshape(part, (-1,)) for part in self])

    @classmethod
    def unflatten(cls, vector: Array, n_features: int) -> "Weights":
        """Undo `flatten`."""
        xp, d = namespace(vector), n_features
        k = (vector.shape[0] - d) // (2 * d + 1)
        return cls(
            xp.reshape(vector[: k * d], (k, d)),
            vector[k * d : k * d + k],
            xp.reshape(vector[k * d + k : -d], (k, d)),
            vector[-d:],
        )


def sigmoid_layer(inputs: Array, weights: Array, bias: Array) -> Array:
    """Return ``sigmoid(inputs @ weights + bias)``."""
    out = inputs @ weights
    out += bias
    return sigmoid_in_place(out)


def sigmoid_slope(activations: Array) -> Array:
    """Return the sigmoid's derivative where it takes these values."""
    slope = 1.0 - activations
    slope *= activations
    return slope
