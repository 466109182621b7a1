import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

from skufldl.datasets import load_photos
from skufldl.image import denoise, estimate_noise, inpaint


def rms(difference):
    return np.sqrt(np.mean(difference**2))


def with_noise(clean, sigma):
    return clean + np.random.default_rng(0).normal(0, sigma, clean.shape)


@pytest.fixture(scope="module")
def colour():
    return load_photos(color=True)[0][80:120, 190:234].astype(float)


def signal():
    times = np.arange(3000)
    return (
        np.sin(times / 40) + (times // 170 % 2) + np.exp(-((times % 230 - 9) ** 2) / 9)
    )


def volume():
    field = ndimage.gaussian_filter(
        np.random.default_rng(1).normal(size=(24, 26, 28)), 4
    )
    return 1.0 * (field > np.median(field))


def bands():
    amounts = np.dstack([photo[100:140, 200:244] for photo in load_photos()[:3]])
    return amounts @ np.random.default_rng(1).random((3, 12))


ARRAYS = {
    "signal": (signal, None),
    "leads": (lambda: np.outer([1, -0.5, 2], signal()), 0),
    "volume": (volume, None),
    "bands": (bands, -1),
}


@pytest.mark.parametrize("name", ARRAYS)
def test_any_array_is_denoised_better_than_by_a_blur(name):
    make, axis = ARRAYS[name]
    noisy = with_noise(clean := make(), 0.15)
    axes = np.delete(np.arange(clean.ndim), [] if axis is None else axis).tolist()
    blurs = [ndimage.gaussian_filter(noisy, w, axes=axes) for w in (0.5, 0.8, 1.2, 2)]
    assert_allclose(estimate_noise(noisy, channel_axis=axis).sigma, 0.15, rtol=0.12)
    error = rms(denoise(noisy, channel_axis=axis) - clean)
    assert error < 0.85 * min(rms(blur - clean) for blur in blurs)


@pytest.mark.parametrize("name", ARRAYS)
def test_any_array_is_filled_better_than_by_its_nearest_values(name):
    make, axis = ARRAYS[name]
    hidden = np.random.default_rng(0).random((clean := make()).shape) < 0.3
    sampling = np.where(
        np.arange(clean.ndim) == (-9 if axis is None else axis % clean.ndim), 99, 1
    )
    _, nearest = ndimage.distance_transform_edt(hidden, sampling, return_indices=True)
    error = rms(inpaint(clean * ~hidden, hidden, channel_axis=axis) - clean)
    assert error < 0.7 * rms(clean[*nearest] - clean)


def test_channels_may_lie_along_any_axis(colour):
    noisy = with_noise(colour, 0.1)
    found = denoise(np.moveaxis(noisy, 2, 0), channel_axis=0)
    assert_array_equal(np.moveaxis(found, 0, 2), denoise(noisy))


def test_channels_may_have_units_of_their_own(colour):
    noisy, units = with_noise(colour, 0.1), np.array([1e-4, 1, 1e5])
    assert rms(denoise(noisy * units) / units - denoise(noisy)) < 0.003


def test_mask_marks_holes_as_nan_does_whatever_is_under_it(colour):
    mask = np.random.default_rng(0).random(colour.shape[:2]) < 0.3
    expected = inpaint(np.where(mask[..., None], np.nan, colour))
    spoiled = np.where(mask[..., None], 1e9, colour)
    assert_array_equal(inpaint(spoiled, 255 * mask.astype("u1")), expected)
    assert_array_equal(inpaint(spoiled, spoiled == 1e9), expected)
    assert (spoiled[mask] == 1e9).all()


def test_repeating_texture_goes_on_through_a_scratch():
    i, j = np.indices((64, 64))
    weave = np.sin(0.9 * i) * np.cos(0.7 * j)
    scratch = abs(i - j) < 3
    assert rms((inpaint(weave, scratch) - weave)[scratch]) < 0.2 * weave.std()


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2"])
def test_integer_image_can_be_cast_back(dtype):
    limits, i = np.iinfo(dtype), np.indices((40, 40)).sum(axis=0)
    noisy = with_noise(1.0 * (i % 16 < 8), 0.1).clip(0, 1)
    image = np.round(limits.min + noisy * (limits.max - limits.min)).astype(dtype)
    found = denoise(image, 0.2 * limits.max)
    assert np.abs(found.round().astype(dtype) - found).max() <= 0.5


@pytest.mark.parametrize("options", [{}, {"sigma": 20}, {"noise": "poisson"}])
@pytest.mark.parametrize("edge", [1, 15])
def test_alpha_is_left_alone(colour, edge, options):
    radii = np.hypot(*np.indices(colour.shape[:2]) - 20)
    alpha = np.uint8(255 * np.clip((18 - radii) / edge, 0, 1))
    noisy = np.uint8(255 * with_noise(colour, 0.08).clip(0, 1))
    found = denoise(np.dstack([noisy, alpha]), **options)
    assert_array_equal(found[..., 3], alpha)
    assert rms(found[..., :3] - denoise(noisy, **options)) < 1


def test_fourth_band_with_noise_is_no_alpha():
    noisy = with_noise(clean := bands()[..., :4], 0.1)
    assert rms((denoise(noisy) - clean)[..., 3]) < 0.06


@pytest.mark.parametrize(
    ("shape", "axis"),
    [((2,), None), ((1, 9), None), ((40, 2), None), ((2, 2, 2), None), ((3, 2), 1),
     ((4, 4, 40), 2), ((5, 1, 6, 1), None), ((3, 4, 5, 2), -1)],
)  # fmt: skip
def test_tiny_arrays_of_any_shape_come_back(shape, axis):
    array, hole = np.random.default_rng(0).random(shape), np.zeros(shape)
    hole.flat[0] = 1
    for found in (
        denoise(array, channel_axis=axis),
        denoise(array, noise="poisson", channel_axis=axis),
        inpaint(array, hole, channel_axis=axis),
    ):
        assert found.shape == shape
        assert np.abs(found - array).max() < 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: denoise(x), "channel_axis=None for a volume"),
        (lambda x: denoise(x, channel_axis=3), "is no axis"),
        (lambda x: denoise(x, channel_axis=-4), "channel_axis=-4 is not valid"),
        (lambda x: denoise(np.stack([x, x]), channel_axis=None), "two or three axes"),
        (lambda x: denoise(x[:0], channel_axis=None), "two or three axes"),
        (lambda x: denoise(x, [1, 2], channel_axis=0), "one for each channel"),
        (lambda x: denoise(x[0], -1), "sigma=-1"),
        (lambda x: denoise(x[0], noise="speckle"), "'poisson'"),
        (lambda x: inpaint(x[0], x[0].T), r"mask has shape \(7, 6\)"),
        (lambda x: inpaint(x[0], x[0]), "nothing to go on"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(np.ones((5, 6, 7)))


def test_progress_bar_runs_to_its_end(colour, capsys):
    denoise(with_noise(colour, 0.1))
    assert not capsys.readouterr().err
    denoise(with_noise(colour, 0.1), verbose=True)
    assert "100%" in capsys.readouterr().err


def test_any_strength_of_noise_gives_a_smooth_result(colour):
    assert denoise(colour, 1e300).std(axis=(0, 1)).max() < colour.std()
