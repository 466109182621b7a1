"""Learn a dictionary from mini-batches: code a batch, then improve the atoms."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, override

import numpy as np

from skufldl._core.arrays import (
    Array,
    at_least,
    like,
    namespace,
    row_dots,
    to_numpy,
    unit_rows,
    zero_missing,
)
from skufldl._core.atoms import Resampling, noisy_atoms, pick_rows, rows_to_resample
from skufldl._core.coding.objective import (
    batch_statistics,
    coding_objective,
    mean_terms,
    residuals_of,
)
from skufldl._core.coding.penalties import Penalty
from skufldl._core.coding.solvers import Encode
from skufldl._core.coding.updates import RUNNING_SUMS, Statistics, Update, forget_atoms
from skufldl._core.data.rows import Rows, Sums
from skufldl._core.data.threads import Workers
from skufldl._core.minibatch import MiniBatchTrainer
from skufldl._core.objective import FitOptions, Objective

# Enough rows to judge progress by, and enough to spare those.
_MONITOR_ROWS, _ROWS_TO_HOLD_OUT = 2048, 20_000
# Learning seldom settles sooner.
_TYPICAL_STEPS = 100
# On patches, a map's objective stalls now and then until the first, while its order
# forms. Its codes get more exact until the second.
_STEPS_TO_ORDER, _STEPS_TO_FULL_EFFORT = 128, 512
# This many rows for each atom give every live one a turn. Remembering more would only
# slow learning, and an atom that none of them uses is dead.
_HORIZON_PER_ATOM = 8
# Duplicates are looked for early, while a resampled atom still has time to settle.
_DUPLICATE_CHECKS = (6, 12, 18, 26, 36, 52, 72)
# Atoms this alike are duplicates, unless the typical nearest pair passes the second.
_DUPLICATE_COSINE, _CROWDED_COSINE = 0.96, 0.6
# Enough noise to part atoms that start from equal rows.
_INITIAL_NOISE = 0.1


def atoms_from_rows(rows: Rows, n_atoms: int, rng: np.random.Generator) -> Array:
    """Start each atom close to a random row."""
    sample = zero_missing(rows.sample(n_atoms, rng).gather())
    return noisy_atoms(pick_rows(sample, n_atoms, rng), _INITIAL_NOISE, rng)


def atoms_from_noise(rows: Rows, n_atoms: int, rng: np.random.Generator) -> Array:
    """Start at random. Atoms that start as rows stay put, and order a map worse."""
    noise = rng.standard_normal((n_atoms, rows.width))
    return like(rows.first(), unit_rows(noise))


@dataclass(frozen=True)
class Strategy:
    """How atoms start, how a batch is coded, and how the atoms then move."""

    penalty: Penalty
    update: Update = RUNNING_SUMS
    draw_atoms: Callable[[Rows, int, np.random.Generator], Array] = atoms_from_rows

    # Whether progress is judged by rows that are not learned from, if rows are many.
    holds_out = False

    @property
    def min_steps(self) -> int:
        """How many updates come before progress is first scored."""
        return _STEPS_TO_ORDER if self.penalty.attracts_atoms else 0

    def from_scratch(self, rows: Rows, atoms: Array, options: FitOptions) -> "Strategy":
        """Return the strategy for a whole fit that starts from these drawn atoms."""
        return self

    def memory_factor(self, step: int) -> float:
        """Return how much longer than usual a batch is remembered."""
        return 1

    def is_complete_after(self, n_steps: int) -> bool:
        """Tell whether a run of this length needs no sign that it has converged."""
        return False

    def training_solver(self, dictionary: Array, workers: Workers, step: int) -> Encode:
        """Return the solver for the batch that follows `step` updates."""
        effort = min(1.0, step / _STEPS_TO_FULL_EFFORT)
        return self.penalty.training_solver(dictionary, workers, effort)

    def monitor_solver(self, dictionary: Array, workers: Workers) -> Encode:
        """Return the solver that progress is measured by."""
        return self.penalty.monitor_solver(dictionary, workers)

    def statistics(self, dictionary: Array, step: int, batch: Rows) -> Sums:
        """Code a batch, and return its `batch_statistics`."""
        solver = self.training_solver(dictionary, batch.workers, step)
        needs_gram = self.update.needs_gram
        return batch_statistics(batch, solver, dictionary, self.penalty, needs_gram)


class LearnedDictionary(NamedTuple):
    """What `learn_dictionary` found, and the `state` that lets it go on."""

    atoms: Array
    converged: bool
    state: dict[str, Any]


def learn_dictionary(
    rows: Rows,
    start: Array,
    strategy: Strategy,
    batch_size: int,
    options: FitOptions,
    state: dict[str, Any] | None = None,
    n_seen: int | None = None,
) -> LearnedDictionary:
    """Improve float32 atoms on float32 rows of about unit variance.

    In a stream, `state` is that of the last call, and `n_seen` counts all the rows.
    """
    rng, n_atoms = options.rng, start.shape[0]
    if strategy.update.positive:
        start = unit_rows(at_least(start, 0.0))
    horizon = min(n_seen or len(rows), _HORIZON_PER_ATOM * n_atoms + _MONITOR_ROWS)
    rows = rows.for_visits(min(options.max_iter, _TYPICAL_STEPS) * batch_size)
    monitor, held_out = rows, np.arange(0)
    if options.tol and len(rows) > _MONITOR_ROWS:
        monitor = rows.take(chosen := rng.choice(len(rows), _MONITOR_ROWS, False))
        if strategy.holds_out and len(rows) >= _ROWS_TO_HOLD_OUT:
            held_out = chosen
    trainer = _Trainer(start, state or {}, strategy, horizon, rng)
    settled = trainer.train(
        rows,
        monitor,
        batch_size,
        options,
        held_out,
        strategy.min_steps,
        len(held_out) > 0,
    )
    names = "dictionary", "memory", "dead"
    return LearnedDictionary(
        trainer.average,
        settled or strategy.is_complete_after(options.max_iter),
        trainer.counts | {name: getattr(trainer, name) for name in names},
    )


class _Trainer(MiniBatchTrainer[Array]):
    """Keeps a running `average` of `dictionary`, free of the batches' noise.

    Atoms under weight decay are solved anew for each batch, and are not averaged.
    """

    _averaging_power = 4  # The average then covers the last third or so.

    def __init__(
        self,
        start: Array,
        state: dict[str, Any],
        strategy: Strategy,
        horizon: int,
        rng: np.random.Generator,
    ) -> None:
        super().__init__(start.shape[0], state)
        self._strategy, self._horizon, self._rng = strategy, horizon, rng
        self._decay = strategy.update.weight_decay
        self.average: Array = start
        self.dictionary: Array = state.get("dictionary", start)
        self.memory = dict(state.get("memory", {}))  # Belongs to the update.
        self.dead = np.zeros(start.shape[0], dtype=bool)

    @override
    def _snapshot(self) -> Array:
        return self.average

    @override
    def _restore(self, model: Array) -> None:
        self.average = self.dictionary = model
        self.memory = {}

    @override
    def _score(self, model: Array, rows: Rows) -> float:
        solver = self._strategy.monitor_solver(model, rows.workers)
        penalty = self._strategy.penalty
        return coding_objective(rows, solver, model, penalty, self._decay).total

    @override
    def _step(self, batch: Rows) -> Objective:
        m, before, strategy = len(batch), self.dictionary, self._strategy
        error, penalty, *sums = batch.reduce(
            partial(strategy.statistics, before, self.n_steps)
        )
        share = min(1.0, m / self._horizon) / strategy.memory_factor(self.n_steps)
        statistics = Statistics(m, share, *sums)
        self.n_steps += 1
        self.dictionary = strategy.update.apply(
            before, statistics, self.n_steps, self.memory, batch.workers
        )
        move = self._share_of_average * (self.dictionary - self.average)
        self.average = (
            self.dictionary if self._decay else unit_rows(self.average + move)
        )
        self._count_idle_rows(statistics.usage, batch)
        self.dead = self.idle_rows >= self._horizon
        if (unused := self.dead | self._duplicates()).any():
            self._resample(unused, batch, before)
        return mean_terms(error, penalty, m, before, self._decay)

    def _duplicates(self) -> np.ndarray:
        """Mark the later of two atoms that have settled on one feature."""
        xp, is_due = namespace(self.dictionary), self.n_steps in _DUPLICATE_CHECKS
        if not is_due or self._strategy.penalty.attracts_atoms or self._decay:
            return np.zeros_like(self.dead)
        cosines = xp.abs(self.dictionary @ self.dictionary.T)
        nearest = to_numpy(xp.max(xp.tril(cosines, k=-1), axis=1))
        return (nearest > _DUPLICATE_COSINE) & (np.median(nearest) < _CROWDED_COSINE)

    def _resample(self, unused: np.ndarray, batch: Rows, before: Array) -> None:
        """Point these atoms at the largest errors that `before` makes on the batch."""
        X = rows_to_resample(batch, unused, self._rng)
        codes = self._strategy.training_solver(before, batch.workers, self.n_steps)(X)
        residuals = residuals_of(X, codes, before)
        if self._strategy.update.positive:
            residuals = at_least(residuals, 0.0)
        resampling = Resampling(unused, residuals, residuals)
        forget_atoms(self.memory, like(before, ~resampling.resampled))
        size = math.sqrt(float(namespace(X).max(row_dots(before, before))))
        atoms = size * resampling.directions
        self.dictionary = resampling.replace(self.dictionary, atoms)
        self.average = resampling.replace(self.average, atoms)
