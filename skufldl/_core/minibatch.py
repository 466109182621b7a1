"""What the mini-batch trainers share: when to stop, averaging and idle components."""

import math
from abc import ABC, abstractmethod
from itertools import islice
from typing import Any

import numpy as np

from skufldl._core.arrays import Array, to_numpy
from skufldl._core.data.rows import Rows
from skufldl._core.objective import FitOptions, Objective, Step
from skufldl._core.stopping import StoppingRule

# Rows cannot be overfitted in fewer passes. A rise that late is no transient either.
_PASSES_TO_OVERFIT, _LATE_STEP = 10, 512
# Scoring costs a pass over the monitored rows, so it waits for this many times that.
_WORK_BEFORE_SCORING = 4
# A gain on held-out rows must also pass this share of what only the training rows
# gained. Past that, little is left but to fit noise. Tuned on images and patches.
_OVERFITTING_SHARE = 0.5


class MiniBatchTrainer[Model](ABC):
    """Learns from mini-batches, which are too noisy to judge progress by."""

    # Polyak averaging weighs update t as t to this power.
    _averaging_power: int

    def __init__(self, n_components: int, counts: dict[str, Any]) -> None:
        self.n_steps: int = counts.get("n_steps", 0)
        # For each component, how many rows have passed since one used it.
        self.idle_rows = counts.get("idle_rows", np.zeros(n_components, np.int64))

    def train(
        self,
        rows: Rows,
        monitor: Rows,
        batch_size: int,
        options: FitOptions,
        held_out: Any = (),
        min_steps: int = 0,
        is_unseen: bool = False,
    ) -> bool:
        """Take steps on standardised rows until the score of `monitor` settles.

        Tell whether it did. The trainer is left with the model that scored lowest.
        `is_unseen` says that `monitor` is not learned from.
        """
        rule = StoppingRule(options.tol, baseline=rows.width / 2)
        first_scored = max(min_steps, _WORK_BEFORE_SCORING * len(monitor) / batch_size)
        late = min(_PASSES_TO_OVERFIT * len(rows) / batch_size, _LATE_STEP)
        batches = rows.batches(batch_size, options.rng, without=held_out)
        scores: dict[int, float] = {}
        seen = None
        if is_unseen and rule.tol:
            seen = rows.sample(len(monitor), np.random.default_rng(0))
        gaps: dict[int, float] = {}  # How much better the `seen` rows scored.
        step, settled = 0, False
        for step, batch in enumerate(islice(batches, options.max_iter), 1):
            options.announce()
            objective = self._step(batch)
            if rule.tol > 0 and step >= first_scored and _is_scored(step):
                scores[step] = self._score(model := self._snapshot(), monitor)
                if seen and (on_seen := self._score(model, seen)):
                    gaps[step] = math.log(max(scores[step] / on_seen, 1e-30))
                if scores[step] <= min(scores.values()):
                    best = model
                growth = gaps.get(step, 0) - gaps.get(step // 2, math.inf)
                tol = rule.tol + _OVERFITTING_SHARE * max(growth, 0)
                settled = _has_settled(scores, rule._replace(tol=tol), step >= late)
            measures = self._measures(is_last=step == options.max_iter)
            if options.report(Step(objective, self._snapshot, measures)):
                return False
            if settled:
                break
        if scores:
            last = scores.get(step) or self._score(self._snapshot(), monitor)
            if last > min(scores.values()):
                self._restore(best)
        return settled

    @property
    def counts(self) -> dict[str, Any]:
        """What a later trainer takes up."""
        return {"n_steps": self.n_steps, "idle_rows": self.idle_rows}

    @property
    def _share_of_average(self) -> float:
        """The latest update's weight in a running average."""
        return (self._averaging_power + 1) / (self._averaging_power + self.n_steps)

    def _count_idle_rows(self, usage: Array, batch: Rows) -> None:
        self.idle_rows = np.where(to_numpy(usage) > 0, 0, self.idle_rows + len(batch))

    def _measures(self, is_last: bool) -> dict[str, float]:
        """Return what to report of the latest step, besides its objective."""
        return {}

    @abstractmethod
    def _step(self, batch: Rows) -> Objective:
        """Learn from one batch, count the step, and return the objective before it."""

    @abstractmethod
    def _snapshot(self) -> Model:
        """Return the model so far, which later steps leave alone."""

    @abstractmethod
    def _restore(self, model: Model) -> None:
        """Go back to an earlier snapshot."""

    @abstractmethod
    def _score(self, model: Model, rows: Rows) -> float:
        """Return a snapshot's objective on these rows."""


def _is_scored(step: int) -> bool:
    """Tell whether to score the model now: at 16 and 24, and their doublings."""
    return any(
        step % first == 0 and (step // first).bit_count() == 1 for first in (16, 24)
    )


def _has_settled(
    scores: dict[int, float], rule: StoppingRule, may_overfit: bool
) -> bool:
    """Tell whether the scores have levelled off at their lowest, or turned for good."""
    step, lowest = max(scores), min(scores.values())
    halfway = min((scores[t] for t in scores if 2 * t <= step), default=math.inf)
    is_level = rule.is_small(scores[step] - lowest, lowest)
    has_turned = may_overfit and halfway == lowest
    return rule.is_met(halfway, lowest, step) and (is_level or has_turned)
