"""`partial_fit`, and memory maps."""

import pickle
import tracemalloc

import numpy as np
import pytest
from catalogue import name_of
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import make_blobs
from sklearn.exceptions import ConvergenceWarning

import skufldl
from skufldl import ZCA, SparseAutoencoder, SparseCoder

LEARNERS = [
    SparseAutoencoder(25, random_state=0),
    SparseCoder(25, random_state=0),
    skufldl.TopographicSparseCoder(25, random_state=0),
    skufldl.TopKAutoencoder(25, n_nonzero_coefs=4, random_state=0),
]


@pytest.fixture(params=LEARNERS, ids=name_of)
def model(request):
    return clone(request.param)


def feed(model, X, size, n_passes=1):
    rng = np.random.default_rng(0)
    for _ in range(n_passes):
        for batch in np.array_split(rng.permutation(len(X)), len(X) // size):
            model.partial_fit(X[batch])
    return model


def cost_ratio(streamed, whole, X):
    return streamed.objective(X).total / whole.objective(X).total


@pytest.mark.parametrize(("n_rows", "size"), [(1000, 1), (10_000, 200), (10_000, 5000)])
def test_few_passes_come_near_fit(model, white_patches, n_rows, size):
    X = white_patches(6, n_rows)
    assert cost_ratio(feed(clone(model), X, size, 5), model.fit(X), X) < 1.02


@pytest.mark.parametrize(
    "first",
    [
        lambda X: X[:1],
        lambda X: np.full_like(X[:3], 0.5),
        lambda X: 30 * X[:10],
        lambda X: 0 * X[:5000],
        lambda X: 1e-3 * X[:99],
    ],
    ids=["one-row", "in-unit-interval", "large", "blank", "faint"],
)
def test_odd_first_batch_spoils_nothing(model, white_patches, first):
    X = white_patches(6, 10_000)
    plain = feed(clone(model), X, 1000, 3)
    odd = feed(model.partial_fit(first(X)), X, 1000, 3)
    assert odd.score(X) == pytest.approx(plain.score(X), abs=0.02)
    for name in ("alpha_", "sparsity_weight_", "weight_decay_"):
        assert getattr(odd, name, 0) == pytest.approx(getattr(plain, name, 0), rel=0.1)


def test_blank_first_batch_gives_way_to_small_ones(model, white_patches):
    X = white_patches(6, 5000)
    plain = feed(clone(model), X, 100, 3)
    odd = feed(model.partial_fit(0 * X), X, 100, 3)
    assert odd.score(X) == pytest.approx(plain.score(X), abs=0.03)


@pytest.mark.parametrize("n_first", [500, 10_000])
def test_one_wild_row_does_not_overturn_the_first_batch(model, white_patches, n_first):
    X = white_patches(6, n_first)
    if isinstance(model, SparseAutoencoder):
        model.set_params(tuned_for="patches")  # 500 rows are too few to tell.
    score = model.partial_fit(X).score(X)
    with pytest.warns(ConvergenceWarning, match="found 1 row"):
        model.partial_fit(1e5 * X[:1])
    assert model.partial_fit(X).score(X) > score - 0.02


def test_default_size_does_not_follow_the_first_batch(model, X):
    if not isinstance(model, SparseAutoencoder):
        model.set_params(n_components=None)
    assert model.partial_fit(X[:1]).transform(X).shape[1] >= 16


def test_goes_on_from_fit_and_fit_forgets_the_stream(model, white_patches):
    X = white_patches(6, 6000)
    model.set_params(max_iter=10, tol=0)
    whole = clone(model).fit(X)
    assert cost_ratio(feed(model.fit(X), X, 500), whole, X) < 1
    assert model.n_iter_ == len(model.history_["total"]) > 10
    assert pickle.dumps(model.fit(X).components_) == pickle.dumps(whole.components_)
    assert len(pickle.dumps(model)) < X.nbytes / 10


def test_saving_midway_and_reusing_a_buffer_change_nothing(model, white_patches):
    batches, buffer = np.split(white_patches(6, 1500), 30), np.empty((50, 36), "f4")
    saved, from_sparse = clone(model), clone(model)
    for batch in batches:
        buffer[:] = batch
        model.partial_fit(buffer)
        saved = pickle.loads(pickle.dumps(saved.partial_fit(batch)))
        from_sparse.partial_fit(sparse.csr_array(batch))
    assert_array_equal(model.components_, saved.components_)
    # Dense rows may be prepared all at once, and so round otherwise.
    assert_allclose(model.components_, from_sparse.components_, atol=1e-6)


@pytest.mark.parametrize("model", [*LEARNERS, ZCA()], ids=name_of)
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda X: X[:, :5], "X has 5 features"),
        (lambda X: X + np.inf, "infinity"),
        (lambda X: 1e5 * X[:500], "would raise the variance"),
    ],
)
def test_refused_batch_leaves_the_model(model, white_patches, spoil, message):
    X = white_patches(4, 3000)
    model = feed(clone(model), X, 1000)
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match=message):
        model.partial_fit(spoil(X))
    assert pickle.dumps(model) == before


