"""Learn atoms that may not be negative, by HALS on running sums (Cichocki 2009)."""

from dataclasses import dataclass
from functools import partial
from typing import override

import numpy as np
from scipy import linalg

from skufldl._core.arrays import Array, row_dots, spans, unit_rows, zero_missing
from skufldl._core.coding.learning import Strategy, atoms_from_rows
from skufldl._core.coding.penalties import Penalty
from skufldl._core.coding.solvers import Encode
from skufldl._core.coding.updates import Statistics, Update
from skufldl._core.data.rows import Rows, Sums
from skufldl._core.data.threads import Workers
from skufldl._core.kernels.jit import kernel
from skufldl._core.kernels.simd import SINGLES, aligned_zeros, larger, load, store
from skufldl._core.kernels.sparse_residuals import PANEL_FEATURES
from skufldl._core.kernels.step import step

# The constants were tuned for time to a held-out error, on images and on text.
# Old batches fade as (1 - 1/t) to this power. Clipping turns their noise into a bias,
# so the memory goes on growing.
_FORGETTING = 10
# Over-relaxation pays as far as codes follow the atoms, which they do where atoms are
# used together. It is 1 plus these times that overlap: with a long memory, and none.
_RELAXATION, _LONE_RELAXATION = 10, 2.5
# Beyond this overlap, atoms would oscillate.
_MAX_OVERLAP = 0.3
_N_SWEEPS = 3
# The start's subspace iterations, its spare axes, and the range of its sample's rows.
_N_ITERATIONS, _SPARE_AXES, _SAMPLE_ROWS = 4, 8, (1024, 65_536)
# A squared singular value below this share of the largest is rounding.
_RANK_TOLERANCE = 1e-14
# Features that move together, in four registers.
_BAND = 4 * SINGLES
# Keeps an unused atom's move finite.
_TINY = np.float32(1e-20)


@step
def _remaining(
    code_gram: np.ndarray, targets: np.ndarray, moves: np.ndarray, atom: int, n: int
) -> tuple:
    """Return an atom's correlations with the residuals, after the first `n` moves."""
    a, b = load(targets, (atom, 0)), load(targets, (atom, SINGLES))
    c, d = load(targets, (atom, 2 * SINGLES)), load(targets, (atom, 3 * SINGLES))
    for i in range(n):
        weight = code_gram[atom, i]
        a -= weight * load(moves, (i, 0))
        b -= weight * load(moves, (i, SINGLES))
        c -= weight * load(moves, (i, 2 * SINGLES))
        d -= weight * load(moves, (i, 3 * SINGLES))
    return a, b, c, d


