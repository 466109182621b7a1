"""How contestants are timed, and what is kept of a race."""

import math
import time
from itertools import pairwise
from typing import NamedTuple

import numpy as np


class Point(NamedTuple):
    seconds: float
    loss: float  # Lower is better.


class Result(NamedTuple):
    case: str
    peer: str
    peer_seconds: float
    our_seconds: float  # Infinite if we never reached the peer's quality.
    quality: str
    curves: tuple = ()  # Pairs of a contestant's name and its points.
    is_bound: bool = False  # Whether the peer was stopped short of our quality.

    @property
    def ratio(self):
        return self.peer_seconds / self.our_seconds


def timed(function, *args, repeats=1, wait=lambda: None, **kwargs):
    """Return a call's result and its median time. `wait` lets a GPU finish."""
    seconds = []
    for _ in range(repeats):
        wait()
        start = time.perf_counter()
        result = function(*args, **kwargs)
        wait()
        seconds.append(time.perf_counter() - start)
    return result, float(np.median(seconds))


def steadily_timed(function, *args, **kwargs):
    """Do as `timed` does, repeating a quick call for about half a second."""
    result, seconds = timed(function, *args, **kwargs)
    if repeats := min(1000, int(0.5 / seconds)):
        return timed(function, *args, repeats=repeats, **kwargs)
    return result, seconds


class Ladder:
    """Makes whole runs from nothing, each longer than the last, until one is good.

    The next climb starts a little below where this one ended.
    """

    def __init__(self, start, growth=1.15, **timing):
        self._n_steps, self._growth, self._timing = start, growth, timing

    def climb(self, run, loss, goal, patience):
        """Return the point of each ``run(n_steps)``.

        Give up when a run outlasts patience, or returns a model that converged before
        its last step: a longer run would only repeat that one.
        """
        points, n_steps = [], self._n_steps
        while True:
            result, seconds = timed(run, n_steps, **self._timing)
            points.append(Point(seconds, loss(result)))
            if points[-1].loss <= goal:
                self._n_steps = max(1, int(n_steps / self._growth**2))
                return points
            if seconds > patience or getattr(result, "n_iter_", n_steps) < n_steps:
                return points
            # A run that is already slow is not worth resolving finely.
            growth = 2 if seconds > 0.7 * patience else self._growth
            n_steps = max(n_steps + 1, round(growth * n_steps))


def fitting(model, X):
    """Return a run for a `Ladder`, which fits the model anew."""
    return lambda n_steps: model.set_params(max_iter=n_steps).fit(X)


class Snapshots:
    """Follows one long run, keeping its state ever more rarely."""

    def __init__(self):
        self._start, self._kept, self.n_offers = time.perf_counter(), [], 0
        self._next = 1

    def offer(self, copy_state):
        self.n_offers += 1
        if self.n_offers >= self._next:
            self._next = 1.1 * self.n_offers
            self.keep(copy_state())

    def keep(self, state):
        self._kept.append((time.perf_counter() - self._start, state))

    def points(self, loss):
        return [Point(seconds, loss(state)) for seconds, state in self._kept]


def time_to(goal, points):
    return next((seconds for seconds, loss in points if loss <= goal), math.inf)


def time_between(goal, points):
    """Do as `time_to` does, but interpolate, in log time, between sparse points."""
    for early, late in pairwise(points):
        if late.loss <= goal < early.loss < math.inf:
            share = (early.loss - goal) / (early.loss - late.loss)
            return early.seconds * (late.seconds / early.seconds) ** share
    return time_to(goal, points)


def finish(case, peer, theirs, ours, goal):
    """Return the result of a race in which each side left a curve."""
    return Result(
        case,
        peer,
        time_to(goal, theirs),
        time_to(goal, ours),
        f"{abs(goal):#.4g}, {abs(ours[-1].loss):#.4g}",
        ((peer, theirs), ("skufldl", ours)),
    )
