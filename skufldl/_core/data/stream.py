"""Turn batches of any size into updates on whole mini-batches."""

import math
import sys
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from skufldl._core.arrays import Array, stack_rows
from skufldl._core.data.moments import Moments, merge_moments
from skufldl._core.data.outliers import bound_outliers
from skufldl._core.data.rows import Rows

# Recent rows top up small batches. This many make a few mini-batches.
_BUFFER_ROWS = 4096
# A start from fewer rows than this is made again when their number has doubled.
_ROWS_FOR_FINAL_START = 1024
# Each start of training has a cost, so this share of the rows may wait for the next.
_WAITING_SHARE = 1 / 16
NEVER = sys.maxsize


class UpdateSchedule(NamedTuple):
    """After `n` rows, ``n / batch_size + replay * cbrt(n)`` updates have been made.

    The second term revisits recent rows, so that a short stream converges too. It
    stops growing at `replayed_rows`.
    """

    batch_size: int
    replay: float
    replayed_rows: float = math.inf

    def n_updates(self, n_rows: int) -> int:
        """Return how many updates are due once that many rows have been seen."""
        n_replays = self.replay * math.cbrt(min(n_rows, self.replayed_rows))
        return math.ceil(n_rows / self.batch_size + n_replays)


class DueUpdates(NamedTuple):
    """The updates that a stream asks for, and the rows to make them on."""

    rows: Rows
    moments: Moments  # Of all the rows seen.
    n_updates: int
    rng: np.random.Generator
    goes_on: bool  # Otherwise learning starts afresh.


@dataclass
class Stream:
    """What is remembered between batches. Its `vars` are built-in types and arrays."""

    summary: tuple[Any, ...] = ()  # The fields of `moments`.
    n_seen: int = 0
    n_learned: int = 0  # `n_seen` at the last update
    next_start: int = 0  # `n_seen` at which learning starts afresh, or `NEVER`
    buffer: list[Array] = field(default_factory=list)

    @classmethod
    def after_fit(cls, moments: Moments, n_rows: int) -> "Stream":
        """Return the stream that goes on from a whole `fit`."""
        return cls(tuple(moments), n_rows, n_rows, NEVER) if moments.variance else cls()

    @property
    def moments(self) -> Moments | None:
        """The moments of all the rows, each weighted by its place in the stream."""
        return Moments(*self.summary) if self.summary else None

    def add(
        self,
        rows: Rows,
        moments: Moments,
        schedule: UpdateSchedule,
        rng: np.random.Generator,
        keep_loud: bool = False,
    ) -> DueUpdates | None:
        """Take in a batch and its moments. Return the updates now due, if any."""
        if (before := self.moments) is not None:
            # Early rows fade, so that an odd beginning is forgotten.
            counts = before.counts * (self.n_seen / (self.n_seen + len(rows)))
            moments = merge_moments(before._replace(counts=counts), moments)
        if not moments.variance and self.next_start != NEVER:
            # Rows that are all alike count as one.
            rows = rows.take(np.arange(1))
            self.n_seen, self.next_start, self.buffer = 0, 0, []
        self.summary, self.n_seen = tuple(moments), self.n_seen + len(rows)
        if restart := self.n_seen >= self.next_start:
            self.n_learned = 0
            is_final = self.n_seen >= _ROWS_FOR_FINAL_START
            self.next_start = NEVER if is_final else 2 * self.n_seen
        # Each call has its own random numbers, though `random_state` is the same.
        rng = np.random.default_rng([int(rng.integers(2**32)), self.n_seen])
        n_updates = schedule.n_updates(self.n_seen) - schedule.n_updates(self.n_learned)
        capacity = max(_BUFFER_ROWS, 2 * schedule.batch_size)
        if len(rows) >= capacity:
            self.buffer = [rows.sample(capacity, rng).copy()]
        else:
            self.buffer = [*self.buffer, rows.copy()]
            n_buffered = sum(part.shape[0] for part in self.buffer)
            is_early = self.n_seen - self.n_learned < min(
                _WAITING_SHARE * self.n_seen, capacity - len(rows)
            )
            is_short = n_buffered < min(self.n_seen // 2, schedule.batch_size)
            if not n_updates or is_early or is_short:
                return None
            recent = stack_rows(self.buffer)
            self.buffer = [recent[-min(capacity, n_buffered) :, :]]
            n_rows = max(n_updates * schedule.batch_size, self.n_seen - self.n_learned)
            rows = Rows(recent[-min(n_rows, n_buffered) :, :], rows.workers)
        if restart:  # The first few rows came too early to tell outliers among them.
            rows, anew, *_ = bound_outliers(rows, keep_loud=keep_loud)
            low, high = max(moments.low, anew.low), min(moments.high, anew.high)
            moments = anew._replace(low=low, high=high)
            self.summary = tuple(moments)
            self.buffer = [rows.copy()] if len(rows) < capacity else self.buffer
        self.n_learned = self.n_seen
        return DueUpdates(rows, moments, n_updates, rng, not restart)
