"""Ways to improve a dictionary, given a batch's codes.

Each takes the dictionary, the batch's statistics, the number of this update, a dict
of arrays in which it keeps what it needs, and threads. It returns a new dictionary.
"""

from collections.abc import Callable
from functools import partial
from itertools import groupby
from typing import NamedTuple

from skufldl._core.arrays import Array, at_least, namespace, row_dots, spans, unit_rows
from skufldl._core.data.threads import Workers
from skufldl._core.one_call import minus_product, plus_ratio

# The constants were tuned for time to a given objective, on patches and digits.
# Old batches fade as (1 - 1/t) to this power: they were coded with worse atoms.
_FORGETTING = 7
# Over-relaxation pays because the codes will follow the atoms. With no old batches to
# average over, the second is near the limit of 2, at which atoms oscillate.
_RELAXATION, _LONE_RELAXATION = 3, 1.7
# Atoms that move together. More are cheaper; fewer take longer steps.
_ATOMS_PER_BLOCK = 32
# Blocks move in rounds, between which threads update the correlations in panels.
_ATOMS_PER_ROUND, _ATOMS_PER_PANEL = 512, 256
# For a map. The rate is halved after this many updates, and then falls as 1/t.
_LEARNING_RATE, _MOMENTUM, _RATE_HALVING = 0.5, 0.8, 100
# Keeps an unused atom's move finite.
_TINY = 1e-20


class Statistics(NamedTuple):
    """What the squared error needs to know of codes `S` and their residuals `R`."""

    n_rows: int
    share: float  # The batch's share of the rows that are worth remembering.
    usage: Array  # the diagonal of S'S
    correlations: Array  # S'R, the error's downhill gradient
    code_gram: Array = None  # S'S, for an update that `needs_gram`


class Update(NamedTuple):
    """A way to improve a dictionary."""

    apply: Callable[[Array, Statistics, int, dict[str, Array], Workers], Array]
    needs_gram: bool = True  # Whether it reads `Statistics.code_gram`.
    weight_decay: float = 0.0  # Zero if it holds the atoms at unit norm.
    positive: bool = False  # Whether it keeps their entries from going below zero.


def forget_atoms(memory: dict[str, Array], kept: Array) -> None:
    """Clear what is remembered of the atoms for which `kept` is 0."""
    for name, values in memory.items():
        memory[name] = values * kept[:, None] * (kept if name == "code_gram" else 1)


def _curvatures(code_gram: Array, blocks: list[slice]) -> list[Array]:
    """Return a column for each block: a diagonal that bounds the error's curvature."""
    xp, columns = namespace(code_gram), []
    for _, alike in groupby(blocks, lambda block: block.stop - block.start):
        grams = xp.stack([code_gram[block, block] for block in alike])
        sizes = xp.sqrt(at_least(xp.linalg.diagonal(grams), _TINY))[:, :, None]
        columns += xp.unstack(at_least(sizes * (xp.abs(grams) @ (1 / sizes)), _TINY))
    return columns


def _descend_running_sums(
    dictionary: Array,
    batch: Statistics,
    step: int,
    memory: dict[str, Array],
    workers: Workers,
) -> Array:
    """Make a pass of block coordinate descent on recent batches (Mairal 2010)."""
    xp, k = namespace(dictionary), dictionary.shape[0]
    kept = min((1 - 1 / step) ** _FORGETTING, 1 - batch.share)
    relaxation = _LONE_RELAXATION + (_RELAXATION - _LONE_RELAXATION) * kept
    code_gram, correlations, moves = (
        batch.code_gram,
        relaxation * batch.correlations,
        xp.zeros_like(dictionary),
    )

    def change(atoms: slice, first: int, last: int) -> Array:
        return code_gram[atoms, first:last] @ moves[first:last, :]

    def begin(first: int, panel: slice) -> None:
        if memory:
            code_gram[panel, :] += kept * memory["code_gram"][panel, :]
            correlations[panel, :] += kept * memory["correlations"][panel, :]
        correlations[panel, :] -= change(panel, 0, first)

    def finish(panel: slice) -> None:
        round_start = panel.start - panel.start % _ATOMS_PER_ROUND
        correlations[panel, :] -= change(panel, round_start, k)

    for atoms in spans(0, k, _ATOMS_PER_ROUND):
        first, last = atoms.start, atoms.stop
        workers.run(partial(begin, first), spans(first, last, _ATOMS_PER_PANEL))
        blocks = spans(first, last, _ATOMS_PER_BLOCK)
        curvatures = _curvatures(code_gram, blocks)
        for block, curvature in zip(blocks, curvatures, strict=True):
            moved, old = slice(first, block.start), dictionary[block, :]
            correlation = minus_product(
                correlations[block, :], code_gram[block, moved], moves[moved, :]
            )
            moves[block, :] = unit_rows(plus_ratio(old, correlation, curvature)) - old
    workers.run(finish, spans(0, k, _ATOMS_PER_PANEL))
    memory.update(code_gram=code_gram, correlations=correlations)
    return dictionary + moves


def _descend_with_momentum(
    dictionary: Array,
    batch: Statistics,
    step: int,
    memory: dict[str, Array],
    _: Workers,
) -> Array:
    """Take a gradient step along the unit sphere.

    Ordering a map takes many small moves in one direction, which momentum adds up.
    """
    correlations = (
        batch.correlations
        - row_dots(batch.correlations, dictionary)[:, None] * dictionary
    )
    usage = batch.usage + 0.1 * namespace(dictionary).mean(batch.usage)
    correlations /= at_least(usage, _TINY)[:, None]
    memory["velocity"] = _MOMENTUM * memory.get("velocity", 0.0) + correlations
    rate = _LEARNING_RATE / (1 + step / _RATE_HALVING)
    return unit_rows(dictionary + rate * memory["velocity"])


RUNNING_SUMS = Update(_descend_running_sums)
MOMENTUM = Update(_descend_with_momentum, needs_gram=False)
