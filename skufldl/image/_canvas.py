"""Approximate an image by sparse codes of its overlapping patches."""

import itertools
import math
from typing import Any

import numpy as np
from scipy import fft
from scipy.ndimage import uniform_filter
from sklearn.utils import check_array

from skufldl._core.blocks import open_rows
from skufldl._core.dictionary_learning import DictionaryLearner, atoms_from_rows
from skufldl._core.dictionary_updates import RUNNING_SUMS
from skufldl._core.groups import Groups
from skufldl._core.lasso import LassoSolver
from skufldl._core.moments import measure_moments
from skufldl._core.penalty import Penalty
from skufldl._core.sparse_products import times
from skufldl._core.streams import Lesson
from skufldl._core.threads import start_workers
from skufldl._core.windows import Windows
from skufldl._estimator.models import atoms_of
from skufldl._estimator.parameters import check_n_jobs
from skufldl._estimator.validation import unwrap
from skufldl.image._sets import ImageSet

_GREY_SIDE, _COLOR_SIDE = 8, 6
_N_PATCHES, _BATCH_SIZE = 100_000, 1024
# Atoms learned from fewer patches hold so much of their noise that cosines do better.
_MIN_PATCHES = 5000
# Windows are restored in squares of this many a side, which bounds the memory.
_TILE_SIDE = 48
# Noise and highlights stay within this many times the range of most pixels.
_WILD_RANGES = 5
_MIN_PIXELS_FOR_RANGE, _RANGE_PIXELS = 100, 10_000


def _cosine_atoms(shape: tuple[int, int, int]) -> np.ndarray:
    """Return the basis of the discrete cosine transform, one flat patch in each row."""
    size = math.prod(shape)
    spikes = np.eye(size, dtype=np.float32).reshape(size, *shape)
    return fft.idctn(spikes, axes=(1, 2, 3), norm="ortho").reshape(size, size)


def _distinct_channels(
    pixels: np.ndarray, merge: bool
) -> tuple[list[int], dict[int, int]]:
    """Return the channels to restore, and each channel's place among them.

    A copy of another, as in grey stored as RGB, shares its place. One that is constant,
    as an opaque alpha is, has none.
    """
    channels = list(np.moveaxis(pixels, 2, 0))
    varying = [i for i, values in enumerate(channels) if np.ptp(values) != 0]
    if not (merge and varying):
        return list(range(len(channels))), {i: i for i in range(len(channels))}
    firsts = {
        i: next(
            j
            for j in varying
            if i == j or np.array_equal(channels[i], channels[j], equal_nan=True)
        )
        for i in varying
    }
    kept = sorted(set(firsts.values()))
    return kept, {i: kept.index(first) for i, first in firsts.items()}


def _wild_values(pixels: np.ndarray) -> np.ndarray:
    """Mark hot and no-data values: far out, and either alone or at the range's end."""
    ends = pixels.min(), pixels.max()
    others = np.random.default_rng(0).choice(
        pixels.ravel(), min(pixels.size, _RANGE_PIXELS), replace=False
    )
    others = others[(ends[0] < others) & (others < ends[1])]
    if len(others) < _MIN_PIXELS_FOR_RANGE:
        return np.zeros(pixels.shape, bool)
    low, high = np.quantile(others, [0.1, 0.9])
    slack = _WILD_RANGES * (high - low) or np.inf
    if low - slack <= ends[0] and ends[1] <= high + slack:
        return np.zeros(pixels.shape, bool)
    is_end = (pixels == ends[0]) | (pixels == ends[1])
    is_far = (pixels < low - slack) | (pixels > high + slack)
    is_far &= ~is_far.all(axis=(0, 1))  # Not a whole channel.
    # Bright objects on a dark ground are far out too, but have company.
    company = uniform_filter(is_far & ~is_end, 3, np.float32, axes=(0, 1))
    return is_far & (is_end | (company < 0.3))


class Canvas:
    """One image scaled to [0, 1], with NaN for wild values, and its patches."""

    def __init__(
        self, image: Any, coder: Any, has_holes: bool, n_jobs: int | None
    ) -> None:
        check_n_jobs(n_jobs)
        shape = np.shape(image)
        if len(shape) not in (2, 3) or shape[2:] > (4,) or min(shape[:2]) < 2:
            raise ValueError(
                f"image has shape {shape}; give one image of at least 2 x 2, shaped "
                "(height, width) or (height, width, channels), with up to 4 channels."
            )
        finite = "allow-nan" if has_holes else True
        image = check_array(
            unwrap(image), allow_nd=True, ensure_all_finite=finite, input_name="image"
        )
        self.original = image.astype(ImageSet([image], "list").dtype, order="C")
        pixels = np.atleast_3d(self.original)
        if np.isnan(pixels).all(axis=(0, 1)).any():
            raise ValueError(
                "A whole channel of the image is NaN; there is nothing to go on."
            )
        # A coder's atoms are made for all the channels.
        kept, self._sources = _distinct_channels(pixels, merge=coder is None)
        pixels = np.take(pixels, kept, axis=2)
        # Where NaN marks the holes, every other value is meant.
        self._is_wild = (
            np.zeros(pixels.shape, bool) if has_holes else _wild_values(pixels)
        )
        pixels[self._is_wild] = np.nan
        self._offset = float(np.nanmin(pixels))
        self.scale = float(np.nanmax(pixels)) - self._offset or 1.0
        self.pixels = np.ascontiguousarray(
            (pixels - self._offset) / self.scale, np.float32
        )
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
                f"square patch of an image of shape {self.original.shape}."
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
        penalty = Penalty(Groups.singletons(n_atoms), alpha)
        with open_rows(patches, self._n_jobs) as rows:
            start = atoms_from_rows(rows, n_atoms, rng)
            learner = DictionaryLearner(start, {}, penalty, RUNNING_SUMS)
            lesson = Lesson(
                rows, measure_moments(rows), len(rows), False, n_updates, 0, rng
            )
            learner.learn(lesson, _BATCH_SIZE, lambda _: None)
        self._atoms = learner.result

    def approximate(
        self, error: float, stride: int = 1, origin: tuple[int, int] = (0, 0)
    ) -> np.ndarray:
        """Code each patch to within a squared `error`, and average the patches.

        Patches start at `origin`. A pixel that none of them covers stays as it is.
        """
        atoms: Any = self._atoms
        solver = LassoSolver(
            atoms, Penalty(Groups.singletons(len(atoms)), 0.0, n_nonzero=atoms.shape[1])
        )
        windows = Windows(self._shape, (stride, stride))
        height, width, channels = self.pixels.shape

        def run(place: tuple[slice, ...]) -> tuple[Any, np.ndarray, np.ndarray]:
            tile = self.pixels[place]
            size, grid = tile.shape[:2], windows.grid(*tile.shape[:2])
            patches = windows.all_of(tile[None], np.float32).copy()
            means = self._remove_means(patches)
            codes = solver.solve(patches, error=error)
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

    def in_original_units(self, pixels: np.ndarray) -> np.ndarray:
        """Undo the scaling of `pixels`, and put back what was left out of them."""
        restored = np.atleast_3d(self.original).copy()
        for channel, source in self._sources.items():
            values = pixels[..., source].astype(restored.dtype) * self.scale
            is_tame = ~self._is_wild[..., source]
            np.copyto(restored[..., channel], values + self._offset, where=is_tame)
        return restored.reshape(self.original.shape)
