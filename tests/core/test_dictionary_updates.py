import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from skufldl._core.coding.updates import RUNNING_SUMS, Statistics
from skufldl._core.data.threads import start_workers


def update_twice(D, S, X, n_jobs):
    memory = {}
    with start_workers(n_jobs) as workers:
        for step in (50, 51):
            code_gram, correlations = S.T @ S, S.T @ (X - S @ D)
            batch = Statistics(
                len(X), 0.1, code_gram.diagonal(), correlations, code_gram
            )
            D = RUNNING_SUMS.apply(D, batch, step, memory, workers)
    return D


@pytest.mark.parametrize("k", [5, 70, 1100])
def test_running_sums_move_atoms_as_in_one_round(monkeypatch, k):
    rng = np.random.default_rng(k)
    D, X = rng.standard_normal((k, 6)), rng.standard_normal((400, 6))
    D /= np.linalg.norm(D, axis=1, keepdims=True)
    S = rng.standard_normal((400, k)) * (rng.random((400, k)) < 0.1)
    moved = update_twice(D, S, X, n_jobs=1)
    assert np.linalg.norm(X - S @ moved) < np.linalg.norm(X - S @ D)
    assert_array_equal(update_twice(D, S, X, n_jobs=3), moved)
    monkeypatch.setattr("skufldl._core.coding.updates._ATOMS_PER_ROUND", 2048)
    assert_allclose(update_twice(D, S, X, n_jobs=1), moved, atol=1e-9)
