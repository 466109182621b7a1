"""What the sparse autoencoder's "auto" settings come to, for the rows at hand."""

import math
from typing import NamedTuple

from skufldl._core.arrays import Array, namespace
from skufldl._core.data.units import Units
from skufldl._core.pca import PrincipalAxes


class Defaults(NamedTuple):
    """The strengths are for data of unit variance."""

    sparsity_target: float
    sparsity_weight: float
    encoder_decay: float
    decoder_decay: float
    tol: float


# Tuned for edge filters on whitened photographs.
PATCHES = Defaults(0.03, 1.0, 0.15, 0.25, 2e-3)
# Tuned for a linear classifier on public tables. With few dimensions, units must use
# the sigmoid's whole range: that takes little decay, and an early stop in its place.
_NARROW_TABLES = Defaults(0.1, 0.1, 5e-4, 0.25, 0.25)
# Tuned on MNIST and Fashion-MNIST, where weak decay leaves the filters noisy.
_WIDE_TABLES = Defaults(0.1, 1.0, 0.15, 0.25, 0.02)
# A table's dimensions are the principal axes that hold this share of its variance.
_VARIANCE_SHARE, _NARROW, _WIDE = 0.9, 12, 80

# The decays stay this far below the product at which all weights go to zero.
_MAX_SHARE_OF_COLLAPSE = 0.15
# Chosen by the held-out error on TF-IDF rows.
_SLOPE_SHARE = 0.1


def table_defaults(axes: PrincipalAxes) -> Defaults:
    """Interpolate geometrically between those of narrow and of wide tables."""
    n_dimensions = min(max(axes.count_holding(_VARIANCE_SHARE), _NARROW), _WIDE)
    share = math.log(n_dimensions / _NARROW, _WIDE / _NARROW)
    pairs = zip(_NARROW_TABLES, _WIDE_TABLES, strict=True)
    return Defaults(*(narrow * (wide / narrow) ** share for narrow, wide in pairs))


def _typical_slope(mean: Array, scale: float) -> float:
    """Return a sigmoid output's slope where it does its work."""
    level = float(namespace(mean).mean(mean))
    # In sparse rows that is up at the rare entries, not down at the mean.
    height = min(1.0, scale**2 / level) if level > 0 else 0.0
    return max(level * (1 - level), _SLOPE_SHARE * height)


def auto_penalties(
    defaults: Defaults, units: Units, axes: PrincipalAxes, k: int, is_sigmoid: bool
) -> tuple[float, float, float]:
    """Return the weights of the KL term and of the two decays, in the data's units."""
    (mean, scale), target = units, defaults.sparsity_target
    variance_per_unit = scale**2 * axes.leading_variance(k) / k
    decoder_decay = defaults.decoder_decay * target
    # Zero weights are a minimum once the product of the two decays exceeds this.
    collapse = (target * (1 - target) * axes.leading_variance(1) * scale**2) ** 2
    # W1 scales as 1 / scale, and W2 as scale over the output's slope.
    encoder_decay = min(
        defaults.encoder_decay * variance_per_unit * scale**2,
        _MAX_SHARE_OF_COLLAPSE * collapse / decoder_decay,
    )
    slope = _typical_slope(mean, scale) if is_sigmoid else 1.0
    sparsity_weight = defaults.sparsity_weight * variance_per_unit / target
    return sparsity_weight, encoder_decay, decoder_decay * slope**2
