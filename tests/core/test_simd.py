import numpy as np
import pytest
from numpy.testing import assert_allclose

from skufldl._core.kernels import simd
from skufldl._core.kernels.jit import kernel
from skufldl._core.kernels.simd import SINGLES, filled, lanes_in, load, store


@kernel
def use_every_function(table, out):
    for row in range(len(table)):
        left, right = load(table, (row, 1)), load(table, (row, lanes_in(table) + 2))
        mixed = 2 * left - right * 0.5 + abs(left) * right
        mixed -= filled(table[row, 0])
        store(out, (row, 0, 0), simd.larger(mixed, right))
        out[row, 1, 0] = simd.total(load(table[row], 3))
        out[row, 1, 1] = simd.peak(mixed)
        out[row, 1, 2] = simd.holds_anywhere(left > 1.5)
        for place, peak in enumerate(simd.four_peaks(mixed)):
            out[row, 1, 3 + place] = peak


@kernel
def find_largest(row):
    best, low_bits = filled(np.float32(-1e30)), simd.bits_to_number(len(row))
    for j in range(0, len(row), SINGLES):
        best = simd.larger(simd.numbered(load(row, j), j, low_bits), best)
    return simd.number_of(simd.peak(best), low_bits)


@kernel
def make_aligned(n_rows):
    return simd.aligned_zeros(n_rows, 8, np.float32)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_compiled_vectors_equal_their_numpy_definitions(dtype):
    table = np.random.default_rng(0).standard_normal((50, 35)).astype(dtype)
    compiled, plain = np.zeros((2, 50, 2, SINGLES), dtype)
    use_every_function(table, compiled)
    use_every_function.__wrapped__(table, plain)
    assert_allclose(compiled, plain, atol=50 * np.finfo(dtype).eps)
    assert 0 < plain[:, 1, 2].mean() < 1


@pytest.mark.parametrize("find", [find_largest, find_largest.__wrapped__])
@pytest.mark.parametrize("length", [16, 48, 256, 272])
def test_numbered_peak_tells_its_place(find, length):
    rng = np.random.default_rng(0)
    for shift in rng.integers(length + 50, size=30):
        row = np.float32(rng.permutation(length) - shift)
        assert find(row) == row.argmax()


@pytest.mark.parametrize("make", [make_aligned, make_aligned.__wrapped__])
def test_aligned_zeros_start_on_a_cache_line(make):
    arrays = [make(n_rows) for n_rows in range(1, 20)]
    assert {array.ctypes.data % 64 for array in arrays} == {0}
    assert not np.vstack(arrays).any()
