import io

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy import ndimage
from scipy.interpolate import griddata
from sklearn.datasets import load_sample_image

from skufldl import PatchExtractor, SparseCoder
from skufldl.datasets import load_photos
from skufldl.image import denoise, estimate_noise, inpaint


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
    noise = estimate_noise(noisy)
    assert noise.sigma == pytest.approx(0.1, rel=0.2)
    assert rms(denoise(noisy) - photo) < 0.08


def decibels_lost(result, reference, clean):
    return 20 * np.log10(rms(result - clean) / rms(reference - clean))


def with_noise(clean, sigma):
    return clean + np.random.default_rng(0).normal(0, sigma, clean.shape)


@pytest.fixture(scope="module")
def grey(photos):
    """Return a photograph, its noisy copy, and what the true sigma makes of that."""
    clean = 255.0 * photos[2][100:228, 200:328]
    return clean, with_noise(clean, 20), denoise(with_noise(clean, 20), 20)


@pytest.mark.parametrize("sigma", [None, 20])
@pytest.mark.parametrize("n_alpha", [0, 1])
def test_grey_stored_as_colour_is_denoised_as_grey(grey, n_alpha, sigma):
    clean, noisy, best = grey
    result = denoise(np.dstack([noisy] * 3 + [0 * noisy + 255] * n_alpha), sigma)
    assert decibels_lost(result[..., 2], best, clean) < 0.3
    assert (result[..., 3:] == 255).all()


@pytest.mark.parametrize("value", [0, 128, -9999])
@pytest.mark.parametrize("width", [4, 64])
def test_blank_border_does_not_hide_the_noise(grey, width, value):
    clean, noisy, best = grey
    result = denoise(np.pad(noisy, width, constant_values=value))
    assert decibels_lost(result[width:-width, width:-width], best, clean) < 0.3


@pytest.mark.parametrize("value", [65_535, -9999, np.finfo("f4").min])
def test_hot_and_no_data_pixels_stay_and_spoil_no_others(grey, value):
    clean, noisy, best = grey
    bad = np.random.default_rng(1).random(clean.shape) < 0.005
    result = denoise(np.where(bad, value, noisy).astype("f4"))
    assert decibels_lost(result[~bad], best[~bad], clean[~bad]) < 0.3
    assert (result[bad] == value).all()


@pytest.mark.parametrize("sigma", [5, 15])
def test_texture_is_not_taken_for_noise(sigma):
    clean = load_sample_image("china.jpg")[150:406, 50:306].mean(axis=-1)
    noisy = with_noise(clean, sigma)
    assert decibels_lost(denoise(noisy), denoise(noisy, sigma), clean) < 0.3


@pytest.mark.parametrize(("quality", "gain"), [(95, 4), (75, 2.5)])
def test_noise_is_found_in_a_colour_jpeg(quality, gain):
    clean, file = 255.0 * load_photos(color=True)[0][:192, 100:292], io.BytesIO()
    pixels = with_noise(clean, 12).round().clip(0, 255).astype("u1")
    Image.fromarray(pixels).save(file, "JPEG", quality=quality)
    image = np.asarray(Image.open(file))
    assert decibels_lost(image, denoise(image), clean) > gain


def test_small_images_come_out_better_than_blurred(photos):
    clean = np.stack([photo[20:40, 100:120] for photo in photos])
    noisy = with_noise(clean, 0.08)
    blurred = ndimage.gaussian_filter(noisy, 0.9, axes=(1, 2))
    assert rms(np.stack(list(map(denoise, noisy))) - clean) < rms(blurred - clean)


def test_quiet_strip_does_not_hide_the_noise(grey):
    clean, noisy, best = grey
    result = denoise(np.r_[with_noise(np.full((20, 128), 25.0), 0.7), noisy])
    assert decibels_lost(result[20:], best, clean) < 0.3


def test_photon_noise_is_not_measured_in_the_shadows(grey):
    clean = grey[0]
    counts = 2.5 * np.random.default_rng(0).poisson(clean / 2.5)
    assert decibels_lost(counts, denoise(counts), clean) > 4


def test_holes_in_a_saturated_object_are_filled_from_it():
    image = with_noise(np.full((60, 60), 0.4), 0.01)
    image[20:40, 20:40] = 1
    hidden = np.random.default_rng(1).random(image.shape) < 0.3
    assert inpaint(np.where(hidden, np.nan, image))[24:36, 24:36].min() > 0.95
