"""Small pieces that estimators of several kinds share."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import override

import sklearn
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags

from skufldl._estimator.saving import SavingMixin

# Ordinary tables leave up to a seventh of the components unused, at little cost.
UNUSED_SHARE_TO_WARN = 0.2
# A warning points at the nearest caller outside these.
_LIBRARIES = str(Path(__file__).parents[1]), str(Path(sklearn.__file__).parent)


def warn(estimator: object, message: str) -> None:
    """Tell the user of a result that may be poor, and why."""
    name = estimator if isinstance(estimator, str) else type(estimator).__name__
    warnings.warn(
        f"{name} {message}", ConvergenceWarning, skip_file_prefixes=_LIBRARIES
    )


@contextmanager
def warn_of_gaps(estimator: object, tol: float) -> Iterator[Callable[[float], None]]:
    """Provide a solver's `on_miss`, and warn at the end if it was called."""
    gaps: list[float] = []
    yield gaps.append
    if gaps:
        warn(
            estimator,
            f"left a duality gap of {max(gaps):.1e}, above transform_tol={tol}; raise "
            "it, or pass float64.",
        )


class FloatTransformer(SavingMixin, TransformerMixin, BaseEstimator):
    """A transformer that keeps float32 as float32, and gives float64 otherwise."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


class RowTransformer(FloatTransformer):
    """A transformer of rows. It reads them in blocks, so they may be sparse."""

    @override
    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
