"""Training works on standardised float32 rows. Convert to and from their units."""

import math
from typing import Any, NamedTuple

import numpy as np

from skufldl._core.arrays import Array, as_float64, cast, like, namespace, on_host
from skufldl._core.data.moments import Moments
from skufldl._core.data.rows import Rows

# Penalties scale with up to the fourth power of the spread, which must stay finite.
_MAX_SPREAD = 1e70
# At these scales, and with a mean within this many deviations, float32 is enough.
_PLAIN_SCALES, _PLAIN_OFFSET = (1e-15, 1e15), 10


def spread_of(variance: float) -> float:
    """Return the data's typical deviation, or 1 if it has none."""
    spread = math.sqrt(variance) if variance else 1.0
    if not 1 / _MAX_SPREAD < spread < _MAX_SPREAD:
        raise ValueError(
            f"The spread of X is {spread:.3g}, outside {1 / _MAX_SPREAD:.0e} to "
            f"{_MAX_SPREAD:.0e}; rescale it first."
        )
    return spread


class Units(NamedTuple):
    """A row ``x`` is ``(x - mean) / scale`` in standard units."""

    mean: Array = 0.0
    scale: Any = 1.0  # One number, or one for each column.

    @classmethod
    def of(cls, moments: Moments) -> "Units":
        """Return the units that give these rows zero mean and a mean variance of 1."""
        return cls(moments.mean, spread_of(moments.variance))

    def standardize(self, rows: Rows) -> Rows:
        """Return the rows in standard units, as float32."""
        return rows.prepared(self._standardize_block)

    def _standardize_block(self, block: Array) -> Array:
        (mean, scale), (low, high) = self, _PLAIN_SCALES
        if on_host(block) and np.all(
            (low < scale) & (scale < high) & (abs(mean) < _PLAIN_OFFSET * scale)
        ):
            centred = block - like(block, mean)
        else:
            centred = as_float64(block) - as_float64(mean)
        centred *= 1 / scale
        return cast(centred, namespace(block).float32)

    def to_standard(self, points: Array) -> Array:
        """Convert a point, such as a decoder's bias."""
        return (points - self.mean) / self.scale

    def to_original(self, points: Array) -> Array:
        """Undo `to_standard`."""
        return points * self.scale + self.mean

    def layer_to_standard(self, weights: Array, bias: Array) -> tuple[Array, Array]:
        """Return the layer that does to standard rows what this one does to rows."""
        return weights * self.scale, bias + weights @ self.mean

    def layer_to_original(
        self, weights: Array, bias: Array, dtype: Any
    ) -> tuple[Array, Array]:
        """Undo `layer_to_standard`."""
        # Rounded first, so that the bias cancels the mean that it will really meet.
        weights = cast(as_float64(weights) / self.scale, dtype)
        return weights, cast(as_float64(bias) - as_float64(weights) @ self.mean, dtype)
