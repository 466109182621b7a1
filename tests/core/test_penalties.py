"""Each penalty's solvers, against its formula."""

import array_api_strict
import numpy as np
import pytest
from numpy.testing import assert_allclose
from references import unit
from scipy import optimize

from skufldl._core.arrays import to_dense, to_numpy
from skufldl._core.coding.groups import Groups
from skufldl._core.coding.penalties import L0, L1, GroupL2
from skufldl._core.data.threads import ONE_THREAD

RNG = np.random.default_rng(0)
D, X = unit(RNG.normal(size=(6, 5))), RNG.normal(size=(4, 5))
INCIDENCES = {
    "disjoint": np.kron(np.eye(2), np.ones(3)),
    "nested": np.triu(np.ones((6, 6)))[::2],
    "weighted atoms": np.diag(np.arange(1.0, 7)),
    "more groups than atoms": np.vstack([np.eye(6), RNG.uniform(0, 2, (3, 6))]),
}


def cost(code, x, V, epsilon):
    error = np.nansum((x - code @ D) ** 2) / 2
    return error + 0.3 * np.sqrt(V @ code**2 + epsilon).sum()


@pytest.mark.parametrize("xp", [np, array_api_strict], ids=["host", "device"])
@pytest.mark.parametrize("has_holes", [False, True])
@pytest.mark.parametrize("epsilon", [0, 0.01])
@pytest.mark.parametrize("V", INCIDENCES.values(), ids=INCIDENCES)
def test_any_incidence_is_solved_as_its_formula_says(V, epsilon, has_holes, xp):
    rows = np.where(has_holes & np.eye(4, 5, dtype=bool), np.nan, X)
    V = V.astype(np.float32).astype(np.float64)
    penalty = GroupL2(Groups.from_incidence(V), 0.3, epsilon)
    codes = penalty.solver(xp.asarray(D), ONE_THREAD, 1e-8)(xp.asarray(rows))
    total, codes = float(penalty.total(codes)), to_numpy(codes)
    assert total == pytest.approx(0.3 * np.sqrt(codes**2 @ V.T + epsilon).sum())
    for x, code in zip(rows, codes, strict=True):
        best = optimize.minimize(cost, np.ones(6), (x, V, max(epsilon, 1e-12)))
        assert cost(code, x, V, epsilon) <= best.fun + 1e-6


@pytest.mark.parametrize("V", [[[1, 0]], [[1, -1], [0, 2]]])
def test_atom_with_no_group_or_a_negative_weight_is_refused(V):
    with pytest.raises(ValueError, match="Each atom needs a group"):
        Groups.from_incidence(V)


@pytest.mark.parametrize(
    "penalty",
    [
        L1(0.3),
        L0(4, max_error=0.5),
        GroupL2(Groups.on_grid((1, 6), 3, True), 0.1, 0.01),
    ],
    ids=lambda penalty: type(penalty).__name__,
)
def test_penalty_in_other_units_gives_the_same_codes(penalty):
    codes = to_dense(penalty.solver(D, ONE_THREAD, 1e-10)(X))
    scaled = penalty.in_units_of(7).solver(D, ONE_THREAD, 1e-10)(X / 7)
    assert codes.any()
    assert_allclose(7 * to_dense(scaled), codes, atol=1e-4)
