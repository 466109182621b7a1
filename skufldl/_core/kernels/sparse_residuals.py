"""What learning needs of ``R = X - S D`` for sparse rows, without forming it.

`R` is dense. But its products follow from the rows' non-zeros and from ``D D'``.
"""

import math

import numpy as np
from scipy import sparse

from skufldl._core.arrays import spans
from skufldl._core.data.threads import Workers
from skufldl._core.kernels.jit import kernel
from skufldl._core.sparse_block import SparseBlock

# Threads share the atoms in panels of this many features, which stay in cache.
PANEL_FEATURES = 2048


@kernel
def _dots_with_atoms(
    rows: tuple[np.ndarray, np.ndarray, np.ndarray],
    starts: np.ndarray,
    chosen: np.ndarray,
    atoms: np.ndarray,
    out: np.ndarray,
) -> None:
    """Put each CSR row's dot product with each of its `chosen` atoms in `out`."""
    values, columns, row_starts = rows
    for row in range(len(starts) - 1):
        for i in range(starts[row], starts[row + 1]):
            total = 0.0
            for j in range(row_starts[row], row_starts[row + 1]):
                total += values[j] * atoms[chosen[i], columns[j]]
            out[i] = total


@kernel
def _add_weighted_rows(
    rows: tuple[np.ndarray, np.ndarray, np.ndarray],
    weights: tuple[np.ndarray, np.ndarray, np.ndarray],
    out: np.ndarray,
) -> None:
    """Add the product of two CSR matrices, ``weights @ rows``, to `out`."""
    (values, columns, row_starts), (sizes, chosen, starts) = rows, weights
    for atom in range(len(out)):
        for i in range(starts[atom], starts[atom + 1]):
            for j in range(row_starts[chosen[i]], row_starts[chosen[i] + 1]):
                out[atom, columns[j]] += sizes[i] * values[j]


def _parts(matrix: sparse.csr_array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    return matrix.data, matrix.indices, matrix.indptr


def _panels(atoms: np.ndarray) -> list[slice]:
    return spans(0, atoms.shape[1], PANEL_FEATURES)


def gram_of(atoms: np.ndarray, workers: Workers) -> np.ndarray:
    """Return ``D D'``, for atoms that may be very wide."""
    parts = workers.map(lambda at: atoms[:, at] @ atoms[:, at].T, _panels(atoms))
    return sum(parts, np.zeros((), atoms.dtype))


def errors_and_correlations(
    X: SparseBlock, codes: sparse.csr_array, atoms: np.ndarray, gram: np.ndarray
) -> tuple[np.ndarray, sparse.csr_array]:
    """Return each row's squared error, and ``R D'`` where the codes are not zero."""
    dots = codes.copy()
    _dots_with_atoms(_parts(X.values), codes.indptr, codes.indices, atoms, dots.data)
    if X.offset.any():
        dots.data -= (atoms @ X.offset)[codes.indices]
    rows = np.repeat(np.arange(X.shape[0]), np.diff(codes.indptr))
    correlations = dots.copy()
    correlations.data -= (codes @ gram)[rows, codes.indices]
    explained = codes.data.astype(float) * (dots.data + correlations.data)
    errors = X.squared_norms() - np.bincount(rows, explained, X.shape[0])
    return np.maximum(errors, 0), correlations


def weighted_sums(
    weights: sparse.csr_array,
    X: SparseBlock,
    workers: Workers,
    less: tuple[np.ndarray, np.ndarray] | None = None,
) -> np.ndarray:
    """Return ``weights.T @ X``, `less` the product of a pair of matrices if given.

    With the codes for weights, and less ``S'S`` times ``D``, that is ``S'R``.
    """
    out = np.empty((weights.shape[1], X.shape[1]), X.dtype)
    totals, is_offset = weights.sum(axis=0)[:, None], X.offset.any()

    def start(at: slice) -> None:
        panel = 0 if less is None else -less[0] @ less[1][:, at]
        out[:, at] = panel - totals * X.offset[at] if is_offset else panel

    workers.run(start, _panels(out))
    sizes, chosen, starts = _parts(weights.T.tocsr())

    def add(atoms: slice) -> None:
        own = sizes, chosen, starts[atoms.start :]
        _add_weighted_rows(_parts(X.values), own, out[atoms])

    workers.run(add, spans(0, len(out), math.ceil(len(out) / workers.n_threads)))
    return out
