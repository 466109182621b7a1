"""Three ways to improve a dictionary, given a batch's codes.

Each takes the dictionary, the batch's statistics, the number of this update and a
dict of arrays in which it keeps what it needs, and returns a new dictionary.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from skufldl._core.arrays import (
    Array,
    as_float64,
    at_least,
    cast,
    identity,
    namespace,
    row_dots,
    unit_rows,
)

# Old batches fade as (1 - 1/t) to this power: they were coded with worse atoms.
_FORGETTING = 10
# Atoms that move together. More are cheaper; fewer take longer steps.
_ATOMS_PER_BLOCK = 32
_RATE, _MOMENTUM = 0.5, 0.8
# The rate is halved after this many updates, and then falls as 1/t.
_RATE_HALVING = 100
_TINY = 1e-20
_ALL = slice(None)


class Statistics(NamedTuple):
    """All that the squared error needs to know of rows `X` and their codes `S`."""

    code_products: Array  # S'S / m
    data_products: Array  # S'X / m
    share: float = 1.0  # The batch's share of the rows that are worth remembering.

    def error(self, dictionary: Array, energy: Array) -> float:
        """Return ``mean |x - sD|**2 / 2``, given the mean of ``|x|**2``."""
        slope = self.gradient(dictionary) - self.data_products
        return max(0.0, float(energy + namespace(slope).sum(slope * dictionary)) / 2)

    def gradient(self, dictionary: Array, atoms: slice = _ALL) -> Array:
        """Return the gradient of ``mean |x - sD|**2 / 2`` in some of the atoms."""
        return self.code_products[atoms, :] @ dictionary - self.data_products[atoms, :]


Update: TypeAlias = Callable[[Array, Statistics, int, dict[str, Array]], Array]


def forget_atoms(memory: dict[str, Array], kept: Array) -> None:
    """Clear what is remembered of the atoms for which `kept` is 0."""
    for name, values in memory.items():
        memory[name] = values * kept[:, None] * (kept if name == "code_products" else 1)


def descend_running_sums(
    dictionary: Array, batch: Statistics, step: int, memory: dict[str, Array]
) -> Array:
    """Make one pass of block coordinate descent on the error of recent batches."""
    xp, k = namespace(dictionary), dictionary.shape[0]
    kept = min((1 - 1 / step) ** _FORGETTING, 1 - batch.share)
    for name in ("code_products", "data_products"):
        memory[name] = kept * memory.get(name, 0.0) + getattr(batch, name)
    sums = Statistics(**memory)
    sizes = xp.sqrt(at_least(xp.linalg.diagonal(sums.code_products), _TINY))

    dictionary = xp.asarray(dictionary, copy=True)
    for start in range(0, k, _ATOMS_PER_BLOCK):
        block = slice(start, min(start + _ATOMS_PER_BLOCK, k))
        # This diagonal bounds the block's curvature, so the error cannot rise.
        curvature = sizes[block] * (
            xp.abs(sums.code_products[block, block]) @ (1 / sizes[block])
        )
        move = sums.gradient(dictionary, block) / at_least(curvature, _TINY)[:, None]
        dictionary[block, :] = unit_rows(dictionary[block, :] - move)
    return dictionary


def descend_with_momentum(
    dictionary: Array, batch: Statistics, step: int, memory: dict[str, Array]
) -> Array:
    """Take a gradient step along the unit sphere.

    Ordering a map takes many small moves in one direction, which momentum adds up.
    """
    xp, gradient = namespace(dictionary), batch.gradient(dictionary)
    gradient -= row_dots(gradient, dictionary)[:, None] * dictionary
    usage = xp.linalg.diagonal(batch.code_products)
    gradient /= at_least(usage + 0.1 * xp.mean(usage), _TINY)[:, None]
    memory["velocity"] = _MOMENTUM * memory.get("velocity", 0.0) + gradient
    rate = _RATE / (1 + step / _RATE_HALVING)
    return unit_rows(dictionary - rate * memory["velocity"])


def ridge_solution(weight_decay: float) -> Update:
    """Return the update that solves ``(S'S/m + weight_decay I) D = S'X/m``."""

    def update(
        dictionary: Array, batch: Statistics, step: int, memory: dict[str, Array]
    ) -> Array:
        products, targets = map(as_float64, batch[:2])
        products = products + weight_decay * identity(products, products.shape[0])
        return cast(
            namespace(products).linalg.solve(products, targets), dictionary.dtype
        )

    return update
