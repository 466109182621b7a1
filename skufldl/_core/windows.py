"""Cut stacks of images into windows, and put windows back together.

A stack is (n, h, w) or (n, h, w, c). A window flattens as (row, column, channel).
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from skufldl._core.memory import check_fits_in_memory

# Windows are copied this many values at a time, so that no second output is held.
_CHUNK_ENTRIES = 2**20


@dataclass(frozen=True)
class Windows:
    """Windows of one shape, at every `stride`-th position."""

    shape: tuple[int, int]
    stride: tuple[int, int]

    def grid(self, height: int, width: int) -> tuple[int, int]:
        """Return how many windows fit down and across an image."""
        return (
            (height - self.shape[0]) // self.stride[0] + 1,
            (width - self.shape[1]) // self.stride[1] + 1,
        )

    def view(self, stack: np.ndarray) -> np.ndarray:
        """Return a view shaped (n, down, across, patch height, patch width, c)."""
        stack = stack if stack.ndim == 4 else stack[..., None]
        windows = sliding_window_view(stack, self.shape, axis=(1, 2))
        return np.moveaxis(windows[:, :: self.stride[0], :: self.stride[1]], 3, 5)

    def extract(
        self,
        stacks: list[np.ndarray],
        n_patches: int | None,
        rng: np.random.Generator,
        dtype: Any,
    ) -> np.ndarray:
        """Return all the windows in order, or a sample without replacement."""
        views = [self.view(stack) for stack in stacks]
        starts = np.cumsum([0] + [math.prod(view.shape[:3]) for view in views])
        total, width = int(starts[-1]), math.prod(views[0].shape[3:])
        n_out = min(total, n_patches or total)
        check_fits_in_memory((n_out, width), dtype, "lower n_patches or raise stride")
        if n_out < total:
            chosen = np.sort(rng.choice(total, n_out, replace=False))
        else:
            chosen = np.arange(total)

        patches = np.empty((n_out, width), dtype)
        bounds, chunk = np.searchsorted(chosen, starts), max(1, _CHUNK_ENTRIES // width)
        for view, start, first, last in zip(
            views, starts, bounds, bounds[1:], strict=False
        ):
            for row in range(first, last, chunk):
                span = slice(row, min(row + chunk, last))
                places = np.unravel_index(chosen[span] - start, view.shape[:3])
                patches[span] = view[places].reshape(-1, width)
        return patches

    def add_up(self, patches: np.ndarray, height: int, width: int) -> np.ndarray:
        """Sum one image's windows, shaped as by `view`, where they overlap."""
        down, across = patches.shape[:2]
        image = np.zeros((height, width, patches.shape[4]))
        for i, j in np.ndindex(self.shape):
            place = image[i :: self.stride[0], j :: self.stride[1]]
            place[:down, :across] += patches[:, :, i, j]
        return image

    def coverage(self, height: int, width: int) -> np.ndarray:
        """Return how many windows hold each pixel, shaped (height, width, 1)."""
        ones = np.broadcast_to(1.0, (*self.grid(height, width), *self.shape, 1))
        return self.add_up(ones, height, width)
