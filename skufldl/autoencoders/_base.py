"""What the two autoencoders share."""

from typing import ClassVar

from skufldl._core.arrays import Array
from skufldl._core.backprop import Weights
from skufldl._core.preconditioning import SAMPLE_ROWS
from skufldl._core.streams import Lesson
from skufldl._estimator.learner import Learner
from skufldl._estimator.validation import fitted_beside


class Autoencoder(Learner):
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

    def _suits(self, lesson: Lesson) -> bool:
        return self._explained(lesson.rows.sample(SAMPLE_ROWS, lesson.rng)) > 0

    def _weights(self, X: Array) -> Weights:
        """Return the fitted weights in the float dtype of `X`."""
        return Weights(*fitted_beside(X, *self._public_weights()))
