import numpy as np
import pytest
from numpy.testing import assert_allclose

from skufldl._core import lanes
from skufldl._core.compiled import kernel
from skufldl._core.lanes import LANES, filled, load, store


@kernel
def use_every_function(table, out):
    for row in range(len(table)):
        left, right = load(table, (row, 1)), load(table, (row, LANES + 2))
        mixed = 2 * left - right * 0.5 + abs(left) * right
        mixed -= filled(table[row, 0])
        store(out, (row, 0, 0), lanes.larger(mixed, right))
        store(out, (row, 1, 0), lanes.where(left >= right, mixed, left))
        out[row, 2, 0] = lanes.total(load(table[row], 3))
        out[row, 2, 1] = lanes.peak(mixed)
        out[row, 2, 2] = lanes.holds_anywhere(left > 1.5)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_compiled_vectors_equal_their_numpy_definitions(dtype):
    table = np.random.default_rng(0).standard_normal((50, 19)).astype(dtype)
    compiled, plain = np.zeros((2, 50, 3, LANES), dtype)
    use_every_function(table, compiled)
    use_every_function.__wrapped__(table, plain)
    assert_allclose(compiled, plain, atol=50 * np.finfo(dtype).eps)
    assert 0 < plain[:, 2, 2].mean() < 1


def test_aligned_array_starts_on_a_cache_line():
    arrays = [lanes.aligned_empty((n, 8), np.float32) for n in range(1, 20)]
    assert {array.ctypes.data % 64 for array in arrays} == {0}
