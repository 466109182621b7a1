"""Find the events of signals of any length, to within a duality gap."""

from typing import NamedTuple

import numpy as np

from skufldl._core.data.threads import Workers
from skufldl._core.waveforms.descent import Lasso
from skufldl._core.waveforms.pieces import (
    EVENT,
    PIECE,
    SUMS,
    Effort,
    code_pieces,
    in_order,
    in_tasks,
)
from skufldl._core.waveforms.recordings import Recordings

# In atom lengths: a piece, and half of the one that mends the seam between two.
_PIECE_LENGTHS, _SEAM_LENGTHS = 64, 3
_MIN_PIECE = 4096
_MAX_SWEEPS, _MAX_GAP_ROUNDS, _MAX_PASSES = 3000, 30, 16
# Below this share of alpha, float32 cannot tell a code from the optimal one.
_LEAST_SLACK = 2e-6
_STALLED = 0.01
_MEASURE = Effort(0.0, 0, 1)


class Encoding(NamedTuple):
    """Events in order of time, and each signal's terms, in the recordings' unit."""

    events: np.ndarray
    energies: np.ndarray
    squared_errors: np.ndarray
    l1_norms: np.ndarray
    gaps: np.ndarray  # As shares of the objectives.


def _pieces(recordings: Recordings, firsts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Return pieces that hold every event which overlaps a free one."""
    reach, numbers = recordings.atom_length - 1, recordings.signal_at(firsts)
    starts, stops = recordings.starts[numbers], recordings.starts[numbers + 1]
    pieces = np.zeros(len(firsts), PIECE)
    pieces["first"], pieces["end"] = firsts, np.minimum(ends, stops - reach)
    pieces["start"] = np.maximum(firsts - reach, starts)
    pieces["stop"] = np.minimum(ends + 2 * reach, stops)
    pieces["last"] = np.where(ends < stops - reach, ends, stops)
    return pieces


def _size_of_piece(length: int) -> int:
    return max(_MIN_PIECE, _PIECE_LENGTHS * length)


def _cover(recordings: Recordings, numbers: np.ndarray) -> np.ndarray:
    """Divide some signals' possible events among pieces."""
    size, starts = _size_of_piece(recordings.atom_length), recordings.starts
    counts = (
        starts[numbers + 1] - starts[numbers] - recordings.atom_length
    ) // size + 1
    ranks = np.arange(counts.sum()) - (np.cumsum(counts) - counts).repeat(counts)
    firsts = starts[numbers].repeat(counts) + size * ranks
    return _pieces(recordings, firsts, firsts + size)


def _relative_gaps(sums: np.ndarray, alpha: float) -> np.ndarray:
    """Return the duality gaps at the residuals, scaled to be feasible."""
    scales, errors = alpha / np.maximum(sums["peak"], alpha), sums["squared_error"] / 2
    gaps = (1 - scales) ** 2 * errors + alpha * sums["l1"] - scales * sums["fit"]
    objectives = errors + alpha * sums["l1"]
    return gaps / np.where(objectives, objectives, 1)


def encode(
    recordings: Recordings, lasso: Lasso, tol: float, workers: Workers
) -> Encoding:
    """Code the seams and then the pieces, until each signal's duality gap is small."""
    events, length = np.empty(0, EVENT), recordings.atom_length
    sums = np.zeros(len(recordings.signals), SUMS)

    def improve(pieces: np.ndarray, effort: Effort) -> tuple[np.ndarray, np.ndarray]:
        """Return all the events, with the pieces' own renewed, and the pieces' sums."""

        def run(task: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            return code_pieces(lasso, *recordings.pack(task), events, effort)[:2]

        tasks = in_tasks(pieces, _size_of_piece(length))
        found, parts = zip(*workers.map(run, tasks), strict=True)
        limits = np.column_stack([pieces["first"], pieces["end"]]).ravel()
        is_fixed = limits.searchsorted(events["time"], "right") % 2 == 0
        merged = np.concatenate([events[is_fixed], *found])
        return in_order(merged), np.concatenate(parts)

    unsolved, slack, gaps = np.arange(len(sums)), tol, np.full(len(sums), np.inf)
    for done in range(_MAX_PASSES):
        effort = Effort(max(slack, _LEAST_SLACK), _MAX_SWEEPS, _MAX_GAP_ROUNDS)
        pieces = _cover(recordings, unsolved)
        is_inner = ~np.isin(pieces["last"], recordings.starts)
        if (seams := pieces["end"][is_inner]).size:
            reach = min(_SEAM_LENGTHS << done, _PIECE_LENGTHS // 3) * length
            events, _ = improve(
                _pieces(recordings, seams - reach, seams + reach), effort
            )
        # Pieces leave an atom's length between them, so that none disturbs another.
        apart = _pieces(recordings, pieces["first"], pieces["end"] - length * is_inner)
        events, parts = improve(apart, effort)
        if seams.size:
            _, between = improve(_pieces(recordings, seams - length, seams), _MEASURE)
            parts = np.insert(parts, np.flatnonzero(is_inner), between)
        sizes = np.bincount(recordings.signal_at(np.append(pieces["first"], seams - 1)))
        bounds = np.cumsum(sizes[unsolved]) - sizes[unsolved]
        for name in SUMS.names or ():
            combine = np.maximum if name == "peak" else np.add
            sums[name][unsolved] = combine.reduceat(parts[name], bounds)
        before, gaps = gaps, _relative_gaps(sums, float(lasso.alpha))
        # A gap that has stopped falling is due to rounding.
        is_falling = np.abs(gaps - before) > _STALLED * gaps
        unsolved, slack = np.flatnonzero((gaps > tol) & is_falling), slack / 2
        if not unsolved.size:
            break
    return Encoding(events, sums["energy"], sums["squared_error"], sums["l1"], gaps)
