"""Turn images into pooled, learned features."""

import math
import warnings
from functools import partial
from typing import Any, Self

import numpy as np
from array_api_compat import is_dask_array
from sklearn.base import ClassNamePrefixFeaturesOutMixin
from sklearn.pipeline import make_pipeline
from sklearn.utils.validation import check_is_fitted
from tqdm.auto import tqdm

from skufldl._core.arrays import (
    Array,
    cast,
    full_precision,
    namespace,
    on_host,
    to_dense,
)
from skufldl._core.conv.pooling import Pooling, Tile, TilePooler
from skufldl._core.conv.windows import Windows
from skufldl._core.data.rows import Rows
from skufldl._core.data.threads import start_workers
from skufldl._core.memory import allocate
from skufldl._estimator.base import FloatTransformer
from skufldl._estimator.derived import derived
from skufldl._estimator.lazy import lazy_on_dask
from skufldl._estimator.parameters import (
    check_integer,
    check_n_jobs,
    check_number,
    check_option,
    check_pair,
    clone_nested,
)
from skufldl._estimator.rollback import fitting
from skufldl._estimator.settings import in_force
from skufldl._estimator.validation import check_same_library
from skufldl.coding.sparse import SparseCoder
from skufldl.coding.threshold import ThresholdEncoder
from skufldl.image._folding import fold, fold_inputs
from skufldl.image._pixel_range import PixelRange
from skufldl.image._sets import ImageSet, read_images
from skufldl.preprocessing import ZCA, ContrastNormalizer

# Chosen on validation images. After contrast normalisation they suit any pixel scale.
_ZCA_EPSILON, _ALPHA_PER_NORM, _MAX_ALPHA = 0.3, 0.25, 1.5
# Trades accuracy against time; more atoms still gain a little.
_DEFAULT_ATOMS = 300
# What "auto" is for the default encoder, and for any other.
_AUTO = {"power": (0.5, 1.0), "pool_overlap": (0.5, 0.0)}
# The default encoder gets no more than one atom for this many patches.
_PATCHES_PER_ATOM = 10


