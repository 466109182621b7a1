"""The float64 functions that score every contestant alike."""

import numpy as np
from scipy import sparse
from scipy.special import expit, rel_entr

from benchmarks.peers import ufldl


def dense(array, dtype=np.float64):
    if sparse.issparse(array):
        array = array.toarray()
    return np.asarray(array.cpu() if hasattr(array, "cpu") else array, dtype)


def autoencoder_cost(weights, X, problem):
    (W1, b1, W2, b2), X, t = map(dense, weights), dense(X), problem.target
    a = expit(X @ W1.T + b1)
    y, p = expit(a @ W2 + b2) if problem.is_sigmoid else a @ W2 + b2, a.mean(axis=0)
    return (
        np.sum((y - X) ** 2) / (2 * len(X))
        + problem.sparsity_weight * np.sum(rel_entr(t, p) + rel_entr(1 - t, 1 - p))
        + problem.encoder_decay / 2 * np.sum(W1**2)
        + problem.decoder_decay / 2 * np.sum(W2**2)
    )


def weights_of(model):
    return (
        model.components_,
        model.intercept_,
        model.decoder_components_,
        model.decoder_intercept_,
    )


def coding_costs(X, codes, D, alpha, V=None, epsilon=0.0):
    """Return each row's lasso objective or, given groups `V`, its topographic one."""
    X, codes, D = dense(X), dense(codes), dense(D)
    norms = np.abs(codes) if V is None else np.sqrt(codes**2 @ V.T + epsilon)
    return np.sum((X - codes @ D) ** 2, axis=1) / 2 + alpha * norms.sum(axis=1)


def penalised_error(X, codes, D, alpha=0.0, ridge_alpha=0.0):
    """Return the mean elastic-net objective, without making sparse rows dense."""
    X, codes, D = X.astype(np.float64), dense(codes), dense(D)
    error = (X * X if not sparse.issparse(X) else X.power(2)).sum()
    error += np.sum(codes * (codes @ (D @ D.T) - 2 * (X @ D.T)))
    penalty = np.sum(alpha * np.abs(codes)) + ridge_alpha / 2 * np.sum(codes**2)
    return (error / 2 + penalty) / len(codes)


def coding_cost(*problem, **settings):
    return coding_costs(*problem, **settings).mean()


def explained_variance(X, rebuilt):
    X = dense(X)
    return 1 - np.sum((X - dense(rebuilt)) ** 2) / np.sum((X - X.mean(axis=0)) ** 2)


def explained_by(model, X):
    return explained_variance(X, model.inverse_transform(model.transform(X)))


def order(X, D):
    """Return `topographic_order` for atoms on a square torus."""
    near = ufldl.torus_groups(round(len(D) ** 0.5))
    correlation = np.corrcoef(np.abs(dense(X) @ dense(D).T).T)
    return (
        correlation[near > np.eye(len(near))].mean()
        - correlation[near @ near == 0].mean()
    )
