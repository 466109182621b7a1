"""Cut stacks of images into windows, and put windows back together.

A stack is (n, h, w) or (n, h, w, c). A window flattens as (row, column, channel).
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from array_api_compat import device, is_dask_array
from numpy.lib.stride_tricks import sliding_window_view

from skufldl._core.arrays import Array, beside, cast, namespace, on_host, take_rows
from skufldl._core.memory import allocate

# Windows are copied this many values at a time, so that no second output is held.
_CHUNK_ENTRIES = 2**20


def _choose(total: int, count: int, rng: np.random.Generator) -> np.ndarray:
    return np.sort(rng.choice(total, count, replace=False))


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

    def all_of(self, stack: Array, dtype: Any) -> Array:
        """Return every window of a stack, one in each row, on the stack's device."""
        if on_host(stack):
            view = self.view(stack)
            return np.ascontiguousarray(view, dtype).reshape(
                -1, math.prod(view.shape[3:])
            )
        xp = namespace(stack)
        count = stack.shape[0] * math.prod(self.grid(*stack.shape[1:3]))
        return self._take(cast(stack, dtype), xp.arange(count, device=device(stack)))

    def _take(self, stack: Array, numbers: Array) -> Array:
        """Return some of a stack's windows, by their place in its order."""
        xp, (_, height, width, *channels) = namespace(stack), stack.shape
        down, across = self.grid(height, width)
        images = numbers // (down * across)
        rows = numbers // across % down
        columns = numbers % across
        if on_host(stack):
            return self.view(stack)[images, rows, columns].reshape(len(numbers), -1)
        pixels = (
            images * height + rows * self.stride[0]
        ) * width + columns * self.stride[1]
        offsets = np.add.outer(
            np.arange(self.shape[0]) * width, np.arange(self.shape[1])
        )
        places = xp.reshape(pixels[:, None] + beside(stack, offsets.ravel()), (-1,))
        values = take_rows(xp.reshape(stack, (-1, math.prod(channels))), places)
        return xp.reshape(values, (numbers.shape[0], -1))

    def extract(
        self,
        stacks: list[Array],
        n_patches: int | None,
        rng: np.random.Generator,
        dtype: Any,
    ) -> Array:
        """Return all the windows in order, or a sample without replacement."""
        counts = [s.shape[0] * math.prod(self.grid(*s.shape[1:3])) for s in stacks]
        starts, total = np.cumsum([0, *counts]), sum(counts)
        shape = (
            min(total, n_patches or total),
            math.prod((*self.shape, *stacks[0].shape[3:])),
        )
        if is_dask_array(stacks[0]):
            return self._extract_lazily(stacks[0], shape, rng, dtype)
        patches = allocate(stacks[0], shape, dtype, "lower n_patches or raise stride")
        chosen = _choose(total, shape[0], rng) if shape[0] < total else np.arange(total)
        bounds = np.searchsorted(chosen, starts).tolist()
        chunk = max(1, _CHUNK_ENTRIES // shape[1])
        for stack, start, first, last in zip(
            stacks, starts, bounds, bounds[1:], strict=False
        ):
            for row in range(first, last, chunk):
                span = slice(row, min(row + chunk, last))
                numbers = beside(stack, chosen[span] - start)
                patches[span, :] = cast(self._take(stack, numbers), dtype)
        return patches

    def _extract_lazily(
        self, stack: Array, shape: tuple[int, int], rng: np.random.Generator, dtype: Any
    ) -> Array:
        """Return a Dask array of the windows that `extract` would give in memory."""
        each = math.prod(self.grid(*stack.shape[1:3]))
        bounds = starts = each * np.cumsum([0, *stack.chunks[0]])
        if is_sample := shape[0] < starts[-1]:
            chosen = _choose(starts[-1], shape[0], rng)
            bounds = np.searchsorted(chosen, starts)

        def cut(chunk: np.ndarray, block_id: tuple[int, ...]) -> np.ndarray:
            first, last = bounds[block_id[0] : block_id[0] + 2]
            if first == last:
                return np.empty((0, shape[1]), dtype)
            if not is_sample:
                return self.all_of(chunk, dtype)
            return cast(
                self._take(chunk, chosen[first:last] - starts[block_id[0]]), dtype
            )

        return stack.map_blocks(
            cut,
            chunks=(tuple(np.diff(bounds).tolist()), shape[1]),
            drop_axis=range(2, stack.ndim),
            meta=np.empty((0, 0), dtype),
        )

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
