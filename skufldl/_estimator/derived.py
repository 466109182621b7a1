"""Keep what is derived from a fitted model between calls, outside its saved state."""

from collections.abc import Callable, Iterable
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

_KEPT: WeakKeyDictionary[Any, tuple[list[Any], Any]] = WeakKeyDictionary()


def _is_unchanged(kept: Any, value: Any) -> bool:
    if isinstance(kept, np.ndarray) and isinstance(value, np.ndarray):
        return kept.dtype == value.dtype and np.array_equal(kept, value)
    return type(kept) is type(value) and bool(kept == value)


def derived[Derived](
    owner: Any, inputs: Iterable[Any], build: Callable[[], Derived]
) -> Derived:
    """Return ``build()``, or its last result for `owner` if `inputs` are the same.

    Inputs are scalars and NumPy arrays. They are compared by value, since users may
    edit a fitted array in place.
    """
    inputs, (kept, result) = list(inputs), _KEPT.get(owner, ([], None))
    if len(kept) != len(inputs) or not all(map(_is_unchanged, kept, inputs)):
        kept = [x.copy() if isinstance(x, np.ndarray) else x for x in inputs]
        _KEPT[owner] = kept, (result := build())
    return result
