"""L-BFGS whose first guess at the inverse Hessian may change from step to step.

SciPy's cannot take a preconditioner without a restart, nor an array on a GPU.
"""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Protocol

from skufldl._core.arrays import Array, as_float64, widest_float
from skufldl._core.data.threads import ONE_THREAD, Workers
from skufldl._core.objective import FitOptions, Objective, Step
from skufldl._core.stopping import StoppingRule

# More pairs than this did not save steps on a preconditioned problem.
_MEMORY = 8
# With no curvature measured yet, a preconditioned step tends to overshoot.
_FIRST_STEP = 0.3
# Armijo's condition, with the textbook constant. Each backtrack halves a step or more.
_SUFFICIENT_DECREASE, _MAX_BACKTRACKS = 1e-4, 20
# A preconditioner costs about a step. Tuned for time on patches and digits.
_STEPS_PER_PRECONDITIONER = 4
# Preconditioning fewer parameters takes less time than waking a thread.
_SHARED_LENGTH = 2**14


class _Evaluated(Protocol):
    @property
    def objective(self) -> Objective: ...
    @property
    def gradient(self) -> Array: ...


class _Memory:
    """The memory of recent steps, and how the gradient changed along each."""

    def __init__(self, workers: Workers) -> None:
        self._workers = workers
        self._pairs: deque[tuple[Array, Array, float]] = deque(maxlen=_MEMORY)

    def step[Evaluated: _Evaluated](
        self,
        evaluate: Callable[[Array], Evaluated],
        precondition: Callable[[Array], Array],
        point: Array,
        here: Evaluated,
    ) -> tuple[Array, Evaluated] | None:
        """Return a lower point and its evaluation; None if rounding hides any."""
        move = -self._newton_step(here.gradient, precondition)
        slope = float(here.gradient @ move)
        for _ in range(_MAX_BACKTRACKS if slope < 0 else 0):
            there = evaluate(moved := point + move)
            change = there.objective.total - here.objective.total
            if change <= _SUFFICIENT_DECREASE * slope:
                gradient_change = there.gradient - here.gradient
                if (curvature := float(move @ gradient_change)) > 0:
                    self._pairs.append((move, gradient_change, curvature))
                return moved, there
            # Go to the bottom of the parabola through what is known, within reason.
            shrink = min(0.5, max(0.1, slope / (2 * (slope - change))))
            move, slope = shrink * move, shrink * slope
            if here.objective.total + slope == here.objective.total:
                break
        if not self._pairs:
            return None
        self._pairs.clear()
        return self.step(evaluate, precondition, point, here)

    def _newton_step(
        self, gradient: Array, precondition: Callable[[Array], Array]
    ) -> Array:
        """Apply the estimated inverse Hessian, by the two-loop recursion."""
        if not self._pairs:
            return _FIRST_STEP * precondition(gradient)
        shares = []
        for move, gradient_change, curvature in reversed(self._pairs):
            shares.append(move @ gradient / curvature)
            gradient = gradient - shares[-1] * gradient_change
        _, gradient_change, curvature = self._pairs[-1]
        step, scaled_change = self._workers.map(
            precondition, (gradient, gradient_change)
        )
        step *= curvature / (gradient_change @ scaled_change)
        for move, gradient_change, curvature in self._pairs:
            step += (shares.pop() - gradient_change @ step / curvature) * move
        return step


def minimize[Evaluated: _Evaluated](
    evaluate: Callable[[Array, int], Evaluated],
    make_preconditioner: Callable[[Array, Evaluated], Callable[[Array], Array]],
    point: Array,
    rule: StoppingRule,
    options: FitOptions,
    workers: Workers = ONE_THREAD,
    first_strides: Sequence[int] = (),
    steps_per_preconditioner: int = _STEPS_PER_PRECONDITIONER,
) -> tuple[Array, bool]:
    """Return the best point found, and whether it converged.

    ``evaluate(point, stride)`` reads every `stride`-th row: all of them, once
    `first_strides` is used up. Work is in the precision of `point`, and moves to
    double precision if rounding halts it.
    """

    def evaluate_here(point: Array) -> Evaluated:
        return evaluate(point, stride)

    memory = _Memory(workers if point.shape[0] > _SHARED_LENGTH else ONE_THREAD)
    stride = n_steps = 0
    totals: list[float] = []
    while n_steps < options.max_iter:
        options.announce()
        wanted = first_strides[n_steps] if n_steps < len(first_strides) else 1
        if fresh := stride != wanted:
            stride = wanted
            here = evaluate_here(point)
        if fresh or n_steps % steps_per_preconditioner == 0:
            precondition = make_preconditioner(point, here)
        found = memory.step(evaluate_here, precondition, point, here)
        if found is None and point.dtype != widest_float(point):
            point, stride = as_float64(point), 0
            continue
        point, here = found or (point, here)
        n_steps += 1
        if options.report(Step(here.objective, lambda: point, {})):  # noqa: B023
            break
        if stride == 1:
            totals.append(here.objective.total)
            if found is None or rule.is_met_by(totals, n_steps):
                return point, True
    return point, False
