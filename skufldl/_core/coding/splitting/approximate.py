"""Codes that are good enough to learn from, by the first steps of `certified`.

All rows share one step size here, so the regression needs no eigenbasis. The rows are
float32, of about unit variance.
"""

import math
from typing import Any, override

from skufldl._core.arrays import (
    Array,
    cast,
    identity,
    inverse,
    namespace,
    squared_norm,
    to_floats,
    zeros,
)
from skufldl._core.coding.solvers import OnMiss
from skufldl._core.coding.splitting.base import SplittingSolver, fill_holes
from skufldl._core.coding.splitting.shrinkage import RADIUS, SMALLEST_UNIT, Copies
from skufldl._core.one_call import minus_product

# Douglas-Rachford iterations: for groups early and late in training, and for single
# atoms. Tuned on patches, where a map finds its order with few of them.
_STEPS_EARLY, _STEPS_LATE, _STEPS_SINGLE = 2, 6, 20
# Any value under 2 converges; this takes about half the steps that 1 does.
_RELAXATION = 1.8
# Missing entries take this many times as long to settle.
_STEPS_FOR_HOLES = 4
# In few steps, a unit this much above the correlations gets nearest the optimum.
_UNIT_FACTOR = 1.5
# Single precision cannot invert a ridge below this share of the Gram matrix's norm.
_LEAST_RIDGE = 1e-4
# No row has a code at this weight, and larger ones would overflow.
_MAX_ALPHA = 1e20


class ApproximateSplitting(SplittingSolver):
    """Approximate codes for one dictionary. `effort` is from 0 to 1."""

    def __init__(
        self,
        dictionary: Array,
        effort: float,
        *,
        alpha: float,
        epsilon: float,
        **penalty: Any,
    ) -> None:
        super().__init__(dictionary, epsilon=epsilon, **penalty)
        xp, (k, d) = namespace(dictionary), dictionary.shape
        weighted = xp.sqrt(self._share) * self._atoms
        gram = weighted.T @ weighted if d <= k else weighted @ weighted.T
        norm, size = to_floats(self._norm, xp.sqrt(squared_norm(gram)))
        alpha = min(alpha / norm, _MAX_ALPHA)
        # Rows correlate with the atoms about as the atoms do with one another.
        unit = _UNIT_FACTOR * math.sqrt(d) * size * self._groups.overlap / k
        pad = norm * math.sqrt(epsilon)
        unit = max(math.hypot(unit, pad), SMALLEST_UNIT * alpha)
        ridge = max(alpha / (RADIUS * unit), _LEAST_RIDGE * size)
        solved = inverse(gram + ridge * identity(gram, min(k, d)))
        regression = weighted @ solved if d <= k else solved @ weighted
        self._regression = regression * (xp.sqrt(self._share) / unit)
        self._atoms = dictionary * (unit / norm)
        self._pad, self._code_unit = pad / unit, unit / norm
        self._n_steps = _STEPS_EARLY + int(effort * (_STEPS_LATE - _STEPS_EARLY))

    @override
    def _solve(self, X: Array, missing: Array, on_miss: OnMiss) -> Array:
        xp, is_grouped = namespace(X), self._groups.size > 1
        n_steps = self._n_steps if is_grouped else _STEPS_SINGLE
        holes = None if missing is None else cast(missing, X.dtype)
        copies = self._copies_of_zero(zeros(X, X.shape[0]) + self._pad)
        codes, regression = self._regression @ X.T, -self._regression
        for _ in range(n_steps * (1 if holes is None else _STEPS_FOR_HOLES)):
            filled = X if holes is None else fill_holes(X, holes, codes.T @ self._atoms)
            codes, _ = copies.step(codes, _RELAXATION, with_moves=False)
            self._share_out(codes)
            residuals = minus_product(filled, codes.T, self._atoms)
            codes = minus_product(codes, regression, residuals.T)
        if not is_grouped:
            return (copies.sparsify(codes) * self._code_unit).T
        assert isinstance(copies, Copies)
        # Zeroing groups this early leaves an error that drives the atoms together.
        is_coded = xp.max(copies.factors, axis=0) > 0
        return (codes * (cast(is_coded, X.dtype) * self._code_unit)).T
