"""Leave an estimator as it was when its `fit` fails."""

from collections.abc import Iterator
from contextlib import contextmanager

from sklearn.base import BaseEstimator

from skufldl._estimator.settings import remember_settings


@contextmanager
def unchanged_on_failure(estimator: BaseEstimator) -> Iterator[None]:
    """Restore the estimator's attributes if the block raises or is interrupted."""
    before = dict(vars(estimator))
    try:
        yield
    except BaseException:
        estimator.__dict__ = before
        raise


@contextmanager
def fitting(estimator: BaseEstimator) -> Iterator[None]:
    """Wrap a `fit`: undo it if it fails, and otherwise note its settings."""
    with unchanged_on_failure(estimator):
        yield
        remember_settings(estimator)
