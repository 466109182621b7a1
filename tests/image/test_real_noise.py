import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

from skufldl.datasets import load_photos
from skufldl.image import denoise, estimate_noise


@pytest.fixture(scope="module")
def colour():
    return 255.0 * load_photos(color=True)[0][40:152, 150:262]


@pytest.fixture(scope="module")
def grey(photos):
    return 255.0 * photos[2][80:208, 200:328]


def rms(difference):
    return np.sqrt(np.mean(difference**2))


def error_of_best_blur(noisy, clean):
    widths = 0.5, 0.7, 1, 1.4, 2, 3, 4
    return min(
        rms(ndimage.gaussian_filter(noisy, w, axes=(0, 1)) - clean) for w in widths
    )


def gaussian(shape, widths=0):
    noise = np.random.default_rng(0).standard_normal(shape)
    noise = ndimage.gaussian_filter(noise, widths, axes=(0, 1))
    return noise / noise.std()


def test_white_noise_is_reported_as_white(grey):
    noise = estimate_noise(grey + 15 * gaussian(grey.shape))
    assert noise.sigma == pytest.approx(15, rel=0.05)
    assert_array_equal(noise.neighbour_correlation, [0, 0])


def test_noise_that_differs_by_channel_is_found_and_removed(colour):
    sigmas = np.array([20, 5, 40])
    noisy = colour + sigmas * gaussian(colour.shape)
    assert_allclose(estimate_noise(noisy).sigma, sigmas, rtol=0.1)
    error = rms(denoise(noisy) - colour)
    assert error < 1.03 * rms(denoise(noisy, sigmas) - colour)
    assert error < 0.7 * rms(denoise(noisy, rms(sigmas)) - colour)


def test_noise_that_channels_share_is_reported(colour):
    mixing = 10 * np.linalg.cholesky(correlation := 0.7 + 0.3 * np.eye(3))
    noise = estimate_noise(colour + gaussian(colour.shape) @ mixing.T)
    assert_allclose(noise.channel_correlation, correlation, atol=0.06)


@pytest.mark.parametrize("widths", [(0.6, 0.6), (1, 1), (0.6, 1)])
def test_correlated_noise_is_found_and_removed(grey, widths):
    added = 12 * gaussian(grey.shape, widths)
    noise = estimate_noise(grey + added)
    correlations = [np.mean(added * np.roll(added, 1, axis)) / 144 for axis in (0, 1)]
    assert noise.sigma == pytest.approx(12, rel=0.15)
    assert_allclose(noise.neighbour_correlation, correlations, atol=0.1)
    assert rms(denoise(grey + added) - grey) < 0.7 * 12


@pytest.mark.parametrize("index", [0, 2, 5, 6], ids=["face", "man", "grass", "gravel"])
def test_clean_photograph_is_all_but_unchanged(photos, index):
    photo = 255.0 * photos[index][100:196, 200:296]
    assert rms(denoise(photo) - photo) < 0.1 * photo.std()
    assert not estimate_noise(photo).neighbour_correlation.any() or index < 5


@pytest.mark.parametrize("name", ["checks", "stripes", "chirp"])
def test_clean_pattern_is_not_taken_for_noise(name):
    i, j = np.indices((96, 96))
    pattern = {
        "checks": (i // 4 + j // 4) % 2,
        "stripes": np.sin(0.3 * i + 1.1 * j),
        "chirp": np.sin((i**2 + j**2) / 90),
    }[name]
    assert rms(denoise(pattern) - pattern) < 0.1 * pattern.std()


@pytest.mark.parametrize(("peak", "share"), [(1, 1), (5, 0.85), (50, 0.75)])
def test_photon_counts_beat_a_blur_and_keep_their_mean(grey, peak, share):
    rates = grey * peak / 255
    counts = np.random.default_rng(0).poisson(rates)
    found = denoise(counts, noise="poisson")
    assert rms(found - rates) < share * error_of_best_blur(1.0 * counts, rates)
    assert found.mean() == pytest.approx(rates.mean(), rel=0.05)


def test_photon_gain_and_read_noise_are_allowed_for(grey):
    rng, rates = np.random.default_rng(0), grey / 5
    counts = rng.poisson(rates)
    best = rms(denoise(counts, noise="poisson") - rates)
    for scaled, gain in (counts / 51, 1 / 51), (np.round(3.7 * counts), 3.7):
        assert rms(denoise(scaled, noise="poisson") / gain - rates) < 1.05 * best
    read = counts + rng.normal(0, 2, counts.shape)
    assert rms(denoise(read, 2, noise="poisson") - rates) < 1.25 * best
    with pytest.raises(ValueError, match="give that as sigma"):
        denoise(read, noise="poisson")


@pytest.mark.parametrize("sigmas", [5, 15, [12, 6, 18]])
@pytest.mark.parametrize("index", [5, 6], ids=["grass", "gravel"])
def test_colour_tells_texture_from_noise(photos, index, sigmas):
    texture = photos[index][::2, ::2, None] * np.array([255, 230, 200])
    noise = estimate_noise(texture + sigmas * gaussian(texture.shape))
    assert_allclose(noise.sigma, sigmas, rtol=0.15)
    assert not noise.neighbour_correlation.any()
