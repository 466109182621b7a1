"""Turn batches of any size into lessons of whole mini-batches."""

import math
import sys
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from skufldl._core.arrays import Array, stack_rows
from skufldl._core.blocks import Rows
from skufldl._core.moments import Moments, merge_moments
from skufldl._core.outliers import bound_outliers

# Recent rows top up small batches. A batch this large needs none.
_HELD_ROWS = 4096
# A start from fewer rows than this is made again when their number has doubled.
_SOUND_START = 1024
NEVER = sys.maxsize


class Start(NamedTuple):
    """What a lesson goes on from, besides the model's public weights."""

    optimizer: dict[str, Any]  # Empty, if it must be rebuilt from those weights.
    n_steps: int  # The age of a rebuilt optimiser, which sets its rates.
    moments: Moments  # Of rows that the weights suit, which may be in other units.


class Lesson(NamedTuple):
    """What one call of `fit` or `partial_fit` is to learn from, and for how long."""

    rows: Rows
    moments: Moments  # of all the rows seen, of which `rows` may be only the latest
    n_seen: int
    resume: bool
    max_iter: int
    tol: float
    rng: np.random.Generator
    is_partial: bool = False

    @property
    def n_expected(self) -> int:
        """How many rows a default size may count on. A stream has no end."""
        return sys.maxsize if self.is_partial else self.n_seen


class Pace(NamedTuple):
    """After `n` rows, ``n / batch_size + replay * cbrt(n)`` updates have been made.

    The second term revisits recent rows, so that a short stream converges too.
    """

    batch_size: int
    replay: float

    def n_updates(self, n_rows: int) -> int:
        """Return how many updates are due once that many rows have been seen."""
        return math.ceil(n_rows / self.batch_size + self.replay * math.cbrt(n_rows))


@dataclass
class Stream:
    """What is remembered between batches. Its `vars` are built-in types and arrays."""

    summary: tuple[Any, ...] = ()  # The fields of `moments`.
    n_seen: int = 0
    n_taught: int = 0  # `n_seen` at the last lesson
    next_start: int = 0  # `n_seen` at which learning starts afresh, or `NEVER`
    held: list[Array] = field(default_factory=list)

    @classmethod
    def after(cls, lesson: Lesson) -> "Stream":
        """Return the stream that goes on from a whole `fit`."""
        if not lesson.moments.variance:
            return cls()
        return cls(tuple(lesson.moments), lesson.n_seen, lesson.n_seen, NEVER)

    @property
    def moments(self) -> Moments | None:
        """The moments of all the rows, each weighted by its place in the stream."""
        return Moments(*self.summary) if self.summary else None

    def add(
        self, rows: Rows, moments: Moments, pace: Pace, rng: np.random.Generator
    ) -> Lesson | None:
        """Take in a batch and its moments. Return a lesson, if one is due."""
        if (before := self.moments) is not None:
            # Early rows fade, so that an odd beginning is forgotten.
            counts = before.counts * (self.n_seen / (self.n_seen + len(rows)))
            moments = merge_moments(before._replace(counts=counts), moments)
        if not moments.variance and self.next_start != NEVER:
            # Rows that are all alike count as one.
            rows = rows.take(np.arange(1))
            self.n_seen, self.next_start, self.held = 0, 0, []
        self.summary, self.n_seen = tuple(moments), self.n_seen + len(rows)
        if restart := self.n_seen >= self.next_start:
            self.n_taught = 0
            self.next_start = 2 * self.n_seen if self.n_seen < _SOUND_START else NEVER
        # Each lesson has its own random numbers, though `random_state` is the same.
        rng = np.random.default_rng([int(rng.integers(2**32)), self.n_seen])
        n_updates = pace.n_updates(self.n_seen) - pace.n_updates(self.n_taught)
        capacity = max(_HELD_ROWS, 2 * pace.batch_size)
        if len(rows) >= capacity:
            self.held = [rows.sample(capacity, rng).copy()]
        else:
            self.held = [*self.held, rows.copy()]
            n_held = sum(part.shape[0] for part in self.held)
            if not n_updates or n_held < min(self.n_seen // 2, pace.batch_size):
                return None
            recent = stack_rows(self.held)
            self.held = [recent[-min(capacity, n_held) :, :]]
            n_rows = max(n_updates * pace.batch_size, self.n_seen - self.n_taught)
            rows = Rows(recent[-min(n_rows, n_held) :, :], rows.workers)
        if restart:  # The first few rows came too early to tell outliers among them.
            rows, anew, *_ = bound_outliers(rows)
            low, high = max(moments.low, anew.low), min(moments.high, anew.high)
            moments = anew._replace(low=low, high=high)
            self.summary = tuple(moments)
            self.held = [rows.copy()] if len(rows) < capacity else self.held
        self.n_taught = self.n_seen
        return Lesson(rows, moments, self.n_seen, not restart, n_updates, 0, rng, True)
