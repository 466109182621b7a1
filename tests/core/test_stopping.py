"""The stopping rule, on scores whose course is known."""

import numpy as np
import pytest

from skufldl._core.data.rows import Rows
from skufldl._core.data.threads import ONE_THREAD
from skufldl._core.minibatch import MiniBatchTrainer
from skufldl._core.objective import FitOptions, Objective


class Counter(MiniBatchTrainer):
    """A trainer whose model is the number of its last step."""

    def _step(self, batch):
        self.model = self.n_steps = self.n_steps + 1
        return Objective.of(0, 0, 0)

    def _snapshot(self):
        return self.model

    def _restore(self, model):
        self.model = model

    def _score(self, model, rows):
        return self.course(model)


def run(course, n_steps=5000, steps_per_pass=40):
    """Return whether it settled, the steps taken, and the step that was kept."""
    trainer, history = Counter(1, {}), []
    trainer.course = course
    rows = Rows(np.zeros((steps_per_pass, 2)), ONE_THREAD)
    options = FitOptions(n_steps, 0.005, np.random.default_rng(0), history.append)
    settled = trainer.train(rows, rows.take(np.arange(1)), 1, options)
    return settled, len(history), trainer.model


def falling(step):
    return 0.2 + 1 / step


def test_settles_with_little_left_to_gain():
    settled, _, kept = run(falling)
    assert settled
    assert falling(kept) < 1.005 * 0.2


@pytest.mark.parametrize("bump", [(48, 48), (32, 96), (512, 512)])
def test_passing_rise_is_not_convergence(bump):
    bumped = run(lambda step: falling(step) + 0.1 * (bump[0] <= step <= bump[1]))
    assert bumped[2] >= run(falling)[2]


def test_opening_plateau_is_not_convergence():
    assert run(lambda step: 1.0 if step < 100 else falling(step)) == run(falling)


def test_overfitting_ends_the_fit_at_its_best_model():
    settled, n_steps, kept = run(lambda t: 0.5 + np.log(t / 64) ** 2 / 10, 5000, 1)
    assert (settled, n_steps, kept) == (True, 128, 64)


def test_fit_that_runs_out_keeps_its_best_model():
    assert run(lambda step: falling(step) + (step > 96), 100) == (False, 100, 96)
    assert run(falling, 100) == (False, 100, 100)
