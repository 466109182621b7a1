"""Find the patches nearest in value to a given one, among those around it."""

import numpy as np

from skufldl._core.kernels.jit import kernel
from skufldl._core.kernels.simd import SINGLES, filled, load, padded, store
from skufldl._core.kernels.step import step
from skufldl._core.restoration.patches import Shape, flat, flat_places, window_starts

# Bisection ends sooner, unless distances tie.
_MAX_HALVINGS = 32


@step
def _measure_row(
    guide: np.ndarray,
    offsets: np.ndarray,
    reference: int,
    first: int,
    width: int,
    distances: np.ndarray,
    at: int,
) -> None:
    """Write the squared distances of `width` neighbouring patches to the reference."""
    for i in range(0, width, 2 * SINGLES):
        # Two sums at once keep the adder busy.
        left = right = filled(np.float32(0))
        for offset in offsets:
            value, place = guide[np.uint64(reference + offset)], first + offset + i
            gap, next_gap = (
                load(guide, place) - value,
                load(guide, place + SINGLES) - value,
            )
            left, right = left + gap * gap, right + next_gap * next_gap
        store(distances, at + i, left)
        store(distances, at + i + SINGLES, right)


@step
def _bound_of_nearest(distances: np.ndarray, n: int, n_nearest: int) -> np.float32:
    """Return a value that `n_nearest` of the first `n` are within, or more that tie."""
    low = high = np.float32(0)
    for i in range(n):
        high += distances[i]
    for _ in range(_MAX_HALVINGS):
        middle, n_within = (low + high) * np.float32(0.5), np.int32(0)
        for i in range(n):
            n_within = np.int32(n_within + (distances[i] <= middle))
        if n_within == n_nearest:
            return middle
        low, high = (middle, high) if n_within < n_nearest else (low, middle)
    return high


@kernel
def _match(
    guide: np.ndarray,
    offsets: np.ndarray,
    references: np.ndarray,
    firsts: np.ndarray,
    rows: np.ndarray,
    width: int,
    group_size: int,
) -> np.ndarray:
    n = len(rows) * width
    places = (rows.reshape(-1, 1) + np.arange(width)).ravel()
    distances = np.empty(padded(n) + 2 * SINGLES, np.float32)
    nearest = np.zeros(n + 1, np.int64)
    groups = np.empty((len(references), group_size), np.int64)
    for group, reference in enumerate(references):
        first = firsts[group]
        for i, row in enumerate(rows):
            _measure_row(
                guide, offsets, reference, first + row, width, distances, i * width
            )
        bound = _bound_of_nearest(distances, n, group_size)
        # The reference leads, even among equals, so that every value is covered.
        nearest[0], n_found = reference, 1
        for i in range(n):
            nearest[np.uint64(n_found)] = place = first + places[i]
            n_found += (distances[i] <= bound) & (place != reference)
        for i in range(group_size):
            groups[group, i] = nearest[i]
    return groups


def nearest_patches(
    guide: np.ndarray,
    patch_shape: Shape,
    corners: tuple[np.ndarray, ...],
    window: Shape,
    group_size: int,
) -> np.ndarray:
    """Return a group for the patch at each corner, as flat indices of pixels.

    The search `window` must fit the guide, and hold at least `group_size` corners.
    """
    shape, planes = guide.shape[:3], np.moveaxis(guide, 3, 0)
    n_corners = np.subtract(shape, patch_shape) + 1
    firsts = tuple(map(window_starts, corners, n_corners, window))
    return _match(
        flat(flat(planes)),  # A row is measured two vectors at a time.
        flat_places(planes.shape, map(np.arange, (len(planes), *patch_shape))),
        np.ravel_multi_index(corners, shape),
        np.ravel_multi_index(firsts, shape),
        flat_places(shape, map(np.arange, (*window[:2], 1))),
        window[2],
        group_size,
    )
