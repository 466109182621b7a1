"""Codes under any group penalty, by batched Douglas-Rachford splitting.

Each group holds a copy of its atoms' codes. Steps alternate between shrinking the
copies and a ridge regression towards their mean. The regression is solved in an
eigenbasis, so that every row has a step size of its own and correlated atoms cost
little. Its multipliers are a dual solution, which certifies the codes.
"""

import math
from dataclasses import dataclass
from typing import Any, override

from array_api_compat import device

from skufldl._core.arrays import (
    Array,
    as_float64,
    at_least,
    cast,
    eigh,
    has_rough_products,
    namespace,
    row_dots,
    take_rows,
    zeros,
)
from skufldl._core.coding.solvers import OnMiss
from skufldl._core.coding.splitting.base import SplittingSolver, fill_holes
from skufldl._core.coding.splitting.shrinkage import (
    RADIUS,
    SMALLEST_UNIT,
    Copies,
    LassoCopies,
)

# The relaxation of each step up to a certificate, which costs about three steps. Any
# value under 2 converges. A large one is fast, but leaves an oscillation in a map's
# dual variable, which one plain step removes.
_DAMPED_STEPS = (*[1.9] * 8, 1.0, 1.9)
# Without that step, the first two certificates come sooner.
_STEADY_STEPS, _FIRST_STEADY_STEPS = (1.8,) * 10, (1.8,) * 5
# Only a tolerance that rounding hides takes this long.
_MAX_CHECKS = 1000
# Most rows finish sooner than this. For the others, the step size needs adapting.
_CHECKS_TO_RETUNE = 5
# A larger change at one time can make the step size oscillate.
_MAX_RETUNE = 3.0


@dataclass
class _Batch:
    """Samples being solved, one in each column, each divided by its `unit`."""

    unit: Array  # (n,)
    ridge: Array  # (n,)
    targets: Array  # (rank, n), in the eigenbasis
    unreachable: Array  # (n,), the squared norm outside the atoms' span
    copies: Copies | LassoCopies
    reflected: Array  # (k, n)
    # Only with missing entries, each (d, n):
    known: Array = None  # the samples, zero where missing
    missing: Array = None  # 1 where missing

    def keep(self, samples: Array) -> None:
        xp = namespace(samples)
        for name, values in list(vars(self).items()):
            if name != "copies" and values is not None:
                setattr(self, name, xp.take(values, samples, axis=-1))
        self.copies.keep(samples)

    def retune(self, before: tuple[Array, Array]) -> None:
        """Change each unit so that primal and dual parts move by more equal amounts."""
        xp = namespace(self.unit)
        primal, dual = (
            xp.sum((new - old) ** 2, axis=(0, 1)) + 1e-30
            for old, new in zip(before, self.copies.split(), strict=True)
        )
        ratio = xp.clip(dual**0.25 / primal**0.25, 1 / _MAX_RETUNE, _MAX_RETUNE)
        self.unit = self.unit / ratio
        self.ridge = self.ridge * ratio
        self.targets = self.targets * ratio
        self.known = None if self.known is None else self.known * ratio
        self.unreachable = self.unreachable * ratio**2
        self.reflected = self.copies.magnify(ratio)