class ConvolutionalFeatures(ClassNamePrefixFeaturesOutMixin, FloatTransformer):
    """Learn an encoder from patches; encode every window of an image and pool.

    It gives one row for each image, ready for a scaler and a linear classifier.

    Parameters
    ----------
    encoder : transformer or pipeline, default=None
        Maps flattened patches to codes. It is cloned, except for what is inside a
        ``FrozenEstimator``. None takes `ContrastNormalizer`,
        `ZCA`, and a `ThresholdEncoder` around a `SparseCoder`. The fast path takes an
        optional `ContrastNormalizer`, any of `ZCA`, ``PCA`` and ``StandardScaler``, and
        then a `ThresholdEncoder` or a `SparseAutoencoder`.
    n_components : int, default=None
        Number of atoms of the default encoder, each of which gives two codes. None
        takes 300, or fewer if there are few patches.
    patch_size : int or (int, int), default=5
        Height and width of a window.
    stride : int or (int, int), default=1
        Pixels from one encoded window to the next.
    n_patches : int, default=100_000
        How many patches `fit` samples from all the images together.
    pool_grid : int or (int, int), default=4
        Rows and columns of cells to pool over.
    pool_overlap : float or "auto", default="auto"
        The share of a cell's side that also lies in the next cell, below 1. Overlap
        softens the cells' borders; "auto" takes 0.5 for the default encoder only.
    pooling : {"mean", "max"}, default="mean"
        How a cell's codes are combined.
    power : float or "auto", default="auto"
        Pooled values are raised to this power, keeping their signs. A square root
        helps a linear classifier; "auto" takes it for the default encoder only.
    image_shape : tuple, default=None
        Needed only for rows of flattened images: (height, width) or (height, width,
        channels), of which one may be -1.
    n_jobs : int, default=None
        Number of threads; None takes as many as BLAS may use. Results do not
        depend on it.
    verbose : int, default=0
        If positive, show progress bars.
    random_state : int, Generator or RandomState, default=None
        Seeds the sample, and those parts of the encoder that have no seed.

    Attributes
    ----------
    encoder_ : transformer
        The fitted encoder.
    pool_overlap_ : float
        The overlap used.
    power_ : float
        The power used.
    n_channels_ : int
        The images' number of channels.
    n_features_in_ : int
        Number of columns seen in `fit`, if it was given flat rows.
    feature_names_in_ : ndarray of shape (`n_features_in_`,)
        Their names, if they had any.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from skufldl import ConvolutionalFeatures
    >>> images = load_digits().images
    >>> features = ConvolutionalFeatures(n_components=20, pool_grid=2, random_state=0)
    >>> features.fit_transform(images).shape
    (1797, 160)
    """

    def __init__(
        self,
        encoder: Any = None,
        *,
        n_components: int | None = None,
        patch_size: int | tuple[int, int] = 5,
        stride: int | tuple[int, int] = 1,
        n_patches: int = 100_000,
        pool_grid: int | tuple[int, int] = 4,
        pool_overlap: float | str = "auto",
        pooling: str = "mean",
        power: float | str = "auto",
        image_shape: tuple[int, ...] | None = None,
        n_jobs: int | None = None,
        verbose: int = 0,
        random_state: Any = None,
    ) -> None:
        self.encoder = encoder
        self.n_components = n_components
        self.patch_size = patch_size
        self.stride = stride
        self.n_patches = n_patches
        self.pool_grid = pool_grid
        self.pool_overlap = pool_overlap
        self.pooling = pooling
        self.power = power
        self.image_shape = image_shape
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Sample patches, and fit a clone of the encoder to them.

        Parameters
        ----------
        X : images
            An array (n, h, w) or (n, h, w, c), a list of images of any sizes, or flat
            rows with `image_shape`. One image is ``[image]``. Signals are images with a
            row for each channel; with ``patch_size=(1, n)`` that axis may be left out.
        y : Ignored
            Present for compatibility with pipelines.

        Returns
        -------
        self : object
            The fitted transformer.
        """
        self._check_parameters()
        rng = np.random.default_rng(self.random_state)
        with fitting(self):
            self.power_ = self._settle("power")
            self.pool_overlap_ = self._settle("pool_overlap")
            pooling = self._pooling(self.pool_overlap_)
            images = self._read(X, reset=True)
            self.n_channels_ = images.n_channels
            self._check_images(images, pooling)
            everywhere = Windows(pooling.windows.shape, (1, 1))
            patches = everywhere.extract(
                images.stacks, self.n_patches, rng, images.dtype
            )
            patches = patches.compute() if is_dask_array(patches) else patches
            is_default = self.encoder is None
            encoder = (
                self._default_encoder(*patches.shape) if is_default else self.encoder
            )
            encoder = clone_nested(
                encoder, rng, n_jobs=self.n_jobs, verbose=self.verbose
            )
            self.encoder_ = encoder.fit(patches, None)
            self._example_code = self._encode(patches[:1, :])
            self._pixel_range: Any = tuple(PixelRange.of(images, patches))
        return self

    @lazy_on_dask
    def transform(self, X: Any) -> Array:
        """Encode every window, and pool.

        Parameters
        ----------
        X : images
            As for `fit`, of any sizes but with as many channels.

        Returns
        -------
        features : array of shape (n_images, n_cells * n_codes)
            Cell by cell, row by row; float32 for float32 and 8- or 16-bit images.
        """
        check_is_fitted(self)
        images = self._read(X, reset=False)
        power, overlap = (
            in_force(self, name, partial(self._settle, name))
            for name in ("power", "pool_overlap")
        )
        pooling = self._pooling(overlap)
        self._check_images(images, pooling)
        first = images.stacks[0]
        check_same_library(first, self._example_code, "ConvolutionalFeatures.transform")
        if self._pixel_range is not None:
            PixelRange(*self._pixel_range).check(images)
        shape = len(images), *pooling.grid, self._example_code.shape[1]
        remedy = "pass fewer images at a time, or lower n_components or pool_grid"
        features = allocate(first, shape, images.dtype, remedy)
        with (
            start_workers(self.n_jobs if on_host(first) else 1) as workers,
            full_precision(first),
            tqdm(total=len(images), unit="image", disable=not self.verbose) as bar,
        ):
            pooling.fill(
                features,
                images.stacks,
                self._tile_pooler(pooling, images.dtype),
                workers,
                lambda n: bar.update(n - bar.n),
            )
            features = namespace(first).reshape(features, (len(images), -1))
            if power != 1:
                Rows(features, workers).fill(
                    features, partial(_signed_power, power=power), shared_rows=16
                )
        return features

    @property
    def _n_features_out(self) -> int:
        return int(self._example_code.shape[1]) * math.prod(self._pooling(0.0).grid)

    def _check_parameters(self) -> None:
        check_integer("n_components", self.n_components, None)
        check_integer("n_patches", self.n_patches, None)
        check_option("pooling", self.pooling, "mean", "max")
        check_number("power", self.power, "auto", zero=False)
        check_number("pool_overlap", self.pool_overlap, "auto", below=1)
        check_n_jobs(self.n_jobs)
        check_integer("verbose", self.verbose, True, False, minimum=0)
        if self.encoder is None:
            return
        if not hasattr(self.encoder, "transform"):
            raise ValueError(f"encoder={self.encoder!r} has no transform method.")
        if self.n_components is not None:
            warnings.warn(
                f"n_components={self.n_components} sizes only the default encoder; "
                "leave it as None, and set the size inside your encoder.",
                stacklevel=3,
            )

    def _read(self, X: Any, reset: bool) -> ImageSet:
        """Read images. For patches one row tall, a signal is an image of one row."""
        shape = self.image_shape
        if (
            shape is None
            and check_pair("patch_size", self.patch_size, square=True)[0] == 1
        ):
            shape = 1, -1
            if isinstance(X, list | tuple):
                X = [[row] if np.ndim(row) == 1 else row for row in X]
        return read_images(X, self, shape, reset=reset)

    def _settle(self, name: str) -> float:
        if (setting := getattr(self, name)) != "auto":
            return float(setting)
        recipe, neutral = _AUTO[name]
        return recipe if self.encoder is None else neutral

    def _pooling(self, overlap: float) -> Pooling:
        shape, stride, grid = (
            check_pair(name, getattr(self, name), square=True)
            for name in ("patch_size", "stride", "pool_grid")
        )
        return Pooling(Windows(shape, stride), grid, self.pooling == "max", overlap)

    def _check_images(self, images: ImageSet, pooling: Pooling) -> None:
        images.check(pooling.windows.shape, self.n_channels_)
        for index, stack in enumerate(images.stacks):
            down, across = pooling.windows.grid(*stack.shape[1:3])
            if down < pooling.grid[0] or across < pooling.grid[1]:
                raise ValueError(
                    f"Image {index} is {stack.shape[1]} x {stack.shape[2]} and holds "
                    f"{down} x {across} windows, too few for a pooling grid of "
                    f"{pooling.grid[0]} x {pooling.grid[1]}; lower pool_grid, "
                    "patch_size or stride."
                )

    def _default_encoder(self, n_patches: int, width: int) -> Any:
        n_atoms = max(1, min(_DEFAULT_ATOMS, n_patches // _PATCHES_PER_ATOM))
        alpha = min(_MAX_ALPHA, _ALPHA_PER_NORM * math.sqrt(width))
        learner = SparseCoder(self.n_components or n_atoms, alpha=alpha)
        return make_pipeline(
            ContrastNormalizer(),
            ZCA(epsilon=_ZCA_EPSILON),
            ThresholdEncoder(learner, tuned_for="patches"),
        )

    def _encode(self, patches: Array) -> Array:
        codes = self.encoder_.transform(patches)
        return np.asarray(to_dense(codes)) if on_host(patches) else codes

    def _tile_pooler(self, pooling: Pooling, dtype: Any) -> TilePooler:
        def fast_pooler() -> TilePooler | None:
            bank = fold(self.encoder_, dtype)
            return bank.pooler(pooling) if bank else None

        if on_host(self._example_code):
            inputs = pooling, dtype, *fold_inputs(self.encoder_)
            fast_pooler = partial(derived, self, inputs, fast_pooler)
        if pooler := fast_pooler():
            return pooler

        def pool(tile: Tile) -> Array:
            codes = self._encode(pooling.windows.all_of(tile.pixels, dtype))
            return pooling.reduce(cast(codes, dtype), tile)

        return TilePooler(pool, self._example_code.shape[1])


def _signed_power(values: Array, power: float) -> Array:
    xp = namespace(values)
    return xp.copysign(xp.abs(values) ** power, values)
