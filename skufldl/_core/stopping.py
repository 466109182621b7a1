"""The rule that decides when learning stops."""

from typing import NamedTuple

# An objective that tends to zero keeps falling by large ratios. Below this share
# of the error of predicting nothing, gains are measured against that share.
_NEGLIGIBLE_SHARE = 0.01
# Fewer steps than this say little about how much is left to gain.
_MIN_STEPS = 10


class StoppingRule(NamedTuple):
    """Stop when the later half of the work so far gained less than the share `tol`.

    For a method that converges as 1/t or faster, that gain bounds what is left.
    """

    tol: float
    baseline: float  # The objective of the trivial model.
    plateau: float = 0.995  # Above this share of that, learning may not have begun.
    plateau_steps: int = 128  # Such a stall ends no fit before this many steps.

    def is_small(self, change: float, now: float) -> bool:
        """Tell whether a change of the objective is within the tolerance."""
        return change <= self.tol * max(now, _NEGLIGIBLE_SHARE * self.baseline)

    def is_met(self, halfway: float, now: float, step: int) -> bool:
        """Tell whether to stop, given the lowest objective until then and until now."""
        has_begun = now < self.plateau * self.baseline or step >= self.plateau_steps
        return self.tol > 0 and has_begun and self.is_small(halfway - now, now)

    def is_met_by(self, totals: list[float], step: int) -> bool:
        """Do as `is_met` does, for a method whose objective falls with every step."""
        halfway = totals[len(totals) // 2]
        return len(totals) >= _MIN_STEPS and self.is_met(halfway, totals[-1], step)
