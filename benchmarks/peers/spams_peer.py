"""SPAMS (the ``spams-bin`` package), which keeps samples in columns.

It always gets float32, in which it is faster and accurate enough.
"""

import os
from unittest import mock

import numpy as np
from joblib import cpu_count
from scipy import sparse
from threadpoolctl import threadpool_info

# The old OpenBLAS that SPAMS ships takes a new processor for one without AVX.
_CORES = [blas["architecture"] for blas in threadpool_info() if "architecture" in blas]
with mock.patch.dict(os.environ, [("OPENBLAS_CORETYPE", core) for core in _CORES]):
    import spams


def _columns(rows):
    rows = rows.toarray() if sparse.issparse(rows) else rows
    return np.ascontiguousarray(rows, np.float32).T


def lasso(X, D, alpha):
    settings = {"lambda1": alpha, "mode": 2, "numThreads": cpu_count()}
    return spams.lasso(_columns(X), D=_columns(D), **settings).T


def omp(X, D, count):
    # Left unset, `eps` and `lambda1` sometimes stop it before the first atom.
    settings = {"L": count, "eps": 0.0, "lambda1": 0.0, "numThreads": cpu_count()}
    return spams.omp(_columns(X), _columns(D), **settings).T


def fit_dictionary(X, n_components, alpha, n_visits, batch_size=512, memory=None):
    """Code `n_visits` rows in all. Old batches fade by `memory`, if it is given."""
    return spams.trainDL(
        _columns(X),
        K=n_components,
        lambda1=alpha,
        mode=2,
        iter=max(1, n_visits // batch_size),
        batchsize=batch_size,
        numThreads=cpu_count(),
        verbose=False,
        **({} if memory is None else {"modeParam": 2, "rho": memory}),
    ).T


def fit_structured(X, V, alpha, n_steps):
    """Learn under the sum of each group's largest entry, its only overlapping norm."""
    graph = {
        "eta_g": np.ones(len(V), np.float32),
        "groups": sparse.csc_matrix(V.shape, dtype=bool),
        "groups_var": sparse.csc_matrix(V > 0),
    }
    return spams.structTrainDL(
        _columns(X),
        K=len(V),
        graph=graph,
        regul="graph",
        lambda1=alpha,
        tol=1e-2,
        iter=n_steps,
        batchsize=128,
        modeParam=2,
        rho=0.8,
        numThreads=cpu_count(),
        verbose=False,
    ).T
