"""Remove noise from an image, or fill its holes, by sparse coding of its patches."""

import itertools
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.special import chdtri
from sklearn.utils import check_array

from skufldl._core.arrays import zero_missing
from skufldl._core.blocks import open_rows
from skufldl._core.coding import skipping_missing
from skufldl._core.dictionary_learning import DictionaryLearner, atoms_from_rows
from skufldl._core.dictionary_updates import descend_running_sums
from skufldl._core.groups import Groups
from skufldl._core.lasso import LassoSolver
from skufldl._core.penalty import Penalty
from skufldl._core.threads import start_workers
from skufldl._core.windows import Windows
from skufldl._models import atoms_of
from skufldl._validation import check_n_jobs, check_number, unmask
from skufldl.image._sets import ImageSet

_GREY_SIDE, _COLOR_SIDE = 8, 6
_N_PATCHES, _N_ATOMS, _PATCHES_PER_ATOM = 100_000, 256, 20
_N_UPDATES, _BATCH_SIZE = 100, 1024
# Windows are restored in squares of this side, which bounds the memory.
_TILE_SIDE = 48
# A patch is done when its error is no more than noise alone gives this often.
_NOISE_QUANTILE = 0.9
# These shares were best on the bundled photographs: of sigma, and of the contrast.
_DENOISING_ALPHA, _LEARNING_ALPHA, _INPAINTING_ALPHA = 2.0, 0.5, 0.1
# A patch has a say in filling holes only if this share of it is known.
_MIN_KNOWN_SHARE = 0.1

# Takes patches less their channels' means; gives them restored, and their weights.
_Restore = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


