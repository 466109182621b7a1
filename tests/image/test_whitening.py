import numpy as np
import pytest
from numpy.testing import assert_allclose

from skufldl.image import whiten_images


def test_each_wave_gets_the_stated_gain():
    y, x = np.indices((20, 45))
    waves = {0.1: np.cos(2 * np.pi * 0.1 * y), 0.4: np.sin(2 * np.pi * 0.4 * x)}
    expected = sum(f * np.exp(-((f / 0.4) ** 4)) * wave for f, wave in waves.items())
    (white,) = whiten_images([5 + sum(waves.values())])
    assert_allclose(white, expected * np.sqrt(0.1) / expected.std(), atol=1e-12)


def test_flat_image_gives_zeros():
    assert not whiten_images(np.full((2, 7, 9), 0.3)).any()


def test_colour_is_refused():
    with pytest.raises(ValueError, match="takes grey images"):
        whiten_images([np.ones((5, 5, 3))])
