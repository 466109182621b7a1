"""The penalty's half of a Douglas-Rachford step: shrink every group's copy.

With a column for each sample, a step takes the codes `s` and does, for each group::

    v <- v + relaxation * (s_g - z)       its copy, where z is the last shrunk copy
    z <- v * max(0, 1 - RADIUS / |v|)

and returns, for each atom, the sum of ``2 z - v`` over its groups. Smoothing pads
each group with one more entry, whose code is held at ``sqrt(epsilon)``.
"""

from dataclasses import dataclass

import numpy as np

from skufldl._core.arrays import Array, at_least, namespace, on_host, take_rows
from skufldl._core.coding.groups import Groups
from skufldl._core.kernels.jit import kernel
from skufldl._core.one_call import plus_scaled, plus_times, reflect, shrink

# For rows scaled to correlations of unit size. Fastest on patches and on digits.
RADIUS = 0.4
# A row's unit is at least this share of alpha, so that a blank row has one too.
SMALLEST_UNIT = 0.1


@kernel
def _fused_step(
    copies: np.ndarray,
    pads: np.ndarray,
    factors: np.ndarray,
    codes: np.ndarray,
    pad_codes: np.ndarray,
    members: np.ndarray,
    weights: np.ndarray,
    constants: np.ndarray,
    reflected: np.ndarray,
    moves: np.ndarray,
) -> None:
    """Do what `Copies._array_step` does, in one pass over memory."""
    n_groups, size, n = copies.shape
    relaxation, radius, floor = constants  # In the arrays' own precision.
    squares = np.empty_like(pad_codes)
    for g in range(n_groups):
        for i in range(n):
            pads[g, i] += relaxation * (pad_codes[i] - factors[g, i] * pads[g, i])
            squares[i] = pads[g, i] * pads[g, i]
        for slot in range(size):
            atom, weight = members[g, slot], weights[g, slot]
            for i in range(n if len(moves) else 0):
                copy = copies[g, slot, i]
                shrunk = factors[g, i] * max(copy, floor)
                reflection = shrunk + shrunk - copy
                moves[g, i] += max(weight * codes[atom, i] - reflection, floor) ** 2
            for i in range(n):
                copy = copies[g, slot, i]
                shrunk = factors[g, i] * max(copy, floor)
                copy += relaxation * (weight * codes[atom, i] - shrunk)
                copies[g, slot, i] = copy
                squares[i] += max(copy, floor) ** 2
        for i in range(n):
            norm = max(np.sqrt(squares[i]), radius)
            factors[g, i] = (norm - radius) / norm
        for slot in range(size):
            atom, weight = members[g, slot], weights[g, slot]
            for i in range(n):
                copy = copies[g, slot, i]
                shrunk = factors[g, i] * max(copy, floor)
                reflected[atom, i] += weight * (shrunk + shrunk - copy)


