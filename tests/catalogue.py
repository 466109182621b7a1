"""One small, seeded instance of every estimator, for tests that cover them all."""

import numpy as np
from sklearn.base import clone

import skufldl

SHORT = {"max_iter": 10, "tol": 0, "random_state": 0}
ROW_ESTIMATORS = [
    skufldl.SparseAutoencoder(4, **SHORT),
    skufldl.SparseCoder(6, **SHORT),
    skufldl.TopographicSparseCoder(6, **SHORT),
    skufldl.TopKAutoencoder(6, n_nonzero_coefs=2, **SHORT),
    skufldl.StackedAutoencoderClassifier(
        skufldl.SparseAutoencoder(4, **SHORT), **SHORT
    ),
    skufldl.ThresholdEncoder(skufldl.SparseCoder(6, **SHORT)),
    skufldl.PatchScaler(),
    skufldl.ContrastNormalizer(),
    skufldl.ZCA(),
    skufldl.SparseImputer(random_state=0),
]
IMAGE_ESTIMATORS = [
    skufldl.PatchExtractor(2, n_patches=20, image_shape=(2, 4), random_state=0),
    skufldl.ConvolutionalFeatures(
        n_components=3, patch_size=2, pool_grid=1, image_shape=(2, 4), random_state=0
    ),
]
SIGNAL_ESTIMATORS = [skufldl.ConvolutionalSparseCoder(3, atom_length=4, **SHORT)]
ESTIMATORS = ROW_ESTIMATORS + IMAGE_ESTIMATORS + SIGNAL_ESTIMATORS


def name_of(estimator):
    return type(estimator).__name__


def fitted(estimator, X):
    return clone(estimator).fit(
        X, np.arange(X.shape[0] if hasattr(X, "shape") else len(X)) % 2
    )
