"""Learn atoms by alternating between the events and the atoms, on a growing sample."""

from typing import NamedTuple

import numpy as np

from skufldl._core.data.threads import Workers
from skufldl._core.objective import FitOptions, Objective, Step
from skufldl._core.stopping import StoppingRule
from skufldl._core.waveforms import atoms as edit
from skufldl._core.waveforms.excerpts import Excerpts
from skufldl._core.waveforms.pieces import (
    EVENT,
    Effort,
    code_pieces,
    in_order,
    in_tasks,
    subtract_events,
)

# The settings were tuned on planted atoms and an ECG.
# Events are kept between iterations, so each needs to improve them only roughly.
_EFFORT = Effort(slack=0.03, max_sweeps=20, max_rounds=1)
_TASK_LENGTHS = 160
# The first sample has this many atom lengths for each atom. It grows by this factor.
_FIRST_LENGTHS, _GROWTH = 32, 4
# Atoms go on in the direction of their last change by this share, while that helps.
_MOMENTUM = 0.7
# Atoms are looked over this often, and this many times for each size of the sample.
_REVIEW_PERIOD, _N_REVIEWS = 5, 4
# Above this correlation an atom is a copy. With fewer events than this it is unused.
_COPY, _MIN_EVENTS = 0.95, 3


class Problem(NamedTuple):
    """What is asked of the atoms."""

    alpha: float
    positive: bool
    rank_one: bool
    may_drop: bool = False  # Whether spare atoms go, in the end.


class Learned(NamedTuple):
    """Unit atoms, and the summed squares of each one's events, earlier ones too."""

    atoms: np.ndarray
    energies: np.ndarray


