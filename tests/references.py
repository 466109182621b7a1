"""Slow, plain statements of what the package computes, sharing no code with it."""

import itertools

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit


def unit(rows):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def numerical_gradient(function, point, step=1e-6):
    moves = step * np.eye(len(point))
    return np.array([function(point + h) - function(point - h) for h in moves]) / (
        2 * step
    )


def autoencoder_terms(W1, b1, W2, b2, X, target, weight, decays, output):
    """Return the reconstruction, sparsity and weight-decay terms, row by row."""
    error, mean = 0.0, 0.0
    for x in X:
        a = expit(W1 @ x + b1)
        y = expit(a @ W2 + b2) if output == "sigmoid" else a @ W2 + b2
        error += np.sum((y - x) ** 2) / 2 / len(X)
        mean += a / len(X)
    divergence = target * np.log(target / mean)
    divergence += (1 - target) * np.log((1 - target) / (1 - mean))
    decay = decays[0] / 2 * np.sum(W1**2) + decays[1] / 2 * np.sum(W2**2)
    return error, weight * divergence.sum(), decay


def grid_groups(shape, pool_size=3, wrap=True):
    """Return a list of each cell's group, as sorted atom numbers."""
    reach = range(-(pool_size // 2), pool_size // 2 + 1)
    groups = []
    for row, column in np.ndindex(shape):
        cells = {(row + i, column + j) for i, j in itertools.product(reach, reach)}
        if wrap:
            cells = {(i % shape[0], j % shape[1]) for i, j in cells}
        inside = [(i, j) for i, j in cells if 0 <= i < shape[0] and 0 <= j < shape[1]]
        groups.append(sorted(i * shape[1] + j for i, j in inside))
    return groups


def coding_cost(x, code, D, groups, alpha, epsilon=0.0):
    penalty = sum(np.sqrt(np.sum(code[group] ** 2) + epsilon) for group in groups)
    return np.sum((x - code @ D) ** 2) / 2 + alpha * penalty


def dual_bound(x, D, groups, alpha):
    """Return a lower bound on `coding_cost` with epsilon=0, from its dual problem.

    The dual maximises ``r.x - |r|**2 / 2`` subject to ``D r = sum_g u_g`` and
    ``|u_g| <= alpha``. Whatever the optimiser returns is made feasible first.
    """
    atoms, d = np.concatenate(groups), len(x)
    owner = np.repeat(np.arange(len(groups)), [len(group) for group in groups])
    spread = np.equal.outer(np.arange(len(D)), atoms).astype(float)
    owns = np.equal.outer(np.arange(len(groups)), owner).astype(float)
    balance = np.hstack([D, -spread])
    z = minimize(
        lambda z: (z[:d] @ (z[:d] / 2 - x), np.r_[z[:d] - x, 0 * z[d:]]),
        np.zeros(d + len(atoms)),
        jac=True,
        method="SLSQP",
        constraints=[
            {"type": "eq", "fun": lambda z: balance @ z, "jac": lambda z: balance},
            {
                "type": "ineq",
                "fun": lambda z: alpha**2 - owns @ z[d:] ** 2,
                "jac": lambda z: np.hstack(
                    [np.zeros((len(owns), d)), -2 * owns * z[d:]]
                ),
            },
        ],
        options={"ftol": 1e-13, "maxiter": 1000},
    ).x
    u = z[d:] + spread.T @ (balance @ z / spread.sum(axis=1))
    r = z[:d] * min(1, alpha / np.sqrt(owns @ u**2).max())
    return r @ (x - r / 2)


def lasso_violation(X, codes, D, alpha, positive=False):
    """Return the worst breach of the lasso's optimality conditions, over alpha."""
    pulls = (X - codes @ D) @ D.T / alpha
    at_zero = (pulls if positive else np.abs(pulls)) - 1
    return np.where(codes == 0, at_zero, np.abs(pulls - np.sign(codes))).max()


def elastic_net_violation(X, codes, D, alphas, ridge, positive):
    """Return the worst breach of the optimality conditions, leaving out NaN."""
    pulls = np.nan_to_num(X - codes @ D) @ D.T - ridge * codes
    at_zero = (pulls if positive else np.abs(pulls)) - alphas
    in_use = np.abs(pulls - alphas * np.sign(codes))
    return max(np.where(codes == 0, at_zero, in_use).max(), -positive * codes.min())


def least_error_code(x, D, count):
    """Add atoms one at a time, trying each of them by least squares."""
    x, D, chosen = x[~np.isnan(x)], D[:, ~np.isnan(x)], []
    for _ in range(count):
        trials = ([*chosen, j] for j in range(len(D)) if j not in chosen)
        chosen = min(trials, key=lambda atoms: np.linalg.lstsq(D[atoms].T, x)[1][0])
    code = np.zeros(len(D))
    code[chosen] = np.linalg.lstsq(D[chosen].T, x)[0]
    return code


def awkward_dictionary(rng, n_atoms, n_features):
    """Return atoms among which are equal, opposite, nearly parallel and zero ones."""
    D = unit(rng.standard_normal((n_atoms, n_features)))
    D[1], D[2], D[3] = D[0], -D[0], 0
    for place, gap in [(5, 1e-3), (6, 1e-6), (7, 1e-9)]:
        D[place] = D[4] + gap * rng.standard_normal(n_features)
    return D


def planted(rng, n_rows, n_atoms, n_features, n_nonzero, positive=False):
    """Return rows that each mix a few atoms, and those atoms."""
    D = unit(rng.standard_normal((n_atoms, n_features)))
    chosen = rng.random((n_rows, n_atoms)).argsort(axis=1) < n_nonzero
    signs = 1 if positive else rng.choice([-1, 1], chosen.shape)
    return (chosen * signs * rng.uniform(0.5, 1.5, chosen.shape)) @ D, D


def edge_likeness(filters):
    """Return the median orientation selectivity and localisation of square filters.

    The first is 0.12 for noise and 1 for a pure grating. The second is the share of the
    energy in the strongest quarter of the pixels: about 0.72 for noise.
    """
    side = round(filters.shape[1] ** 0.5)
    power = np.abs(np.fft.fft2(filters.reshape(-1, side, side), (64, 64))) ** 2
    angle = np.arctan2(*np.meshgrid(np.fft.fftfreq(64), np.fft.fftfreq(64)))
    selectivity = np.abs((power * np.exp(2j * angle)).sum((1, 2))) / power.sum((1, 2))
    energy = np.sort(unit(filters) ** 2, axis=1)[:, -(side**2 // 4) :].sum(axis=1)
    return np.median(selectivity), np.median(energy)
