"""Take a bounded sample of signals to learn from, and settle defaults by it."""

from typing import NamedTuple

import numpy as np
from scipy import fft, ndimage

from skufldl._core.waveforms.pieces import PIECE, Packed
from skufldl._core.waveforms.recordings import Recordings

# An excerpt's size in atom lengths, and the most that a sample holds.
_EXCERPT_LENGTHS, _SAMPLE_LENGTHS = 32, 8192
_MAX_VALUES = 2**23
# What is loud in no more places than this, or this share of blocks, does not recur.
_MAX_EPISODES, _EPISODE_SHARE = 10, 0.05
# An artefact is this many times louder than all that does, and fills under this share.
_ARTEFACT_LOUDNESS, _ARTEFACT_SHARE = 3, 0.2
# Alpha is this many times a value's deviation, and so above the noise. It stays
# within these shares of the norm of a typical loud window.
_ALPHA_DEVIATIONS, _ALPHA_SHARES = 2.5, (0.25, 0.4)
# An atom spans this many periods of the mean frequency, within these lengths.
_N_PERIODS, _LENGTHS = 4, (32, 512)
# It takes up to this share of the shortest signal, but no fewer samples than this.
_SIGNAL_SHARE, _LEAST_LENGTH = 0.25, 8


class Excerpts(NamedTuple):
    """Pieces in random order, on a time line of their own."""

    packed: Packed
    pieces: np.ndarray

    @property
    def in_use(self) -> Packed:
        """The values up to the end of the last piece."""
        return Packed(*(part[:, : self.pieces["stop"][-1]] for part in self.packed))

    @property
    def n_known(self) -> int:
        """How many of those are no gap, or 1 if all are."""
        return max(1, int(np.count_nonzero(self.in_use.is_known)))


def _draw_excerpts(
    recordings: Recordings, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return float64 values with NaN, and their pieces."""
    length, sizes = recordings.atom_length, np.diff(recordings.starts)
    counts = np.maximum(1, sizes // (_EXCERPT_LENGTHS * length))
    firsts, n_channels = np.cumsum(counts) - counts, len(recordings.signals[0])
    room = min(_SAMPLE_LENGTHS * length, _MAX_VALUES // n_channels)
    drawn = rng.choice(counts.sum(), min(counts.sum(), _SAMPLE_LENGTHS), replace=False)
    numbers = firsts.searchsorted(drawn, "right") - 1
    ranks, counts = drawn - firsts[numbers], counts[numbers]
    starts, stops = (sizes[numbers] * i // counts for i in (ranks, ranks + 1))
    # An event that a cut divides may hang over the end, into a gap.
    before, after = length // 2 * np.array([ranks > 0, ranks < counts - 1])
    ends = np.cumsum(before + stops - starts + after)
    pieces = np.zeros(min(len(ends), int(ends.searchsorted(room)) + 1), PIECE)
    pieces["stop"] = pieces["last"] = ends[: len(pieces)]
    for name in "start", "first", "place":
        pieces[name][1:] = pieces["stop"][:-1]
    pieces["end"] = pieces["stop"] - length + 1
    values = np.empty((n_channels, pieces["stop"][-1]))
    for i, (start, stop) in enumerate(pieces[["start", "stop"]].tolist()):
        first, end = start + before[i], stop - after[i]
        values[:, start:first] = values[:, end:stop] = np.nan
        recordings.read(numbers[i], starts[i], values[:, first:end])
    return values, pieces


def _block_norms(values: np.ndarray, length: int) -> np.ndarray:
    energies = np.einsum("ct,ct->t", values, values)
    return np.sqrt(np.add.reduceat(energies, np.arange(0, len(energies), length)))


def _find_artefacts(norms: np.ndarray) -> np.ndarray:
    """Mark the blocks that are far louder than anything that recurs."""
    most = min(_MAX_EPISODES, _EPISODE_SHARE * len(norms))
    if not (is_live := norms > 0).any():
        return is_live
    level = np.quantile(norms[is_live], 1 - _ARTEFACT_SHARE)
    if norms.max() <= _ARTEFACT_LOUDNESS * level:
        return np.zeros_like(is_live)
    # Loud blocks that are close together count as one episode.
    while ndimage.label(ndimage.maximum_filter1d(norms > level, 3))[1] > most:
        level *= 1.2
    return ndimage.maximum_filter1d(norms > _ARTEFACT_LOUDNESS * level, 3)


def sample_excerpts(
    recordings: Recordings, rng: np.random.Generator
) -> tuple[Excerpts, float]:
    """Return a sample without artefacts, and its unit, in which its deviation is 1."""
    values, pieces = _draw_excerpts(recordings, rng)
    length, is_known = recordings.atom_length, Packed.of(values).is_known
    peak = float(max(values.max(), -values.min())) or 1.0
    values *= 1 / peak  # So that squares stay in range.
    norms = _block_norms(values, length)
    if (is_artefact := _find_artefacts(norms)).any():
        is_hidden = is_artefact.repeat(length)[: values.shape[1]]
        values[:, is_hidden], is_known[:, is_hidden] = 0, False
    n_known = max(1, int(np.count_nonzero(is_known)))
    deviation = float(np.linalg.norm(norms[~is_artefact]) / np.sqrt(n_known)) or 1.0
    scaled = np.multiply(values, 1 / deviation, out=np.empty_like(values, np.float32))
    return Excerpts(Packed(scaled, is_known), pieces), peak * deviation


def default_alpha(excerpts: Excerpts, length: int) -> float:
    """Return a penalty above the noise and well below the events."""
    norms = _block_norms(excerpts.packed.values, length)
    if not norms.any():
        return 1.0
    loud = np.quantile(norms, 0.5, weights=norms**2, method="inverted_cdf")
    return float(np.clip(_ALPHA_DEVIATIONS, *np.multiply(_ALPHA_SHARES, loud)))


def default_length(recordings: Recordings, rng: np.random.Generator) -> int:
    """Return a few periods of the mean frequency of what stands above white noise."""
    shortest = int(np.diff(recordings.starts).min())
    longest = min(shortest, max(_LEAST_LENGTH, int(_SIGNAL_SHARE * shortest)))
    if longest <= _LENGTHS[0]:
        return longest
    trial = recordings._replace(atom_length=min(longest, _LENGTHS[1] // 2))
    values, size = sample_excerpts(trial, rng)[0].packed.values, 2 * trial.atom_length
    frames = values[:, : values.shape[1] // size * size].reshape(-1, size)
    powers = np.mean(
        np.abs(fft.rfft(frames * np.hanning(size).astype(np.float32))) ** 2, axis=0
    )[1:]
    excess = np.maximum(powers - 1.2 * np.quantile(powers, 0.25), 0)
    if not excess.any():
        return _LENGTHS[0]
    period = 1 / np.average(fft.rfftfreq(size)[1:], weights=excess)
    return min(longest, int(np.clip(8 * round(_N_PERIODS * period / 8), *_LENGTHS)))
