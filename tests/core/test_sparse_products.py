import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from skufldl._core.sparse_products import sum_products
from skufldl._core.threads import start_workers


@pytest.mark.parametrize(("k", "d"), [(1, 1), (7, 13), (50, 203)])
def test_sums_equal_dense_products_on_any_number_of_threads(k, d):
    rng = np.random.default_rng(k)
    codes = rng.standard_normal((900, k)) * (rng.random((900, k)) < 0.4)
    rows = rng.standard_normal((900, d))
    parts = slice(500), slice(500, None)
    blocks = [(sparse.csr_array(codes[part]), rows[part]) for part in parts]
    results = []
    for n_jobs in (1, 3):
        with start_workers(n_jobs) as workers:
            results.append(np.hstack(sum_products(blocks, workers)))
    assert_allclose(results[0], codes.T @ np.hstack([codes, rows]), atol=1e-9)
    assert_array_equal(*results)