@pytest.mark.parametrize("is_streamed", [False, True])
def test_batch_in_other_units_changes_nothing(model, digits, is_streamed):
    X = digits[0]
    model = feed(clone(model), X, 200) if is_streamed else clone(model).fit(X)
    before = pickle.dumps(model)
    for quiet in X / 255, X / 3, np.zeros((5000, 64)), 0 * X[:32]:
        with pytest.warns(ConvergenceWarning, match="skipped a batch"):
            model.partial_fit(quiet)
    for loud in 255 * X, 4 * X, X + 100, 16 * X[:20]:
        with pytest.raises(ValueError, match="times as far out"):
            model.partial_fit(loud)
    assert pickle.dumps(model) == before


def test_batch_with_a_sentinel_is_learned_from(model, digits):
    X, spoilt = digits[0] / 16, digits[0] / 16
    spoilt[5, 20] = 9999
    expected = clone(model).fit(X).partial_fit(X).score(X)
    with pytest.warns(ConvergenceWarning, match="found 1 row of 1797"):
        model.fit(X).partial_fit(spoilt)
    assert model.score(X) == pytest.approx(expected, abs=0.01)


def test_sentinel_in_the_very_first_row_is_forgotten(model, digits):
    X = digits[0]
    expected = feed(clone(model), X, 100).score(X)
    model.partial_fit(np.where(np.arange(64) == 20, 9999, X[:1]))
    assert feed(model, X, 100).score(X) > expected - 0.03


def test_large_batch_replaces_the_held_rows(white_patches):
    X, coder = white_patches(4, 7000), SparseCoder(8, random_state=0)
    coder.partial_fit(X[:2000]).partial_fit(X[2000:])
    (held,) = coder._checkpoint["stream"]["buffer"]
    assert len(held) == 4096
    assert set(map(bytes, held)) <= set(map(bytes, X[2000:]))


def test_sparse_batches_are_held_sparse():
    X = sparse.random_array((3000, 2000), density=0.005, format="csr", rng=0)
    coder = SparseCoder(4, max_iter=0, random_state=0)
    for start in range(0, 3000, 500):
        coder.partial_fit(X[start : start + 500])
    assert len(pickle.dumps(coder)) < 0.03 * 8 * 3000 * 2000


def test_sigmoid_output_refuses_a_batch_beyond_it(digits):
    X = digits[0] / 16
    model = SparseAutoencoder(9).partial_fit(0 * X[:1]).partial_fit(X[:100])
    assert model.output_activation_ == "sigmoid"
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match="sigmoid output cannot reach X"):
        model.partial_fit(X[:1] + 0.5)
    assert pickle.dumps(model) == before


def test_column_missing_from_the_first_batch_is_learned_later(digits):
    X = digits[0].copy()
    X[:50, 20] = np.nan
    model = feed(SparseCoder(20, random_state=0).partial_fit(X[:50]), X, 300)
    assert model.mean_[20] == pytest.approx(np.nanmean(X[:, 20]), rel=0.1)


def test_given_dictionary_with_no_iterations_stays(X):
    model = feed(SparseCoder(dict_init=X[:4], max_iter=0), X, 5)
    assert_array_equal(model.components_, X[:4])


@pytest.mark.parametrize("epsilon", ["auto", 0, 0.1])
@pytest.mark.parametrize("size", [1, 7])
def test_zca_equals_fit_on_all_the_rows(X, epsilon, size):
    X = X + 1e6
    streamed, whole = feed(ZCA(epsilon=epsilon), X, size), ZCA(epsilon=epsilon).fit(X)
    assert_allclose(streamed.transform(X), whole.transform(X), atol=1e-7)
    continued = ZCA(epsilon=epsilon).fit(X[:20]).partial_fit(X[20:])
    assert_allclose(continued.whitening_, whole.whitening_, atol=1e-7)


def test_zca_takes_rows_sorted_by_cluster():
    X, _ = make_blobs(3000, 10, centers=3, shuffle=False, random_state=0)
    streamed = ZCA()
    for batch in np.array_split(X, 60):
        streamed.partial_fit(batch)
    assert_allclose(streamed.whitening_, ZCA().fit(X).whitening_, atol=1e-6)


def test_memory_map_is_never_copied_whole(model, tmp_path):
    rows = np.random.default_rng(0).standard_normal((400_000, 32), dtype=np.float32)
    np.save(tmp_path / "rows.npy", rows)
    X = np.load(tmp_path / "rows.npy", mmap_mode="r")
    model.set_params(max_iter=4, tol=0, n_jobs=2).fit(X[:100]).transform(X[:100])
    tracemalloc.start()
    model.fit(X).score(X[:100_000])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 3


def test_rows_sorted_by_class_train_as_well(model, digits):
    X, y = np.tile(digits[0], (4, 1)), np.tile(digits[1], 4)
    assert cost_ratio(clone(model).fit(X[np.argsort(y)]), model.fit(X), X) < 1.02
