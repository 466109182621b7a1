"""What makes a code sparse, and the coding objective as a function of the codes."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from skufldl._core.arrays import (
    Array,
    as_float64,
    namespace,
    squared_norm,
    zero_missing,
)
from skufldl._core.groups import Groups


@dataclass(frozen=True)
class Penalty:
    """``alpha * sum_g sqrt(sum_{j in g} s_j**2 + epsilon)``, with its constraints.

    With `n_nonzero`, a count takes the place of the sum, and `alpha` is zero.
    """

    groups: Groups
    alpha: float
    epsilon: float = 0.0
    positive: bool = False
    n_nonzero: int | None = None

    @property
    def is_separable(self) -> bool:
        """Whether this is the plain lasso or a count."""
        return self.groups.size == 1 and self.epsilon == 0

    def in_units_of(self, scale: float) -> "Penalty":
        """Return the penalty that gives ``x / scale`` the code ``s / scale``."""
        return replace(self, alpha=self.alpha / scale, epsilon=self.epsilon / scale**2)

    def group_norms(self, codes: Array) -> Array:
        """Return each row's smoothed group norms, shaped as the codes are."""
        xp = namespace(codes)
        if self.is_separable:
            return xp.abs(codes)
        return xp.sqrt(self.groups.pool((codes * codes).T) + self.epsilon).T

    def total(self, codes: Array) -> Array:
        """Return the penalty, summed over the rows."""
        if sparse.issparse(codes):
            return self.alpha * np.abs(codes.data).sum(dtype=np.float64)
        xp = namespace(codes)
        return self.alpha * xp.sum(as_float64(xp.sum(self.group_norms(codes), axis=1)))

    def gradient(self, codes: Array) -> Array:
        """Return the gradient of `total`; zero for a group whose norm is zero."""
        xp, norms = namespace(codes), self.group_norms(codes)
        inverse = 1 / xp.where(norms > 0, norms, 1.0)
        return self.alpha * codes * self.groups.pool(inverse.T).T


def code_cost(
    codes: Array, X: Array, dictionary: Array, penalty: Penalty
) -> tuple[float, Array]:
    """Return the error plus the penalty, summed over the rows, and its gradient."""
    residual = zero_missing(codes @ dictionary - X)
    value = squared_norm(residual) / 2 + penalty.total(codes)
    return float(value), residual @ dictionary.T + penalty.gradient(codes)
