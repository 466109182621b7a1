import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from skufldl._core.data.threads import start_workers
from skufldl._core.kernels.sparse_products import sum_products, times


@pytest.mark.parametrize("density", [0.2, 0.6])
@pytest.mark.parametrize(("k", "d"), [(1, 1), (7, 13), (50, 203)])
def test_sums_equal_dense_products_on_any_number_of_threads(k, d, density):
    rng = np.random.default_rng(k)
    codes = rng.standard_normal((900, k)) * (rng.random((900, k)) < density)
    rows = rng.standard_normal((900, d))
    parts = slice(500), slice(500, None)
    blocks = [(sparse.csr_array(codes[part]), rows[part]) for part in parts]
    results = []
    for n_jobs in (1, 3):
        with start_workers(n_jobs) as workers:
            results.append(np.hstack(sum_products(blocks, workers)))
    assert_allclose(results[0], codes.T @ np.hstack([codes, rows]), atol=1e-9)
    assert_array_equal(*results)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("d", [1, 7, 16, 17, 64, 65, 203])
def test_rebuilt_rows_equal_dense_products_at_any_width(d, dtype):
    rng = np.random.default_rng(d)
    codes = rng.standard_normal((600, 9)) * (rng.random((600, 9)) < 0.2)
    table = rng.standard_normal((d, 9)).astype(dtype).T
    rows = times(sparse.csr_array(codes, dtype=dtype), table)
    assert rows.dtype == dtype
    assert_allclose(rows, codes @ table, atol=100 * np.finfo(dtype).eps)
