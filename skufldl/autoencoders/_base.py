"""What the two autoencoders share."""

from skufldl._core.arrays import Array
from skufldl._core.backprop import Weights
from skufldl._estimator.learner import Learner
from skufldl._estimator.validation import fitted_beside


class Autoencoder(Learner):
    """Base of the learners that have an encoder and a decoder, each with a bias."""

    intercept_: Array
    decoder_components_: Array
    decoder_intercept_: Array

    def _weights(self, X: Array) -> Weights:
        """Return the fitted weights in the float dtype of `X`."""
        encoder = self.components_, self.intercept_
        decoder = self.decoder_components_, self.decoder_intercept_
        return Weights(*fitted_beside(X, *encoder, *decoder))
