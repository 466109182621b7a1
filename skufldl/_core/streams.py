"""Turn batches of any size into lessons of whole mini-batches."""

import math
import sys
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from skufldl._core.arrays import Array, namespace
from skufldl._core.blocks import Rows
from skufldl._core.moments import Moments, merge_moments

# Recent rows top up small batches. A batch this large needs none.
_HELD_ROWS = 4096
# A start from fewer rows than this is made again each time that their number doubles.
SOUND_START = 1024
# Fewer rows than this settle nothing.
_TINY = 20
# A first batch misled if the second changes the variance by this factor.
_MISLEADING = 2.0
# Rows have no say in a start beside this many times as many.
_DWARFED = 20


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
    n_at_start: int = 0  # `n_seen` at the last fresh start
    is_provisional: bool = True  # Whether learning may yet start afresh.
    held: list[Array] = field(default_factory=list)

    @classmethod
    def after(cls, lesson: Lesson) -> "Stream":
        """Return the stream that goes on from a whole `fit`."""
        n = lesson.n_seen
        return cls(tuple(lesson.moments), n, n, n, is_provisional=False)

    @property
    def moments(self) -> Moments:
        """The moments of all the rows, each weighted by its place in the stream."""
        return Moments(*self.summary)

    @property
    def is_tiny(self) -> bool:
        """Whether the rows seen are so few that every batch starts afresh."""
        return self.is_provisional and self.n_seen < _TINY

    @property
    def is_blank(self) -> bool:
        """Whether it began with many rows, all alike, which are best forgotten."""
        return self.is_provisional and not self.is_tiny and self.moments.variance == 0

    def may_be_overturned(self, n_rows: int) -> bool:
        """Tell whether that many rows could show that the earlier ones misled."""
        return self.is_provisional and self.n_seen <= _DWARFED * n_rows

    def merged(self, batch: Moments, n_rows: int) -> Moments:
        """Return what `moments` would be after this batch."""
        if not self.n_seen:
            return batch
        # Early rows fade, so that an odd beginning is forgotten.
        counts = self.moments.counts * (self.n_seen / (self.n_seen + n_rows))
        return merge_moments(self.moments._replace(counts=counts), batch)

    def add(
        self, rows: Rows, moments: Moments, pace: Pace, rng: np.random.Generator
    ) -> Lesson | None:
        """Take in a batch and the `merged` moments. Return a lesson, if one is due."""
        restart = self._decide_on_restart(moments, len(rows))
        if restart and self.n_seen <= len(rows) // _DWARFED:
            self.held = []  # So few rows add nothing, and if odd would bend the start.
        self.summary, self.n_seen = tuple(moments), self.n_seen + len(rows)
        if restart:
            self.n_at_start, self.n_taught = self.n_seen, 0
        n_updates = pace.n_updates(self.n_seen) - pace.n_updates(self.n_taught)
        capacity = max(_HELD_ROWS, 2 * pace.batch_size)
        if len(rows) < capacity:
            xp = namespace(rows.data)
            self.held = [*self.held, xp.asarray(rows.gather(), copy=True)]
            if not n_updates:
                return None
            recent = xp.concat(self.held)
            if recent.shape[0] < min(self.n_seen // 2, pace.batch_size) and not restart:
                return None
            self.held = [recent[-min(capacity, recent.shape[0]) :, :]]
            n_rows = max(n_updates * pace.batch_size, self.n_seen - self.n_taught)
            rows = Rows(recent[-min(n_rows, recent.shape[0]) :, :], rows.workers)
        self.n_taught = self.n_seen
        # Each lesson has its own random numbers, though `random_state` is the same.
        rng = np.random.default_rng([int(rng.integers(2**32)), self.n_seen])
        return Lesson(rows, moments, self.n_seen, not restart, n_updates, 0, rng, True)

    def _decide_on_restart(self, moments: Moments, n_rows: int) -> bool:
        if self.is_tiny or not self.is_provisional:
            return self.is_tiny
        low, high = sorted([self.moments.variance, moments.variance])
        if high > _MISLEADING * low and self.may_be_overturned(n_rows):
            return True
        if self.n_at_start < SOUND_START:
            return self.n_seen + n_rows >= 2 * self.n_at_start
        self.is_provisional = False
        return False
