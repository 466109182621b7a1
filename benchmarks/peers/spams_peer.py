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

# Up to this width, SPAMS is faster on a dense copy of sparse rows.
_MAX_DENSE_COLUMNS = 4096


def _columns(rows):
    rows = rows.toarray() if sparse.issparse(rows) else rows
    return np.ascontiguousarray(rows, np.float32).T


def lasso(X, D, alpha, ridge_alpha=0.0):
    settings = {"mode": 2, "numThreads": cpu_count()}
    if np.ndim(alpha):
        weights = _columns(np.broadcast_to(alpha, (X.shape[0], len(D))))
        return spams.lassoWeighted(
            _columns(X), _columns(D), weights, lambda1=1.0, **settings
        ).T
    settings |= {"lambda1": alpha, "lambda2": ridge_alpha}
    return spams.lasso(_columns(X), D=_columns(D), **settings).T


def omp(X, D, count):
    # Left unset, `eps` and `lambda1` sometimes stop it before the first atom.
    settings = {"L": count, "eps": 0.0, "lambda1": 0.0, "numThreads": cpu_count()}
    return spams.omp(_columns(X), _columns(D), **settings).T


def fit_dictionary(
    X, n_components, alpha, n_visits, batch_size=512, memory=None, positive=False
):
    """Code `n_visits` rows in all. Old batches fade by `memory`, if it is given.

    `positive` makes this SPAMS's ``nnsc``, or with no `alpha` its ``nmf``.
    """
    is_wide = sparse.issparse(X) and X.shape[1] > _MAX_DENSE_COLUMNS
    return spams.trainDL(
        sparse.csc_matrix(X.T, dtype=np.float32) if is_wide else _columns(X),
        posAlpha=positive,
        posD=positive,
        K=n_components,
        lambda1=alpha,
        mode=2,
        iter=max(1, n_visits // batch_size),
        batchsize=batch_size,
        numThreads=cpu_count(),
        verbose=False,
        **({} if memory is None else {"modeParam": 2, "rho": memory}),
    ).T
