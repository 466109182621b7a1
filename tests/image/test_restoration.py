import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage
from scipy.interpolate import griddata

from skufldl import PatchExtractor, SparseCoder
from skufldl.datasets import load_photos
from skufldl.image import denoise, inpaint
from skufldl.image._canvas import Canvas
from skufldl.image.restoration import _estimate_noise


@pytest.fixture(params=[False, True], ids=["grey", "colour"])
def photo(request):
    return load_photos(color=request.param)[0][60:190, 150:300].astype(float)


def rms(difference):
    return np.sqrt(np.mean(difference**2))


def test_denoising_beats_the_best_blur_without_being_told_the_noise(photo):
    noisy = photo + np.random.default_rng(0).normal(0, 0.1, photo.shape)
    blurs = [
        ndimage.gaussian_filter(noisy, width, axes=(0, 1)) for width in (0.7, 1, 1.3)
    ]
    error = rms(denoise(noisy) - photo)
    assert error < 0.9 * min(rms(blur - photo) for blur in blurs)
    assert error < 1.03 * rms(denoise(noisy, 0.1) - photo)


def test_inpainting_beats_interpolation_and_keeps_known_pixels(photo):
    hidden = np.random.default_rng(0).random(photo.shape[:2]) < 0.5
    hidden[[0, -1]] = hidden[:, [0, -1]] = False
    holed = photo.copy()
    holed[hidden] = np.nan
    filled = inpaint(holed)
    linear = griddata(np.argwhere(~hidden), photo[~hidden], np.argwhere(hidden))
    assert_array_equal(filled[~hidden], photo[~hidden])
    assert rms((filled - photo)[hidden]) < rms(linear - photo[hidden])
    assert np.isnan(holed[hidden]).all()


def test_hole_wider_than_a_patch_is_filled():
    ramp = np.add.outer(np.arange(60.0), np.arange(60))
    holed = ramp.copy()
    holed[15:40, 15:40] = np.nan
    assert np.abs(inpaint(holed) - ramp).max() < 15


def test_fitted_coder_supplies_the_atoms(photos):
    patches = PatchExtractor(6, n_patches=5000, random_state=0).fit_transform(
        photos[3:5]
    )
    coder = SparseCoder(random_state=0).fit(
        patches - patches.mean(axis=1, keepdims=True)
    )
    photo, rng = photos[2][100:200, 200:300], np.random.default_rng(0)
    assert (
        rms(denoise(photo + rng.normal(0, 0.1, photo.shape), coder=coder) - photo)
        < 0.05
    )
    holed = np.where(rng.random(photo.shape) < 0.3, np.nan, photo)
    assert rms(inpaint(holed, coder=coder) - photo) < 0.03
    with pytest.raises(ValueError, match="no square patch"):
        denoise(np.ones((20, 20, 3)), coder=coder)


def test_scale_and_threads_do_not_matter(photos):
    noisy = np.uint8(
        200 * photos[2][100:160, 200:260]
        + np.random.default_rng(0).integers(50, size=(60, 60))
    )
    expected = denoise(noisy, n_jobs=2)
    assert expected.dtype == np.float32
    assert_array_equal(denoise(noisy, n_jobs=1), expected)
    assert rms(255 * denoise(noisy / 255) - expected) < 1


@pytest.mark.parametrize("shape", [(2, 2), (3, 40), (30, 30), (9, 9, 3)])
def test_flat_and_tiny_images_come_back(shape):
    flat = np.full(shape, 0.3)
    assert_allclose(denoise(flat), flat)
    assert_allclose(denoise(flat, 0.1), flat)
    holed = flat.copy()
    holed[0, 0] = np.nan
    assert_allclose(inpaint(holed), flat)


def test_bad_images_are_named():
    with pytest.raises(ValueError, match="NaN"):
        denoise(np.full((9, 9), np.nan))
    with pytest.raises(ValueError, match="nothing to go on"):
        inpaint(np.full((9, 9), np.nan))
    with pytest.raises(ValueError, match="give one image"):
        denoise(np.ones((3, 9, 9)))


def test_noise_is_estimated_on_a_tiny_image(photos):
    photo = photos[2][:16, :16]
    noisy = photo + np.random.default_rng(0).normal(0, 0.1, photo.shape)
    canvas = Canvas(noisy, None, allow_nan=False, n_jobs=1)
    sigma = canvas.scale * _estimate_noise(canvas, np.random.default_rng(0))
    assert sigma == pytest.approx(0.1, rel=0.2)
    assert rms(denoise(noisy) - photo) < 0.08
