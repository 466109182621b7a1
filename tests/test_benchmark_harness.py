"""A race must end, and be reported, whoever wins it."""

from math import inf

import numpy as np
import pytest

from benchmarks import page
from benchmarks.harness import Ladder, Point, finish, fitting
from skufldl import SparseAutoencoder


def test_a_ladder_ends_at_the_first_run_that_is_good_enough():
    points = Ladder(1, growth=2).climb(lambda n: n, lambda n: 1 / n, 0.1, patience=inf)
    assert [point.loss for point in points] == [1, 1 / 2, 1 / 4, 1 / 8, 1 / 16]


def test_a_ladder_ends_when_a_run_outlasts_its_patience():
    assert len(Ladder(1).climb(lambda n: n, float, goal=0, patience=-1)) == 1


def test_a_ladder_ends_when_the_model_converges_short_of_the_goal():
    X = np.random.default_rng(0).uniform(size=(30, 4)).astype(np.float32)
    model = SparseAutoencoder(2, tol=0, random_state=0)
    points = Ladder(1, growth=2).climb(
        fitting(model, X), lambda model: model.n_iter_, goal=0, patience=inf
    )
    *whole, converged = (point.loss for point in points)
    assert whole == [2**rung for rung in range(len(whole))]
    assert converged < 2 ** len(whole)


@pytest.mark.parametrize("our_loss", [2, inf, np.nan])
def test_a_goal_that_we_never_reach_is_shown_as_a_loss(our_loss, tmp_path):
    result = finish("case", "peer", [Point(3, 1)], [Point(0.5, our_loss)], goal=1)
    (row,) = page.race_rows([result], goal=2)
    assert row.startswith("| case | peer | 3 s | never | **0.0** | 2 |")
    page.plot([[result]], "Objective", tmp_path / "plot.png")
    assert (tmp_path / "plot.png").stat().st_size
