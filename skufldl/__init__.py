"""Fast sparse feature learning, as scikit-learn estimators."""

from skufldl import datasets, image, interop, metrics, objectives, plotting
from skufldl._core.objective import Objective
from skufldl._estimator.moving import move_model
from skufldl._estimator.saving import _blank  # noqa: F401  Pickles name it.
from skufldl.autoencoders.sparse import SparseAutoencoder
from skufldl.autoencoders.stacked import StackedAutoencoderClassifier
from skufldl.autoencoders.topk import TopKAutoencoder
from skufldl.coding.convolutional import ConvolutionalSparseCoder
from skufldl.coding.encode import sparse_encode
from skufldl.coding.imputer import SparseImputer
from skufldl.coding.sparse import SparseCoder
from skufldl.coding.threshold import ThresholdEncoder
from skufldl.coding.topographic import TopographicSparseCoder
from skufldl.image.convolution import ConvolutionalFeatures
from skufldl.image.patches import PatchExtractor
from skufldl.preprocessing import ZCA, ContrastNormalizer, PatchScaler

__version__ = "0.2.0.dev0"

__all__ = [
    "ZCA",
    "ContrastNormalizer",
    "ConvolutionalFeatures",
    "ConvolutionalSparseCoder",
    "Objective",
    "PatchExtractor",
    "PatchScaler",
    "SparseAutoencoder",
    "SparseCoder",
    "SparseImputer",
    "StackedAutoencoderClassifier",
    "ThresholdEncoder",
    "TopKAutoencoder",
    "TopographicSparseCoder",
    "datasets",
    "image",
    "interop",
    "metrics",
    "move_model",
    "objectives",
    "plotting",
    "sparse_encode",
]