@dataclass
class Copies:
    """Every group's copy `v` of its atoms' codes, for a block of samples."""

    groups: Groups
    positive: bool
    is_smooth: bool
    pad_codes: Array  # (n,)
    values: Array  # (groups, size, n)
    pads: Array  # (groups, n)
    factors: Array  # (groups, n), the shrinkage of the last step

    def keep(self, samples: Array) -> None:
        """Go on with only these samples."""
        xp = namespace(samples)
        self.pad_codes = take_rows(self.pad_codes, samples)
        self.values = xp.take(self.values, samples, axis=2)
        self.pads = xp.take(self.pads, samples, axis=1)
        self.factors = xp.take(self.factors, samples, axis=1)

    def split(self) -> tuple[Array, Array]:
        """Return the copies' primal part `z` and their dual part ``v - z``."""
        shrunk = self.factors[:, None, :] * self._allowed(self.values)
        return shrunk, self.values - shrunk

    def magnify(self, ratio: Array) -> Array:
        """Scale each sample's primal part, and return the new reflections."""
        shrunk, _ = self.split()
        self.values += (ratio - 1) * shrunk
        growth = 1 + (ratio - 1) * self.factors
        self.pads *= growth
        self.pad_codes = self.pad_codes * ratio
        self.factors = ratio * self.factors / growth
        return self.groups.scatter(2 * ratio * shrunk - self.values)

    def step(
        self, codes: Array, relaxation: float, with_moves: bool
    ) -> tuple[Array, Array]:
        """Return the summed reflections, and each group's ``|s_g - (2 z - v)|**2``.

        The second, taken before the step, measures the dual variable. It is left out
        unless `with_moves`.
        """
        if not on_host(codes):
            return self._array_step(codes, relaxation, with_moves)
        groups, dtype = self.groups, codes.dtype
        floor = 0 if self.positive else np.finfo(dtype).min
        reflected = np.zeros(codes.shape, dtype)
        moves = np.zeros((len(self.pads) * with_moves, codes.shape[1]), dtype)
        _fused_step(
            self.values, self.pads, self.factors, codes, self.pad_codes,
            *groups.members,
            np.array([relaxation, RADIUS, floor], dtype), reflected, moves,
        )  # fmt: skip
        return reflected, moves

    def _allowed(self, values: Array) -> Array:
        return at_least(values, 0.0) if self.positive else values

    def _array_step(
        self, codes: Array, relaxation: float, with_moves: bool
    ) -> tuple[Array, Array]:
        xp, groups = namespace(codes), self.groups
        factors, allowed = self.factors[:, None, :], self._allowed(self.values)
        moves = None
        if with_moves:
            ahead = plus_times(self.values, -2.0, factors, allowed)
            ahead = self._allowed(groups.plus_copies(ahead, 1.0, codes))
            moves = xp.linalg.vector_norm(ahead, axis=1) ** 2
        values = plus_times(self.values, -relaxation, factors, allowed)
        self.values = groups.plus_copies(values, relaxation, codes)
        allowed = self._allowed(self.values)
        norms = xp.linalg.vector_norm(allowed, axis=1)
        if self.is_smooth:
            self.pads += relaxation * (self.pad_codes - self.factors * self.pads)
            norms = xp.hypot(norms, self.pads)
        norms = at_least(norms, RADIUS)
        self.factors = (norms - RADIUS) / norms
        opposite = plus_times(self.values, -2.0, self.factors[:, None, :], allowed)
        return -groups.scatter(opposite), moves

    def sparsify(self, codes: Array) -> Array:
        """Zero every atom of a group that the last step shrank to nothing."""
        if not self.is_smooth:
            xp = namespace(codes)
            closed = self.groups.sum_by_atom(xp.astype(self.factors == 0, codes.dtype))
            codes = xp.where(closed > 0, 0.0, codes)
        return self._allowed(codes)


@dataclass
class LassoCopies:
    """Does what `Copies` does for unsmoothed single atoms, in a third of the calls."""

    positive: bool
    pad_codes: Array  # (n,), all zero
    values: Array  # (k, n)
    shrunk: Array  # (k, n)

    def keep(self, samples: Array) -> None:
        xp = namespace(samples)
        self.pad_codes = take_rows(self.pad_codes, samples)
        self.values = xp.take(self.values, samples, axis=1)
        self.shrunk = xp.take(self.shrunk, samples, axis=1)

    def split(self) -> tuple[Array, Array]:
        return self.shrunk[:, None, :], (self.values - self.shrunk)[:, None, :]

    def magnify(self, ratio: Array) -> Array:
        self.values = plus_times(self.values, 1.0, ratio - 1, self.shrunk)
        self.shrunk = ratio * self.shrunk
        return reflect(self.values, self.shrunk)

    def step(
        self, codes: Array, relaxation: float, with_moves: bool
    ) -> tuple[Array, Array]:
        moves = None
        if with_moves:
            moves = self._allowed(codes - reflect(self.values, self.shrunk)) ** 2
        self.values = plus_scaled(self.values, relaxation, codes - self.shrunk)
        self.shrunk = shrink(self._allowed(self.values), RADIUS)
        return reflect(self.values, self.shrunk), moves

    def sparsify(self, codes: Array) -> Array:
        return self._allowed(namespace(codes).where(self.shrunk == 0, 0.0, codes))

    def _allowed(self, values: Array) -> Array:
        return at_least(values, 0.0) if self.positive else values
