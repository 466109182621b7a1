"""The terms of an objective, and the rule that decides when learning stops."""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple, Protocol, TypeAlias, TypeVar

Model = TypeVar("Model")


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
# A stall that may be an opening plateau ends no fit before this many steps.
_PLATEAU_STEPS = 128
# Rows cannot be overfitted in fewer passes. A rise that late is no transient either.
_PASSES_TO_OVERFIT, _LATE_STEP = 10, 512


class StoppingRule(NamedTuple):
    """Stop when the later half of the work so far gained less than the share `tol`.

    For a method that converges as 1/t or faster, that gain bounds what is left.
    """

    tol: float
    baseline: float  # The objective of the trivial model.
    plateau: float = 0.995  # Above this share of that, learning may not have begun.
    trial: tuple[int, float] = (0, math.inf)  # A step, and the objective due by then.

    def is_small(self, change: float, now: float) -> bool:
        """Tell whether a change of the objective is within the tolerance."""
        return change <= self.tol * max(now, _NEGLIGIBLE_SHARE * self.baseline)

    def gives_up(self, now: float, step: int) -> bool:
        """Tell whether the objective has missed what the `trial` asks for."""
        return step == self.trial[0] and now > self.trial[1]

    def is_met(self, halfway: float, now: float, step: int) -> bool:
        """Tell whether to stop, given the lowest objective until then and until now."""
        has_begun = now < self.plateau * self.baseline or step >= _PLATEAU_STEPS
        return self.tol > 0 and has_begun and self.is_small(halfway - now, now)


def _is_checked(step: int) -> bool:
    """Tell whether to score mini-batch training now: at 16 and 24, and doublings."""
    return any(
        step % first == 0 and (step // first).bit_count() == 1 for first in (16, 24)
    )


class Trainer(Protocol[Model]):
    """Learns from mini-batches, which are too noisy to judge progress by."""

    def snapshot(self) -> Model:
        """Return the model so far, which later steps leave alone."""

    def restore(self, model: Model) -> None:
        """Go back to an earlier snapshot."""


def step_until_settled(
    trainer: Trainer[Model],
    steps: Iterable[Objective],
    score: Callable[[Model], float],
    rule: StoppingRule,
    min_steps: float,
    steps_per_pass: float,
    report: Report,
) -> bool:
    """Take steps until `score` settles, and tell whether it did before they ran out.

    The trainer is left with the model that scored lowest.
    """
    scores: dict[int, float] = {}
    step, settled = 0, False
    for step, objective in enumerate(steps, 1):
        report(objective)
        if rule.tol > 0 and step >= min_steps and _is_checked(step):
            scores[step] = score(model := trainer.snapshot())
            if scores[step] <= min(scores.values()):
                best = model
            may_overfit = step >= min(_PASSES_TO_OVERFIT * steps_per_pass, _LATE_STEP)
            if settled := _has_settled(scores, rule, may_overfit):
                break
    if scores:
        last = scores[step] if step in scores else score(trainer.snapshot())
        if last > min(scores.values()):
            trainer.restore(best)
    return settled


def _has_settled(
    scores: dict[int, float], rule: StoppingRule, may_overfit: bool
) -> bool:
    """Tell whether the scores have levelled off at their lowest, or turned for good."""
    step, lowest = max(scores), min(scores.values())
    halfway = min((scores[t] for t in scores if 2 * t <= step), default=math.inf)
    is_level = rule.is_small(scores[step] - lowest, lowest)
    has_turned = may_overfit and halfway == lowest
    return rule.is_met(halfway, lowest, step) and (is_level or has_turned)
