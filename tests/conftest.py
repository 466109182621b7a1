import numpy as np
import pytest
from sklearn.datasets import load_digits

from skufldl import PatchExtractor
from skufldl.datasets import load_photos
from skufldl.image import whiten_images


@pytest.fixture
def X():
    return np.random.default_rng(0).standard_normal((30, 8))


@pytest.fixture(scope="session")
def digits():
    return load_digits(return_X_y=True)


@pytest.fixture(scope="session")
def photos():
    return load_photos()


@pytest.fixture(scope="session")
def white_patches(photos):
    """Return a function that samples square patches of the whitened photographs."""
    whitened = whiten_images(photos)

    def sample(size, n_patches, seed=0):
        extractor = PatchExtractor(size, n_patches=n_patches, random_state=seed)
        return extractor.fit_transform(whitened)

    return sample
