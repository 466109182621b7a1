"""What makes a code sparse. Each penalty picks its own solvers."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, override

import numpy as np
from scipy import sparse

from skufldl._core.arrays import (
    Array,
    as_float64,
    namespace,
    on_host,
    squared_norm,
    widest_float,
)
from skufldl._core.coding.active_set.solver import ActiveSetSolver, GreedySolver
from skufldl._core.coding.groups import Groups
from skufldl._core.coding.solvers import Solver
from skufldl._core.coding.splitting.approximate import ApproximateSplitting
from skufldl._core.coding.splitting.certified import CertifiedSplitting
from skufldl._core.data.threads import Workers

# Enough to judge progress by: most rows end far inside this duality gap.
_MONITOR_GAP = 3e-3


class Penalty(ABC):
    """The term that a code ``s`` adds to ``|x - s D|**2 / 2``.

    A subclass is a frozen dataclass, so that an equal penalty can reuse a solver.
    """

    # Whether its solvers on the host take a `SparseBlock`.
    takes_sparse_rows = False

    @property
    def entries_per_atom(self) -> int:
        """How many values a solver holds for each atom of each row."""
        return 1

    @property
    def attracts_atoms(self) -> bool:
        """Whether atoms gain by being alike, so that near duplicates are no fault."""
        return False

    @abstractmethod
    def total(self, codes: Array) -> Any:
        """Return the penalty of dense or CSR codes, summed over the rows."""

    @abstractmethod
    def in_units_of(self, scale: float) -> "Penalty":
        """Return the penalty that gives ``x / scale`` the code ``s / scale``."""

    @abstractmethod
    def solver(self, dictionary: Array, workers: Workers, tol: float) -> Solver:
        """Return the solver for `transform`, within a relative duality gap of `tol`."""

    def training_solver(
        self, dictionary: Array, workers: Workers, effort: float
    ) -> Solver:
        """Return one that is good enough to learn from. `effort` rises from 0 to 1."""
        return self.solver(dictionary, workers, _MONITOR_GAP)

    def monitor_solver(self, dictionary: Array, workers: Workers) -> Solver:
        """Return one that is good enough to measure progress by."""
        return self.training_solver(dictionary, workers, 1.0)


@dataclass(frozen=True)
class GroupL2(Penalty):
    """``alpha * sum_g sqrt(sum_j V[g, j] * s_j**2 + epsilon)``, for incidence ``V``."""

    groups: Groups
    alpha: float
    epsilon: float = 0.0
    positive: bool = False
    is_damped: bool = False  # Picks the certified solver's steps, not the solution.

    @property
    @override
    def entries_per_atom(self) -> int:
        return self.groups.overlap

    @property
    @override
    def attracts_atoms(self) -> bool:
        return self.groups.size > 1

    def norms(self, codes: Array) -> Array:
        """Return each row's smoothed group norms."""
        squares = self.groups.sum_by_group((codes * codes).T)
        return namespace(codes).sqrt(squares + self.epsilon).T

    @override
    def total(self, codes: Array) -> Array:
        xp = namespace(codes)
        return self.alpha * xp.sum(as_float64(xp.sum(self.norms(codes), axis=1)))

    def gradient(self, codes: Array) -> Array:
        """Return the gradient of `total`; zero for a group whose norm is zero."""
        norms = self.norms(codes)
        inverse = 1 / namespace(codes).where(norms > 0, norms, 1.0)
        return self.alpha * codes * self.groups.sum_by_atom(inverse.T).T

    @override
    def in_units_of(self, scale: float) -> "GroupL2":
        return replace(self, alpha=self.alpha / scale, epsilon=self.epsilon / scale**2)

    @override
    def solver(self, dictionary: Array, workers: Workers, tol: float) -> Solver:
        return CertifiedSplitting(dictionary, tol, **vars(self))

    @override
    def training_solver(
        self, dictionary: Array, workers: Workers, effort: float
    ) -> Solver:
        return ApproximateSplitting(
            dictionary, effort, groups=self.groups, alpha=self.alpha,
            epsilon=self.epsilon, positive=self.positive,
        )  # fmt: skip

    @override
    def monitor_solver(self, dictionary: Array, workers: Workers) -> Solver:
        if self.groups.size == 1:
            return super().monitor_solver(dictionary, workers)
        # The objective of approximate codes levels off long before a map's true one.
        return self.solver(dictionary, workers, _MONITOR_GAP)


@dataclass(frozen=True)
class L1(Penalty):
    """``sum_j alpha_j |s_j| + ridge / 2 * |s|**2``: the lasso, or the elastic net.

    On a device there must be one `alpha` above zero, and no `ridge`.
    """

    alpha: float | tuple[float, ...]
    positive: bool = False
    ridge: float = 0.0

    takes_sparse_rows = True

    @override
    def total(self, codes: Array) -> Array:
        xp, values = namespace(codes), codes.data if sparse.issparse(codes) else codes
        if isinstance(self.alpha, tuple):
            total = np.sum(abs(codes) @ np.array(self.alpha))
        else:
            total = self.alpha * xp.sum(xp.abs(values), dtype=widest_float(values))
        return total + self.ridge / 2 * squared_norm(values) if self.ridge else total

    @override
    def in_units_of(self, scale: float) -> "L1":
        if isinstance(self.alpha, tuple):
            return replace(self, alpha=tuple(alpha / scale for alpha in self.alpha))
        return replace(self, alpha=self.alpha / scale)

    @override
    def solver(self, dictionary: Array, workers: Workers, tol: float) -> Solver:
        if on_host(dictionary):
            return ActiveSetSolver(dictionary, workers, **vars(self))
        return self._as_groups(dictionary).solver(dictionary, workers, tol)

    @override
    def training_solver(
        self, dictionary: Array, workers: Workers, effort: float
    ) -> Solver:
        if on_host(dictionary):
            return GreedySolver(dictionary, workers, **vars(self))
        return self._as_groups(dictionary).training_solver(dictionary, workers, effort)

    def _as_groups(self, dictionary: Array) -> GroupL2:
        assert not isinstance(self.alpha, tuple)
        groups = Groups.singletons(dictionary.shape[0])
        return GroupL2(groups, self.alpha, positive=self.positive)


@dataclass(frozen=True)
class L0(Penalty):
    """At most `n_nonzero` atoms, and no more than reach a squared `max_error`."""

    n_nonzero: int
    positive: bool = False
    max_error: float | None = None
    pursuit: str = "least_error"

    takes_sparse_rows = True

    @override
    def total(self, codes: Array) -> float:
        return 0.0

    @override
    def in_units_of(self, scale: float) -> "L0":
        return replace(self, max_error=self.max_error and self.max_error / scale**2)

    @override
    def solver(self, dictionary: Array, workers: Workers, tol: float) -> Solver:
        return ActiveSetSolver(dictionary, workers, **vars(self))


def group_penalty(
    groups: Groups, alpha: float, epsilon: float, is_damped: bool
) -> Penalty:
    """Return `GroupL2`, or `L1` and its faster solvers where the two are equal."""
    if groups.are_singletons and not epsilon:
        return L1(alpha)
    return GroupL2(groups, alpha, epsilon, is_damped=is_damped)
