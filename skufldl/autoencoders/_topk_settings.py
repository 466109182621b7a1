"""Check and settle the sizes of a top-k autoencoder."""

from itertools import pairwise
from numbers import Integral
from typing import Any

import numpy as np

from skufldl._estimator.parameters import check_nonzero_count

# Fewer lose what a classifier needs of a narrow table. Tuned on public tables.
_FEWEST_AUTO_NONZEROS = 8


def choose_count(setting: int | str, k: int, d: int) -> int:
    """Return the number of non-zeros for `k` latents and `d` features."""
    if setting == "auto":
        least = min(_FEWEST_AUTO_NONZEROS, d // 2, k // 4)
        return max(1, least, min(32, d // 8, k // 8))
    check_nonzero_count(count := int(setting), k)
    return count


def check_nested(nested: Any) -> None:
    """Require None, "auto" or growing sizes."""
    if nested is None or (isinstance(nested, str) and nested == "auto"):
        return
    sizes = list(nested) if np.ndim(np.asarray(nested, object)) == 1 else []
    if not (
        sizes
        and all(isinstance(size, Integral) for size in sizes)
        and all(smaller < larger for smaller, larger in pairwise([0, *sizes]))
    ):
        raise ValueError(
            f"nested={nested!r} is not valid; use None, 'auto' or growing numbers of "
            "latents, such as (64, 256)."
        )


def choose_nested(nested: Any, k: int, count: int) -> tuple[int, ...]:
    """Return the sizes of the prefixes, of which the last is `k`."""
    if nested is None:
        return (k,)
    if isinstance(nested, str):
        return tuple(k >> i for i in reversed(range((k // count).bit_length())))
    sizes = list(map(int, nested))
    if sizes[-1] > k:
        raise ValueError(
            f"nested={nested!r} exceeds n_components={k}; lower the first or raise the "
            "second."
        )
    return tuple(sorted({*sizes, k}))
