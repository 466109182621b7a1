"""Approximate an image by sparse codes of its overlapping patches."""

import itertools
import math
from typing import Any

import numpy as np
from scipy import fft

from skufldl._core.coding.learning import Strategy, atoms_from_rows, learn_dictionary
from skufldl._core.coding.penalties import L0, L1
from skufldl._core.conv.windows import Windows
from skufldl._core.data.open import open_rows
from skufldl._core.data.threads import ONE_THREAD, start_workers
from skufldl._core.kernels.sparse_products import times
from skufldl._core.objective import FitOptions
from skufldl._estimator.models import atoms_of
from skufldl._estimator.parameters import check_n_jobs
from skufldl.image._scaled_image import ScaledImage

# The sizes were tuned on the bundled photographs.
_GREY_SIDE, _COLOR_SIDE = 8, 6
# About as many patches as the updates read.
_N_PATCHES, _BATCH_SIZE = 100_000, 1024
# Atoms learned from fewer patches hold so much of their noise that cosines do better.
_MIN_PATCHES = 5000
# Windows are restored in squares of this many a side, which bounds the memory.
_TILE_SIDE = 48


def _cosine_atoms(shape: tuple[int, int, int]) -> np.ndarray:
    """Return the basis of the discrete cosine transform, one flat patch in each row."""
    size = math.prod(shape)
    spikes = np.eye(size, dtype=np.float32).reshape(size, *shape)
    return fft.idctn(spikes, axes=(1, 2, 3), norm="ortho").reshape(size, size)


class PatchRestorer:
    """Rebuilds a `ScaledImage` from its patches, in learned or given atoms."""

    def __init__(self, image: ScaledImage, coder: Any, n_jobs: int | None) -> None:
        check_n_jobs(n_jobs)
        self.pixels, self._given_shape = image.pixels, image.original.shape
        self._atoms = None if coder is None else atoms_of(coder).astype(np.float32)
        self._shape, self._n_jobs = self._patch_shape(), n_jobs

    def _patch_shape(self) -> tuple[int, int]:
        height, width, channels = self.pixels.shape
        if self._atoms is None:
            side = _GREY_SIDE if channels == 1 else _COLOR_SIDE
            return min(side, max(2, height // 2)), min(side, max(2, width // 2))
        side = math.isqrt(self._atoms.shape[1] // channels)
        if side**2 * channels != self._atoms.shape[1] or side > min(height, width):
            raise ValueError(
                f"The coder's atoms have {self._atoms.shape[1]} values, which make no "
                f"square patch of an image of shape {self._given_shape}."
            )
        return side, side

    def _remove_means(self, patches: np.ndarray) -> np.ndarray:
        """Subtract each channel's mean from each patch, and return those means."""
        pixels = patches.reshape(len(patches), -1, self.pixels.shape[2])
        pixels -= (means := pixels.mean(axis=1, keepdims=True))
        return means

    def sample(self, rng: np.random.Generator) -> np.ndarray:
        """Return some patches that are not blank, if any are, less their means."""
        channels = self.pixels.shape[2]
        patches = Windows(self._shape, (1, 1)).extract(
            [self.pixels[None]], _N_PATCHES, rng, np.float32
        )
        is_blank = (patches[:, channels:] == patches[:, :-channels]).all(axis=1)
        if is_blank.any() and not is_blank.all():
            patches = patches[~is_blank]
        self._remove_means(patches)
        return patches

    def learn(
        self,
        patches: np.ndarray,
        alpha: float,
        rng: np.random.Generator,
        n_atoms: int,
        n_updates: int,
    ) -> None:
        """Learn atoms from the patches, unless they are few or a coder gave some."""
        if self._atoms is None and len(patches) < _MIN_PATCHES:
            self._atoms = _cosine_atoms((*self._shape, self.pixels.shape[2]))
        if self._atoms is not None:
            return
        with open_rows(patches, self._n_jobs) as rows:
            start, strategy = atoms_from_rows(rows, n_atoms, rng), Strategy(L1(alpha))
            options = FitOptions(n_updates, 0, rng)
            self._atoms, *_ = learn_dictionary(
                rows, start, strategy, _BATCH_SIZE, options
            )

    def approximate(
        self, error: float, stride: int = 1, origin: tuple[int, int] = (0, 0)
    ) -> np.ndarray:
        """Code each patch to within a squared `error`, and average the patches.

        Patches start at `origin`. A pixel that none of them covers stays as it is.
        """
        atoms: Any = self._atoms
        # The other rule gains under 0.05 dB here, and takes a tenth longer.
        penalty = L0(atoms.shape[1], max_error=error, pursuit="correlation")
        solver = penalty.solver(atoms, ONE_THREAD, tol=0)
        windows = Windows(self._shape, (stride, stride))
        height, width, channels = self.pixels.shape

        def run(place: tuple[slice, ...]) -> tuple[Any, np.ndarray, np.ndarray]:
            tile = self.pixels[place]
            size, grid = tile.shape[:2], windows.grid(*tile.shape[:2])
            patches = windows.all_of(tile[None], np.float32).copy()
            means = self._remove_means(patches)
            codes = solver(patches)
            rebuilt = times(codes, atoms).reshape(len(patches), -1, channels) + means
            # Each atom lets a share of the noise through.
            noise = channels + np.diff(codes.indptr)
            weights = np.float32(1 / noise).reshape(*grid, 1, 1, 1)
            rebuilt = weights * rebuilt.reshape(*grid, *self._shape, channels)
            weights = np.broadcast_to(weights, (*grid, *self._shape, 1))
            return place, windows.add_up(rebuilt, *size), windows.add_up(weights, *size)

        step = _TILE_SIDE * stride
        spans = (
            [
                slice(i, i + step - stride + side)
                for i in range(first, length - side + 1, step)
            ]
            for first, length, side in zip(
                origin, (height, width), self._shape, strict=True
            )
        )
        total = np.zeros_like(self.pixels)
        weight = np.zeros((height, width, 1), np.float32)
        with start_workers(self._n_jobs) as workers:
            for place, sums, weights in workers.map(run, itertools.product(*spans)):
                total[place] += sums
                weight[place] += weights
        return np.divide(total, weight, out=self.pixels.copy(), where=weight > 0)
