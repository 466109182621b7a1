"""The terms of an objective, and the rule that decides when learning stops."""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeAlias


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
        terms = float(reconstruction), float(sparsity), float(weight_decay)
        return cls(sum(terms), *terms)

    def scaled(self, factor: float) -> "Objective":
        """Return the same objective in other units."""
        return Objective(*(factor * term for term in self))


# Called with the objective after each step of learning.
Report: TypeAlias = Callable[[Objective], None]

# An objective that tends to zero keeps falling by large ratios. Below this share
# of the error of predicting nothing, gains are measured against that share.
_NEGLIGIBLE_SHARE = 0.01


def has_settled(halfway: float, now: float, baseline: float, tol: float) -> bool:
    """Tell whether the second half of the work so far gained less than `tol`.

    For a method that converges as 1/t or faster, that gain bounds what is left.
    """
    return tol > 0 and halfway - now <= tol * max(now, _NEGLIGIBLE_SHARE * baseline)


def _is_checkpoint(step: int) -> bool:
    """Tell whether to score mini-batch training now: at 16 and 24, and doublings."""
    return any(
        step % first == 0 and (step // first).bit_count() == 1 for first in (16, 24)
    )


def step_until_settled(
    steps: Iterable[Objective],
    score: Callable[[], float],
    min_steps: float,
    baseline: float,
    tol: float,
    report: Report,
) -> bool:
    """Take mini-batch steps, and tell whether `score` settled before they ran out.

    Batches are too noisy to judge progress by, so `score` reads one fixed sample.
    """
    scores: dict[int, float] = {}
    for step, objective in enumerate(steps, 1):
        report(objective)
        if tol > 0 and step >= min_steps and _is_checkpoint(step):
            scores[step] = score()
            if has_settled(
                scores.get(step // 2, math.inf), scores[step], baseline, tol
            ):
                return True
    return False
