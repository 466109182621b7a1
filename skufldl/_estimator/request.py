"""What a call of `fit` or `partial_fit` hands to a learner's own `_fit`."""

import sys
from typing import Any, NamedTuple

from skufldl._core.data.moments import Moments
from skufldl._core.data.rows import Rows
from skufldl._core.data.units import Units
from skufldl._core.objective import FitOptions


class Start(NamedTuple):
    """What training goes on from, besides the model's public weights."""

    optimizer: dict[str, Any]  # Empty, if it must be rebuilt from those weights.
    n_steps: int  # The age of a rebuilt optimiser, which sets its rates.
    # Of the rows that the weights suit, if the new ones are in other units.
    old_moments: Moments | None = None


class FitRequest(NamedTuple):
    """The rows to learn from, for how long, and from which start."""

    rows: Rows
    moments: Moments  # Of all the rows seen, of which `rows` may be only the latest.
    n_seen: int
    options: FitOptions  # Its report takes objectives in the units of `standard_rows`.
    validation: Rows | None = None
    is_partial: bool = False
    start: Start | None = None  # None starts afresh.
    units: Units = Units()

    @property
    def standard_rows(self) -> Rows:
        """The rows in standard `units`, as float32."""
        return self.units.standardize(self.rows)

    @property
    def n_expected(self) -> int:
        """How many rows a default size may count on. A stream has no end."""
        return sys.maxsize if self.is_partial else self.n_seen
