"""Correlate a piece of a signal, shaped (channels, times), with every atom."""

import numpy as np

from skufldl._core.kernels.simd import SINGLES, filled, load, store
from skufldl._core.kernels.step import step
from skufldl._core.waveforms.descent import Lasso


@step
def _correlate_whole(
    atoms: np.ndarray, residual: np.ndarray, first: int, end: int, out: np.ndarray
) -> None:
    """Take four atoms and two vectors of times at once, to reuse what is loaded."""
    for time in range(first, end, 2 * SINGLES):
        for k in range(0, len(atoms), 4):
            a0 = a1 = b0 = b1 = c0 = c1 = d0 = d1 = filled(np.float32(0))
            for channel in range(atoms.shape[1]):
                for lag in range(atoms.shape[2]):
                    early = load(residual, (channel, time + lag))
                    late = load(residual, (channel, time + lag + SINGLES))
                    a, b = atoms[k, channel, lag], atoms[k + 1, channel, lag]
                    c, d = atoms[k + 2, channel, lag], atoms[k + 3, channel, lag]
                    a0, a1, b0, b1 = (
                        a0 + early * a,
                        a1 + late * a,
                        b0 + early * b,
                        b1 + late * b,
                    )
                    c0, c1, d0, d1 = (
                        c0 + early * c,
                        c1 + late * c,
                        d0 + early * d,
                        d1 + late * d,
                    )
            for i, (left, right) in enumerate(((a0, a1), (b0, b1), (c0, c1), (d0, d1))):
                store(out, (k + i, time), left)
                store(out, (k + i, time + SINGLES), right)


@step
def _mix_channels(
    patterns: np.ndarray, residual: np.ndarray, first: int, end: int, out: np.ndarray
) -> None:
    for time in range(first, end, SINGLES):
        for k in range(0, len(patterns), 4):
            a = b = c = d = filled(np.float32(0))
            for channel in range(len(residual)):
                values = load(residual, (channel, time))
                a, b = (
                    a + values * patterns[k, channel],
                    b + values * patterns[k + 1, channel],
                )
                c, d = (
                    c + values * patterns[k + 2, channel],
                    d + values * patterns[k + 3, channel],
                )
            for i, total in enumerate((a, b, c, d)):
                store(out, (k + i, time), total)


@step
def _filter_rows(waveforms: np.ndarray, first: int, end: int, rows: np.ndarray) -> None:
    """Correlate each row with its own waveform, in place."""
    for time in range(first, end, SINGLES):
        for k in range(0, len(waveforms), 4):
            a = b = c = d = filled(np.float32(0))
            for lag in range(waveforms.shape[1]):
                a += load(rows, (k, time + lag)) * waveforms[k, lag]
                b += load(rows, (k + 1, time + lag)) * waveforms[k + 1, lag]
                c += load(rows, (k + 2, time + lag)) * waveforms[k + 2, lag]
                d += load(rows, (k + 3, time + lag)) * waveforms[k + 3, lag]
            for i, total in enumerate((a, b, c, d)):
                store(rows, (k + i, time), total)


@step
def correlate(
    lasso: Lasso, residual: np.ndarray, first: int, end: int, out: np.ndarray
) -> None:
    """Fill `out` for atoms that begin from `first` up to `end`, and spoil it beyond."""
    if len(lasso.patterns):
        _mix_channels(lasso.patterns, residual, first, end + lasso.atoms.shape[2], out)
        _filter_rows(lasso.waveforms, first, end, out)
    else:
        _correlate_whole(lasso.atoms, residual, first, end, out)
