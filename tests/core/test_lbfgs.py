"""L-BFGS and its preconditioners, on problems whose curvature is known."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from references import numerical_gradient
from scipy.optimize import rosen, rosen_der

from skufldl._core.data.rows import Rows
from skufldl._core.data.threads import ONE_THREAD
from skufldl._core.data.units import Units
from skufldl._core.networks.layers import Weights
from skufldl._core.networks.lbfgs import minimize
from skufldl._core.networks.preconditioning import autoencoder_inverse
from skufldl._core.networks.sigmoid import AutoencoderProblem
from skufldl._core.networks.sigmoid_training import initial_weights, train_autoencoder
from skufldl._core.objective import FitOptions, Objective
from skufldl._core.pca import PrincipalAxes
from skufldl._core.stopping import StoppingRule


def run(value, gradient, start, precondition=lambda v: v.copy(), max_iter=500, tol=0):
    """Return the last point, whether it converged, and each step's objective."""
    steps = []
    point, converged = minimize(
        lambda x, stride: SimpleNamespace(
            objective=Objective.of(value(x), 0, 0), gradient=gradient(x)
        ),
        lambda *_: precondition,
        start,
        StoppingRule(tol, baseline=value(start)),
        FitOptions(max_iter, tol, None, steps.append),
    )
    return point, converged, np.array([step.objective.total for step in steps])


def quadratic(seed):
    """Return an ill-conditioned bowl's value, gradient, Hessian and minimum."""
    rng = np.random.default_rng(seed)
    axes, best = np.linalg.qr(rng.normal(size=(30, 30)))[0], rng.normal(size=30)
    H = axes * np.logspace(0, 4, 30) @ axes.T
    return lambda x: (x - best) @ H @ (x - best) / 2, lambda x: H @ (x - best), H, best


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_descends_to_the_bottom_of_rosenbrocks_valley(dtype):
    point, converged, totals = run(rosen, rosen_der, np.array([-1.2, 1, 0.5], dtype))
    assert converged
    assert_allclose(point, 1, atol=1e-6)
    assert (np.diff(totals) <= 1e-12).all()


@pytest.mark.parametrize("seed", range(3))
def test_exact_preconditioner_solves_a_quadratic_at_once(seed):
    value, gradient, H, best = quadratic(seed)
    newton = run(value, gradient, 0 * best, partial(np.linalg.solve, H), max_iter=3)
    assert_allclose(newton[0], best, atol=1e-8)
    assert value(run(value, gradient, 0 * best, max_iter=30)[0]) > 1


def test_tolerance_bounds_what_is_left_and_running_out_is_told():
    value, gradient, _, best = quadratic(0)
    lifted = partial(run, lambda x: 1000 + value(x), gradient, 0 * best, tol=1e-2)
    _, converged, totals = lifted()
    assert converged
    assert totals[-1] < 1010
    assert not lifted(max_iter=len(totals) - 1)[1]


@pytest.mark.parametrize("is_sigmoid", [False, True])
def test_autoencoder_preconditioner_is_positive_and_evens_out_curvature(is_sigmoid):
    rng, (n, k, d) = np.random.default_rng(0), (500, 3, 6)
    X = rng.laplace(size=(n, d)) * np.logspace(0, 1, d) @ rng.normal(size=(d, d))
    X = (X - X.mean(axis=0)) / X.std()
    rows, axes = Rows(X, ONE_THREAD), PrincipalAxes(X, rng)
    units = Units(np.full(d, 0.5), 0.05)
    problem = AutoencoderProblem(0.1, 5.0, 1e-2, 1e-2, is_sigmoid, units)
    start = initial_weights(problem, k, axes, rng)
    best, _ = train_autoencoder(problem, axes, rows, start, FitOptions(300, 0, rng))

    def evaluate(point):
        return problem.evaluate(Weights.unflatten(point, d), rows)

    point = best.flatten()
    hessian = numerical_gradient(lambda x: evaluate(x).gradient, point, 1e-5)
    apply = autoencoder_inverse(problem, axes, rng, point, evaluate(point))
    inverse = np.array([apply(unit) for unit in np.eye(len(point))])
    assert_allclose(inverse, inverse.T, atol=1e-9)
    curvatures = np.linalg.eigvals(inverse @ hessian).real
    assert curvatures.min() > 0
    assert curvatures.max() / curvatures.min() < np.linalg.cond(hessian) / 10


@pytest.mark.parametrize("width", [8, 1100], ids=["all axes", "leading axes"])
def test_leaving_the_principal_axes_is_the_transpose_of_entering(width):
    rng = np.random.default_rng(0)
    axes = PrincipalAxes(rng.normal(size=(50, width)), rng, 2)
    left, right = rng.normal(size=(2, 3, width))
    scale = rng.random((3, axes.squares.shape[1]))
    entered, left_again = axes.enter(left, scale), axes.leave(right, scale)
    assert np.vdot(entered, right) == pytest.approx(np.vdot(left, left_again))
