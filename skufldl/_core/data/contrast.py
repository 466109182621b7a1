"""Remove each row's own mean and contrast."""

from skufldl._core.arrays import Array, namespace, row_dots


def remove_row_means(block: Array) -> Array:
    """Return each row less its own mean."""
    # Measured from one of its own entries, a constant row is exactly zero.
    block = block - block[:, :1]
    block -= namespace(block).mean(block, axis=1, keepdims=True)
    return block


def normalize_contrast(block: Array, epsilon: float) -> Array:
    """Return ``(x - mean) / sqrt(var + epsilon)`` for each row; zero if it is flat."""
    xp, block = namespace(block), remove_row_means(block)
    variances = row_dots(block, block) / block.shape[1] + epsilon
    block /= xp.sqrt(xp.where(variances > 0, variances, 1.0))[:, None]
    return block
