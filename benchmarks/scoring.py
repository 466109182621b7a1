"""The float64 functions that score every contestant alike."""

import numpy as np
from scipy import sparse

from benchmarks.peers import ufldl


def dense(array):
    if sparse.issparse(array):
        array = array.toarray()
    return np.asarray(array.cpu() if hasattr(array, "cpu") else array, dtype=np.float64)


def autoencoder_cost(weights, X, settings):
    return ufldl.vectorised_cost(list(map(dense, weights)), dense(X), **settings)[0]


def weights_of(model):
    return (
        model.components_,
        model.intercept_,
        model.decoder_components_,
        model.decoder_intercept_,
    )


def coding_cost(X, codes, D, alpha, V=None):
    """Return the mean lasso objective or, given groups `V`, the topographic one."""
    X, codes, D = dense(X), dense(codes), dense(D)
    norms = np.abs(codes) if V is None else np.sqrt(codes**2 @ V.T)
    return (np.sum((X - codes @ D) ** 2) / 2 + alpha * norms.sum()) / len(X)


def explained_variance(X, rebuilt):
    X = dense(X)
    return 1 - np.sum((X - dense(rebuilt)) ** 2) / np.sum((X - X.mean(axis=0)) ** 2)


def order(X, D):
    """Return `topographic_order` for atoms on a square torus."""
    near = ufldl.torus_groups(round(len(D) ** 0.5))
    correlation = np.corrcoef(np.abs(dense(X) @ dense(D).T).T)
    return (
        correlation[near > np.eye(len(near))].mean()
        - correlation[near @ near == 0].mean()
    )
