"""Code pieces of signals, each given the events around it.

Signals lie end to end on one time line. An event's `time` is where its atom begins.
"""

from bisect import bisect_left
from typing import NamedTuple

import numpy as np

from skufldl._core.kernels.jit import kernel
from skufldl._core.kernels.simd import (
    SINGLES,
    aligned_zeros,
    holds_anywhere,
    load,
    padded,
)
from skufldl._core.kernels.step import step
from skufldl._core.waveforms.correlation import correlate
from skufldl._core.waveforms.descent import (
    MAX_ACTIVE,
    Lasso,
    Workspace,
    descend,
    margin,
)

EVENT = np.dtype([("time", np.int64), ("atom", np.int64), ("amplitude", np.float32)])
# A piece's values run from `start` to `stop`, and lie at `place` in a packed array.
# Events from `first` up to `end` may change. Its error is counted up to `last`.
PIECE = np.dtype(
    [(name, np.int64) for name in ("start", "stop", "first", "end", "last", "place")]
)
# `fit` is the sum of amplitudes times their correlations; `peak` the most of any atom.
SUMS = np.dtype(
    [(name, np.float64) for name in ("energy", "squared_error", "l1", "fit", "peak")]
)


class Packed(NamedTuple):
    """Float32 values shaped (channels, times), with zero in the gaps."""

    values: np.ndarray
    is_known: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray) -> "Packed":
        """Take over an array in which NaN marks the gaps."""
        if (is_gap := np.isnan(values)).any():
            values[is_gap] = 0
        return cls(values, np.logical_not(is_gap, out=is_gap))


class Effort(NamedTuple):
    """When the descent in a piece stops."""

    slack: float  # As a share of alpha.
    max_sweeps: int
    # Descent takes a gap to hold the reconstruction, which each round renews.
    max_rounds: int


class Coded(NamedTuple):
    """The pieces' free events, and what they leave."""

    events: np.ndarray
    sums: np.ndarray
    gradient: np.ndarray  # Minus that of half the squared error, for the atoms.


@step
def _list_events(
    lasso: Lasso, space: Workspace, n_times: int, zero: int, events: np.ndarray
) -> int:
    """Write the non-zero codes, with times in the workspace, and count them."""
    n_events = 0
    for i in range(zero, zero + n_times, SINGLES):
        for atom in range(len(lasso.overlaps)):
            if holds_anywhere(abs(load(space.codes, (atom, i))) > np.float32(0)):
                for time in range(i, i + SINGLES):
                    if space.codes[atom, time] != 0:
                        event = events[n_events]
                        event["time"], event["atom"] = time, atom
                        event["amplitude"] = space.codes[atom, time]
                        n_events += 1
    return n_events


@step
def _subtract_in_row(
    row: np.ndarray, events: np.ndarray, atoms: np.ndarray, channel: int, start: int
) -> None:
    for event in events:
        window, atom = row[event["time"] - start :], atoms[event["atom"], channel]
        amplitude = event["amplitude"]
        for lag in range(len(atom)):
            window[lag] -= amplitude * atom[lag]


@step
def _find_residual(
    lasso: Lasso,
    packed: Packed,
    piece: np.ndarray,
    events: np.ndarray,
    residual: np.ndarray,
) -> None:
    length, n_times = lasso.atoms.shape[2], piece["stop"] - piece["start"]
    for channel in range(len(residual)):
        row, values = (
            residual[channel, margin(length) :],
            packed.values[channel, piece["place"] :],
        )
        for i in range(n_times):
            row[i] = values[i]
        _subtract_in_row(residual[channel], events, lasso.atoms, channel, 0)
        is_known = packed.is_known[channel, piece["place"] :]
        for i in range(n_times):
            row[i] *= np.float32(is_known[i])


@step
def _has_gaps(packed: Packed, piece: np.ndarray) -> bool:
    n_times, is_whole = piece["stop"] - piece["start"], True
    for channel in range(len(packed.values)):
        is_known = packed.is_known[channel, piece["place"] :]
        for i in range(n_times):
            is_whole &= is_known[i]
    return not is_whole


@step
def _add_event(
    lasso: Lasso,
    event: np.ndarray,
    residual: np.ndarray,
    sums: np.ndarray,
    gradient: np.ndarray,
) -> None:
    amplitude, correlation = event["amplitude"], np.float32(0)
    for channel in range(len(residual)):
        window = residual[channel, event["time"] :]
        atom, total = (
            lasso.atoms[event["atom"], channel],
            gradient[event["atom"], channel],
        )
        for lag in range(len(atom)):
            correlation += window[lag] * atom[lag]
            total[lag] += amplitude * window[lag]
    sums["l1"] += abs(amplitude)
    sums["fit"] += np.float64(amplitude) * correlation


@step
def _energy(values: np.ndarray, first: int, end: int) -> float:
    total = 0.0
    for channel in range(len(values)):
        row = values[channel, first:end]
        for i in range(len(row)):
            total += np.float64(row[i]) ** 2
    return total