def first_atoms(
    values: np.ndarray,
    shape: tuple[int, int],
    problem: Problem,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return `shape[0]` atoms of length `shape[1]` that would explain the values."""
    return edit.recurring_windows(
        values, shape, problem.rank_one, problem.positive, rng
    )


class _Trainer:
    """Holds the atoms, and their events in a sample, from one iteration to the next."""

    def __init__(
        self, atoms: np.ndarray, inertia: np.ndarray, problem: Problem, workers: Workers
    ) -> None:
        self._atoms = self._anchor = self._previous = atoms
        self._inertia, self._problem, self._workers = inertia, problem, workers
        self._events = np.empty(0, EVENT)

    @property
    def learned(self) -> Learned:
        """The model so far."""
        squares = self._events["amplitude"] ** 2
        energies = np.bincount(self._events["atom"], squares, len(self._atoms))
        return Learned(self._atoms, energies + self._inertia)

    def iterate(self, sample: Excerpts, momentum: float) -> Objective:
        """Improve the events and then the atoms; return the objective in between."""
        rank_one = self._problem.rank_one
        atoms = self._atoms + momentum * (self._atoms - self._previous)
        atoms = edit.feasible(atoms, self._atoms, rank_one)
        self._events, objective, gradient = self._code(atoms, self._events, sample)
        gradient += self._inertia[:, None, None] * (self._anchor - atoms)
        self._previous = self._atoms
        self._atoms = edit.improved(
            atoms, self._events, gradient, self._inertia, rank_one
        )
        return objective

    def _code(
        self, atoms: np.ndarray, events: np.ndarray, sample: Excerpts
    ) -> tuple[np.ndarray, Objective, np.ndarray]:
        """Return better events, their objective, and the atoms' downhill gradient."""
        alpha = self._problem.alpha
        lasso = edit.lasso_of(atoms, alpha, self._problem.positive)
        parts = self._workers.map(
            lambda task: code_pieces(lasso, sample.packed, task, events, _EFFORT),
            in_tasks(sample.pieces, _TASK_LENGTHS * atoms.shape[2]),
        )
        found, sums, gradients = zip(*parts, strict=True)
        terms = np.concatenate(sums)
        error, penalty = terms["squared_error"].sum() / 2, alpha * terms["l1"].sum()
        return (
            np.concatenate(found),
            Objective.of(error, penalty, 0),
            np.sum(gradients, axis=0),
        )

    def _spare_atoms(self) -> np.ndarray:
        """Mark unused atoms and weaker copies, unless earlier signals used them."""
        ranks = self.learned.energies.argsort().argsort()
        are_copies = edit.likenesses(self._atoms, self._problem.positive) > _COPY
        is_copy = (are_copies & (ranks[:, None] < ranks)).any(axis=1)
        counts = np.bincount(self._events["atom"], minlength=len(ranks))
        return (is_copy | (counts < _MIN_EVENTS)) & (self._inertia == 0)

    def drop_spare(self, sample: Excerpts) -> bool:
        """Remove the spare atoms, if that is allowed. Tell whether any went.

        By Akaike's criterion, an atom must also gain the noise's variance for each of
        its free values. Noisy copies do not.
        """
        n_atoms, n_channels, length = self._atoms.shape
        if not self._problem.may_drop:
            return False
        n_free = n_channels + length if self._problem.rank_one else n_channels * length
        is_spare, order = self._spare_atoms(), self.learned.energies.argsort()[:-1]
        is_kept = np.ones(n_atoms, bool)
        events, now, _ = self._code(self._atoms, self._events, sample)
        variance = 2 * now.reconstruction / sample.n_known
        for atom in order:
            place, is_kept[atom] = np.count_nonzero(is_kept[:atom]), False
            others = events[events["atom"] != place]
            others["atom"] -= others["atom"] > place
            others, without, _ = self._code(self._atoms[is_kept], others, sample)
            if is_spare[atom] or without.total - now.total < n_free * variance:
                events, now = others, without
            else:
                is_kept[atom] = True
        if is_kept.all():
            return False
        self._events, self._inertia = events, self._inertia[is_kept]
        self._atoms = self._anchor = self._previous = self._atoms[is_kept]
        return True

    def review(self, sample: Excerpts, rng: np.random.Generator) -> bool:
        """Centre the atoms and replace spare ones. Tell whether any changed."""
        is_spare, shifts = self._spare_atoms(), edit.shifts_to_centre(self._atoms)
        if not (is_spare.any() or shifts.any()):
            return False
        atoms = edit.shifted(self._atoms, shifts)
        if is_spare.any():
            values, is_known = sample.in_use
            subtract_events(residual := values.copy(), self._events, self._atoms)
            shape = int(is_spare.sum()), atoms.shape[2]
            atoms[is_spare] = first_atoms(
                residual * is_known, shape, self._problem, rng
            )
        events = self._events[~is_spare[self._events["atom"]]]
        events["time"] -= shifts[events["atom"]]
        self._events = in_order(events)
        self._atoms = self._anchor = self._previous = atoms
        return True


def _growing_samples(excerpts: Excerpts, atoms: np.ndarray) -> list[Excerpts]:
    least, samples = _FIRST_LENGTHS * len(atoms) * atoms.shape[2], [excerpts]
    while (n_pieces := len(samples[0].pieces) // _GROWTH) > 0:
        if excerpts.pieces["stop"][n_pieces - 1] < least:
            break
        samples.insert(0, excerpts._replace(pieces=excerpts.pieces[:n_pieces]))
    return samples


def learn_atoms(
    excerpts: Excerpts,
    atoms: np.ndarray,
    inertia: np.ndarray,
    problem: Problem,
    options: FitOptions,
    workers: Workers,
) -> tuple[Learned, bool]:
    """Return the atoms, and whether they converged.

    Objectives are for each known value. `inertia` stands for signals seen before.
    """
    trainer, samples = (
        _Trainer(atoms, inertia, problem, workers),
        _growing_samples(excerpts, atoms),
    )
    # Values have a deviation of 1, so the trivial model's objective is a half.
    rule, n_left = StoppingRule(options.tol, 0.5, plateau=np.inf), options.max_iter
    for stage, sample in enumerate(samples):
        # The steps that are left are shared, so that the last stage has its turn.
        budget, has_converged = n_left // (len(samples) - stage), False
        last_review = min(_N_REVIEWS * _REVIEW_PERIOD, budget - _REVIEW_PERIOD)
        n_values = sample.n_known
        totals: list[float] = []
        for step in range(1, budget + 1):
            options.announce()
            is_falling = len(totals) > 1 and totals[-1] <= totals[-2]
            objective = trainer.iterate(sample, _MOMENTUM * is_falling).scaled(
                1 / n_values
            )
            totals.append(objective.total)
            n_left -= 1
            if options.report(Step(objective, lambda: trainer.learned, {})):
                return trainer.learned, False
            is_due = step % _REVIEW_PERIOD == 0 and step <= last_review
            if is_due and trainer.review(sample, options.rng):
                totals.clear()
            elif rule.is_met_by(totals, step):
                has_converged = sample is not excerpts or not trainer.drop_spare(sample)
                if has_converged:
                    break
                totals.clear()
    return trainer.learned, has_converged
