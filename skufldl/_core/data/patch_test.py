"""Tell patches of images, or windows of a signal, from the rows of a table.

Patches are cut at random places, so each pixel has the same distribution. That holds
after any usual whitening, whereas a table's columns each have a shape of their own.
"""

import numpy as np

from skufldl._core.arrays import eigh, to_numpy
from skufldl._core.data.rows import Rows

# Fewer rows or columns than these teach no edge filters, and make the test noisy.
_MIN_ROWS, _MIN_COLUMNS = 1000, 16
# This many rows, and columns of a wide one, are enough to tell.
_SAMPLE_ROWS, _MAX_COLUMNS = 1024, 256
# Columns this far apart are of one channel, in grey and in colour.
_CHANNELS = 3
# The quantiles of like columns differ by less than this many deviations. Patches of the
# bundled photographs, CIFAR-10 and MNIST stay below it, and most public tables above.
_ALIKE = 0.1
# Mean absolute over rms value: halfway from a Gaussian's 0.80 to a Laplacian's 0.71.
_HEAVY_TAILS = 0.75
# In a nearly Gaussian texture, adjacent pixels correlate this much more than others.
_LOCAL_CORRELATION = 0.2


def looks_like_patches(rows: Rows) -> bool:
    """Tell whether columns are alike, and either heavy-tailed or locally correlated."""
    if len(rows) < _MIN_ROWS or rows.data.shape[1] < _MIN_COLUMNS:
        return False
    width, some = (
        min(rows.data.shape[1], _MAX_COLUMNS),
        rows.sample(_SAMPLE_ROWS, np.random.default_rng(0)),
    )
    sample = np.vstack(list(some.map(lambda X: to_numpy(X[:, :width]).astype(float))))
    sample -= sample.mean(axis=0)
    if not (spreads := sample.std(axis=0)).all():
        return False
    sample /= spreads
    deciles = np.sort(sample, axis=0)[len(sample) // 20 :: len(sample) // 10]
    gaps = np.abs(deciles[:, _CHANNELS:] - deciles[:, :-_CHANNELS]).mean(axis=0)
    if np.quantile(gaps, 0.75) > _ALIKE:
        return False
    correlations = sample.T @ sample / len(sample)
    local = np.quantile(np.diagonal(correlations, 1), 0.25) - np.median(correlations)
    if local > _LOCAL_CORRELATION:
        return True
    variances, axes = eigh(correlations)
    is_real = variances > 1e-9 * variances[-1]
    sizes = np.abs(sample @ axes[:, is_real]).mean(axis=0) / np.sqrt(variances[is_real])
    return bool(np.median(sizes) < _HEAVY_TAILS)