@step
def _measure(
    lasso: Lasso,
    space: Workspace,
    residual: np.ndarray,
    first: int,
    end: int,
    last: int,
    sums: np.ndarray,
) -> None:
    error, high, low = _energy(residual, first, last), np.float32(0), np.float32(0)
    for atom in range(len(lasso.overlaps)):
        row = space.correlations[atom, first:end]
        for i in range(len(row)):
            high, low = max(high, row[i]), min(low, row[i])
    sums["squared_error"], sums["peak"] = (
        error,
        high if lasso.positive else max(high, -low),
    )


@kernel
def _code(
    lasso: Lasso,
    packed: Packed,
    pieces: np.ndarray,
    events: np.ndarray,
    bounds: np.ndarray,
    effort: Effort,
    space: Workspace,
    residual: np.ndarray,
    scratch: np.ndarray,
    coded: Coded,
) -> int:
    zero, n_out = margin(lasso.atoms.shape[2]), 0
    for number, piece in enumerate(pieces):
        shift, n_times = zero - piece["start"], piece["stop"] - piece["start"]
        first, end = piece["first"] + shift, piece["end"] + shift
        for event in events[bounds[0, number] : bounds[1, number]]:
            space.codes[event["atom"], event["time"] + shift] = event["amplitude"]
        space.is_free[first:end] = 1
        n_rounds = effort.max_rounds if _has_gaps(packed, piece) else 1
        for done in range(n_rounds + 1):
            n_events = _list_events(lasso, space, n_times, zero, scratch)
            _find_residual(lasso, packed, piece, scratch[:n_events], residual)
            if done == n_rounds:
                break
            correlate(lasso, residual, first, end, space.correlations)
            # The last of several rounds only renews the correlations, for `_measure`.
            n_sweeps = 0 if 0 < done == n_rounds - 1 else effort.max_sweeps
            if not descend(lasso, space, first, end, effort.slack, n_sweeps):
                break
        _measure(
            lasso,
            space,
            residual,
            first,
            end,
            piece["last"] + shift,
            coded.sums[number],
        )
        offset = piece["place"] - piece["start"]
        coded.sums[number]["energy"] = _energy(
            packed.values, piece["first"] + offset, piece["last"] + offset
        )
        space.is_free[first:end] = 0
        for event in scratch[:n_events]:
            space.codes[event["atom"], event["time"]] = 0
            if first <= event["time"] < end:
                _add_event(lasso, event, residual, coded.sums[number], coded.gradient)
                event["time"] -= shift
                coded.events[n_out] = event
                n_out += 1
    return n_out


def code_pieces(
    lasso: Lasso, packed: Packed, pieces: np.ndarray, events: np.ndarray, effort: Effort
) -> Coded:
    """Improve the free events of each piece. All `events` are in order of time."""
    n_atoms, (_, n_channels, length) = len(lasso.overlaps), lasso.atoms.shape
    longest = int((pieces["stop"] - pieces["start"]).max())
    width = padded(longest) + 2 * margin(length)
    space = Workspace(
        aligned_zeros(len(lasso.atoms), width, np.float32),
        aligned_zeros(n_atoms, width, np.float32),
        np.zeros(width, np.float32),
        np.zeros(width // SINGLES + 4, bool),
        np.zeros((2, MAX_ACTIVE), np.int64),
        np.zeros((MAX_ACTIVE, MAX_ACTIVE + 1)),
    )
    # The pages of these that no event reaches are never touched.
    scratch = np.empty(n_atoms * longest, EVENT)
    coded = Coded(
        np.empty(n_atoms * (pieces["end"] - pieces["first"]).sum(), EVENT),
        np.zeros(len(pieces), SUMS),
        np.zeros((n_atoms, n_channels, length), np.float32),
    )
    # NumPy's own search would first copy all the times.
    ends = pieces["start"][0], pieces["stop"][-1]
    events = events[slice(*(bisect_left(events["time"], end) for end in ends))]
    bounds = events["time"].searchsorted([pieces["start"], pieces["stop"] - length + 1])
    residual = aligned_zeros(n_channels, width, np.float32)
    n_events = _code(
        lasso, packed, pieces, events, bounds, effort, space, residual, scratch, coded
    )
    found = coded.events[:n_events]
    return coded._replace(events=in_order(found))


def in_order(events: np.ndarray) -> np.ndarray:
    """Sort events by time."""
    return events[np.argsort(events["time"], kind="stable")]


def in_tasks(pieces: np.ndarray, n_times: int) -> list[np.ndarray]:
    """Split pieces into runs of about `n_times` values."""
    sizes = pieces["stop"] - pieces["start"]
    tasks = (np.cumsum(sizes) - sizes) // n_times
    return np.split(pieces, 1 + np.flatnonzero(np.diff(tasks)))


def subtract_events(
    values: np.ndarray, events: np.ndarray, atoms: np.ndarray, start: int = 0
) -> None:
    """Take the events out of values shaped (channels, times), begun at `start`."""
    _subtract(values, events, atoms.astype(values.dtype, order="C"), start)


@kernel
def _subtract(
    values: np.ndarray, events: np.ndarray, atoms: np.ndarray, start: int
) -> None:
    for channel in range(len(values)):
        _subtract_in_row(values[channel], events, atoms, channel, start)
