"""The terms of an objective, and how a trainer is told to minimise one."""

from collections.abc import Callable
from typing import Any, NamedTuple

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


class Step(NamedTuple):
    """What a trainer tells of one step."""

    objective: Objective
    model: Callable[[], Any]  # Gives what the trainer would return if it stopped now.
    measures: dict[str, float]  # Any others, by name. They have no unit.


class FitOptions(NamedTuple):
    """What every trainer takes besides its rows and its start."""

    max_iter: int
    tol: float
    rng: np.random.Generator
    # Called after each step. A true answer ends training, with that step's model.
    report: Callable[[Step], bool | None] = lambda step: None
    # Called at least once before each step.
    announce: Callable[[], None] = lambda: None

    def converting(
        self, convert: Callable[[Any], Any], factor: float = 1.0
    ) -> "FitOptions":
        """Return options that convert each reported model, and scale its objective."""

        def report(step: Step) -> bool | None:
            objective, model, measures = step
            return self.report(
                Step(objective.scaled(factor), lambda: convert(model()), measures)
            )

        return self._replace(report=report)
