import tracemalloc
import warnings
from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

from skufldl import (
    ZCA,
    ContrastNormalizer,
    ConvolutionalFeatures,
    PatchExtractor,
    SparseAutoencoder,
    SparseCoder,
    ThresholdEncoder,
)
from skufldl._core.conv.winograd import StripFilters
from skufldl.image._folding import fold

SHORT = {"max_iter": 5, "tol": 0}
FOLDABLE = [
    make_pipeline(
        ContrastNormalizer(), ZCA(), ThresholdEncoder(SparseCoder(7, **SHORT))
    ),
    make_pipeline(
        StandardScaler(),
        PCA(5, whiten=True),
        ThresholdEncoder(KMeans(4), split_sign=False),
    ),
    make_pipeline(
        make_pipeline(ContrastNormalizer(epsilon=0), "passthrough"),
        PCA(5),
        SparseAutoencoder(3, **SHORT),
    ),
    SparseAutoencoder(3, **SHORT),
]
GENERAL = [
    SparseCoder(5, sparse_output=True, **SHORT),
    KMeans(3),
    PCA(2).set_output(transform="pandas"),
]


def pooled_by_loops(model, image):
    (height, width), (down, across) = model.patch_size, model.stride
    windows = np.array(
        [
            [
                image[i : i + height, j : j + width].ravel()
                for j in range(0, image.shape[1] - width + 1, across)
            ]
            for i in range(0, image.shape[0] - height + 1, down)
        ]
    )
    codes = model.encoder_.transform(windows.reshape(-1, windows.shape[2]))
    codes = codes.toarray() if hasattr(codes, "toarray") else np.asarray(codes)
    codes = codes.reshape(*windows.shape[:2], -1)
    rows, columns = (
        cells_along(size, n_cells, Fraction(model.pool_overlap_))
        for size, n_cells in zip(codes.shape, model.pool_grid, strict=False)
    )
    combine = getattr(np, model.pooling)
    return np.ravel([combine(codes[i, j], axis=(0, 1)) for i in rows for j in columns])


def cells_along(size, n_cells, overlap):
    side = size / (n_cells - (n_cells - 1) * overlap)
    starts = [i * side * (1 - overlap) for i in range(n_cells)]
    return [slice(int(start), int(start + side)) for start in starts]


@pytest.mark.parametrize("pooling", ["mean", "max"])
@pytest.mark.parametrize(("channels", "overlap"), [((), 0), ((3,), 0.5)])
@pytest.mark.parametrize("encoder", FOLDABLE + GENERAL)
def test_both_paths_equal_plain_loops_however_images_are_tiled(
    monkeypatch, encoder, channels, overlap, pooling
):
    rng = np.random.default_rng(0)
    images = [rng.random((*shape, *channels)) for shape in [(9, 31), (20, 11), (6, 7)]]
    images[0][:5, :9] = 0.3
    model = ConvolutionalFeatures(
        encoder,
        patch_size=(2, 3),
        stride=(1, 2),
        pool_grid=(2, 3),
        pool_overlap=overlap,
        pooling=pooling,
        random_state=0,
    ).fit(images)
    assert (fold(model.encoder_, np.float64) is not None) == any(
        encoder is e for e in FOLDABLE
    )
    expected = [pooled_by_loops(model, image) for image in images]
    assert_allclose(model.transform(images), expected, atol=1e-9)
    monkeypatch.setattr("skufldl._core.conv.pooling._TILE_ENTRIES", 0)
    monkeypatch.setattr("skufldl._core.conv.pooling._MIN_TILE_WINDOWS", 11)
    assert_allclose(model.transform(images), expected, atol=1e-9)


@pytest.mark.parametrize("seed", range(12))
def test_strips_equal_plain_loops(monkeypatch, seed):
    rng, pooled = np.random.default_rng(seed), []
    height, width, channels = 3 + seed, rng.integers(2, 8), (1, 3, 4)[seed % 3]
    filters = rng.standard_normal(
        (rng.choice([32, 45, 410]), height * width * channels)
    )
    threshold = ThresholdEncoder(
        SparseCoder(dict_init=filters, max_iter=0), split_sign=seed < 9
    )
    model = ConvolutionalFeatures(
        make_pipeline(ContrastNormalizer(), ZCA(), threshold),
        patch_size=(height, width),
        stride=(1, rng.integers(1, 3)),
        pool_grid=(3, 2),
        pool_overlap=rng.choice([0, 0.25, 0.75]),
        pooling=rng.choice(["mean", "max"]),
    )
    images = [1000 + rng.random((*rng.integers(18, 30, 2), channels)) for _ in range(3)]
    images = [image.astype(np.float32).astype(float) for image in images]
    model.fit(images)
    pool = StripFilters.pool
    monkeypatch.setattr(StripFilters, "pool", lambda *args: pooled.append(pool(*args)))
    expected = [pooled_by_loops(model, image) for image in images]
    assert_allclose(model.transform(images), expected, atol=1e-9)
    single = [image.astype(np.float32) for image in images]
    assert_allclose(model.transform(single), expected, atol=1e-3)
    assert len(pooled) == 6


