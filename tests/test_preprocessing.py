import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import sqrtm

from skufldl import ZCA, ContrastNormalizer, PatchScaler


def test_patch_scaler_clips_at_the_training_spread(X):
    limit = 2 * (X - X.mean(axis=1, keepdims=True)).std()
    new = 3 * X + 1e6
    expected = np.clip(new - new.mean(axis=1, keepdims=True), -limit, limit) / limit
    scaler = PatchScaler(n_std=2, feature_range=(-1, 1)).fit(X)
    assert_allclose(scaler.transform(new), expected, atol=1e-8)


def test_patch_scaler_maps_flat_patches_to_the_middle():
    assert_allclose(PatchScaler().fit_transform(np.full((4, 3), 0.1)), 0.5)


@pytest.mark.parametrize("bounds", [(1, 0), (0, np.inf), 1, ("a", "b")])
def test_patch_scaler_refuses_a_bad_range(X, bounds):
    with pytest.raises(ValueError, match="feature_range"):
        PatchScaler(feature_range=bounds).fit(X)


def test_contrast_follows_the_formula(X):
    expected = (X - X.mean(axis=1, keepdims=True)) / np.sqrt(
        X.var(axis=1, keepdims=True) + 10
    )
    assert_allclose(ContrastNormalizer(epsilon=10).fit_transform(X), expected)


def test_zca_follows_the_formula(X):
    root = sqrtm(np.cov(X.T, bias=True) + 0.1 * np.eye(8))
    assert_allclose(ZCA(epsilon=0.1).fit_transform(X) @ root, X - X.mean(axis=0))


def test_zca_whitens_and_inverts(X):
    zca = ZCA().fit(X)
    assert_allclose(np.cov(zca.transform(X).T, bias=True), np.eye(8), atol=1e-10)
    assert_allclose(zca.inverse_transform(zca.transform(X)), X)


def test_zca_does_not_blow_up_directions_without_variance(digits):
    X = digits[0]
    white = ZCA().fit(X[:300]).transform(X[300:])
    assert np.abs(white).max() < 15
    assert 0.5 < white.std() < 1.5
    with pytest.raises(ValueError, match="direction without variance"):
        ZCA(epsilon=0).fit(X[:300])


@pytest.mark.parametrize("step", [ContrastNormalizer(), ZCA(), PatchScaler()], ids=repr)
@pytest.mark.parametrize(
    ("factor", "offset"), [(1e-20, 0), (255, 0), (1e20, 0), (1, 1e8)]
)
def test_defaults_follow_the_scale(digits, step, factor, offset):
    X = digits[0][:100]
    assert_allclose(
        step.fit_transform(factor * X + offset), step.fit_transform(X), atol=1e-6
    )
