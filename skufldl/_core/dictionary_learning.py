"""Learn a dictionary from mini-batches: code a batch, then improve the atoms."""

import math
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from skufldl._core.arrays import (
    Array,
    like,
    namespace,
    row_dots,
    squared_norm,
    to_dense,
    to_numpy,
    unit_rows,
    zero_missing,
)
from skufldl._core.atoms import REDRAW_ROWS, Redraw, noisy_atoms, pick_rows
from skufldl._core.blocks import Rows, Sums
from skufldl._core.coding import (
    CODING_BLOCK_ROWS,
    RoughCoding,
    coding_objective,
    coding_width,
    residuals_of,
)
from skufldl._core.dictionary_updates import (
    Statistics,
    Update,
    forget_atoms,
)
from skufldl._core.penalty import Penalty
from skufldl._core.progress import Objective, Report, StoppingRule, step_until_settled
from skufldl._core.sparse_products import sum_products
from skufldl._core.streams import Lesson
from skufldl._core.threads import Workers

# Enough rows to judge progress by.
_MONITOR_ROWS = 2048
# Learning seldom settles sooner.
_TYPICAL_STEPS = 100
# The UFLDL recipe has this length. Its map improves while its objective does not.
_RECIPE_STEPS = 200
# A map's objective stalls now and then while its order forms.
_STEPS_TO_ORDER, _STEPS_TO_FULL_EFFORT = 128, 512
# This many rows for each atom give every live one a turn. Remembering more would only
# slow learning, and an atom that none of them uses is dead.
_HORIZON_PER_ATOM = 8
# Twins are looked for early, while a redrawn atom still has time to settle.
_TWIN_CHECKS = (6, 12, 18, 26, 36, 52, 72)
_TWIN_COSINE, _CROWDED_COSINE = 0.96, 0.6
# The average weighs update t as t to this power, so it covers the last third or so.
_AVERAGING = 4


def atoms_from_rows(rows: Rows, n_atoms: int, rng: np.random.Generator) -> Array:
    """Start each atom close to a random row."""
    sample = zero_missing(rows.sample(n_atoms, rng).gather())
    return noisy_atoms(pick_rows(sample, n_atoms, rng), 0.1, rng)


def _batch_sums(
    dictionary: Array, coding: RoughCoding, needs_pairs: bool, batch: Rows
) -> Sums:
    """Return the squared error, the penalty, and the arrays of `Statistics`."""
    xp, penalty = namespace(dictionary), coding.penalty
    encode = coding.encoder(dictionary, batch.workers)

    def sums(X: Array) -> Sums:
        codes = encode(X)
        residual = residuals_of(X, codes, dictionary)
        terms = squared_norm(residual), penalty.total(codes)
        if needs_pairs:
            return *terms, [(codes, residual)]
        codes = to_dense(codes)
        return *terms, xp.sum(codes * codes, axis=0), codes.T @ residual

    totals = (
        batch.sum(sums, coding_width(penalty), CODING_BLOCK_ROWS)
        if coding.scipy_solver is None
        else sums(batch.gather())
    )
    if not needs_pairs:
        return totals
    pairs, pulls = sum_products(totals[2], batch.workers)
    return *totals[:2], xp.asarray(xp.linalg.diagonal(pairs), copy=True), pulls, pairs