def test_faint_windows_beside_bright_ones_keep_their_digits():
    images = np.random.default_rng(0).random((2, 12, 20, 3), dtype=np.float32)
    images[:, :6] *= 1e-6
    encoder = make_pipeline(
        ContrastNormalizer(epsilon=1e-16), ThresholdEncoder(PCA(40))
    )
    model = ConvolutionalFeatures(
        encoder, patch_size=(5, 5), stride=(1, 1), pool_grid=(4, 1)
    ).fit(images)
    expected = [pooled_by_loops(model, image.astype(float)) for image in images]
    assert_allclose(model.transform(images), expected, atol=1e-4)


@pytest.fixture(scope="module")
def pixels(digits):
    return (15 * digits[0][:300]).astype(np.uint8).reshape(-1, 8, 8)


def test_spelling_dtype_and_scale_do_not_matter(pixels):
    model = ConvolutionalFeatures(n_components=8, image_shape=(8, 8), random_state=0)
    expected = model.fit_transform(pixels)
    assert expected.dtype == np.float32
    for same in (
        list(pixels),
        pixels.reshape(-1, 64),
        pixels[..., None],
        np.asfortranarray(pixels),
    ):
        assert_allclose(model.fit_transform(same), expected, atol=1e-3)
    for similar in (pixels / 255, pixels.astype(float), 257 * pixels.astype(np.uint16)):
        assert np.linalg.norm(
            model.fit_transform(similar) - expected
        ) < 0.02 * np.linalg.norm(expected)


@pytest.mark.parametrize(("factor", "offset"), [(1e-20, 0), (1e20, 0), (1, 1e4)])
def test_float32_copes_with_extreme_pixels(pixels, factor, offset):
    model = ConvolutionalFeatures(ThresholdEncoder(PCA(3)), pool_grid=1, random_state=0)
    model.set_params(encoder=make_pipeline(ContrastNormalizer(), model.encoder))
    moved = np.float32(factor * pixels.astype(float) + offset)
    assert_allclose(model.fit_transform(moved), model.fit_transform(pixels), atol=1e-3)


def test_edited_encoder_is_folded_again(pixels):
    model = ConvolutionalFeatures(n_components=4, random_state=0)
    assert model.fit_transform(pixels).any()
    model.encoder_[-1].components_ *= 0
    assert not model.transform(pixels).any()


def test_power_keeps_signs(pixels):
    model = ConvolutionalFeatures(PCA(2), random_state=0)
    plain = model.fit_transform(pixels)
    assert_allclose(
        model.set_params(power=0.5).fit_transform(pixels),
        plain / np.abs(plain) ** 0.5,
        rtol=1e-5,
    )


def test_threads_do_not_change_the_features(photos):
    one, two = (
        ConvolutionalFeatures(
            n_components=8, n_patches=2000, n_jobs=n, random_state=0
        ).fit_transform(photos[:2])
        for n in (1, 2)
    )
    assert_array_equal(one, two)


@pytest.mark.parametrize("shape", [(1, 1500, 1500), (1, 8, 300_000), (4000, 24, 24)])
def test_memory_does_not_grow_with_the_images(pixels, shape):
    model = ConvolutionalFeatures(n_components=50, n_jobs=2, random_state=0).fit(pixels)
    images = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    model.transform(pixels[:1])  # Compiles.
    tracemalloc.start()
    features = model.transform(images)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak - features.nbytes < 50e6  # All the codes would take 300 MB or more.


def test_defaults_beat_raw_pixels_on_digits(digits):
    classifier = make_pipeline(StandardScaler(), RidgeClassifier())
    features = ConvolutionalFeatures(image_shape=(8, 8), random_state=0).fit_transform(
        digits[0]
    )
    raw, learned = (
        cross_val_score(classifier, X, digits[1], cv=2).mean()
        for X in (digits[0], features)
    )
    assert learned > raw + 0.04


