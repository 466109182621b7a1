"""Remove photon noise, by a transform that makes it Gaussian noise of one strength."""

import math

import numpy as np

from skufldl._core.restoration.patches import n_dimensions
from skufldl._core.restoration.scales import coarse_share, halved, take_slow_variations
from skufldl._core.restoration.work import Work
from skufldl.image._gaussian import denoised, noise_in
from skufldl.image._scaled_image import ScaledImage

# Stabilised counts of zero. Anything below comes from read noise.
_DARK = 2 * math.sqrt(3 / 8)
# Below this mean count the transform fails, and sums of neighbours help.
_FEW_PHOTONS = 1.0
# The step between values is one photon, unless the noise says that this many are.
_MIN_STEPS = 1.3
# Values are on steps if rounding moves them by under this share of one.
_ON_STEPS = 0.02
# Photons are given at least this share of the variance, whatever the read noise.
_MIN_PHOTON_SHARE = 0.05
_N_SAMPLED, _N_GAIN_UPDATES = 10_000, 5


def _stabilised(counts: np.ndarray, read_noise: np.ndarray) -> np.ndarray:
    """Apply Anscombe's transform, which leaves noise of variance 1."""
    return 2 * np.sqrt(np.maximum(counts + (3 / 8 + read_noise**2), 0))


def _expected_counts(estimate: np.ndarray, read_noise: np.ndarray) -> np.ndarray:
    """Return the rates whose stabilised counts have this mean.

    The plain inverse is biased at low counts. This is the closed form of Mäkitalo and
    Foi (2011).
    """
    inverse = 1 / (estimate := np.maximum(estimate, _DARK))
    root = math.sqrt(3 / 2)
    bias = inverse * (root / 4 + inverse * (-11 / 8 + inverse * (5 / 8 * root)))
    return estimate**2 / 4 + bias - (1 / 8 + read_noise**2)


def _noise_variance(values: np.ndarray, rng: np.random.Generator) -> float:
    noise = noise_in(scaled := ScaledImage(values), None, rng)
    variances = (noise.sigmas * scaled.scales[scaled.channels]) ** 2
    return float(variances.sum() / max(1, len(variances)))


def _step_between(values: np.ndarray, rng: np.random.Generator) -> float:
    """Return the step that the values are multiples of, or 0."""
    levels = np.unique(np.r_[0, rng.choice(values.ravel(), _N_SAMPLED), values.max()])
    multiples = levels / (step := float(np.diff(levels).min(initial=np.inf)))
    return step if np.abs(multiples - multiples.round()).max() < _ON_STEPS else 0.0


def _photon_gain(
    values: np.ndarray, read_noise: np.ndarray, rng: np.random.Generator
) -> float:
    """Return the value of one photon, or 0 if there is no noise to tell it by."""
    step, variance = _step_between(values, rng), _noise_variance(values, rng)
    mean, read_variance = float(np.abs(values).mean()), float(np.mean(read_noise**2))
    for _ in range(_N_GAIN_UPDATES):
        of_photons = max(variance - read_variance, _MIN_PHOTON_SHARE * variance)
        if not (gain := max(step, of_photons / mean)):
            break
        excess = _noise_variance(_stabilised(values / gain, read_noise / gain), rng)
        variance = excess * (gain * mean + read_variance)
    return step if gain < _MIN_STEPS * step else gain


def _rates(
    counts: np.ndarray,
    read_noise: np.ndarray,
    atoms: np.ndarray | None,
    rng: np.random.Generator,
    work: Work,
) -> np.ndarray:
    share = coarse_share(counts.shape) if counts.mean() < _FEW_PHOTONS else 0
    stable = _stabilised(counts, read_noise)
    restored = denoised(
        stable, np.ones(counts.shape[3]), atoms, rng, work.part(1 - share)
    )
    rates = _expected_counts(restored, read_noise)
    if share:
        n = 2 ** n_dimensions(counts.shape)
        sums = _rates(
            n * halved(counts), math.sqrt(n) * read_noise, atoms, rng, work.part(share)
        )
        take_slow_variations(rates, sums / n)
    # An alpha channel or a hot pixel was left alone, and stays so.
    return np.where(restored == stable, counts, np.maximum(rates, 0))


def denoised_counts(
    values: np.ndarray,
    sigmas: np.ndarray | None,
    atoms: np.ndarray | None,
    rng: np.random.Generator,
    work: Work,
) -> np.ndarray:
    """Remove the noise of photons, and read noise of the given deviations."""
    if sigmas is None and values.min() < 0:
        raise ValueError(
            f"image goes down to {values.min():.6g}, but photon counts are not "
            "negative. If the camera adds noise of its own, give that as sigma."
        )
    read_noise = np.asarray(0 if sigmas is None else sigmas, values.dtype)
    if not (values.any() and (gain := _photon_gain(values, read_noise, rng))):
        return values
    rates = _rates(counts := values / gain, read_noise / gain, atoms, rng, work)
    return np.where(rates == counts, values, gain * rates)
