"""A top-k autoencoder's parameters as training holds them, in a dict of arrays.

They lie along the rows' principal axes, where damping the axes of large variance is
cheap. There the encoder is ``(gain * decoder + offset) * exp(axis_gain)``. What the
decoder learns then serves the encoder at once, and `axis_gain`, which all the latents
share, learns from every row. `offset` leaves the encoder as free as an untied one.
`handicap` is not learned: it keeps the differences between given thresholds.
"""

import math
from functools import partial

import numpy as np

from skufldl._core.arrays import (
    Array,
    beside,
    cast,
    eigh,
    namespace,
    row_dots,
    squared_norm,
    take_rows,
    unit_rows,
    zeros,
)
from skufldl._core.atoms import noisy_atoms, pick_rows
from skufldl._core.data.rows import Rows
from skufldl._core.kernels.sparse_products import times
from skufldl._core.networks.layers import Weights
from skufldl._core.pca import SAMPLE_ROWS
from skufldl._core.sparse_block import SparseBlock
from skufldl._core.topk.network import sampled_frequency
from skufldl._core.topk.selection import RowTopK, Sparsity

type TopKState = dict[str, Array]

PARAMETERS = "decoder", "offset", "gain", "bias", "axis_gain", "centre"
# The arrays that belong to no latent.
_SHARED = "axes", "damping", "axis_gain", "centre"
# Atoms that start this far from their rows spread out better.
_INITIAL_NOISE = 0.6
# Enough rows to find the axes.
_AXES_ROWS = 8192
# A sample is dense, so very wide rows are sampled more sparingly.
_SAMPLE_ENTRIES = 2**23
# Rotating wider rows costs more than it saves, unless there are as many latents.
_ALWAYS_ROTATED, _MAX_ROTATED = 1024, 4096


def _column_squares(X: Array) -> tuple[Array]:
    if isinstance(X, SparseBlock):
        return (X.column_squares(),)
    return (namespace(X).sum(X * X, axis=0),)


def _find_axes(rows: Rows, k: int) -> TopKState:
    """Return the axes in columns, unless there are too many, and each one's damping."""
    if rows.width > min(max(k, _ALWAYS_ROTATED), _MAX_ROTATED):
        (squares,), found = rows.sparsely().sum(_column_squares), {}
    else:
        squares, axes = eigh(rows.sum(lambda X: (X.T @ X,))[0])
        found = {"axes": axes}
    return found | {"damping": (squares / len(rows) + 0.5) ** -0.5}


def rotate(axes: Array, X: Array) -> Array:
    """Express rows along the axes, if there are any."""
    return X if axes is None else X @ axes


def initial_state(
    rows: Rows, k: int, count: int, rng: np.random.Generator
) -> TopKState:
    """Start each atom near a row, and the encoder as the decoder's transpose."""
    frame = _find_axes(rows.sample(_AXES_ROWS, rng), k)
    n_rows = min(SAMPLE_ROWS, _SAMPLE_ENTRIES // rows.width)
    sample = rows.sample(max(k, n_rows), rng).gather()
    xp, axes = namespace(sample), frame.get("axes")
    sample = rotate(axes, sample)
    chosen = pick_rows(sample, k, rng) * frame["damping"]
    # The noise is added in the data's own frame, where the axes' signs have no effect.
    chosen = chosen if axes is None else chosen @ axes.T
    decoder = rotate(axes, noisy_atoms(chosen, _INITIAL_NOISE, rng))
    sample = sample[:: math.ceil(sample.shape[0] / SAMPLE_ROWS), :]
    # The one gain that best undoes the overlap of the atoms that fire together.
    codes = RowTopK(count).select(sample @ decoder.T, zeros(sample, k))
    rebuilt = times(codes, decoder)
    gain = float(xp.sum(rebuilt * sample)) / (float(squared_norm(rebuilt)) or 1.0)
    gains = zeros(sample, k, 1) + gain
    return _state_around({"decoder": decoder, "gain": gains}) | frame


def state_from_weights(
    rows: Rows,
    weights: Weights,
    thresholds: Array,
    sparsity: Sparsity,
    rng: np.random.Generator,
) -> TopKState:
    """Return a state that has these weights, with no memory of gradients."""
    rows, xp = rows.sample(_AXES_ROWS, rng), namespace(rows.data)
    weights = Weights(*(cast(part, xp.float32) for part in weights))
    frame = _find_axes(rows, weights.encoder.shape[0])
    to_axes = partial(rotate, frame.get("axes"))
    # An atom's length moves to its latent's encoder.
    lengths = xp.sqrt(row_dots(weights.decoder, weights.decoder))[:, None]
    encoder, decoder = (
        to_axes(lengths * weights.encoder),
        to_axes(unit_rows(weights.decoder)),
    )
    thresholds = cast(thresholds, xp.float32)
    frequency = sampled_frequency(
        rows, weights, sparsity.selection(thresholds - xp.min(thresholds))
    )
    thresholds = lengths * thresholds[:, None]
    centre = to_axes(weights.decoder_bias[None, :])
    gain = row_dots(encoder, decoder)[:, None]
    parameters = {
        "decoder": decoder,
        "gain": gain,
        "offset": encoder - gain * decoder,
        "bias": lengths * weights.encoder_bias[:, None] - encoder @ centre.T,
        "centre": centre,
        "handicap": thresholds - xp.min(thresholds),
    }
    return _state_around(parameters) | frame | {"frequency": frequency}


def _state_around(parameters: TopKState) -> TopKState:
    """Fill in zeros for the other parameters, and for the optimiser's memory."""
    decoder = parameters["decoder"]
    k, d = decoder.shape
    shapes = {
        "offset": (k, d),
        "bias": (k, 1),
        "handicap": (k, 1),
        "axis_gain": (1, d),
        "velocity": (k, d),
        "centre": (1, d),
    }
    state = {name: zeros(decoder, *shape) for name, shape in shapes.items()}
    state |= parameters
    for name in PARAMETERS:
        state[f"mean {name}"] = namespace(decoder).asarray(state[name], copy=True)
        state[f"power {name}"] = zeros(decoder, state[name].shape[0], 1)
    return state | {"frequency": np.zeros(k)}


def reordered(state: TopKState, order: np.ndarray) -> TopKState:
    """Return the state with its latents in another order."""
    return {
        name: part
        if name.split()[-1] in _SHARED
        else take_rows(part, beside(part, order))
        for name, part in state.items()
    }


def copy_of(state: TopKState) -> TopKState:
    """Return a state that a trainer may change without touching this one."""
    return {
        name: namespace(part).asarray(part, copy=True) for name, part in state.items()
    }


def averaged_weights(state: TopKState, back: Array = None) -> Weights:
    """Return a plain autoencoder's weights, rotated `back` from the axes if given."""
    mean = {name: state[f"mean {name}"] for name in PARAMETERS}
    encoder = mean["gain"] * mean["decoder"] + mean["offset"]
    encoder *= namespace(encoder).exp(mean["axis_gain"])
    bias = mean["bias"][:, 0] + encoder @ mean["centre"][0, :]
    encoder, decoder, centre = (
        rotate(back, part) for part in (encoder, mean["decoder"], mean["centre"])
    )
    return Weights(encoder, bias, unit_rows(decoder), 1 * centre[0, :])