class _Canvas:
    """One image in units of its own spread, and the patches that cover it."""

    def __init__(
        self, image: Any, coder: Any, allow_nan: bool, n_jobs: int | None
    ) -> None:
        check_n_jobs(n_jobs)
        if (
            np.ndim(image) not in (2, 3)
            or np.shape(image)[2:] > (4,)
            or min(np.shape(image)[:2]) < 2
        ):
            raise ValueError(
                f"image has shape {np.shape(image)}; give one image of at least 2 x 2, "
                "shaped (height, width) or (height, width, channels), with up to 4 "
                "channels."
            )
        finite = "allow-nan" if allow_nan else True
        image = check_array(
            unmask(image), allow_nd=True, ensure_all_finite=finite, input_name="image"
        )
        self.original = image.astype(ImageSet([image], "list").dtype)
        pixels = np.atleast_3d(self.original)
        if np.isnan(pixels).all(axis=(0, 1)).any():
            raise ValueError(
                "A whole channel of the image is NaN; there is nothing to go on."
            )
        self._offset = float(np.nanmin(pixels))
        self.scale = float(np.nanmax(pixels)) - self._offset or 1.0
        self.pixels = ((pixels - self._offset) / self.scale).astype(
            np.float32, copy=False
        )
        self._atoms = None if coder is None else atoms_of(coder).astype(np.float32)
        self._windows, self._n_jobs = Windows(self._patch_shape(), (1, 1)), n_jobs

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

    def _remove_means(self, patches: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return patches less each channel's mean, and those means; NaN if unknown."""
        pixels = patches.reshape(len(patches), -1, self.pixels.shape[2])
        counts = (~np.isnan(pixels)).sum(axis=1, keepdims=True, dtype=np.float32)
        means = zero_missing(pixels).sum(axis=1, keepdims=True) / np.where(
            counts, counts, np.nan
        )
        return (pixels - means).reshape(patches.shape), means

    def sample(self, rng: np.random.Generator) -> np.ndarray:
        """Return some patches, less their means."""
        patches = self._windows.extract(
            [self.pixels[None]], _N_PATCHES, rng, np.float32
        )
        return self._remove_means(patches)[0]

    def atoms(
        self, patches: np.ndarray, alpha: float, rng: np.random.Generator
    ) -> np.ndarray:
        """Return the coder's atoms, or learn some from the patches."""
        if self._atoms is not None:
            return self._atoms
        n_atoms = min(
            _N_ATOMS, max(patches.shape[1], len(patches) // _PATCHES_PER_ATOM)
        )
        penalty = Penalty(Groups.singletons(n_atoms), alpha)
        with open_rows(patches, self._n_jobs) as rows:
            start = atoms_from_rows(rows, n_atoms, rng)
            learner = DictionaryLearner(
                start, penalty, descend_running_sums, 0.0, None, _BATCH_SIZE, rng, {}
            )
            learner.learn(rows, _N_UPDATES, 0.0, lambda _: None)
        return learner.result

    def restore(self, restore: _Restore, only_holes: bool) -> np.ndarray:
        """Return the weighted mean of restored patches; NaN where none has weight."""
        windows, (height, width, channels) = self._windows, self.pixels.shape

        def run(corner: tuple[int, ...]) -> tuple[Any, Any, Any]:
            place = tuple(
                slice(i, i + _TILE_SIDE + side - 1)
                for i, side in zip(corner, windows.shape, strict=True)
            )
            tile = self.pixels[place]
            if only_holes and not np.isnan(tile).any():
                return place, 0, 0
            patches, means = self._remove_means(windows.all_of(tile[None], np.float32))
            restored, weights = restore(patches)
            weights = (weights * ~np.isnan(means).any(axis=(1, 2)))[:, None, None]
            restored = restored.reshape(len(means), -1, channels) + zero_missing(means)
            shape = *windows.grid(*tile.shape[:2]), *windows.shape
            spread = np.broadcast_to(weights.reshape(*shape[:2], 1, 1, 1), (*shape, 1))
            sums = windows.add_up(
                (weights * restored).reshape(*shape, channels), *tile.shape[:2]
            )
            return place, sums, windows.add_up(spread, *tile.shape[:2])

        total, weight = (
            np.zeros_like(self.pixels),
            np.zeros((height, width, 1), np.float32),
        )
        corners = itertools.product(
            *(range(0, n, _TILE_SIDE) for n in windows.grid(height, width))
        )
        with start_workers(self._n_jobs) as workers:
            for place, sums, weights in workers.map(run, corners):
                total[place] += sums
                weight[place] += weights
        total /= np.where(weight, weight, np.nan)
        return total

    def in_original_units(self, pixels: np.ndarray) -> np.ndarray:
        """Undo the scaling of `pixels`."""
        return (
            pixels.reshape(self.original.shape).astype(self.original.dtype) * self.scale
            + self._offset
        )


def _estimate_noise(patches: np.ndarray, n_channels: int) -> float:
    """Return the noise's deviation, from the flat tail of the patches' spectrum.

    That is the longest tail whose mean is no more than its median, after Chen, Zhu and
    Heng (2015). Removing the means has emptied one direction for each channel.
    """
    covariance = (patches.T @ patches).astype(np.float64) / len(patches)
    tail = np.linalg.eigvalsh(covariance)[n_channels:]
    while len(tail) > 2 and tail.mean() > np.median(tail):
        tail = tail[:-1]
    return math.sqrt(max(tail.mean(), 0.0))


def denoise(
    image: Any,
    sigma: float | None = None,
    *,
    coder: Any = None,
    n_jobs: int | None = None,
    random_state: Any = 0,
) -> np.ndarray:
    """Remove white Gaussian noise from an image.

    Each patch takes atoms until what is left of it looks like noise, and the patches
    are averaged (Elad and Aharon 2006).

    Parameters
    ----------
    image : array-like of shape (height, width) or (height, width, channels)
        The noisy image, at any scale.
    sigma : float, default=None
        The noise's standard deviation, in the image's units. None estimates it.
    coder : fitted coder, default=None
        Supplies atoms for square patches. None learns them from the image.
    n_jobs : int, default=None
        Number of threads; None takes as many as BLAS may use.
    random_state : int, Generator or RandomState, default=0
        Seeds the learning.

    Returns
    -------
    denoised : ndarray, shaped and scaled as `image` is
        Not clipped; float32 for float32 and 8- or 16-bit images.

    Examples
    --------
    >>> import numpy as np
    >>> from skufldl.datasets import load_photos
    >>> from skufldl.image import denoise
    >>> photo = load_photos()[2][100:200, 200:300]
    >>> noisy = photo + np.random.default_rng(0).normal(0, 0.1, photo.shape)
    >>> float(np.std(denoise(noisy) - photo)) < 0.05
    True
    """
    check_number("sigma", sigma, None)
    canvas, rng = (
        _Canvas(image, coder, False, n_jobs),
        np.random.default_rng(random_state),
    )
    patches, n_channels = canvas.sample(rng), canvas.pixels.shape[2]
    noise = (
        _estimate_noise(patches, n_channels) if sigma is None else sigma / canvas.scale
    )
    if noise < 1e-6:
        return canvas.original
    atoms = canvas.atoms(patches, _DENOISING_ALPHA * noise, rng)
    d = atoms.shape[1]
    solver = LassoSolver(
        atoms, Penalty(Groups.singletons(len(atoms)), 0.0, n_nonzero=d)
    )
    solve = partial(
        solver.solve, error=noise**2 * chdtri(d - n_channels, 1 - _NOISE_QUANTILE)
    )

    def restore(patches: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        codes = solve(patches)
        # Each atom lets a share of the noise through.
        return codes @ atoms, 1 / (n_channels + np.count_nonzero(codes, axis=1))

    return canvas.in_original_units(canvas.restore(restore, only_holes=False))


def inpaint(
    image: Any, *, coder: Any = None, n_jobs: int | None = None, random_state: Any = 0
) -> np.ndarray:
    """Fill the holes of an image, which NaN marks.

    Each patch is coded from its known pixels, and the patches are averaged. A hole
    wider than a patch is filled from its rim inwards, and comes out smooth.

    Parameters
    ----------
    image : array-like of shape (height, width) or (height, width, channels)
        The image, at any scale.
    coder : fitted coder, default=None
        Supplies atoms for square patches. None learns them from the image.
    n_jobs : int, default=None
        Number of threads; None takes as many as BLAS may use.
    random_state : int, Generator or RandomState, default=0
        Seeds the learning.

    Returns
    -------
    filled : ndarray, shaped and scaled as `image` is
        Known pixels are unchanged, and the others stay within their range.

    Examples
    --------
    >>> import numpy as np
    >>> from skufldl.datasets import load_photos
    >>> from skufldl.image import inpaint
    >>> photo = load_photos()[2][100:150, 200:250]
    >>> hidden = np.random.default_rng(0).random(photo.shape) < 0.5
    >>> holed = np.where(hidden, np.nan, photo)
    >>> float(np.std(inpaint(holed) - photo)) < 0.04
    True
    """
    canvas, rng = (
        _Canvas(image, coder, True, n_jobs),
        np.random.default_rng(random_state),
    )
    holes = np.isnan(canvas.original)
    if not holes.any():
        return canvas.original
    patches = canvas.sample(rng)
    contrast = (
        float(
            np.sqrt(
                np.sum(zero_missing(patches) ** 2) / max(1, np.sum(~np.isnan(patches)))
            )
        )
        or 1.0
    )
    atoms = canvas.atoms(patches, _LEARNING_ALPHA * contrast, rng)
    penalty = Penalty(Groups.singletons(len(atoms)), _INPAINTING_ALPHA * contrast)
    encode = skipping_missing(LassoSolver(atoms, penalty).solve)

    def restore(patches: np.ndarray, min_known: float) -> tuple[np.ndarray, np.ndarray]:
        known = 1 - np.isnan(patches).mean(axis=1)
        useful, restored = (min_known < known) & (known < 1), np.zeros_like(patches)
        if useful.any():
            restored[useful] = encode(patches[useful]) @ atoms
        return restored, useful * known**2

    min_known = _MIN_KNOWN_SHARE
    while (left := np.isnan(canvas.pixels)).any():
        filled = canvas.restore(partial(restore, min_known=min_known), only_holes=True)[
            left
        ]
        canvas.pixels[left] = np.clip(filled, 0, 1)
        if np.isnan(filled).all():
            if not min_known:
                raise ValueError(
                    "No patch has a known pixel in every channel, so the holes cannot "
                    "be filled."
                )
            min_known = 0
    return np.where(holes, canvas.in_original_units(canvas.pixels), canvas.original)
