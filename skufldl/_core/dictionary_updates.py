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
_FORGETTING = 7
# Codes follow the atoms, so the best move goes this many times as far as they ask.
_REACH = 3
# Atoms that move together. More are cheaper; fewer take longer steps.
_ATOMS_PER_BLOCK = 32
_RATE, _MOMENTUM = 0.5, 0.8
# The rate is halved after this many updates, and then falls as 1/t.
_RATE_HALVING = 100
_TINY = 1e-20


class Statistics(NamedTuple):
    """What the squared error needs to know of codes `S` and their residuals `R`."""

    n_rows: int
    share: float  # The batch's share of the rows that are worth remembering.
    usage: Array  # the diagonal of S'S
    pulls: Array  # S'R, the error's downhill gradient
    pairs: Array = None  # S'S, which `descend_with_momentum` does without


Update: TypeAlias = Callable[[Array, Statistics, int, dict[str, Array]], Array]


def forget_atoms(memory: dict[str, Array], kept: Array) -> None:
    """Clear what is remembered of the atoms for which `kept` is 0."""
    for name, values in memory.items():
        memory[name] = values * kept[:, None] * (kept if name == "pairs" else 1)


def descend_running_sums(
    dictionary: Array, batch: Statistics, step: int, memory: dict[str, Array]
) -> Array:
    """Make one pass of block coordinate descent on the error of recent batches."""
    xp, k = namespace(dictionary), dictionary.shape[0]
    kept = min((1 - 1 / step) ** _FORGETTING, 1 - batch.share)
    # A batch that makes up the whole memory would swing to and fro.
    reach = 1 + (_REACH - 1) * kept
    pairs, pulls = batch.pairs, reach * batch.pulls
    pairs += kept * memory.get("pairs", 0.0)
    pulls += kept * memory.get("pulls", 0.0)
    sizes = xp.sqrt(at_least(xp.linalg.diagonal(pairs), _TINY))

    moves, size = xp.zeros_like(dictionary), _ATOMS_PER_BLOCK
    blocks = [slice(start, min(start + size, k)) for start in range(0, k, size)]
    for block in blocks:
        pulls[block, :] -= pairs[block, : block.start] @ moves[: block.start, :]
        # This diagonal bounds the block's curvature, so the error cannot rise.
        curvature = sizes[block] * (xp.abs(pairs[block, block]) @ (1 / sizes[block]))
        move = pulls[block, :] / at_least(curvature, _TINY)[:, None]
        moves[block, :] = unit_rows(dictionary[block, :] + move) - dictionary[block, :]
    for block in blocks:
        pulls[block, :] -= pairs[block, block.start :] @ moves[block.start :, :]
    memory.update(pairs=pairs, pulls=pulls)
    return dictionary + moves


def descend_with_momentum(
    dictionary: Array, batch: Statistics, step: int, memory: dict[str, Array]
) -> Array:
    """Take a gradient step along the unit sphere.

    Ordering a map takes many small moves in one direction, which momentum adds up.
    """
    pulls = batch.pulls - row_dots(batch.pulls, dictionary)[:, None] * dictionary
    usage = batch.usage + 0.1 * namespace(dictionary).mean(batch.usage)
    pulls /= at_least(usage, _TINY)[:, None]
    memory["velocity"] = _MOMENTUM * memory.get("velocity", 0.0) + pulls
    rate = _RATE / (1 + step / _RATE_HALVING)
    return unit_rows(dictionary + rate * memory["velocity"])


def ridge_solution(weight_decay: float) -> Update:
    """Return the update that solves ``(S'S/m + weight_decay I) D = S'X/m``."""

    def update(
        dictionary: Array, batch: Statistics, step: int, memory: dict[str, Array]
    ) -> Array:
        pairs = as_float64(batch.pairs)
        targets = pairs @ as_float64(dictionary) + as_float64(batch.pulls)
        ridge = batch.n_rows * weight_decay * identity(pairs, pairs.shape[0])
        solution = namespace(pairs).linalg.solve(pairs + ridge, targets)
        return cast(solution, dictionary.dtype)

    return update