class DictionaryLearner:
    """The state of learning, for float32 rows of about unit variance.

    `result` is a running average of `dictionary`, free of the batches' noise. With
    weight decay it is the last dictionary, as the UFLDL recipe has it.
    """

    def __init__(
        self,
        start: Array,
        state: dict[str, Any],
        penalty: Penalty,
        update: Update,
        weight_decay: float = 0.0,
        scipy_solver: str | None = None,
    ) -> None:
        """Take up an earlier `result` and `state`; an empty state starts afresh."""
        self.penalty, self.update = penalty, update
        self.weight_decay, self.scipy_solver = weight_decay, scipy_solver
        self.result: Array = start
        self.dictionary: Array = state.get("dictionary", start)
        self.n_steps: int = state.get("n_steps", 0)
        self.memory = dict(state.get("memory", {}))  # Belongs to `update`.
        self.idle_rows = state.get("idle_rows", np.zeros(start.shape[0], np.int64))
        self.dead = np.zeros(start.shape[0], dtype=bool)

    @property
    def state(self) -> dict[str, Any]:
        """What a later learner needs, besides `result`, to go on from here."""
        names = "dictionary", "n_steps", "memory", "idle_rows", "dead"
        return {name: getattr(self, name) for name in names}

    def learn(self, lesson: Lesson, batch_size: int, report: Report) -> bool:
        """Update the dictionary until it settles; tell whether it did."""
        rows, rng, (k, d) = lesson.rows, lesson.rng, self.dictionary.shape
        rows = rows.for_visits(min(lesson.max_iter, _TYPICAL_STEPS) * batch_size)
        monitor = rows.sample(_MONITOR_ROWS, rng) if lesson.tol else rows
        horizon = min(lesson.n_seen, _HORIZON_PER_ATOM * k + _MONITOR_ROWS)
        batches = islice(rows.batches(batch_size, rng), lesson.max_iter)
        # Tiny batches start slowly and noisily.
        min_steps = 4 * len(monitor) / batch_size
        if self.penalty.groups.size > 1:
            min_steps = max(min_steps, _STEPS_TO_ORDER)

        def score(atoms: Array) -> float:
            encode = self._coding().judge(atoms, rows.workers)
            problem = atoms, self.penalty, self.weight_decay
            return coding_objective(monitor, encode, *problem).total

        settled = step_until_settled(
            self,
            (self._step(batch, horizon, rng) for batch in batches),
            score,
            StoppingRule(lesson.tol, baseline=d / 2),
            _RECIPE_STEPS if self.scipy_solver else min_steps,
            len(rows) / batch_size,
            report,
        )
        return settled or bool(self.scipy_solver and lesson.max_iter <= _RECIPE_STEPS)

    def snapshot(self) -> Array:
        """Return `result`, which no step changes in place."""
        return self.result

    def restore(self, model: Array) -> None:
        """Go back to an earlier `result`."""
        self.result = self.dictionary = model
        self.memory = {}

    def _coding(self) -> RoughCoding:
        effort = min(1.0, self.n_steps / _STEPS_TO_FULL_EFFORT)
        return RoughCoding(self.penalty, self.scipy_solver, effort)

    def _step(self, batch: Rows, horizon: int, rng: np.random.Generator) -> Objective:
        m, before, needs_pairs = len(batch), self.dictionary, self.update.needs_pairs
        error, sparsity, *sums = batch.reduce(
            partial(_batch_sums, before, self._coding(), needs_pairs)
        )
        statistics = Statistics(m, min(1.0, m / horizon), *sums)
        decay = self.weight_decay / 2 * squared_norm(before)
        objective = Objective.of(error / (2 * m), sparsity / m, decay)

        self.n_steps += 1
        self.dictionary = self.update.apply(
            before, statistics, self.n_steps, self.memory, batch.workers
        )
        self._advance_average()
        used = to_numpy(statistics.usage > 0)
        self.idle_rows = np.where(used, 0, self.idle_rows + m)
        self.dead = self.idle_rows >= horizon
        wasted = self.dead | self._twins()
        if wasted.any():
            sample = batch.sample(max(REDRAW_ROWS, wasted.sum()), rng)
            self._redraw(wasted, sample.gather(), before, batch.workers)
        return objective

    def _advance_average(self) -> None:
        if self.weight_decay:
            self.result = self.dictionary
        else:
            share = (_AVERAGING + 1) / (_AVERAGING + self.n_steps)
            self.result = unit_rows(
                self.result + share * (self.dictionary - self.result)
            )

    def _twins(self) -> np.ndarray:
        """Mark the later of two atoms that have settled on one feature.

        Groups want similar atoms, and crowded dictionaries cannot avoid them.
        """
        xp, due = namespace(self.dictionary), self.n_steps in _TWIN_CHECKS
        if not due or not self.penalty.is_separable or self.weight_decay:
            return np.zeros_like(self.dead)
        cosines = xp.abs(self.dictionary @ self.dictionary.T)
        nearest = to_numpy(xp.max(xp.tril(cosines, k=-1), axis=1))
        return (nearest > _TWIN_COSINE) & (np.median(nearest) < _CROWDED_COSINE)

    def _redraw(
        self, wasted: np.ndarray, X: Array, before: Array, workers: Workers
    ) -> None:
        """Point these atoms at the largest errors that `before` makes on `X`."""
        codes = self._coding().encoder(before, workers)(X)
        residuals = residuals_of(X, codes, before)
        redraw = Redraw(wasted, residuals, residuals)
        forget_atoms(self.memory, like(before, ~redraw.redrawn))
        size = math.sqrt(float(namespace(X).max(row_dots(before, before))))
        self.dictionary = redraw.replace(self.dictionary, size * redraw.directions)
        self.result = redraw.replace(self.result, size * redraw.directions)
