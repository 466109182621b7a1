"""What every solver of codes offers, and how rows with NaN reach it."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from skufldl._core.arrays import (
    Array,
    has_missing,
    namespace,
    stack_rows,
    take_rows,
    zero_missing,
)

# Maps a block of rows to their codes, as a `Solver` does.
type Encode = Callable[[Array], Array]
# Told the worst relative duality gap, if a solver leaves one above its tolerance.
type OnMiss = Callable[[float], None]


class Solver(ABC):
    """Finds codes for one dictionary. They are dense, or on the host may be CSR."""

    def __call__(self, X: Array, on_miss: OnMiss = lambda gap: None) -> Array:
        """Return the codes of rows that may hold NaN. Complete ones go the fast way."""
        if not has_missing(X):
            return self._solve(X, None, on_miss)
        xp = namespace(X)
        holed = xp.any(xp.isnan(X), axis=1)
        with_holes, complete = xp.nonzero(holed)[0], xp.nonzero(~holed)[0]
        rows = take_rows(X, with_holes)
        codes = self._solve(zero_missing(rows), xp.isnan(rows), on_miss)
        if not complete.shape[0]:
            return codes
        codes = stack_rows([codes, self._solve(take_rows(X, complete), None, on_miss)])
        return take_rows(codes, xp.argsort(xp.concat([with_holes, complete])))

    @abstractmethod
    def _solve(self, X: Array, missing: Array, on_miss: OnMiss) -> Array:
        """Return the codes. `missing`, unless None, marks zeros that do not count."""
