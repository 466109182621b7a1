"""SPAMS (the ``spams-bin`` package), which keeps samples in columns."""

import spams


def lasso(X, D, alpha, n_threads):
    return spams.lasso(X.T, D=D.T, lambda1=alpha, mode=2, numThreads=n_threads).T


def fit_dictionary(X, n_components, alpha, n_threads, n_steps=400):
    return spams.trainDL(
        X.T,
        K=n_components,
        lambda1=alpha,
        mode=2,
        iter=n_steps,
        batchsize=512,
        numThreads=n_threads,
        verbose=False,
    ).T
