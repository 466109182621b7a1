"""What the two autoencoders share."""

from typing import ClassVar, override

from skufldl._core.arrays import Array
from skufldl._core.networks.layers import Weights
from skufldl._estimator.request import FitRequest
from skufldl._estimator.streaming import StreamingLearner
from skufldl._estimator.validation import fitted_beside


class Autoencoder(StreamingLearner):
    """Base of the learners that have an encoder and a decoder, each with a bias."""

    intercept_: Array
    decoder_components_: Array
    decoder_intercept_: Array

    _weight_names: ClassVar[dict[str, str]] = {
        "components_": "kd",
        "intercept_": "k",
        "decoder_components_": "kd",
        "decoder_intercept_": "d",
    }

    @override
    def _suits(self, request: FitRequest) -> bool:
        return self._explained_in_sample(request) > 0

    def _set_weights(self, weights: Weights) -> None:
        for name, part in zip(self._weight_names, weights, strict=True):
            setattr(self, name, part)

    def _weights(self, X: Array) -> Weights:
        """Return the fitted weights in the float dtype of `X`."""
        return Weights(*fitted_beside(X, *self._public_weights()))
