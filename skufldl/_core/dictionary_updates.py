"""Three ways to improve a dictionary, given a batch's codes.

Each takes the dictionary, the batch's statistics, the number of this update, a dict
of arrays in which it keeps what it needs, and threads. It returns a new dictionary.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from skufldl._core.arrays import (
    Array,
    as_float64,
    at_least,
    cast,
    identity,
    namespace,
    row_dots,
    spans,
    unit_rows,
)
from skufldl._core.threads import Workers

# Old batches fade as (1 - 1/t) to this power: they were coded with worse atoms.
_FORGETTING = 7
# Codes follow the atoms, so the best move goes this many times as far as they ask.
# Without old batches to steady them, atoms that go twice as far swing to and fro.
_REACH, _LONE_REACH = 3, 1.7
# Atoms that move together. More are cheaper; fewer take longer steps.
_ATOMS_PER_BLOCK = 32
# Blocks move in rounds. Between those, threads update the pulls, a panel at a time.
_ATOMS_PER_ROUND, _ATOMS_PER_PANEL = 512, 256
_RATE, _INERTIA = 0.5, 0.8
# The rate is halved after this many updates, and then falls as 1/t.
_RATE_HALVING = 100
_TINY = 1e-20


class Statistics(NamedTuple):
    """What the squared error needs to know of codes `S` and their residuals `R`."""

    n_rows: int
    share: float  # The batch's share of the rows that are worth remembering.
    usage: Array  # the diagonal of S'S
    pulls: Array  # S'R, the error's downhill gradient
    pairs: Array = None  # S'S, for an update that `needs_pairs`


class Update(NamedTuple):
    """A way to improve a dictionary, and whether it reads `Statistics.pairs`."""

    apply: Callable[[Array, Statistics, int, dict[str, Array], Workers], Array]
    needs_pairs: bool = True


def forget_atoms(memory: dict[str, Array], kept: Array) -> None:
    """Clear what is remembered of the atoms for which `kept` is 0."""
    for name, values in memory.items():
        memory[name] = values * kept[:, None] * (kept if name == "pairs" else 1)


def _move_block(atoms: Array, pairs: Array, pulls: Array) -> Array:
    """Return the atoms' moves, under a diagonal that bounds the error's curvature."""
    xp = namespace(atoms)
    sizes = xp.sqrt(at_least(xp.linalg.diagonal(pairs), _TINY))
    curvature = at_least(sizes * (xp.abs(pairs) @ (1 / sizes)), _TINY)
    return unit_rows(atoms + pulls / curvature[:, None]) - atoms


def _descend_running_sums(
    dictionary: Array,
    batch: Statistics,
    step: int,
    memory: dict[str, Array],
    workers: Workers,
) -> Array:
    """Make one pass of block coordinate descent on the error of recent batches."""
    xp, k = namespace(dictionary), dictionary.shape[0]
    kept = min((1 - 1 / step) ** _FORGETTING, 1 - batch.share)
    reach = _LONE_REACH + (_REACH - _LONE_REACH) * kept
    pairs, pulls, moves = batch.pairs, reach * batch.pulls, xp.zeros_like(dictionary)

    def change(atoms: slice, first: int, last: int) -> Array:
        return pairs[atoms, first:last] @ moves[first:last, :]

    def begin(first: int, panel: slice) -> None:
        if memory:
            pairs[panel, :] += kept * memory["pairs"][panel, :]
            pulls[panel, :] += kept * memory["pulls"][panel, :]
        pulls[panel, :] -= change(panel, 0, first)

    def finish(panel: slice) -> None:
        round_start = panel.start - panel.start % _ATOMS_PER_ROUND
        pulls[panel, :] -= change(panel, round_start, k)

    for atoms in spans(0, k, _ATOMS_PER_ROUND):
        first, last = atoms.start, atoms.stop
        workers.run(partial(begin, first), spans(first, last, _ATOMS_PER_PANEL))
        for block in spans(first, last, _ATOMS_PER_BLOCK):
            pull = pulls[block, :] - change(block, first, block.start)
            moves[block, :] = _move_block(
                dictionary[block, :], pairs[block, block], pull
            )
    workers.run(finish, spans(0, k, _ATOMS_PER_PANEL))
    memory.update(pairs=pairs, pulls=pulls)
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
    pulls = batch.pulls - row_dots(batch.pulls, dictionary)[:, None] * dictionary
    usage = batch.usage + 0.1 * namespace(dictionary).mean(batch.usage)
    pulls /= at_least(usage, _TINY)[:, None]
    memory["velocity"] = _INERTIA * memory.get("velocity", 0.0) + pulls
    rate = _RATE / (1 + step / _RATE_HALVING)
    return unit_rows(dictionary + rate * memory["velocity"])


RUNNING_SUMS = Update(_descend_running_sums)
MOMENTUM = Update(_descend_with_momentum, needs_pairs=False)


def ridge_solution(weight_decay: float) -> Update:
    """Return the update that solves ``(S'S/m + weight_decay I) D = S'X/m``."""

    def solve(dictionary: Array, batch: Statistics, *_: object) -> Array:
        pairs = as_float64(batch.pairs)
        targets = pairs @ as_float64(dictionary) + as_float64(batch.pulls)
        ridge = batch.n_rows * weight_decay * identity(pairs, pairs.shape[0])
        solution = namespace(pairs).linalg.solve(pairs + ridge, targets)
        return cast(solution, dictionary.dtype)

    return Update(solve)
