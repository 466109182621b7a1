"""Find the images in NumPy's and MATLAB's files. Nothing is unpickled."""

import math
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np
from numpy.exceptions import ComplexWarning
from numpy.lib import format as npy
from numpy.lib.npyio import NpzFile
from scipy import sparse

from skufldl._core.arrays import to_dense

SUFFIXES = {".npy", ".npz", ".mat"}


def _stack_axis(path: Path) -> int:
    return -1 if path.suffix.lower() == ".mat" else 0


def _is_one_image(shape: tuple[int, ...], stack_axis: int) -> bool:
    return shape[2:] in ([(), (1,), (3,), (4,)] if stack_axis == 0 else [(), (3,)])


def _stored_shapes(path: Path) -> Iterator[tuple[int, ...]]:
    if path.suffix.lower() == ".npy":
        yield npy.open_memmap(path, mode="r").shape
    elif path.suffix.lower() == ".npz":
        with ZipFile(path) as archive:
            for name in filter(lambda name: name.endswith(".npy"), archive.namelist()):
                with archive.open(name) as file:
                    is_old = npy.read_magic(file) == (1, 0)
                    header = (
                        npy.read_array_header_1_0
                        if is_old
                        else npy.read_array_header_2_0
                    )
                    yield header(file)[0]
    else:
        from scipy.io import whosmat

        with path.open("rb") as file:
            yield from (shape for _, shape, _ in whosmat(file))


def shapes(path: Path) -> Iterator[tuple[int, int, int]]:
    """Yield the number, height and width of each array's images, from its header."""
    for shape in _stored_shapes(path):
        if len(shape) > 1 and _is_one_image(shape, _stack_axis(path)):
            yield 1, shape[0], shape[1]
        elif len(shape) > 1:
            count, height, width = np.roll(shape, -_stack_axis(path))[:3].tolist()
            yield count, height, width


def _unpacked(values: Iterable[Any]) -> Iterator[np.ndarray]:
    """Yield the numeric arrays among these, and in their cells and structs."""
    for value in values:
        if sparse.issparse(value) or isinstance(value, np.ndarray):
            if value.dtype.names:
                fields = (part for item in value.ravel("F") for part in item.tolist())
                yield from _unpacked(fields)
            elif value.dtype == object:
                yield from _unpacked(value.ravel("F"))
            elif (
                value.dtype.kind in "biufc"
                and value.ndim > 1
                and math.prod(value.shape)
            ):
                yield to_dense(value)


def _is_one_hot(labels: np.ndarray) -> bool:
    return bool(np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all())


def _images_in(values: Iterable[Any], stack_axis: int) -> Iterator[np.ndarray]:
    """Yield the images of each array, passing over labels, scalars and text."""
    arrays = list(_unpacked(values))
    stacks = [a for a in arrays if not _is_one_image(a.shape, stack_axis)]
    stack_sizes = {stack.shape[stack_axis] for stack in stacks}
    for array in arrays:
        if not _is_one_image(array.shape, stack_axis):
            stack = np.moveaxis(array, stack_axis, 0)
            if not _is_one_image(stack.shape[1:], 0):
                raise ValueError(
                    f"an array of shape {array.shape} is no stack of images"
                )
            yield from stack
        elif array.ndim > 2 or (
            min(array.shape) > 1
            and not any(
                len(labels) in stack_sizes and _is_one_hot(labels)
                for labels in (array, array.T)
            )
        ):
            yield array


def read(path: Path) -> Iterator[np.ndarray]:
    """Yield each image."""
    with path.open("rb") as file:
        if path.suffix.lower() == ".npy":
            yield from _images_in([npy.open_memmap(path, mode="r")], 0)
        elif path.suffix.lower() == ".npz":
            with NpzFile(file, allow_pickle=False) as archive:
                yield from _images_in(archive.values(), 0)
        else:
            from scipy.io import loadmat

            # MATLAB stores whole-valued doubles as bytes; this gives them their class.
            with warnings.catch_warnings(action="error", category=ComplexWarning):
                variables = loadmat(file, mat_dtype=True)
            variables.pop("__function_workspace__", None)
            yield from _images_in(variables.values(), -1)
