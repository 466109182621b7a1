"""Read signals a piece at a time, less their baselines and in a unit of our own."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from skufldl._core.waveforms.pieces import Packed

# The baseline is a line through the medians of blocks of this many atom lengths.
_BLOCK_LENGTHS = 2


def _medians(blocks: np.ndarray) -> np.ndarray:
    """Return the medians along the last axis, without NaN unless all are."""
    ordered, counts = np.sort(blocks), (~np.isnan(blocks)).sum(axis=-1, keepdims=True)
    middles = np.take_along_axis(
        ordered, np.concatenate([(counts - 1) // 2, counts // 2], -1), -1
    )
    return middles.mean(axis=-1)


def baseline(signal: np.ndarray, start: int, stop: int, length: int) -> np.ndarray:
    """Return the slow part of a span of signals shaped (..., times).

    It does not depend on the span, and goes on straight at the signal's ends.
    """
    n_blocks = max(1, signal.shape[-1] // (_BLOCK_LENGTHS * length))
    size = signal.shape[-1] // n_blocks
    places = (np.arange(start, stop) - (size - 1) / 2) / size
    lefts = np.clip(np.floor(places).astype(int), 0, max(0, n_blocks - 2))
    first, end = lefts[0], min(lefts[-1] + 2, n_blocks)
    blocks = signal[..., first * size : end * size].astype(np.float64)
    medians = _medians(blocks.reshape(*blocks.shape[:-1], -1, size))
    left, right = (
        (medians[..., :-1], medians[..., 1:]) if n_blocks > 1 else 2 * [medians]
    )
    # Beside a block that is all gap, the other one stands for both.
    left, right = (
        np.where(np.isnan(left), right, left),
        np.where(np.isnan(right), left, right),
    )
    counts = np.bincount(lefts - first)
    return left.repeat(counts, axis=-1) + (right - left).repeat(counts, axis=-1) * (
        places - lefts
    )


class Recordings(NamedTuple):
    """Signals shaped (channels, times), end to end on one time line."""

    signals: Sequence[np.ndarray] | np.ndarray
    starts: np.ndarray  # Of each signal, and then the end of the last.
    atom_length: int
    center: bool
    unit: float = 1.0

    def read(self, number: int, start: int, out: np.ndarray) -> None:
        """Fill `out` from one signal, from its own time `start` on, in our unit."""
        signal, stop = self.signals[number], start + out.shape[1]
        values = signal[:, start:stop]
        if self.center:
            values = values - baseline(signal, start, stop, self.atom_length)
        np.multiply(values, 1 / self.unit, out=out, dtype=np.float64)

    def signal_at(self, times: np.ndarray) -> np.ndarray:
        """Return the number of the signal that holds each time."""
        return self.starts.searchsorted(times, "right") - 1

    def pack(self, pieces: np.ndarray) -> tuple[Packed, np.ndarray]:
        """Return the pieces' values, and the pieces with their places in those."""
        pieces, sizes = pieces.copy(), pieces["stop"] - pieces["start"]
        pieces["place"] = np.cumsum(sizes) - sizes
        numbers = self.signal_at(pieces["start"])
        starts = pieces["start"] - self.starts[numbers]
        values = np.empty((len(self.signals[0]), sizes.sum()), np.float32)
        for number, start, place, size in zip(
            numbers, starts, pieces["place"], sizes, strict=True
        ):
            self.read(number, start, values[:, place : place + size])
        return Packed.of(values), pieces