class CertifiedSplitting(SplittingSolver):
    """Codes whose relative duality gap is at most `tol`, row by row.

    A row keeps the first codes that pass, so other rows have no effect on them.
    """

    def __init__(
        self,
        dictionary: Array,
        tol: float,
        *,
        alpha: float,
        epsilon: float,
        is_damped: bool,
        **penalty: Any,
    ) -> None:
        xp, (k, d) = namespace(dictionary), dictionary.shape
        if has_rough_products(dictionary):  # No gap could be certified with those.
            dictionary = as_float64(dictionary)
        super().__init__(dictionary, epsilon=epsilon, **penalty)
        self._is_damped = is_damped
        # In these units alpha is 1.
        norm = float(self._norm)
        self._row_unit, self._code_unit = alpha / norm, alpha / norm**2
        self._tol, self._epsilon, atoms = tol, epsilon / self._code_unit**2, self._atoms
        span = xp.linalg.qr(atoms.T)[0] if d > k else None
        atoms = atoms if span is None else atoms @ span
        weighted = xp.sqrt(self._share) * atoms
        eigenvalues, basis = eigh(weighted.T @ weighted)
        self._eigenvalues = at_least(eigenvalues, 0.0)[:, None]
        self._atoms = atoms @ basis
        self._shared_atoms = self._share * self._atoms
        self._basis = basis if span is None else span @ basis

    @override
    def _solve(self, X: Array, missing: Array, on_miss: OnMiss) -> Array:
        xp, batch = namespace(X), self._start(cast(X, self._atoms.dtype), missing)
        waiting = xp.arange(X.shape[0], device=device(X))
        solved_rows, solved_codes = [], []
        for check in range(1, _MAX_CHECKS + 1):
            before = batch.copies.split() if check % _CHECKS_TO_RETUNE == 0 else None
            codes, gaps = self._run(batch, self._relaxations(check))
            if before is not None:
                batch.retune(before)
            passed = gaps <= self._tol
            if check == _MAX_CHECKS and not xp.all(passed):
                on_miss(float(xp.max(gaps)))
                passed = xp.ones_like(passed)
            done, rest = xp.nonzero(passed)[0], xp.nonzero(~passed)[0]
            if done.shape[0]:
                solved_rows.append(take_rows(waiting, done))
                solved_codes.append(take_rows(codes, done))
                if not rest.shape[0]:
                    break
                waiting = take_rows(waiting, rest)
                batch.keep(rest)
        codes = cast(xp.concat(solved_codes), X.dtype)
        return take_rows(codes, xp.argsort(xp.concat(solved_rows)))

    def _start(self, X: Array, missing: Array) -> _Batch:
        xp, X = namespace(X), X / self._row_unit
        targets = self._basis.T @ X.T
        # About the mean square of a row's correlations with the atoms.
        energy = xp.sum(self._eigenvalues * targets * targets, axis=0)
        energy *= self._groups.overlap / self._atoms.shape[0]
        unit = at_least(xp.sqrt(energy + self._epsilon), SMALLEST_UNIT)
        unreachable = at_least(row_dots(X, X) - xp.sum(targets * targets, axis=0), 0.0)
        return _Batch(
            unit=unit,
            ridge=1 / (RADIUS * unit),
            targets=targets / unit,
            unreachable=unreachable / unit / unit,
            copies=self._copies_of_zero(math.sqrt(self._epsilon) / unit),
            reflected=zeros(X, self._atoms.shape[0], X.shape[0]),
            known=None if missing is None else X.T / unit,
            missing=None if missing is None else cast(missing, X.dtype).T,
        )

    def _relaxations(self, check: int) -> tuple[float, ...]:
        if self._is_damped:
            return _DAMPED_STEPS
        return _STEADY_STEPS if check > 2 else _FIRST_STEADY_STEPS

    def _run(
        self, batch: _Batch, relaxations: tuple[float, ...]
    ) -> tuple[Array, Array]:
        """Take some steps, and return the codes and their relative gaps."""
        damping = 1 / (self._eigenvalues + batch.ridge)
        for step, relaxation in enumerate(relaxations, 1):
            codes = batch.reflected
            correction = batch.targets - self._shared_atoms.T @ codes
            correction *= damping
            codes += self._atoms @ correction
            self._share_out(codes)
            is_last = step == len(relaxations)
            batch.reflected, moves = batch.copies.step(codes, relaxation, is_last)
            if batch.missing is not None:
                fitted = self._basis @ (batch.targets - batch.ridge * correction)
                filled = fill_holes(batch.known, batch.missing, fitted)
                batch.targets = self._basis.T @ filled
        codes = batch.copies.sparsify(codes)
        if batch.missing is None:
            residual = batch.targets - self._atoms.T @ codes
            dual = batch.ridge * correction
            gaps = self._gaps(
                batch, codes, batch.targets, residual, dual, moves, batch.unreachable
            )
        else:
            gaps = self._gaps_with_holes(batch, codes, fitted, correction, moves)
        return (codes * (batch.unit * self._code_unit)).T, gaps

    def _gaps_with_holes(
        self,
        batch: _Batch,
        codes: Array,
        fitted: Array,
        correction: Array,
        moves: Array,
    ) -> Array:
        """Return `_gaps` for a dual variable that is zero at the missing entries."""
        xp, seen = namespace(codes), 1 - batch.missing
        residual = batch.known - seen * (self._basis @ (self._atoms.T @ codes))
        dual = batch.known - seen * fitted
        # Zeroing them changes the correlations. Each atom's groups share its change.
        change = self._atoms @ (self._basis.T @ dual / batch.ridge - correction)
        extra = self._groups.sum_by_group((self._share * change) ** 2)
        moves = (xp.sqrt(moves) + xp.sqrt(extra)) ** 2
        return self._gaps(batch, codes, batch.known, residual, dual, moves, 0.0)

    def _gaps(
        self,
        batch: _Batch,
        codes: Array,
        targets: Array,
        residual: Array,
        dual: Array,
        moves: Array,
        unreachable: Array,
    ) -> Array:
        """Return each sample's duality gap, relative to its objective.

        `dual` is the regression's residual. Its correlations split into one vector
        for each group, of norm ``ridge * sqrt(moves)``; feasible ones stay in alpha.
        """
        xp, alpha, pads = namespace(codes), batch.ridge * RADIUS, batch.copies.pad_codes
        norms = xp.sqrt(self._groups.sum_by_group(codes * codes) + pads * pads)
        primal = xp.sum(residual * residual, axis=0) / 2 + alpha * xp.sum(norms, axis=0)

        excess = at_least(xp.sqrt(xp.max(moves, axis=0)) / RADIUS, 1.0)
        dual = dual / excess
        bound = xp.sum(dual * (targets - dual / 2), axis=0)
        if self._epsilon:
            slack = at_least(1 - moves / (RADIUS * excess) ** 2, 0.0)
            bound += alpha * pads * xp.sum(xp.sqrt(slack), axis=0)
        tiny = float(xp.finfo(codes.dtype).smallest_normal)
        return (primal - bound) / at_least(primal + unreachable / 2, tiny)
