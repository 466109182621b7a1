"""Start, improve, centre and replace atoms shaped (atoms, channels, length)."""

import numpy as np
from scipy import fft, ndimage

from skufldl._core.kernels.jit import kernel
from skufldl._core.kernels.simd import padded
from skufldl._core.waveforms.descent import Lasso

# The most accelerated gradient steps in one update. More gain little, as the codes
# then change; so does a step that is under this share of the whole change.
_N_STEPS, _SMALL_STEP = 12, 0.05
# Atoms that are this close to rank one are so, as far as float32 can tell.
_ROUNDING = 3e-7
# New atoms are picked among this many loud windows.
_N_CANDIDATES = 48
# The channels' pattern of a new rank-one atom takes this many power iterations.
_N_POWER_STEPS = 20
# An atom is moved when its middle is off by this share of its length.
_OFF_CENTRE = 0.06
# Where an atom is under this share of its peak energy, it is taken for noise.
_FAINT = 0.03


def _norms_of(atoms: np.ndarray) -> np.ndarray:
    """Return each atom's norm, shaped to divide the atoms by."""
    return np.sqrt(np.einsum("kcl,kcl->k", atoms, atoms))[:, None, None]


def unit(atoms: np.ndarray, fallback: np.ndarray | float = 0.0) -> np.ndarray:
    """Scale atoms to norm 1. Those that are zero come from the `fallback`."""
    norms = _norms_of(atoms)
    return np.where(norms > 0, atoms / np.where(norms > 0, norms, 1), fallback)


def _strongest_waveforms(atoms: np.ndarray) -> np.ndarray:
    strongest = np.einsum("kcl,kcl->kc", atoms, atoms).argmax(axis=1)
    return atoms[np.arange(len(atoms)), strongest, None]


