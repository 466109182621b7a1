import numpy as np
import pytest
from numpy.testing import assert_allclose

from skufldl import PatchScaler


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
