import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skufldl import (
    ConvolutionalFeatures,
    PatchExtractor,
    SparseCoder,
    TopKAutoencoder,
    TopographicSparseCoder,
)
from skufldl.plotting import (
    plot_filters,
    plot_history,
    plot_latents,
    plot_orientation_map,
)


def fixed_map(atoms, shape):
    return TopographicSparseCoder(grid_shape=shape, dict_init=atoms, max_iter=0).fit(
        atoms
    )


def test_filters_are_tiled_on_the_models_grid():
    atoms = np.random.default_rng(0).standard_normal((6, 16))
    mosaic = (
        plot_filters(fixed_map(atoms, (2, 3)), patch_shape=(4, 4)).images[0].get_array()
    )
    assert mosaic.shape == (11, 16, 3)
    assert_allclose(
        mosaic[6:10, 11:15, 0].ravel(), 0.5 + atoms[5] / np.abs(atoms[5]).max() / 2
    )


def test_colour_filters_keep_their_colour():
    mosaic = plot_filters([np.tile([1, 0, -1], 25)]).images[0].get_array()
    assert_allclose(mosaic[1, 1], [1, 0.5, 0])


@pytest.mark.parametrize("d", [12, 13, 64])
def test_table_is_drawn_against_its_columns_names_as_plain_text(d):
    names = [f"cost in $ {j} or \\oops$" for j in range(d)]
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(50, d)), columns=names)
    model = make_pipeline(StandardScaler(), SparseCoder(5, random_state=0)).fit(frame)
    ax = plot_filters(model)
    ax.figure.canvas.draw()
    shown = [names.index(label.get_text()) for label in ax.get_yticklabels()]
    assert len(shown) == min(d, 36)
    atoms = model[-1].components_
    assert_allclose(ax.images[0].get_array(), atoms.T[shown] / abs(atoms).max(axis=1))


def test_steps_that_cut_patches_give_their_shape():
    images = np.random.default_rng(0).random((5, 9, 9, 3))
    coder = SparseCoder(4, random_state=0)
    for model in (
        make_pipeline(PatchExtractor((2, 3)), coder),
        ConvolutionalFeatures(n_components=4, patch_size=(2, 3), random_state=0),
    ):
        assert plot_filters(model.fit(images)).images[0].get_size() == (7, 9)


def test_oblong_filters_need_their_shape():
    with pytest.raises(ValueError, match="patch_shape"):
        plot_filters(np.eye(6), patch_shape=(2, 2))
    assert plot_filters(np.eye(6)[:1], patch_shape=(2, 3)).images[0].get_size() == (
        4,
        5,
    )


def test_history_draws_the_terms_in_use(X):
    model = SparseCoder(random_state=0).fit(X)
    lines = plot_history(model).lines
    assert [line.get_label() for line in lines] == [
        "total",
        "reconstruction",
        "sparsity",
    ]
    assert_allclose(lines[0].get_ydata(), model.history_["total"])


def test_top_k_history_draws_the_error_once_and_the_held_out_rows(digits):
    model = TopKAutoencoder(16, random_state=0).fit(digits[0])
    left, right = plot_history(model).figure.axes
    labels = [text.get_text().split()[0] for text in left.get_legend().texts]
    assert labels == ["reconstruction", "dead", "held-out"]
    assert len(left.lines) == 1
    assert right.lines[0].get_ydata()[-1] == model.history_["explained_variance"][-1]


def test_histogram_of_latents_holds_the_living_ones():
    X = np.zeros((1000, 4))
    X[:, 0], X[:20, 1], X[:1, 2] = 1, 1, 1
    ax = plot_latents(SparseCoder(alpha=0.1, dict_init=np.eye(4), max_iter=0).fit(X), X)
    places = [bar.get_x() for bar in ax.patches if bar.get_height()]
    assert_allclose(places, [0.001, 0.02, 1], rtol=0.3)
    assert ax.get_title().startswith("1 dead and 1 dense of 4")


def test_map_shows_the_orientation_and_position_of_planted_edges():
    degrees = np.array([10, 45, 90, 150])
    y, x = np.indices((16, 16)) - np.array([9.5, 5.5])[:, None, None]
    across = [
        x * np.sin(a) + y * np.cos(a) for a in np.radians(degrees)
    ]  # y points down.
    atoms = np.reshape(
        np.sin(1.5 * np.array(across)) * np.exp(-(x**2 + y**2) / 10), (4, -1)
    )
    ax = plot_orientation_map(fixed_map(atoms, (2, 2)))
    assert_allclose(ax.images[0].get_array().ravel(), degrees, atol=2)
    bars = np.array(ax.collections[0].get_segments())
    assert_allclose(
        bars.mean(axis=1) - [[0, 0], [1, 0], [0, 1], [1, 1]],
        [[-0.1, 0.1]] * 4,
        atol=0.01,
    )
    run, fall = (bars[:, 1] - bars[:, 0]).T
    assert_allclose(np.degrees(np.arctan2(-fall, run)), degrees, atol=2)


def test_importing_the_package_does_not_import_matplotlib():
    code = "import skufldl, sys; sys.exit('matplotlib' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_filters_of_text_are_drawn_against_its_words():
    texts = ["cat dog", "dog bird", "bird cat", "cat"]
    model = make_pipeline(TfidfVectorizer(), PCA(2)).fit(texts)
    labels = plot_filters(model).get_yticklabels()
    assert [label.get_text() for label in labels] == ["bird", "cat", "dog"]
