"""Very sparse rows are never made dense, and give the result of the dense array."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.base import clone

from skufldl import SparseAutoencoder, SparseCoder, TopKAutoencoder
from skufldl._core.sparse_block import SparseBlock, is_very_sparse

SHORT = {"max_iter": 4, "tol": 0, "random_state": 0}
LEARNERS = [
    SparseCoder(8, **SHORT),
    SparseCoder(8, max_error=0.5, n_nonzero_coefs=3, center=False, **SHORT),
    SparseCoder(8, alpha=0, positive_code=True, positive_dict=True, **SHORT),
    TopKAutoencoder(8, n_nonzero_coefs=2, **SHORT),
    TopKAutoencoder(8, selection="batch", nested="auto", **SHORT),
]


def documents(n_rows, width, n_words):
    """Return rows of ten words, most of them from one of eight topics."""
    rng = np.random.default_rng(0)
    words = 8 * rng.zipf(1.3, (n_rows, 10)) + rng.integers(8, size=(n_rows, 1))
    columns = rng.permutation(width)[words.ravel() % n_words]
    parts = rng.random(words.size), columns, np.arange(0, words.size + 1, 10)
    return sparse.csr_array(parts, (n_rows, width))  # It stores some entries twice.


@pytest.mark.parametrize("learner", LEARNERS, ids=range(5))
@pytest.mark.parametrize(("width", "n_words"), [(600, 600), (1500, 1500), (9000, 900)])
def test_sparse_rows_give_the_result_of_dense_ones(learner, width, n_words):
    X = documents(300, width, n_words)
    X.data[:10] *= 20  # An outlier.
    assert is_very_sparse(X)
    rows = X.toarray()
    model, expected = clone(learner).fit(X), clone(learner).fit(rows)
    assert_allclose(model.components_, expected.components_, atol=2e-3)
    assert_allclose(model.history_["total"], expected.history_["total"], rtol=1e-3)
    for method in "transform", "score", "score_samples", "objective":
        answers = (getattr(model, method)(given) for given in (X, rows))
        assert_allclose(*answers, atol=1e-9)


@pytest.mark.parametrize("learner", LEARNERS, ids=range(5))
def test_stream_of_wide_rows_takes_up_new_words(learner):
    X, model = documents(2400, 9000, 900), clone(learner)
    late = X[1200:][:, ::-1]
    model.partial_fit(X[:1200])
    assert model.score(X[:1200]) > 0.2
    before = model.score(late)
    for _ in range(10):
        model.partial_fit(late)
    assert model.score(late) > max(before + 0.1, 0.1)


@pytest.mark.parametrize("learner", LEARNERS, ids=range(5))
def test_memory_is_a_few_copies_of_the_model(learner):
    X = sparse.random_array((4000, 100_000), density=4e-4, format="csr", rng=0)
    clone(learner).fit(X[:50]).score(X[:50])  # Compiles.
    tracemalloc.start()
    clone(learner).fit(X).score(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200e6  # A dense mini-batch alone would take 400 MB.


@pytest.mark.parametrize("learner", [SparseAutoencoder, SparseCoder, TopKAutoencoder])
def test_model_that_cannot_fit_is_refused(learner):
    with pytest.raises(ValueError, match="200,000 components of 1,048,576 values"):
        learner(200_000).fit(documents(50, 2**20, 500))


def test_column_with_a_large_offset_keeps_its_precision():
    years = 1e5 + np.random.default_rng(0).standard_normal((300, 1))
    X = sparse.hstack([documents(300, 1500, 1500), years], "csr", np.float32)
    model = clone(LEARNERS[0]).fit(X)
    assert_allclose(model.transform(X), model.transform(X.toarray()), atol=1e-5)


def test_block_acts_as_its_dense_rows():
    rng = np.random.default_rng(0)
    X = documents(20, 50, 50)
    offset, factors, point = rng.standard_normal((3, 50))
    block = (SparseBlock.of(X, float) - offset) * factors
    rows, table = (X.toarray() - offset) * factors, rng.random((50, 20))
    assert_allclose(block.tocsr().toarray(), rows)
    assert_allclose(block @ table.copy("F"), rows @ table)
    assert_allclose(table @ block, table @ rows)
    assert_allclose(block.range(), (rows.min(), rows.max()))
    assert_allclose(block.column_squares(), np.sum(rows**2, axis=0))
    assert_allclose(block.squared_norms(), np.sum(rows**2, axis=1))
    drawn = block.drawn_towards(point, table[0]).toarray()
    assert_allclose(drawn, point + table[0][:, None] * (rows - point))