@kernel
def _sweep(
    code_gram: np.ndarray,
    terms: tuple[np.ndarray, np.ndarray, np.ndarray],
    weights: np.ndarray,
    out: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """Solve for these features of one atom after another, and clip them at zero.

    The correlations are the sum of `terms`, with each atom's three `weights`. The last
    term is the atoms. The first is overwritten by what their moves leave of that sum.
    """
    (correlations, earlier, atoms), k = terms, len(code_gram)
    targets = aligned_zeros(k, _BAND, np.float32)
    floors = aligned_zeros(k, _BAND, np.float32)
    moves = aligned_zeros(k, _BAND, np.float32)
    for band in range(start, stop, _BAND):
        width = min(_BAND, stop - band)
        for j in range(k):
            new, old, own = weights[j, 0], weights[j, 1], weights[j, 2]
            for i in range(width):
                at = j, np.uint64(band + i)
                targets[j, i] = (
                    new * correlations[at] + old * earlier[at] + own * atoms[at]
                )
                floors[j, i] = -atoms[at]
        moves.fill(0)
        for sweep in range(_N_SWEEPS):
            for j in range(k):
                rate = np.float32(1) / max(code_gram[j, j], _TINY)
                parts = _remaining(code_gram, targets, moves, j, k if sweep else j)
                for i in range(4):
                    moved = load(moves, (j, i * SINGLES)) + rate * parts[i]
                    floor = load(floors, (j, i * SINGLES))
                    store(moves, (j, i * SINGLES), larger(moved, floor))
        for j in range(k):
            parts = _remaining(code_gram, targets, moves, j, k)
            for i in range(4):
                store(targets, (j, i * SINGLES), parts[i])
            for i in range(width):
                correlations[j, np.uint64(band + i)] = targets[j, i]
                out[j, np.uint64(band + i)] = moves[j, i] - floors[j, i]


def _overlap(batch: Statistics) -> float:
    """Return the mean cosine between the codes of two atoms."""
    k, inverse = len(batch.usage), np.maximum(batch.usage, _TINY) ** -0.5
    cosines = inverse @ np.abs(batch.code_gram) @ inverse
    return float(cosines - np.count_nonzero(batch.usage)) / max(k * (k - 1), 1)


def _descend(
    least_overlap: float,
    dictionary: np.ndarray,
    batch: Statistics,
    n_steps: int,
    memory: dict[str, np.ndarray],
    workers: Workers,
) -> np.ndarray:
    kept = (1 - 1 / n_steps) ** _FORGETTING if memory else 0.0
    gain = _LONE_RELAXATION + (_RELAXATION - _LONE_RELAXATION) * kept
    relaxation = 1 + gain * min(max(_overlap(batch), least_overlap), _MAX_OVERLAP)
    # A Lagrange multiplier holds each atom's norm, and so leaves features independent.
    multipliers = np.maximum(row_dots(batch.correlations, dictionary), 0)
    code_gram = batch.code_gram + np.diag(multipliers)
    code_gram += kept * memory.get("code_gram", 0)
    shares = np.broadcast_arrays(relaxation, kept, -relaxation * multipliers)
    weights = np.stack(shares, axis=1).astype(np.float32)
    earlier: Array = memory.get("correlations", batch.correlations)
    terms, moved = (batch.correlations, earlier, dictionary), np.empty_like(dictionary)
    panels = spans(0, dictionary.shape[1], PANEL_FEATURES)
    sweep = partial(_sweep, code_gram, terms, weights, moved)
    workers.run(lambda panel: sweep(panel.start, panel.stop), panels)
    memory.update(code_gram=code_gram, correlations=batch.correlations)
    # An atom with nothing left stays as it was, unless resampling finds it a use.
    is_empty = ~moved.any(axis=1)
    moved[is_empty] = dictionary[is_empty]
    return unit_rows(moved)


def _leading_axes(rows: Rows, n_axes: int, rng: np.random.Generator) -> np.ndarray:
    """Return rough right singular vectors in rows, by subspace iteration."""

    def product(axes: np.ndarray, X: Array) -> Sums:
        X = zero_missing(X)
        return ((X @ axes).T @ X,)

    products = rng.random((n_axes + _SPARE_AXES, rows.width), np.float32) - 0.5
    for _ in range(_N_ITERATIONS):
        squares, rotation = linalg.eigh((wide := products.astype(float)) @ wide.T)
        floor = _RANK_TOLERANCE * squares[-1] or 1.0
        axes = (wide.T @ (rotation / np.sqrt(squares.clip(floor)))).astype(np.float32)
        (products,) = rows.sparsely().sum(partial(product, axes), len(products))
    return linalg.eigh(products @ axes)[1][:, : -n_axes - 1 : -1].T @ products


def _larger_sign(atoms: np.ndarray) -> np.ndarray:
    return atoms * np.sign(row_dots(atoms, np.abs(atoms)))[:, None]


def _atoms_near_rows(rows: Rows, n_atoms: int, rng: np.random.Generator) -> np.ndarray:
    return _larger_sign(atoms_from_rows(rows, n_atoms, rng))


def _atoms_from_axes(rows: Rows, n_atoms: int, rng: np.random.Generator) -> np.ndarray:
    """Start from singular vectors (Boutsidis and Gallopoulos 2008), if they are few."""
    if 2 * n_atoms > min(rows.width, len(rows)):
        return _atoms_near_rows(rows, n_atoms, rng)
    sample = rows.sample(int(np.clip(rows.width, *_SAMPLE_ROWS)), rng)
    return _larger_sign(_leading_axes(sample, n_atoms, rng))


@dataclass(frozen=True)
class _ExactCodes(Strategy):
    """Positive atoms overlap, so greedy codes would be too rough to learn from."""

    @override
    def training_solver(self, dictionary: Array, workers: Workers, step: int) -> Encode:
        return self.monitor_solver(dictionary, workers)

    @override
    def monitor_solver(self, dictionary: Array, workers: Workers) -> Encode:
        return self.penalty.solver(dictionary, workers, tol=0)


def non_negative_strategy(penalty: Penalty, is_factorisation: bool) -> Strategy:
    """Return how to learn positive atoms. A factorisation's codes have no penalty.

    Sparse codes want atoms like rows. Dense ones want small parts, and long steps.
    """
    update = Update(partial(_descend, _MAX_OVERLAP * is_factorisation), positive=True)
    draw_atoms = _atoms_from_axes if is_factorisation else _atoms_near_rows
    return _ExactCodes(penalty, update, draw_atoms)