def test_grid_search_tells_photographs_apart(photos):
    crops = [
        PatchExtractor(32, n_patches=60, random_state=0).fit_transform([photo])
        for photo in photos
    ]
    encoder = make_pipeline(
        ContrastNormalizer(), ZCA(), ThresholdEncoder(SparseCoder())
    )
    features = ConvolutionalFeatures(
        encoder,
        n_patches=5000,
        pool_grid=1,
        power=0.5,
        image_shape=(32, 32),
        random_state=0,
    )
    name = "convolutionalfeatures__encoder__thresholdencoder__learner__n_components"
    # Crops come from the top down, so plain folds would hold different scenery.
    folds = KFold(2, shuffle=True, random_state=0)
    search = GridSearchCV(
        make_pipeline(features, StandardScaler(), LinearSVC()),
        {name: [1, 50]},
        cv=folds,
    )
    search.fit(np.concatenate(crops), np.repeat(np.arange(8), 60))
    assert search.best_params_ == {name: 50}
    assert search.best_score_ > 0.65  # Chance is 1 in 8.


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ((4, 9), "Image 1 is 4 x 9, smaller than a patch of 5 x 5"),
        (
            (6, 9),
            "Image 1 is 6 x 9 and holds 2 x 5 windows.* pooling grid of 3 x 3",
        ),
        ((9, 9, 3), "Image 1 has 3 channel.* had 1"),
    ],
)
def test_unfit_image_is_named(pixels, shape, message):
    model = ConvolutionalFeatures(PCA(2), patch_size=5, pool_grid=3).fit(pixels)
    with pytest.raises(ValueError, match=message):
        model.transform([pixels[0], np.zeros(shape)])


def test_size_belongs_inside_a_given_encoder(pixels):
    with pytest.warns(UserWarning, match="sizes only the default encoder"):
        ConvolutionalFeatures(PCA(), n_components=3).fit(pixels)


@pytest.fixture(scope="module")
def bytes_and_model(digits):
    pixels = (15 * digits[0][:200]).reshape(-1, 8, 8).astype("u1")
    return pixels, ConvolutionalFeatures(n_components=8, random_state=0).fit(pixels)


@pytest.mark.parametrize(
    "rescale",
    [
        lambda X: X / 255,
        lambda X: X[:1] / np.float32(255),
        lambda X: X / 127.5 - 1,
        lambda X: (X - X.mean()) / X.std(),
        lambda X: 257 * X.astype("u2"),
        lambda X: [X[0], X[1] / 255],
    ],
)
def test_images_at_another_scale_are_refused(bytes_and_model, rescale):
    pixels, model = bytes_and_model
    with pytest.raises(ValueError, match=r"pixels from .* to .*fit ran from 0 to 240"):
        model.transform(rescale(pixels))


def test_bytes_are_refused_after_a_fit_on_the_unit_interval(bytes_and_model):
    pixels, model = bytes_and_model
    with pytest.raises(ValueError, match=r"from 0 to 240.*from 0 to 0.94"):
        clone(model).fit(pixels / 255).transform(pixels)


def test_dark_images_and_hot_pixels_pass(bytes_and_model):
    pixels, model = bytes_and_model
    hot = pixels.astype("u2")
    hot[0, 0, 0] = 65_535
    for X in 0 * pixels, 0.0 * pixels, pixels // 200, pixels // 30, 0.05 * pixels, hot:
        assert np.isfinite(model.transform(X)).all()


@pytest.mark.parametrize("frozen", ["whole", "steps", "learner"])
def test_frozen_encoder_is_kept_and_takes_the_fast_path(digits, frozen, monkeypatch):
    images = digits[0][:100].reshape(-1, 8, 8)
    model = ConvolutionalFeatures(
        n_components=4, power=1, pool_overlap=0, random_state=0
    )
    expected, encoder = model.fit_transform(images), model.encoder_
    steps = [FrozenEstimator(step) for _, step in encoder.steps]
    if frozen == "learner":
        learner = FrozenEstimator(encoder[-1].learner_)
        steps[-1] = ThresholdEncoder(learner, threshold=encoder[-1].threshold_)
    encoder = FrozenEstimator(encoder) if frozen == "whole" else make_pipeline(*steps)
    model = ConvolutionalFeatures(encoder).fit(images[:3])
    monkeypatch.delattr(ConvolutionalFeatures, "_encode")
    assert_allclose(model.transform(images), expected)


def test_training_images_are_never_refused(bytes_and_model):
    pixels, model = bytes_and_model
    hot = pixels / 255
    hot[3, 4, 4] = 255
    exposures = np.random.default_rng(0).lognormal(0, 2, (len(pixels), 1, 1))
    for X in hot, list(hot), list(exposures * pixels):
        with warnings.catch_warnings(action="ignore"):  # Of outliers.
            refitted = clone(model).fit(X)
        assert np.isfinite(refitted.transform(X[4:])).all()
