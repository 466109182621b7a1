"""The terms of an objective, and how a trainer is told to minimise one."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from skufldl._core.arrays import to_floats


class Objective(NamedTuple):
    """The value of an objective, and the three terms that add up to it.

    Examples
    --------
    >>> from skufldl import SparseCoder
    >>> coder = SparseCoder(alpha=1, dict_init=[[1.0]], max_iter=0).fit([[3.0]])
    >>> coder.objective([[3.0]])
    Objective(total=2.5, reconstruction=0.5, sparsity=2.0, weight_decay=0.0)
    """

    total: float
    reconstruction: float
    sparsity: float
    weight_decay: float

    @classmethod
    def of(
        cls, reconstruction: float, sparsity: float, weight_decay: float
    ) -> "Objective":
        """Add up the terms."""
        terms = to_floats(reconstruction, sparsity, weight_decay)
        return cls(sum(terms), *terms)

    def scaled(self, factor: float) -> "Objective":
        """Return the same objective in other units."""
        return Objective(*(factor * term for term in self))


# Called with the objective after each step of learning.
type Report = Callable[[Objective], None]


class FitOptions(NamedTuple):
    """What every trainer takes besides its rows and its start."""

    max_iter: int
    tol: float
    rng: np.random.Generator
    report: Report = lambda objective: None
