"""Learn a dictionary from mini-batches: code a batch, then improve the atoms."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from skufldl._core.arrays import (
    Array,
    beside,
    has_missing,
    like,
    namespace,
    row_dots,
    squared_norm,
    take_rows,
    to_numpy,
    unit_rows,
    zero_missing,
)
from skufldl._core.blocks import Rows
from skufldl._core.coding import (
    CODING_BLOCK_ROWS,
    coding_objective,
    coding_width,
    make_solver,
    scipy_codes,
    skipping_missing,
)
from skufldl._core.dictionary_updates import Statistics, Update, forget_atoms
from skufldl._core.penalty import Penalty
from skufldl._core.progress import Objective, Report, has_settled, is_checkpoint

# Batches are too noisy to judge progress by, so one fixed sample is scored instead.
_MONITOR_ROWS = 2048
# The UFLDL recipe has this length. Its map improves while its objective does not.
_RECIPE_STEPS = 200
# This many rows for each atom give every live one a turn. Remembering more would only
# slow learning, and an atom that none of them uses is dead.
_HORIZON_PER_ATOM = 8
# Twins are looked for early, while a redrawn atom still has time to settle.
_TWIN_CHECKS = (6, 12, 18, 26, 36, 52, 72)
_TWIN_COSINE, _CROWDED_COSINE = 0.96, 0.6
# The average weighs update t as t to this power, so it covers the last fifth or so.
_AVERAGING = 8


def atoms_from_rows(rows: Rows, n_atoms: int, rng: np.random.Generator) -> Array:
    """Start atoms as random rows, with noise to tell equal or zero rows apart."""
    sample = zero_missing(rows.sample(n_atoms, rng).gather())
    chosen = beside(sample, np.resize(rng.permutation(sample.shape[0]), n_atoms))
    noise = unit_rows(like(sample, rng.standard_normal((n_atoms, sample.shape[1]))))
    return unit_rows(unit_rows(take_rows(sample, chosen)) + 0.1 * noise)


@dataclass
class DictionaryLearner:
    """The state of learning, for float32 rows of about unit variance.

    `result` is a running average of `dictionary`, free of the batches' noise. With
    weight decay it is the last dictionary, as the UFLDL recipe has it.
    """

    dictionary: Array
    penalty: Penalty
    update: Update
    weight_decay: float
    scipy_solver: str | None
    batch_size: int
    rng: np.random.Generator
    memory: dict[str, Array]  # Belongs to `update`.
    n_steps: int = 0

    def __post_init__(self) -> None:
        self.result = self.dictionary
        self._idle_rows = np.zeros(self.dictionary.shape[0], dtype=np.int64)
        self.dead = np.zeros(self.dictionary.shape[0], dtype=bool)

    def learn(self, rows: Rows, max_iter: int, tol: float, report: Report) -> bool:
        """Update the dictionary until it settles; tell whether it did."""
        monitor, scores = rows.sample(_MONITOR_ROWS, self.rng), {}
        horizon = min(len(rows), _HORIZON_PER_ATOM * len(self.dead) + _MONITOR_ROWS)
        # Tiny batches start slowly and noisily.
        min_steps = (
            _RECIPE_STEPS if self.scipy_solver else 4 * len(monitor) / self.batch_size
        )
        for step in range(1, max_iter + 1):
            batch = rows.sample(self.batch_size, self.rng)
            report(self._step(batch, horizon))
            if tol > 0 and is_checkpoint(step) and step >= min_steps:
                scores[step] = coding_objective(
                    monitor,
                    self._encoder(self.result),
                    self.result,
                    self.penalty,
                    self.weight_decay,
                ).total
                baseline = self.dictionary.shape[1] / 2
                if has_settled(
                    scores.get(step // 2, math.inf), scores[step], baseline, tol
                ):
                    return True
        return self.scipy_solver is not None and not scores

    def _encoder(self, dictionary: Array) -> Callable[[Array], Array]:
        if self.scipy_solver is None:
            return skipping_missing(make_solver(dictionary, self.penalty).approximate)
        return partial(
            scipy_codes,
            dictionary=dictionary,
            penalty=self.penalty,
            solver=self.scipy_solver,
        )

    def _step(self, batch: Rows, horizon: int) -> Objective:
        xp, m = namespace(self.dictionary), len(batch)
        encode = self._encoder(self.dictionary)

        def sums(X: Array) -> tuple[Array, ...]:
            codes = encode(X)
            if has_missing(
                X
            ):  # Filled with their own reconstruction, they pull no way.
                X = xp.where(xp.isnan(X), codes @ self.dictionary, X)
            return (
                codes.T @ codes,
                codes.T @ X,
                squared_norm(X),
                self.penalty.total(codes),
            )

        if self.scipy_solver is None:
            totals = batch.sum(sums, coding_width(self.penalty), CODING_BLOCK_ROWS)
        else:
            totals = sums(batch.gather())
        code_products, data_products, energy, sparsity = (total / m for total in totals)
        statistics = Statistics(code_products, data_products, min(1.0, m / horizon))
        objective = Objective.of(
            statistics.error(self.dictionary, energy),
            sparsity,
            self.weight_decay / 2 * squared_norm(self.dictionary),
        )

        self.n_steps += 1
        before = self.dictionary
        self.dictionary = self.update(before, statistics, self.n_steps, self.memory)
        self._advance_average()
        used = to_numpy(xp.linalg.diagonal(code_products) > 0)
        self._idle_rows = np.where(used, 0, self._idle_rows + m)
        self.dead = self._idle_rows >= horizon
        wasted = self.dead | self._twins()
        if wasted.any():
            self._redraw(np.flatnonzero(wasted), batch, encode, before)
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
        self,
        dead: np.ndarray,
        batch: Rows,
        encode: Callable[[Array], Array],
        before: Array,
    ) -> None:
        """Point these atoms at the largest errors in a sample of the batch."""
        xp = namespace(before)
        X = batch.sample(max(CODING_BLOCK_ROWS, len(dead)), self.rng).gather()
        residuals = zero_missing(X - encode(X) @ before)
        errors = to_numpy(row_dots(residuals, residuals))
        worst = np.argsort(-errors, kind="stable")[
            : min(len(dead), np.count_nonzero(errors))
        ]
        source = np.arange(len(self.dead))
        source[dead[: len(worst)]] = len(source) + worst
        forget_atoms(self.memory, like(before, source < len(source)))
        size = math.sqrt(float(xp.max(row_dots(before, before))))
        self.dictionary, self.result = (
            take_rows(
                xp.concat([atoms, size * unit_rows(residuals)]), beside(before, source)
            )
            for atoms in (self.dictionary, self.result)
        )
