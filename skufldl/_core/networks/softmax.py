"""Sigmoid layers under a softmax: the cross-entropy, its gradient and curvature."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax, softmax

from skufldl._core.arrays import squared_norm
from skufldl._core.data.rows import Rows
from skufldl._core.networks.layers import sigmoid_layer, sigmoid_slope
from skufldl._core.networks.preconditioning import LayerInverse
from skufldl._core.objective import Objective
from skufldl._core.pca import PrincipalAxes

type Layer = tuple[np.ndarray, np.ndarray]  # Weights (out, in), and bias.


class _Evaluation(NamedTuple):
    objective: Objective
    gradient: np.ndarray


def activations(layers: list[Layer], X: np.ndarray) -> list[np.ndarray]:
    """Return `X`, and then the output of each of these sigmoid layers."""
    return list(
        itertools.accumulate(
            layers,
            lambda below, layer: sigmoid_layer(below, layer[0].T, layer[1]),
            initial=X,
        )
    )


def probabilities(layers: list[Layer], X: np.ndarray) -> np.ndarray:
    """Return each class's probability, the last layer being the softmax."""
    weights, bias = layers[-1]
    return softmax(activations(layers[:-1], X)[-1] @ weights.T + bias, axis=1)


def flatten_layers(layers: list[Layer]) -> np.ndarray:
    """Join all the weights and biases into one vector."""
    return np.concatenate([part.ravel() for layer in layers for part in layer])


@dataclass(frozen=True)
class SoftmaxNetwork:
    """``mean cross-entropy + sum_l decays[l] / 2 |W_l|**2``, on centred rows."""

    widths: list[int]  # Of the input, each hidden layer and the output.
    decays: list[float]

    def unflatten(self, vector: np.ndarray) -> list[Layer]:
        """Cut a flat vector into layers."""
        layers = []
        for n_in, n_out in itertools.pairwise(self.widths):
            weights, bias, vector = np.split(vector, [n_out * n_in, n_out * (n_in + 1)])
            layers.append((weights.reshape(n_out, n_in), bias))
        return layers

    def evaluate(
        self, point: np.ndarray, _stride: int, rows: Rows, labels: np.ndarray
    ) -> _Evaluation:
        """Return the objective and its gradient, from one pass over all the rows."""
        layers = self.unflatten(point)

        def sums(X: np.ndarray, y: np.ndarray) -> tuple[float, np.ndarray]:
            inputs = activations(layers[:-1], X.astype(point.dtype, copy=False))
            log_chances = log_softmax(
                inputs[-1] @ layers[-1][0].T + layers[-1][1], axis=1
            )
            delta, right = np.exp(log_chances), (np.arange(len(y)), y)
            delta[right] -= 1
            deltas = self._backpropagate(layers, inputs, delta)
            gradient = [
                (d.T @ a, d.sum(axis=0)) for d, a in zip(deltas, inputs, strict=True)
            ]
            return -log_chances[right].sum(dtype=np.float64), flatten_layers(gradient)

        loss, gradient = rows.sum_with(labels, sums, sum(self.widths[1:]))
        gradient /= len(rows)
        penalty = 0.0
        for decay, (weights, _), (slope, _) in zip(
            self.decays, layers, self.unflatten(gradient), strict=True
        ):
            penalty += decay / 2 * squared_norm(weights)
            slope += decay * weights
        return _Evaluation(Objective.of(loss / len(rows), 0.0, penalty), gradient)

    @staticmethod
    def _backpropagate(
        layers: list[Layer], inputs: list[np.ndarray], delta: np.ndarray
    ) -> list[np.ndarray]:
        """Carry a derivative in the softmax's input down to each layer's."""
        deltas = [delta]
        for (weights, _), below in zip(layers[:0:-1], inputs[:0:-1], strict=True):
            deltas.append((deltas[-1] @ weights) * sigmoid_slope(below))
        return deltas[::-1]

    def inverse_curvature(
        self,
        axes: PrincipalAxes,
        rng: np.random.Generator,
        point: np.ndarray,
        _: _Evaluation,
    ) -> Callable[[np.ndarray], np.ndarray]:
        """Return the preconditioner at this point, from the Fisher information."""
        layers = self.unflatten(point)
        inputs = activations(layers[:-1], axes.sample.astype(point.dtype, copy=False))
        chances = probabilities(layers[-1:], inputs[-1])
        # This noise has the covariance diag(p) - p p', which is the softmax's Hessian.
        noise = np.sqrt(chances) * rng.choice(
            np.array([-1, 1], point.dtype), chances.shape
        )
        noise -= chances * noise.sum(axis=1, keepdims=True)
        deltas, inverses = self._backpropagate(layers, inputs, noise), []
        for depth, (below, delta) in enumerate(zip(inputs, deltas, strict=True)):
            centre = below.mean(axis=0)
            own_axes = PrincipalAxes(below - centre, rng) if depth else axes
            inverses.append(
                LayerInverse(
                    own_axes, delta**2, delta.T @ delta, self.decays[depth], centre
                )
            )
        return lambda vector: flatten_layers(
            [
                inverse(*layer)
                for inverse, layer in zip(inverses, self.unflatten(vector), strict=True)
            ]
        )
