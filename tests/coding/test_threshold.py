import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA

from skufldl import ZCA, ThresholdEncoder


@pytest.mark.parametrize(
    ("learner", "name"),
    [(PCA(3), "components_"), (KMeans(3, random_state=0), "cluster_centers_")],
)
def test_codes_follow_the_formula(X, learner, name):
    model = ThresholdEncoder(learner, threshold=0.4).fit(X)
    responses = X @ getattr(model.learner_, name).T
    expected = np.maximum(0, np.hstack([responses, -responses]) - 0.4)
    assert_allclose(model.transform(X), expected)
    assert_allclose(model.set_params(split_sign=False).transform(X), expected[:, :3])
    assert not hasattr(learner, name)


def test_default_threshold_follows_the_scale(X):
    model = ThresholdEncoder(PCA(3))
    assert_allclose(model.fit_transform(100 * X), 100 * model.fit_transform(X))


def test_learner_without_filters_is_refused(X):
    with pytest.raises(ValueError, match="ZCA has no components_"):
        ThresholdEncoder(ZCA()).fit(X)
