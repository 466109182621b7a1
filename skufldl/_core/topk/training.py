"""Train a top-k autoencoder on standardised float32 rows, by RMSProp."""

import math
from dataclasses import replace
from functools import partial
from typing import Any, override

import numpy as np

from skufldl._core.arrays import (
    Array,
    at_least,
    namespace,
    on_host,
    row_dots,
    spans,
    to_numpy,
    unit_rows,
)
from skufldl._core.atoms import Resampling, rows_to_resample
from skufldl._core.data.rows import Rows
from skufldl._core.minibatch import MiniBatchTrainer
from skufldl._core.networks.layers import Weights
from skufldl._core.objective import FitOptions, Objective
from skufldl._core.topk.network import Network, mean_error
from skufldl._core.topk.selection import RowTopK
from skufldl._core.topk.state import (
    PARAMETERS,
    TopKState,
    averaged_weights,
    copy_of,
    rotate,
)

# The constants were tuned for time to a held-out error, on embeddings and patches.
# The length of a typical first step for a row of each parameter, in its own units.
_RATES = {
    "decoder": 0.25,
    "offset": 0.06,
    "gain": 0.015,
    "bias": 0.02,
    "axis_gain": 0.02,
    "centre": 0.03,
}
# Rates start to fall after about this many updates, and then as this power of them.
_RATE_DELAY, _RATE_DECAY = 25, 0.6
# Atoms that fire together overshoot together, which momentum evens out.
_MOMENTUM = 0.5
# Each row's step is divided by the size of its gradients over about this many updates.
_GRADIENT_MEMORY = 20
# A latent is revived after silence for this many times the mean wait between firings.
_PATIENCE, _STEPS_PER_REVIVAL = 100, 8
# The silence must also span this share of training, or rare latents never settle.
_SILENT_SHARE = 0.05
# Latents are updated in slices this large: in cache, yet with little Python between.
_SLICE_ENTRIES = 2**18
# The mean residual of fewer rows than this is shrunk towards zero.
_MIN_ROWS_TO_CENTRE = 32
# Rows that are held out to stop by. More would hardly steady their error.
_HELD_OUT_SHARE, _MAX_HELD_OUT = 0.1, 4096


