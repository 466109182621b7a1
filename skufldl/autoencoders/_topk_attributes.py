"""Turn the state of a top-k autoencoder's training into its fitted attributes."""

from typing import Any

import numpy as np

from skufldl._core.arrays import (
    as_float64,
    beside,
    cast,
    float_dtype,
    namespace,
    unit_rows,
    zeros,
)
from skufldl._core.networks.layers import Weights
from skufldl._core.topk.network import count_firings, thresholds_for
from skufldl._core.topk.selection import (
    BatchTopK,
    RowTopK,
    Selection,
    Sparsity,
    Threshold,
)
from skufldl._core.topk.state import TopKState, averaged_weights
from skufldl._estimator.request import FitRequest
from skufldl.autoencoders._base import named

# Thresholds are set on this many rows at most, and a stream's on fewer, since it sets
# them anew on each call. On more rows, the firings seen in training save a pass.
_MAX_COUNTED_ROWS, _MAX_STREAM_ROWS = 20_000, 4096


def _in_original_units(weights: Weights, request: FitRequest) -> Weights:
    encoder, bias, decoder, centre = map(as_float64, weights)
    units, dtype = request.units, float_dtype(request.rows.data)
    parts = encoder, units.scale * bias, unit_rows(decoder), units.to_original(centre)
    return Weights(*(cast(part, dtype) for part in parts))


def fitted_attributes(
    request: FitRequest, sparsity: Sparsity, axes: Any, state: TopKState
) -> dict[str, Any]:
    """Return the model that a state, or a snapshot of one, has along these axes."""
    back, rows = None if axes is None else axes.T, request.rows
    weights = _in_original_units(averaged_weights(state, back), request)
    bias = weights.encoder_bias
    if sparsity.by_batch:
        size = _MAX_STREAM_ROWS if request.is_partial else _MAX_COUNTED_ROWS
        handicaps = request.units.scale * cast(state["handicap"][:, 0], bias.dtype)
        sample = rows.sample(size, np.random.default_rng(0))
        thresholds = thresholds_for(
            sample, weights, BatchTopK(sparsity.count, handicaps)
        )
        selection: Selection = Threshold(thresholds)
    else:
        thresholds, selection = zeros(bias, *bias.shape), RowTopK(sparsity.count)
    has_trained = request.options.max_iter > 0
    if request.is_partial or (len(rows) > _MAX_COUNTED_ROWS and has_trained):
        frequency = beside(request.units.mean, state["frequency"].copy())
    else:
        frequency = as_float64(count_firings(rows, weights, selection)) / len(rows)
    return named(weights) | {
        "threshold_": thresholds,
        "activation_frequency_": frequency,
        "n_dead_": int(namespace(frequency).count_nonzero(frequency == 0)),
    }
