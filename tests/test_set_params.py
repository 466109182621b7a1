"""A coding parameter that is set after `fit` acts wholly on the next `transform`."""

import numpy as np
import pytest
from catalogue import SHORT
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

import skufldl
from skufldl import SparseCoder, ThresholdEncoder, TopographicSparseCoder


@pytest.mark.parametrize(
    ("coder", "changes"),
    [
        (SparseCoder(alpha=2), {"alpha": 0.1}),
        (SparseCoder(alpha=2), {"alpha": "auto"}),
        (SparseCoder(), {"alpha": 0.1}),
        (SparseCoder(), {"n_nonzero_coefs": 3}),
        (SparseCoder(), {"positive_code": True}),
        (SparseCoder(), {"epsilon": 0.1}),
        (SparseCoder(n_nonzero_coefs=2), {"n_nonzero_coefs": 5}),
        (SparseCoder(n_nonzero_coefs=2), {"n_nonzero_coefs": None}),
        (SparseCoder(n_nonzero_coefs=2), {"n_nonzero_coefs": None, "alpha": 1}),
        (TopographicSparseCoder(), {"alpha": 0.2, "wrap": False}),
        (TopographicSparseCoder(), {"pool_size": 1}),
    ],
    ids=repr,
)
def test_coder_codes_as_a_new_one_with_its_atoms(X, coder, changes):
    coder = clone(coder).set_params(n_components=16, center=True, **SHORT).fit(X)
    before = coder.transform(X)
    coder.set_params(**changes)
    new = clone(coder).set_params(dict_init=coder.components_, max_iter=0).fit(X)
    assert_allclose(coder.transform(X), new.transform(X), atol=1e-9)
    assert_allclose(coder.objective(X), new.objective(X))
    assert not np.allclose(coder.transform(X), before)


@pytest.mark.parametrize(("count", "expected"), [(3, 3), (12, 12), ("auto", 8)])
def test_top_k_takes_a_new_count(digits, count, expected):
    model = skufldl.TopKAutoencoder(64, n_nonzero_coefs=5, **SHORT).fit(digits[0])
    codes = model.set_params(n_nonzero_coefs=count).transform(digits[0])
    assert np.count_nonzero(codes, axis=1).max() == expected


@pytest.mark.parametrize(
    ("model", "changes"),
    [
        (ThresholdEncoder(SparseCoder(6, **SHORT)), {"threshold": 0.1}),
        (skufldl.ContrastNormalizer(), {"epsilon": 3}),
        (
            skufldl.ConvolutionalFeatures(
                n_components=3,
                patch_size=2,
                pool_grid=2,
                image_shape=(8, 8),
                random_state=0,
            ),
            {"power": 1, "pool_overlap": 0},
        ),
    ],
    ids=["threshold", "contrast", "convolution"],
)
def test_other_steps_transform_as_if_fitted_so(digits, model, changes):
    X = digits[0][:50]
    expected = clone(model).set_params(**changes).fit_transform(X)
    assert_allclose(clone(model).fit(X).set_params(**changes).transform(X), expected)


def test_fast_convolution_sees_a_new_threshold(digits):
    encoder = make_pipeline(ThresholdEncoder(SparseCoder(4, **SHORT)))
    model = skufldl.ConvolutionalFeatures(encoder, pool_grid=1)
    images = digits[0][:20].reshape(-1, 8, 8)
    assert model.fit_transform(images).any()
    model.encoder_[0].set_params(threshold=1e9)
    assert not model.transform(images).any()


@pytest.mark.parametrize(
    ("model", "changes", "message"),
    [
        (SparseCoder(6, **SHORT), {"alpha": -1}, "alpha=-1 is not valid"),
        (SparseCoder(6, **SHORT), {"n_nonzero_coefs": 7}, "exceeds n_components=6"),
        (skufldl.TopKAutoencoder(6, **SHORT), {"n_nonzero_coefs": 7}, "exceeds"),
        (skufldl.ContrastNormalizer(epsilon=1), {"epsilon": "auto"}, "fit again"),
    ],
)
def test_setting_that_cannot_act_is_named(X, model, changes, message):
    model = clone(model).fit(X).set_params(**changes)
    with pytest.raises(ValueError, match=message):
        model.transform(X)
