"""Codes that are good enough to learn from, by the first steps of `splitting`.

All rows share one step size here, so the regression needs no eigenbasis. The rows are
float32, of about unit variance.
"""

import math
from dataclasses import replace

from skufldl._core.arrays import (
    Array,
    cast,
    identity,
    inverse,
    namespace,
    squared_norm,
    zeros,
)
from skufldl._core.penalty import Penalty
from skufldl._core.shrinkage import RADIUS, SMALLEST_UNIT, Copies

# A map finds its order with few steps, and its optimum with more.
_STEPS_EARLY, _STEPS_LATE, _STEPS_SINGLE = 2, 6, 20
# Missing entries take this many times as long to settle.
_STEPS_FOR_HOLES = 4
# In few steps, a unit this much above the correlations gets nearest the optimum.
_UNIT_FACTOR = 1.5
# Single precision cannot invert a ridge below this share of the Gram matrix's norm.
_LEAST_RIDGE = 1e-4
# No row has a code at this weight, and larger ones would overflow.
_MAX_ALPHA = 1e20


class RoughSplittingSolver:
    """Approximate codes for one dictionary, on its device. `effort` is from 0 to 1."""

    def __init__(self, dictionary: Array, penalty: Penalty, effort: float) -> None:
        xp, (k, d) = namespace(dictionary), dictionary.shape
        norm = math.sqrt(float(squared_norm(dictionary)) / k) or 1.0
        self._penalty = replace(penalty, groups=penalty.groups.beside(dictionary))
        self._share = self._penalty.groups.shares()
        weighted = xp.sqrt(self._share) * (dictionary / norm)
        gram = weighted.T @ weighted if d <= k else weighted @ weighted.T
        size = math.sqrt(float(squared_norm(gram)))
        alpha = min(penalty.alpha / norm, _MAX_ALPHA)
        # Rows correlate with the atoms about as the atoms do with one another.
        unit = _UNIT_FACTOR * math.sqrt(d) * size * penalty.groups.size / k
        pin = norm * math.sqrt(penalty.epsilon)
        unit = max(math.hypot(unit, pin), SMALLEST_UNIT * alpha)
        ridge = max(alpha / (RADIUS * unit), _LEAST_RIDGE * size)
        solved = inverse(gram + ridge * identity(gram, min(k, d)))
        regression = weighted @ solved if d <= k else solved @ weighted
        self._regression = regression * (xp.sqrt(self._share) / unit)
        self._atoms = dictionary * (unit / norm)
        self._pin, self._code_unit = pin / unit, unit / norm
        self._n_steps = _STEPS_EARLY + int(effort * (_STEPS_LATE - _STEPS_EARLY))

    def solve(self, X: Array, missing: Array = None) -> Array:
        """Return the codes. `missing` marks entries that are zero and do not count."""
        xp, is_grouped = namespace(X), self._penalty.groups.size > 1
        n_steps = self._n_steps if is_grouped else _STEPS_SINGLE
        holes = None if missing is None else cast(missing, X.dtype)
        copies = Copies.at_zero(self._penalty, zeros(X, X.shape[0]) + self._pin)
        codes = self._regression @ X.T
        for _ in range(n_steps * (1 if holes is None else _STEPS_FOR_HOLES)):
            filled = X if holes is None else X + holes * (codes.T @ self._atoms)
            codes, _ = copies.step(codes, with_moves=False)
            codes *= self._share
            excess = codes.T @ self._atoms
            excess -= filled
            codes -= self._regression @ excess.T
        if not is_grouped:
            return (copies.sparsify(codes) * self._code_unit).T
        # Zeroing groups this early leaves an error that drives the atoms together.
        is_coded = xp.max(copies.factors, axis=0) > 0
        return (codes * (cast(is_coded, X.dtype) * self._code_unit)).T
