"""A one-against-all L2 SVM for wide float32 features.

It minimises what ``LinearSVC`` does, without the float64 sparse copy that liblinear
makes, which for 50,000 rows of 28,800 features would take 23 GB.
"""

import numpy as np
from scipy.optimize import minimize
from sklearn.utils.extmath import randomized_svd


def standardize_in_place(train, *others):
    mean = train.mean(axis=0, dtype=np.float64).astype(train.dtype)
    for part in (train, *others):
        part -= mean
    spread = np.sqrt(np.einsum("ij,ij->j", train, train) / len(train))
    for part in (train, *others):
        part /= spread + 0.01 * spread.mean()


class LinearSVM:
    """Each `fit` starts from the last one. Features must be standardised."""

    def __init__(self, X, n_classes):
        sample = X[:: max(1, len(X) // 4000)]
        _, singular, self.axes = randomized_svd(sample, 400, n_iter=1, random_state=0)
        # Shorter steps along the leading axes save most of the iterations.
        self.damping = (singular[-1] / singular - 1)[:, None]
        self.step = np.sqrt(len(sample)) / singular[-1]
        self.weights = np.zeros((X.shape[1] + 1, n_classes), np.float32)

    def _precondition(self, matrix):
        matrix = matrix.reshape(self.weights.shape).astype(np.float32)
        matrix[:-1] += self.axes.T @ (self.damping * (self.axes @ matrix[:-1]))
        matrix[:-1] *= self.step
        return matrix

    def fit(self, X, y, C, max_iter=30):
        signs = np.where(y[:, None] == np.arange(self.weights.shape[1]), 1, -1).astype(
            np.float32
        )
        decay = 1 / (C * len(X))

        def cost(flat):
            weights = self.weights + self._precondition(flat)
            value = decay / 2 * np.vdot(weights[:-1], weights[:-1])
            gradient = decay * weights
            scores = X @ weights[:-1] + weights[-1]
            slack = np.maximum(0, 1 - signs * scores)
            value += np.sum(slack**2, dtype=np.float64) / len(X)
            slack *= signs * (-2 / len(X))
            gradient[:-1] += (slack.T @ X).T
            gradient[-1] = slack.sum(axis=0)
            return value, self._precondition(gradient).ravel().astype(np.float64)

        options = {"maxiter": max_iter, "ftol": 1e-5}
        result = minimize(
            cost,
            np.zeros(self.weights.size),
            jac=True,
            method="L-BFGS-B",
            options=options,
        )
        self.weights += self._precondition(result.x)
        self.n_iter = result.nit
        return self

    def score(self, X, y):
        return np.mean((X @ self.weights[:-1] + self.weights[-1]).argmax(axis=1) == y)
