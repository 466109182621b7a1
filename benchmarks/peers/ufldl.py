"""The UFLDL exercises in plain NumPy and SciPy."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit


def initial_weights(n_features, n_components, seed):
    radius = np.sqrt(6 / (n_features + n_components + 1))
    W1, W2 = np.random.default_rng(seed).uniform(
        -radius, radius, (2, n_components, n_features)
    )
    return W1, np.zeros(n_components), W2, np.zeros(n_features)


def _divergence(target, p):
    """Return the summed KL divergence and its derivative in each mean."""
    value = target * np.log(target / p) + (1 - target) * np.log((1 - target) / (1 - p))
    return value.sum(), (1 - target) / (1 - p) - target / p


def vectorised_cost(weights, X, sparsity_target, sparsity_weight, weight_decay):
    W1, b1, W2, b2 = weights
    a = expit(X @ W1.T + b1)
    y = expit(a @ W2 + b2)
    divergence, pull = _divergence(sparsity_target, a.mean(axis=0))
    outer = (y - X) * y * (1 - y) / len(X)
    inner = (outer @ W2.T + sparsity_weight * pull / len(X)) * a * (1 - a)
    value = ((y - X) ** 2).sum() / (2 * len(X)) + sparsity_weight * divergence
    return value + weight_decay / 2 * ((W1**2).sum() + (W2**2).sum()), (
        inner.T @ X + weight_decay * W1,
        inner.sum(axis=0),
        a.T @ outer + weight_decay * W2,
        outer.sum(axis=0),
    )


def looped_cost(weights, X, sparsity_target, sparsity_weight, weight_decay):
    W1, b1, W2, b2 = weights
    p = sum(expit(W1 @ x + b1) for x in X) / len(X)
    divergence, pull = _divergence(sparsity_target, p)
    error, sums = 0.0, [np.zeros_like(part) for part in weights]
    for x in X:
        a = expit(W1 @ x + b1)
        y = expit(a @ W2 + b2)
        error += (y - x) @ (y - x) / 2
        outer = (y - x) * y * (1 - y)
        inner = (W2 @ outer + sparsity_weight * pull) * a * (1 - a)
        parts = np.outer(inner, x), inner, np.outer(a, outer), outer
        for total, part in zip(sums, parts, strict=True):
            total += part
    decays = weight_decay * W1, 0, weight_decay * W2, 0
    value = error / len(X) + sparsity_weight * divergence
    return value + weight_decay / 2 * ((W1**2).sum() + (W2**2).sum()), tuple(
        total / len(X) + decay for total, decay in zip(sums, decays, strict=True)
    )


def torus_groups(side):
    """Return the 0/1 matrix of 3x3 groups on a square torus."""
    ring = sum(np.roll(np.eye(side), shift, axis=0) for shift in (-1, 0, 1))
    return np.kron(ring, ring)


def recipe_codes(X, D, V, alpha=0.05, epsilon=1e-5, **solver):
    """Take the exercise's 20 conjugate-gradient steps, unless `solver` says otherwise.

    The products are in the precision of `X`.
    """

    def cost(flat):
        S = flat.reshape(len(X), -1).astype(X.dtype, copy=False)
        residual = S @ D - X
        norms = np.sqrt(S**2 @ V + epsilon)
        gradient = residual @ D.T + alpha * S * ((1 / norms) @ V)
        values = np.vecdot(residual, residual) / 2 + alpha * norms.sum(axis=1)
        return values.sum(dtype=np.float64), gradient.ravel()

    D, V = D.astype(X.dtype), V.astype(X.dtype)
    start = X @ D.T / (D**2).sum(axis=1)
    solver = solver or {"method": "CG", "options": {"maxiter": 20}}
    return minimize(cost, start.ravel(), jac=True, **solver).x.reshape(len(X), -1)


def recipe_dictionaries(X, V, seed, n_batches, batch_size=2000, weight_decay=1e-2):
    """Yield the dictionary after each batch."""
    rng, batch_size = np.random.default_rng(seed), min(batch_size, len(X))
    D = rng.uniform(size=(len(V), X.shape[1]))
    for _ in range(n_batches):
        batch = X[rng.choice(len(X), batch_size, replace=False)]
        S = recipe_codes(batch, D, V)
        ridge = batch_size * weight_decay * np.eye(len(V))
        yield (D := np.linalg.solve(S.T @ S + ridge, S.T @ batch))
