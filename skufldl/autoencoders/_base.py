"""What the two autoencoders share."""

from typing import override

from skufldl._core.arrays import Array
from skufldl._core.networks.layers import Weights
from skufldl._estimator.request import FitRequest
from skufldl._estimator.streaming import StreamingLearner
from skufldl._estimator.validation import fitted_beside

_WEIGHT_NAMES = {
    "components_": "kd",
    "intercept_": "k",
    "decoder_components_": "kd",
    "decoder_intercept_": "d",
}


def named(weights: Weights) -> dict[str, Array]:
    """Return the weights as fitted attributes."""
    return dict(zip(_WEIGHT_NAMES, weights, strict=True))


class Autoencoder(StreamingLearner):
    """Base of the learners that have an encoder and a decoder, each with a bias."""

    intercept_: Array
    decoder_components_: Array
    decoder_intercept_: Array

    @property
    @override
    def _weight_names(self) -> dict[str, str]:
        return _WEIGHT_NAMES

    @override
    def _suits(self, request: FitRequest) -> bool:
        return self._explained_in_sample(request) > 0

    def _weights(self, X: Array) -> Weights:
        """Return the fitted weights in the float dtype of `X`."""
        return Weights(*fitted_beside(X, *(getattr(self, x) for x in _WEIGHT_NAMES)))
