import itertools

import numpy as np
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import skufldl
from skufldl import ConvolutionalFeatures, SparseCoder, TopographicSparseCoder
from skufldl.metrics import (
    dictionary_similarity,
    latent_report,
    top_activating_rows,
    topographic_order,
)


@pytest.mark.parametrize("wrap", [True, False])
def test_order_follows_its_definition(X, wrap):
    pipeline = make_pipeline(
        StandardScaler(),
        TopographicSparseCoder(grid_shape=(3, 7), wrap=wrap, random_state=0),
    ).fit(X)
    correlation = np.corrcoef(
        np.abs(pipeline[0].transform(X) @ pipeline[1].components_.T).T
    )
    near, far = [], []
    for i, j in itertools.combinations(range(21), 2):
        apart = np.abs(np.subtract(divmod(i, 7), divmod(j, 7)))
        distance = max(np.minimum(apart, [3, 7] - apart) if wrap else apart)
        if distance != 2:
            (near if distance == 1 else far).append(correlation[i, j])
    assert topographic_order(pipeline, X) == pytest.approx(np.mean(near) - np.mean(far))


def test_shuffled_map_has_no_order(white_patches):
    X = white_patches(8, 5000)
    model = TopographicSparseCoder(max_iter=60, tol=0, random_state=0).fit(X)
    assert topographic_order(model, X) > 0.2
    np.random.default_rng(0).shuffle(model.components_)
    assert abs(topographic_order(model, X)) < 0.03


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (TopographicSparseCoder(25), "larger grid"),
        (SparseCoder(), "pass a TopographicSparseCoder"),
    ],
)
def test_order_needs_distant_cells(X, model, message):
    with pytest.raises(ValueError, match=message):
        topographic_order(model.set_params(random_state=0).fit(X), X)


def test_similarity_ignores_order_sign_and_scale(X):
    assert dictionary_similarity(X, -3 * X[::-1]) == pytest.approx(1)


def test_similarity_pairs_each_atom_once():
    assert dictionary_similarity([[1, 0], [1, 0]], np.eye(2)) == 0.5


@pytest.mark.parametrize("sparse_output", [False, True])
def test_top_rows_are_the_largest_codes_across_blocks(sparse_output):
    X = np.random.default_rng(0).standard_normal((5000, 4))
    X[3:, 3] = -1
    X[:3, 3] = [2, 4, 3]
    model = SparseCoder(
        alpha=0.1, dict_init=np.eye(4), max_iter=0, sparse_output=sparse_output
    )
    rows, values = top_activating_rows(model.fit(X), X, n=5, return_activations=True)
    assert values[3] == pytest.approx([3.9, 2.9, 1.9, 0, 0])
    assert values[0] == pytest.approx(X[rows[0], 0] - 0.1)
    assert rows[:3].tolist() == np.argsort(-X.T)[:3, :5].tolist()
    assert rows[3].tolist() == [1, 2, 0, -1, -1]


@pytest.mark.parametrize("output", ["default", "pandas"])
def test_report_counts_what_the_codes_show(digits, output):
    X = np.tile(digits[0][:1500], (2, 1))
    model = skufldl.TopKAutoencoder(64, selection="batch", max_iter=20, tol=0).fit(X)
    model.threshold_[5] = np.inf
    codes, score = model.transform(X), model.score(X)
    frequency, tokens = np.mean(codes > 0, axis=0), X.reshape(3, 1000, 64)
    report = latent_report(model.set_output(transform=output), tokens)
    assert report.frequency == pytest.approx(frequency)
    assert (report.l0, report.explained_variance) == pytest.approx(
        (frequency.sum(), score)
    )
    assert 5 in report.dead
    assert report.n_dead == np.sum(frequency == 0)
    assert report.dense.tolist() == np.flatnonzero(frequency > 0.1).tolist()
    best = top_activating_rows(model, tokens, 1)[6, 0]
    assert codes[best, 6] == pytest.approx(codes[:, 6].max())
    assert not model.sparse_output


def test_report_takes_a_pipeline_that_ends_in_a_coder(X):
    model = make_pipeline(StandardScaler(), SparseCoder(6, n_nonzero_coefs=2)).fit(X)
    assert latent_report(model, X).l0 == pytest.approx(2)
    with pytest.raises(ValueError, match="StandardScaler does not rebuild"):
        latent_report(model[:1], X)


def test_top_rows_takes_images_of_mixed_sizes(photos):
    images = [photos[0][:20, :30], photos[1][:25, :25]]
    model = ConvolutionalFeatures(n_components=4, pool_grid=1, random_state=0).fit(
        images
    )
    assert top_activating_rows(model, images, 1).ravel().tolist() == list(
        model.transform(images).argmax(axis=0)
    )


def test_autoencoders_are_compared_by_their_decoders(digits):
    first, second = (
        skufldl.TopKAutoencoder(16, max_iter=40, tol=0, random_state=seed).fit(
            digits[0]
        )
        for seed in (0, 1)
    )
    decoders = first.decoder_components_, second.decoder_components_
    assert dictionary_similarity(first, second) == dictionary_similarity(*decoders)
