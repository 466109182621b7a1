"""The principal axes of a sample, as preconditioners need them."""

from functools import cached_property

import numpy as np

from skufldl._core.arrays import (
    Array,
    at_least,
    cast,
    eigh,
    like,
    namespace,
    squared_norm,
    to_numpy,
)

# Enough rows to estimate curvature from.
SAMPLE_ROWS = 1024
# Beyond this width a full eigendecomposition costs more than it saves.
_MAX_FULL_AXES = 1024
# Wider data keeps the leading axes that its units could span, with some to spare.
_MAX_LEADING_AXES, _AXES_PER_UNIT, _SPARE_AXES = 256, 2, 32


class PrincipalAxes:
    """A centred sample of the input to `n_units`, and its principal axes."""

    def __init__(
        self, sample: Array, rng: np.random.Generator, n_units: int = _MAX_LEADING_AXES
    ) -> None:
        xp, (n, d) = namespace(sample), sample.shape
        self.sample = sample
        if d <= _MAX_FULL_AXES:
            self._axes = eigh(sample.T @ sample)[1]
        else:
            count = min(n, _AXES_PER_UNIT * n_units + _SPARE_AXES, _MAX_LEADING_AXES)
            probes = like(sample, rng.standard_normal((n, count)))
            span = xp.linalg.qr(sample.T @ (sample @ (sample.T @ probes)))[0]
            inside = sample @ span
            self._axes = span @ eigh(inside.T @ inside)[1]
        self.squares = (sample @ self._axes) ** 2
        self._n_others = d - self._axes.shape[1]
        if self._n_others:
            others = xp.sum(sample**2, axis=1) - xp.sum(self.squares, axis=1)
            others = at_least(others, 0.0)[:, None] / self._n_others
            self.squares = xp.concat([self.squares, others], axis=1)

    @cached_property
    def _cumulative_shares(self) -> np.ndarray:
        """The share of the variance along the first axis, the first two, and so on."""
        xp, (n, d) = namespace(self.squares), self.sample.shape
        variances = to_numpy(xp.mean(self.squares, axis=0))
        variances = np.sort(np.pad(variances, (0, d - len(variances)), "edge"))[::-1]
        total = float(squared_norm(self.sample)) / n
        return variances.cumsum(dtype=np.float64) / total if total else np.ones(d)

    def leading_variance(self, n_axes: int) -> float:
        """Return the variance along that many axes, for data whose mean one is 1."""
        return self.sample.shape[1] * float(self._cumulative_shares[:n_axes][-1])

    def count_holding(self, share: float) -> int:
        """Return how many leading axes it takes to hold that share of the variance."""
        return 1 + int(np.searchsorted(self._cumulative_shares, share))

    def enter(self, matrix: Array, scale: Array) -> Array:
        """Scale rows along each axis; a last scale serves all the axes left out."""
        axes = cast(self._axes, matrix.dtype)
        if not self._n_others:
            return (matrix @ axes) * scale
        rest = scale[:, -1:]
        return rest * matrix + ((matrix @ axes) * (scale[:, :-1] - rest)) @ axes.T

    def leave(self, matrix: Array, scale: Array) -> Array:
        """Apply the transpose of `enter`."""
        if self._n_others:
            return self.enter(matrix, scale)
        return (matrix * scale) @ cast(self._axes, matrix.dtype).T

    def flatten_spectrum(self, rows: Array) -> Array:
        """Whiten standardised rows halfway: damp the axes of large variance."""
        variances = namespace(rows).mean(self.squares, axis=0, keepdims=True)
        scale = (variances + 1.0) ** -0.25
        return self.leave(self.enter(rows, scale), scale)
