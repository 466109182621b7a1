import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.feature_extraction.image import extract_patches_2d

from skufldl import PatchExtractor

IMAGE = np.arange(1, 65).reshape(8, 8)


@pytest.mark.parametrize(
    ("size", "stride", "count"),
    [(4, 4, 4), (2, 1, 49), (2, 2, 16), ((2, 4), (3, 2), 9)],
)
def test_counts_patches(size, stride, count):
    assert len(PatchExtractor(size, stride=stride).fit_transform([IMAGE])) == count


@pytest.mark.parametrize("channels", [(), (3,)])
def test_agrees_with_scikit_learn_in_every_spelling(channels):
    images = np.random.default_rng(0).random((2, 6, 7, *channels))
    expected = np.concatenate([extract_patches_2d(image, (2, 3)) for image in images])
    extractor = PatchExtractor((2, 3), image_shape=(6, -1, *channels))
    for given in (images, list(images), images.tolist(), images.reshape(2, -1)):
        patches = extractor.fit_transform(given)
        assert_array_equal(patches, expected.reshape(len(expected), -1))
        rebuilt = extractor.inverse_transform(patches)
        assert type(rebuilt) is type(given)
        assert_allclose(rebuilt, given)


def test_tiles_rebuild_images_of_different_sizes_exactly():
    images, extractor = [IMAGE, IMAGE[:4]], PatchExtractor(4, stride=4)
    for rebuilt, image in zip(
        extractor.inverse_transform(extractor.fit_transform(images)),
        images,
        strict=True,
    ):
        assert_array_equal(rebuilt, image)


def test_asking_for_too_many_gives_each_patch_once():
    patches = PatchExtractor(3, n_patches=1000).fit_transform([IMAGE])
    assert len(patches) == len(np.unique(patches, axis=0)) == 36


def test_sample_is_a_fixed_total_over_all_images():
    images, extractor = [IMAGE, -IMAGE[:5]], PatchExtractor(3, n_patches=40)
    patches = extractor.fit_transform(images)
    everything = PatchExtractor(3).fit_transform(images)
    assert len({tuple(p) for p in patches} & {tuple(p) for p in everything}) == 40
    assert_array_equal(extractor.transform(images), patches)


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"n_patches": 5}, "all 36"), ({"stride": 2}, "misses pixels")],
)
def test_partial_cover_is_not_rebuilt(settings, message):
    extractor = PatchExtractor(3, **settings)
    with pytest.raises(ValueError, match=message):
        extractor.inverse_transform(extractor.fit_transform([IMAGE]))


@pytest.mark.parametrize(
    ("given", "result"),
    [("u1", "f4"), (">u2", "f4"), ("f4", "f4"), ("i4", "f8"), ("f8", "f8")],
)
def test_narrow_images_give_float32(given, result):
    assert PatchExtractor(2).fit_transform([IMAGE.astype(given)]).dtype == result


def test_huge_request_is_refused_but_a_sample_is_cheap():
    image = np.zeros((2000, 2000))
    with pytest.raises(ValueError, match=r"289\.1 GB.*n_patches"):
        PatchExtractor(100).fit_transform([image])
    tracemalloc.start()
    patches = PatchExtractor(100, n_patches=1000).fit_transform([image])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.2 * patches.nbytes


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (np.zeros((8, 8, 3)), r"one colour image, or 8 grey.*\[X\].*list\(X\)"),
        (IMAGE, r"one image as \[image\]"),
        ([IMAGE, IMAGE[:2]], "Image 1 is 2 x 8, smaller than a patch of 3 x 3"),
        ([IMAGE, np.zeros((8, 8, 3))], "Image 1 has 3 channel"),
        ([IMAGE, np.full((4, 4), np.inf)], "image 1 contains infinity"),
        ([IMAGE, IMAGE[0]], "Image 1 has shape"),
    ],
)
def test_bad_images_are_named(images, message):
    with pytest.raises(ValueError, match=message):
        PatchExtractor(3).fit(images)


def test_frame_of_images_gives_a_frame_of_patches(digits):
    extractor = PatchExtractor(3, image_shape=(8, 8))
    expected = extractor.fit_transform(digits[0][:10])
    frame = pd.DataFrame(digits[0][:10], index=list("abcdefghij"))
    patches = extractor.set_output(transform="pandas").fit_transform(frame)
    assert list(patches.columns) == list(extractor.get_feature_names_out())
    assert np.array_equal(patches, expected)
