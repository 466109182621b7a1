"""Turn images into rows of patches, and back."""

import math
from typing import Any, Self

import numpy as np
from array_api_compat import is_dask_array
from sklearn.base import ClassNamePrefixFeaturesOutMixin
from sklearn.utils.validation import check_is_fitted

from skufldl._core.conv.windows import Windows
from skufldl._estimator.base import FloatTransformer
from skufldl._estimator.lazy import check_output_stays_lazy, output_format
from skufldl._estimator.parameters import check_integer, check_pair
from skufldl._estimator.rollback import fitting
from skufldl._estimator.validation import check_floats, check_width
from skufldl.image._sets import read_images


class PatchExtractor(ClassNamePrefixFeaturesOutMixin, FloatTransformer):
    """Cut images into patches, one flattened patch in each row.

    It yields a row for each patch, not for each image, so it cannot precede a
    classifier. `ConvolutionalFeatures` can.

    Parameters
    ----------
    patch_size : int or (int, int)
        Height and width of a patch.
    n_patches : int, default=None
        How many patches to sample from all the images together, without
        replacement. None, or more than there are, takes them all, in order.
    stride : int or (int, int), default=1
        Pixels from one patch to the next.
    image_shape : tuple, default=None
        Needed only for rows of flattened images: (height, width) or (height, width,
        channels), of which one may be -1.
    random_state : int, Generator or RandomState, default=None
        Seeds the sample. A fitted extractor always draws the same one.

    Attributes
    ----------
    image_shapes_ : list of tuples
        The shape of each image seen in `fit`.
    n_channels_ : int
        Their number of channels.
    n_features_in_ : int
        Number of columns seen in `fit`, if it was given flat rows.
    feature_names_in_ : ndarray of shape (`n_features_in_`,)
        Their names, if they had any.

    Examples
    --------
    >>> import numpy as np
    >>> from skufldl import PatchExtractor
    >>> image = np.arange(64.0).reshape(8, 8)
    >>> extractor = PatchExtractor(4, stride=2)
    >>> patches = extractor.fit_transform([image])
    >>> patches.shape
    (9, 16)
    >>> np.array_equal(extractor.inverse_transform(patches)[0], image)
    True
    """

    def __init__(
        self,
        patch_size: int | tuple[int, int],
        *,
        n_patches: int | None = None,
        stride: int | tuple[int, int] = 1,
        image_shape: tuple[int, ...] | None = None,
        random_state: Any = None,
    ) -> None:
        self.patch_size = patch_size
        self.n_patches = n_patches
        self.stride = stride
        self.image_shape = image_shape
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Check the images and note their shapes.

        Parameters
        ----------
        X : images
            An array (n, h, w) or (n, h, w, c), a list of images of any sizes, or flat
            rows with `image_shape`. One image is ``[image]``.
        y : Ignored
            Present for compatibility with pipelines.

        Returns
        -------
        self : object
            The fitted extractor.
        """
        windows = self._windows()
        check_integer("n_patches", self.n_patches, None)
        with fitting(self):
            images = read_images(X, self, self.image_shape)
            images.check(windows.shape, images.n_channels)
            self.image_shapes_ = [
                shape
                for stack in images.stacks
                for shape in [stack.shape[1:]] * len(stack)
            ]
            self.n_channels_ = images.n_channels
            self._n_features_out = math.prod(windows.shape) * self.n_channels_
            self._container = images.container
            self._seed = int(np.random.default_rng(self.random_state).integers(2**62))
        return self

    def transform(self, X: Any) -> Any:
        """Extract patches.

        Parameters
        ----------
        X : images
            As for `fit`, with as many channels.

        Returns
        -------
        patches : ndarray of shape (n_patches, patch_height * patch_width * channels)
            Pixel values as given; float32 for float32 and 8- or 16-bit images.
        """
        check_is_fitted(self)
        images = read_images(X, self, self.image_shape, reset=False)
        windows = self._windows()
        images.check(windows.shape, self.n_channels_)
        rng = np.random.default_rng(self._seed)
        patches = windows.extract(images.stacks, self.n_patches, rng, images.dtype)
        if is_dask_array(patches):
            check_output_stays_lazy(self)
        elif output_format(self) == "pandas":
            import pandas

            # Left to scikit-learn, the patches would get the images' index.
            return pandas.DataFrame(patches, copy=False)
        return patches

    def inverse_transform(self, X: Any) -> np.ndarray | list[np.ndarray]:
        """Rebuild images of the shapes seen in `fit`, averaging where patches overlap.

        Parameters
        ----------
        X : array-like of shape (n_patches, patch_height * patch_width * channels)
            Every patch of those images, in the order that `transform` gives.

        Returns
        -------
        images : list or ndarray
            A list, an array or flat rows, as `fit` was given.
        """
        check_is_fitted(self)
        patches, windows = check_floats(X, "X"), self._windows()
        check_width(patches, self._n_features_out, "values in a patch")
        grids = [windows.grid(*shape[:2]) for shape in self.image_shapes_]
        ends = np.cumsum([math.prod(grid) for grid in grids])
        if len(patches) != ends[-1]:
            raise ValueError(
                f"Rebuilding the images seen in fit takes all {ends[-1]} of their "
                f"patches, but X has {len(patches)}; extract with n_patches=None."
            )
        coverage = {
            shape: windows.coverage(*shape[:2]) for shape in set(self.image_shapes_)
        }
        images: list[np.ndarray] = []
        for shape, grid, part in zip(
            self.image_shapes_, grids, np.split(patches, ends[:-1]), strict=True
        ):
            if not coverage[shape].all():
                raise ValueError(
                    f"patch_size={self.patch_size} at stride={self.stride} misses "
                    f"pixels of image {len(images)}, which is {shape[0]} x {shape[1]}; "
                    "use a stride that reaches its edges, such as 1."
                )
            total = windows.add_up(part.reshape(*grid, *windows.shape, -1), *shape[:2])
            images.append(
                (total / coverage[shape]).reshape(shape).astype(patches.dtype)
            )
        if self._container == "list":
            return images
        stack = np.stack(images)
        return stack if self._container == "array" else stack.reshape(len(stack), -1)

    def _windows(self) -> Windows:
        return Windows(
            check_pair("patch_size", self.patch_size, square=True),
            check_pair("stride", self.stride, square=True),
        )