class TopKTrainer(MiniBatchTrainer[TopKState]):
    """Changes the arrays of `state` in place. `counts` are an earlier trainer's."""

    _averaging_power = 5

    def __init__(
        self,
        state: TopKState,
        counts: dict[str, Any],
        selection: RowTopK,
        rng: np.random.Generator,
    ) -> None:
        super().__init__(state["decoder"].shape[0], counts)
        self.state, self._selection, self._rng = state, selection, rng
        self._encoder = state["gain"] * state["decoder"] + state["offset"]

    def weights(self) -> Weights:
        """Return the running average of the weights, as a plain autoencoder's."""
        back = self.state["axes"].T if "axes" in self.state else None
        return averaged_weights(self.state, back)

    def learn(self, rows: Rows, batch_size: int, options: FitOptions) -> bool:
        """Train until the error of held-out rows settles; tell whether it did."""
        if (axes := self.state.get("axes")) is not None:
            rows = replace(rows.prepared(partial(rotate, axes)), is_very_sparse=False)
        rows, n = rows.for_visits(options.max_iter * batch_size), len(rows)
        n_held = min(_MAX_HELD_OUT, int(_HELD_OUT_SHARE * n)) if options.tol else 0
        held_out = self._rng.choice(n, n_held, replace=False)
        monitor = rows.take(held_out) if n_held else rows
        return self.train(rows, monitor, batch_size, options, held_out)

    @override
    def _snapshot(self) -> TopKState:
        names = "frequency", *(f"mean {name}" for name in PARAMETERS)
        return copy_of({name: self.state[name] for name in names})

    @override
    def _restore(self, model: TopKState) -> None:
        self.state |= model | copy_of({x: model[f"mean {x}"] for x in PARAMETERS})
        self._refresh_encoder(slice(None))

    @override
    def _score(self, model: TopKState, rows: Rows) -> float:
        return mean_error(rows, averaged_weights(model), self._selection)

    def _network(self) -> Network:
        state = self.state
        return Network(
            self._encoder, state["bias"][:, 0], state["axis_gain"],
            state["decoder"], state["centre"], state["damping"], self._selection,
        )  # fmt: skip

    @override
    def _step(self, batch: Rows) -> Objective:
        state, (k, d) = self.state, self._encoder.shape
        *gradients, usage, error, firings = batch.reduce(self._network().gradients)
        by_encoder, by_bias, by_decoder, by_centre = gradients
        # If every atom chased the mean residual, together they would overshoot.
        mean_residual = by_centre / max(len(batch), _MIN_ROWS_TO_CENTRE)
        self.n_steps += 1

        def update_latents(part: slice) -> Array:
            """Return these latents' share of the gradient of `axis_gain`."""
            shares = self._encoder[part, :] * by_encoder[part, :]
            by_axis_gain = namespace(shares).sum(shares, axis=0, keepdims=True)
            decoder, gradient = state["decoder"][part, :], by_decoder[part, :]
            gradient -= usage[part, :] * mean_residual
            gradient += state["gain"][part, :] * by_encoder[part, :]
            gradient -= row_dots(gradient, decoder)[:, None] * decoder
            self._descend("gain", part, row_dots(by_encoder[part, :], decoder)[:, None])
            self._descend("offset", part, by_encoder[part, :])
            self._descend("decoder", part, gradient)
            self._refresh_encoder(part)
            return by_axis_gain * state["damping"]

        size = max(1, _SLICE_ENTRIES // d) if on_host(by_encoder) else k
        by_axis_gain = sum(batch.workers.map(update_latents, spans(0, k, size)))
        self._descend(
            "bias", slice(None), by_bias, math.sqrt(d / self._selection.count)
        )
        self._descend("axis_gain", slice(None), by_axis_gain, math.sqrt(d))
        self._descend("centre", slice(None), by_centre, math.sqrt(d))
        self._note_firings(to_numpy(firings), batch)
        return Objective.of(error / (2 * len(batch)), 0.0, 0.0)

    def _note_firings(self, firings: np.ndarray, batch: Rows) -> None:
        state, m = self.state, len(batch)
        state["frequency"] += self._share_of_average * (
            firings / m - state["frequency"]
        )
        self._count_idle_rows(firings, batch)
        patience = _PATIENCE * len(firings) / self._selection.count
        silent = self.idle_rows > max(patience, _SILENT_SHARE * m * self.n_steps)
        if self.n_steps % _STEPS_PER_REVIVAL == 0 and silent.any():
            sample = rows_to_resample(batch, silent, self._rng)
            residual = self._network().forward(sample)[2]
            self._revive(Resampling(silent, residual, sample * state["damping"]))

    def _descend(
        self, name: str, part: slice, gradient: Array, unit: float = 1.0
    ) -> None:
        """Move some rows of a parameter, each by its gradient over its usual size."""
        xp, state, t = namespace(gradient), self.state, self.n_steps
        size = row_dots(gradient, gradient)[:, None]
        power = state[f"power {name}"][part, :]
        power = power + (size - power) / min(t, _GRADIENT_MEMORY)
        state[f"power {name}"][part, :] = power
        rate = unit * _RATES[name] / (1 + t / _RATE_DELAY) ** _RATE_DECAY
        # A latent that seldom fires still moves by no more than twice the rate.
        gradient *= -rate / xp.sqrt(at_least(xp.maximum(power, size / 4), 1e-20))
        if name == "decoder":
            gradient += _MOMENTUM * state["velocity"][part, :]
            state["velocity"][part, :] = gradient
        gradient += state[name][part, :]
        state[name][part, :] = moved = (
            unit_rows(gradient) if name == "decoder" else gradient
        )
        moved -= state[f"mean {name}"][part, :]
        moved *= self._share_of_average
        state[f"mean {name}"][part, :] += moved

    def _refresh_encoder(self, part: slice) -> None:
        gain, decoder, offset = (
            self.state[name][part, :] for name in ("gain", "decoder", "offset")
        )
        self._encoder[part, :] = gain * decoder + offset

    def _revive(self, resampling: Resampling) -> None:
        """Point silent latents at badly fitted rows, on which they are sure to fire."""
        xp, state = namespace(self._encoder), self.state
        fresh = {
            "decoder": resampling.directions,
            "offset": 0.0,
            "gain": xp.mean(state["gain"]),
            "bias": xp.mean(state["bias"]),
        }
        for name, values in fresh.items():
            for key in (name, f"mean {name}"):
                state[key] = resampling.replace(state[key], values)
        state["velocity"] = resampling.replace(state["velocity"], 0.0)
        self.idle_rows[resampling.resampled] = 0
        state["frequency"][resampling.resampled] = 0
        self._refresh_encoder(slice(None))
