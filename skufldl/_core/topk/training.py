"""Train a top-k autoencoder on standardised float32 rows, by RMSProp."""

import math
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, override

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
from skufldl._core.data.moments import measure_moments
from skufldl._core.data.rows import Rows
from skufldl._core.minibatch import MiniBatchTrainer
from skufldl._core.objective import FitOptions, Objective
from skufldl._core.topk.gradients import Loudness, Network
from skufldl._core.topk.network import mean_errors
from skufldl._core.topk.selection import Selection, Sparsity
from skufldl._core.topk.state import (
    PARAMETERS,
    TopKState,
    averaged_weights,
    copy_of,
    reordered,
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
# Rows that are held out to stop by: this share, within this range, but a tenth at most.
# More would hardly steady their error, and the model would miss them.
_HELD_OUT_SHARE, _HELD_OUT_RANGE = 1 / 32, (256, 4096)
# They are also scored for the record, after this many times as many rows are learned.
_WORK_PER_MEASURE, _LEAST_INTERVAL = 16, 64
# While the count falls, nested latents are sorted this often.
_STEPS_PER_SORT = 16


class HeldOut(NamedTuple):
    """Rows that are not learned from, and how often to score them."""

    rows: Rows
    scatter: float  # A row's mean squared distance from their mean.
    interval: int


class TopKTrainer(MiniBatchTrainer[TopKState]):
    """Changes the arrays of `state` in place. `counts` are an earlier trainer's."""

    _averaging_power = 5

    def __init__(
        self,
        state: TopKState,
        counts: dict[str, Any],
        sparsity: Sparsity,
        loudness: Loudness,
        rng: np.random.Generator,
    ) -> None:
        super().__init__(state["decoder"].shape[0], counts)
        self.state, self._sparsity = state, sparsity
        self._loudness, self._rng = loudness, rng
        self._is_dead = state["frequency"] == 0
        self._n_opening_steps: int = counts.get("n_opening_steps", 0)
        self._encoder = state["gain"] * state["decoder"] + state["offset"]
        self._held_out: HeldOut | None = None
        self._explained: dict[int, float] = {}  # By the number of steps.

    def learn(
        self, rows: Rows, validation: Rows | None, batch_size: int, options: FitOptions
    ) -> bool:
        """Train until the error of held-out rows settles; tell whether it did."""
        n, n_visits = len(rows), options.max_iter * batch_size
        rows = self._rotated(rows).for_visits(n_visits)
        n_held = int(np.clip(_HELD_OUT_SHARE * n, *_HELD_OUT_RANGE))
        n_held = min(n_held, n // 10) if options.tol else 0
        held_out = self._rng.choice(n, 0 if validation else n_held, replace=False)
        monitor = rows
        if validation or n_held:
            monitor = self._rotated(validation) if validation else rows.take(held_out)
            interval = _WORK_PER_MEASURE * len(monitor) // batch_size
            scatter = measure_moments(monitor).variance * monitor.width
            self._held_out = HeldOut(monitor, scatter, max(interval, _LEAST_INTERVAL))
        opening = self._n_opening_steps - self.n_steps
        return self.train(
            rows, monitor, batch_size, options, held_out, opening, monitor is not rows
        )

    def _rotated(self, rows: Rows) -> Rows:
        if (axes := self.state.get("axes")) is None:
            return rows
        return replace(rows.prepared(partial(rotate, axes)), is_very_sparse=False)

    @override
    def _snapshot(self) -> TopKState:
        names = "frequency", "handicap", *(f"mean {name}" for name in PARAMETERS)
        return copy_of({name: self.state[name] for name in names})

    @override
    def _restore(self, model: TopKState) -> None:
        self.state |= model | copy_of({x: model[f"mean {x}"] for x in PARAMETERS})
        self._refresh_encoder(slice(None))

    @override
    def _score(self, model: TopKState, rows: Rows) -> float:
        weights, selection = averaged_weights(model), self._selection(model)
        plain, weighted = mean_errors(
            rows, weights, selection, self._loudness.row_weights
        )
        if (held_out := self._held_out) and rows is held_out.rows and held_out.scatter:
            self._explained = {self.n_steps: 1 - 2 * plain / held_out.scatter}
        return weighted

    @override
    def _measures(self, is_last: bool) -> dict[str, float]:
        held_out, step = self._held_out, self.n_steps
        is_known = step in self._explained
        if held_out and not is_known and (is_last or step % held_out.interval == 0):
            self._score(self.state, held_out.rows)
        measures = {"n_dead": float(np.sum(self._is_dead))}
        if step in self._explained:
            measures["explained_variance"] = self._explained[step]
        return measures

    def _selection(self, state: TopKState, surplus: float = 0.0) -> Selection:
        return self._sparsity.selection(state["handicap"][:, 0], surplus)

    def _network(self) -> Network:
        state, n_left = self.state, max(0, self._n_opening_steps - self.n_steps)
        selection = self._selection(state, n_left and n_left / self._n_opening_steps)
        return Network(
            self._encoder, state["bias"][:, 0], state["axis_gain"],
            state["decoder"], state["centre"], state["damping"],
            selection, self._sparsity.inner_sizes, self._loudness,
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
        self._descend("bias", slice(None), by_bias, math.sqrt(d / self._sparsity.count))
        self._descend("axis_gain", slice(None), by_axis_gain, math.sqrt(d))
        self._descend("centre", slice(None), by_centre, math.sqrt(d))
        self._note_firings(to_numpy(firings), batch)
        is_opening = self.n_steps <= self._n_opening_steps
        if is_opening and self.n_steps % _STEPS_PER_SORT == 0:
            self._sort_latents()
        return Objective.of(error / (2 * len(batch)), 0.0, 0.0)

    def _note_firings(self, firings: np.ndarray, batch: Rows) -> None:
        state, m = self.state, len(batch)
        state["frequency"] += self._share_of_average * (
            firings / m - state["frequency"]
        )
        self._count_idle_rows(firings, batch)
        patience = _PATIENCE * len(firings) / self._sparsity.count
        silent = self.idle_rows > max(patience, _SILENT_SHARE * m * self.n_steps)
        self._is_dead = silent | (state["frequency"] == 0)
        if self.n_steps % _STEPS_PER_REVIVAL == 0 and silent.any():
            sample = rows_to_resample(batch, silent, self._rng)
            residual = self._network().forward(sample)[2]
            residual *= self._loudness.row_weights(sample)[:, None] ** 0.5
            self._revive(Resampling(silent, residual, sample * state["damping"]))

    def _sort_latents(self) -> None:
        """Put the latents that fire most in the inner levels, as parents belong."""
        order = np.argsort(-self.state["frequency"], kind="stable")
        self.state, self.idle_rows = reordered(self.state, order), self.idle_rows[order]
        self._refresh_encoder(slice(None))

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
        for name in "velocity", "handicap":
            state[name] = resampling.replace(state[name], 0.0)
        self.idle_rows[resampling.resampled] = 0
        state["frequency"][resampling.resampled] = 0
        self._refresh_encoder(slice(None))
