"""The settings that say what a row's code is, for `SparseCoder` and `sparse_encode`."""

from typing import Any, NamedTuple

import numpy as np

from skufldl._core.coding.penalties import L0, L1, Penalty
from skufldl._estimator.parameters import (
    check_integer,
    check_nonzero_count,
    check_number,
    check_option,
    check_weights,
)


class CodingProblem(NamedTuple):
    """The fields are the public parameters of these names."""

    alpha: Any
    ridge_alpha: float
    n_nonzero_coefs: int | None
    max_error: float | None
    pursuit: str
    positive_code: bool

    @property
    def is_pursuit(self) -> bool:
        return self.n_nonzero_coefs is not None or self.max_error is not None

    def check(self, *alpha_options: str) -> None:
        """Refuse values that are invalid, or that contradict each other."""
        check_weights("alpha", self.alpha, *alpha_options)
        check_number("ridge_alpha", self.ridge_alpha)
        check_integer("n_nonzero_coefs", self.n_nonzero_coefs, None)
        check_number("max_error", self.max_error, None)
        check_option("pursuit", self.pursuit, "least_error", "correlation")
        check_option("positive_code", self.positive_code, True, False)
        if self.is_pursuit and self.ridge_alpha:
            raise ValueError(
                f"ridge_alpha={self.ridge_alpha} is part of the penalty, which "
                "n_nonzero_coefs and max_error replace; set one or the other."
            )

    def beyond_the_lasso(self) -> dict[str, bool]:
        """Tell which settings are in use that only the active-set solver handles."""
        return {
            "n_nonzero_coefs": self.n_nonzero_coefs is not None,
            "max_error": self.max_error is not None,
            "ridge_alpha": bool(self.ridge_alpha),
            "alpha": np.ndim(self.alpha) > 0 or not self.alpha,
        }

    def penalty(self, n_atoms: int) -> Penalty:
        """Return the penalty on the codes, once `alpha` is numeric."""
        positive = bool(self.positive_code)
        if self.is_pursuit:
            check_nonzero_count(count := int(self.n_nonzero_coefs or n_atoms), n_atoms)
            error = None if self.max_error is None else float(self.max_error)
            return L0(count, positive, error, self.pursuit)
        alpha = np.asarray(self.alpha, float)
        if alpha.ndim and len(alpha) != n_atoms:
            raise ValueError(
                f"alpha has {len(alpha)} values, but there are {n_atoms} atoms; give "
                "one number, or one for each atom."
            )
        weights = tuple(alpha.tolist()) if alpha.ndim else float(alpha)
        return L1(weights, positive, float(self.ridge_alpha))