def _factors(
    atoms: np.ndarray, near: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    waveforms = _strongest_waveforms(atoms if near is None else near)
    for _ in range(_N_POWER_STEPS if near is None else 1):
        patterns = unit(atoms @ waveforms.swapaxes(1, 2))
        waveforms = patterns.swapaxes(1, 2) @ atoms
    return patterns, waveforms


def of_rank_one(atoms: np.ndarray, near: np.ndarray | None = None) -> np.ndarray:
    """Return the nearest patterns times waveforms. Rank-one atoms `near` save steps."""
    return np.multiply(*_factors(atoms, near))


def feasible(atoms: np.ndarray, near: np.ndarray, rank_one: bool) -> np.ndarray:
    """Return the nearest atoms that are allowed, given allowed ones `near` them."""
    return unit(of_rank_one(atoms, near) if rank_one else atoms, near)


def overlaps_of(atoms: np.ndarray) -> np.ndarray:
    """Return at [k, j, length - 1 + lag] atom k times atom j, that much later."""
    length = atoms.shape[2]
    spectra = fft.rfft(
        atoms, n := fft.next_fast_len(2 * length - 1, real=True)
    ).transpose(2, 0, 1)
    products = (spectra @ spectra.conj().swapaxes(1, 2)).transpose(1, 2, 0)
    return fft.irfft(products, n)[..., np.arange(1 - length, length)]


def lasso_of(atoms: np.ndarray, alpha: float, positive: bool) -> Lasso:
    """Prepare atoms for coding."""
    n_atoms, n_channels, length = atoms.shape
    overlaps = np.zeros((n_atoms, n_atoms, padded(2 * length - 1)), np.float32)
    overlaps[..., : 2 * length - 1] = overlaps_of(atoms.astype(np.float64))
    whole = np.zeros((n_atoms + -n_atoms % 4, n_channels, length), np.float32)
    whole[:n_atoms] = atoms
    patterns, waveforms = _factors(whole, whole)
    errors = _norms_of(whole - patterns * waveforms)
    n_factored = len(whole) * bool(
        n_channels > 2 and (errors <= _ROUNDING * _norms_of(whole)).all()
    )
    return Lasso(
        whole,
        np.ascontiguousarray(patterns[:n_factored, :, 0]),
        np.ascontiguousarray(waveforms[:n_factored, 0]),
        overlaps,
        overlaps[..., length - 1].diagonal().copy(),
        np.float32(alpha),
        bool(positive),
    )


@kernel
def _code_overlaps(
    events: np.ndarray, n_atoms: int, length: int, size: int
) -> np.ndarray:
    """Return at [k, j, lag] the products of events of k with those of j, lag later."""
    sums = np.zeros((n_atoms, n_atoms, size), np.float32)
    for i, early in enumerate(events):
        sums[early["atom"], early["atom"], 0] += early["amplitude"] ** 2
        for late in events[i + 1 :]:
            lag = late["time"] - early["time"]
            if lag >= length:
                break
            sums[early["atom"], late["atom"], lag] += (
                early["amplitude"] * late["amplitude"]
            )
            sums[late["atom"], early["atom"], -lag] += (
                early["amplitude"] * late["amplitude"]
            )
    return sums


def improved(
    atoms: np.ndarray,
    events: np.ndarray,
    gradient: np.ndarray,
    inertia: np.ndarray,
    rank_one: bool,
) -> np.ndarray:
    """Lower the error of fixed events, by accelerated projected gradient steps.

    `gradient` points downhill. Each atom is also held where it is by its `inertia`.
    """
    n_atoms, _, length = atoms.shape
    size = fft.next_fast_len(2 * length - 1, real=True)
    overlaps = _code_overlaps(events, n_atoms, length, size)
    overlaps[np.arange(n_atoms), np.arange(n_atoms), 0] += inertia
    hessian = np.ascontiguousarray(fft.rfft(overlaps).transpose(2, 0, 1))
    # Gershgorin's bound, with each atom in the unit of its own codes.
    sizes = np.sqrt(overlaps[..., 0].diagonal())
    sizes = np.where(sizes > 0, sizes, 1)
    bounds = sizes * (np.abs(hessian) @ (1 / sizes)).max(axis=0)
    rates = 1 / np.where(bounds > 0, bounds, np.inf)[:, None, None]
    current = ahead = feasible(atoms + rates * gradient, atoms, rank_one)
    for step in range(1, _N_STEPS):
        change = hessian @ fft.rfft(ahead - atoms, size).transpose(2, 0, 1)
        slope = gradient - fft.irfft(change.transpose(1, 2, 0), size)[..., :length]
        moved = feasible(ahead + rates * slope, current, rank_one)
        move, current = moved - current, moved
        if np.linalg.norm(move) <= _SMALL_STEP * np.linalg.norm(moved - atoms):
            break
        ahead = moved + step / (step + 3) * move
    return current


def shifts_to_centre(atoms: np.ndarray) -> np.ndarray:
    """Return how much later each atom should be, or 0 if it is about centred."""
    energies, length = np.einsum("kcl,kcl->kl", atoms, atoms), atoms.shape[2]
    # Roots, so that a faint tail is not cut off for the sake of a sharp peak.
    sizes = np.sqrt(
        np.maximum(energies - _FAINT * energies.max(axis=1, keepdims=True), 0)
    )
    offsets = (
        sizes
        @ ((length - 1) / 2 - np.arange(length))
        / np.maximum(sizes.sum(axis=1), 1e-30)
    )
    return np.where(
        np.abs(offsets) > max(1, _OFF_CENTRE * length), offsets.round(), 0
    ).astype(int)


def shifted(atoms: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """Move atoms later in their windows. Zeros come in."""
    places = np.arange(atoms.shape[2]) - shifts[:, None, None]
    inside = places.clip(0, atoms.shape[2] - 1)
    return unit(np.take_along_axis(atoms, inside, 2) * (places == inside), atoms)


def likenesses(atoms: np.ndarray, positive: bool) -> np.ndarray:
    """Return the most that each pair of unit atoms correlates, at any shift."""
    overlaps = overlaps_of(atoms)
    return (overlaps if positive else np.abs(overlaps)).max(axis=2)


def recurring_windows(
    values: np.ndarray,
    shape: tuple[int, int],
    rank_one: bool,
    positive: bool,
    rng: np.random.Generator,
) -> np.ndarray:
    """Pick `shape[0]` loud windows as atoms, each like many that the others are not."""
    n_atoms, length = shape
    energies = np.einsum("ct,ct->t", values, values)
    for _ in range(2):  # A triangle, which peaks at an event's middle.
        energies = ndimage.uniform_filter1d(energies, max(1, length // 2))
    peaks = np.flatnonzero(energies == ndimage.maximum_filter1d(energies, length))
    keys = energies[peaks] ** 2 / rng.exponential(size=len(peaks))
    peaks = peaks[np.argsort(-keys)[: max(_N_CANDIDATES, 2 * n_atoms)]]
    starts = np.clip(peaks - length // 2, 0, len(energies) - length)
    windows = values[:, starts[:, None] + np.arange(length)].swapaxes(0, 1)
    spare = rng.standard_normal(
        (max(n_atoms, len(windows)), *windows.shape[1:]), np.float32
    )
    windows = np.concatenate(
        [unit(windows, spare[: len(windows)]), spare[len(windows) :]]
    )
    windows = unit(of_rank_one(windows) if rank_one else windows)
    shares = likenesses(windows, positive).clip(0) ** 2
    explained, chosen = np.zeros(len(windows)), list[int]()
    for _ in range(n_atoms):
        gains = np.maximum(shares - explained, 0).sum(axis=1)
        gains[chosen] = -1
        chosen.append(gains.argmax())
        explained = np.maximum(explained, shares[chosen[-1]])
    return windows[chosen]
