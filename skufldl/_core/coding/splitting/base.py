"""What the two splitting solvers share."""

from skufldl._core.arrays import Array, cast, namespace, on_host, squared_norm, zeros
from skufldl._core.coding.groups import Groups
from skufldl._core.coding.solvers import Solver
from skufldl._core.coding.splitting.shrinkage import Copies, LassoCopies


def fill_holes(known: Array, missing: Array, fitted: Array) -> Array:
    """Fill missing entries with the last step's fit, which leaves them no error."""
    return known + missing * fitted


class SplittingSolver(Solver):
    """Holds the atoms at a mean squared norm of 1, where float32 suits any data."""

    def __init__(
        self, dictionary: Array, groups: Groups, epsilon: float, positive: bool
    ) -> None:
        xp, self._groups = namespace(dictionary), groups.beside(dictionary)
        self._is_smooth, self._positive = epsilon > 0, positive
        norm = xp.sqrt(squared_norm(dictionary) / dictionary.shape[0])
        self._norm = xp.where(norm > 0, norm, 1.0)  # Left on its device.
        self._atoms = dictionary / cast(self._norm, dictionary.dtype)
        # The regression's ridge is heavier on an atom that has more copies.
        self._share = 1 / xp.sum(self._groups.slots.weights**2, axis=1, keepdims=True)

    def _share_out(self, sums: Array) -> None:
        """Turn each atom's sum over its copies into their mean, in place."""
        if not self._groups.are_singletons:
            sums *= self._share

    def _copies_of_zero(self, pad_codes: Array) -> Copies | LassoCopies:
        (n_groups, size), n = self._groups.members.columns.shape, pad_codes.shape[0]
        if self._groups.are_singletons and not (self._is_smooth or on_host(pad_codes)):
            nothing = zeros(pad_codes, n_groups, n)
            return LassoCopies(self._positive, pad_codes, nothing, nothing)
        state = (
            zeros(pad_codes, n_groups, *shape) for shape in [(size, n), (n,), (n,)]
        )
        return Copies(self._groups, self._positive, self._is_smooth, pad_codes, *state)
