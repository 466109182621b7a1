"""Train a top-k autoencoder on standardised float32 rows.

Training works along the rows' principal axes, where damping the axes of large variance
is cheap. There the encoder is ``(gain * decoder + offset) * exp(emphasis)``. What the
decoder learns then serves the encoder at once, and `emphasis`, which all the latents
share, learns from every row. `offset` leaves the encoder as free as an untied one.
"""

import math
from functools import partial
from itertools import islice

import numpy as np

from skufldl._core.arrays import (
    Array,
    at_least,
    cast,
    eigh,
    namespace,
    on_host,
    row_dots,
    spans,
    squared_norm,
    to_numpy,
    unit_rows,
    zeros,
)
from skufldl._core.atoms import REDRAW_ROWS, Redraw, noisy_atoms, pick_rows
from skufldl._core.backprop import Weights
from skufldl._core.blocks import Rows
from skufldl._core.preconditioning import SAMPLE_ROWS
from skufldl._core.progress import Objective, Report, StoppingRule, step_until_settled
from skufldl._core.sparse_products import times
from skufldl._core.streams import Lesson
from skufldl._core.top_codes import top_codes
from skufldl._core.topk_network import Network, count_firings, mean_error

# The length of a typical first step for a row of each parameter, in its own units.
_RATES = {
    "decoder": 0.25,
    "offset": 0.06,
    "gain": 0.015,
    "bias": 0.02,
    "emphasis": 0.02,
    "centre": 0.03,
}
# Rates start to fall after about this many updates, and then as this power of them.
_RATE_DELAY, _RATE_DECAY = 25, 0.6
# Atoms that fire together overshoot together, which momentum evens out.
_MOMENTUM = 0.5
# Each row's step is divided by the size of its gradients over about this many updates.
_GRADIENT_MEMORY = 20
# The average weighs update t as t to this power.
_AVERAGING = 5
# A latent is revived after silence for this many times the mean wait between firings.
_PATIENCE, _STEPS_PER_REVIVAL = 100, 8
# The silence must also span this share of training, or rare latents never settle.
_SILENT_SHARE = 0.05
# Atoms that start this far from their rows spread out better.
_INITIAL_NOISE = 0.6
# Latents are updated in slices this large: in cache, yet with little Python between.
_SLICE_ENTRIES = 2**18
# The mean residual of fewer rows than this is shrunk towards zero.
_MIN_ROWS_TO_CENTRE = 32
_AXES_ROWS = 8192  # Enough to find the axes.
# Turning wide rows costs more than it saves, unless there are as many latents.
_ALWAYS_TURNED, _MAX_TURNED = 1024, 4096
_HELD_OUT_SHARE, _MAX_HELD_OUT = 0.1, 4096


def _find_axes(rows: Rows, k: int) -> dict[str, Array]:
    """Return the axes in columns, unless there are too many, and each one's damping."""
    xp = namespace(rows.data)
    if rows.data.shape[1] > min(max(k, _ALWAYS_TURNED), _MAX_TURNED):
        (squares,), found = rows.sum(lambda X: (xp.sum(X * X, axis=0),)), {}
    else:
        squares, axes = eigh(rows.sum(lambda X: (X.T @ X,))[0])
        found = {"axes": axes}
    return found | {"damping": (squares / len(rows) + 0.5) ** -0.5}


def _turn(axes: Array, X: Array) -> Array:
    return X if axes is None else X @ axes


def initial_state(
    rows: Rows, k: int, count: int, rng: np.random.Generator
) -> dict[str, Array]:
    """Start each atom near a row, and the encoder as the decoder's transpose."""
    frame = _find_axes(rows.sample(_AXES_ROWS, rng), k)
    sample = rows.sample(max(k, SAMPLE_ROWS), rng).gather()
    xp, axes = namespace(sample), frame.get("axes")
    sample = _turn(axes, sample)
    chosen = pick_rows(sample, k, rng) * frame["damping"]
    # The noise is added in the data's own frame, where the axes' signs have no say.
    chosen = chosen if axes is None else chosen @ axes.T
    decoder = _turn(axes, noisy_atoms(chosen, _INITIAL_NOISE, rng))
    sample = sample[:: math.ceil(sample.shape[0] / SAMPLE_ROWS), :]
    # The one gain that best undoes the overlap of the atoms that fire together.
    rebuilt = times(top_codes(sample @ decoder.T, zeros(sample, k), count), decoder)
    gain = float(xp.sum(rebuilt * sample)) / (float(squared_norm(rebuilt)) or 1.0)
    gains = zeros(sample, k, 1) + gain
    return _state_around({"decoder": decoder, "gain": gains}) | frame


def state_from_weights(
    rows: Rows, weights: Weights, count: int, n_steps: int, rng: np.random.Generator
) -> dict[str, Array]:
    """Return a state that has these weights, as if `n_steps` had led to them."""
    rows, xp = rows.sample(_AXES_ROWS, rng), namespace(rows.data)
    weights = Weights(*(cast(part, xp.float32) for part in weights))
    frame = _find_axes(rows, weights.encoder.shape[0])
    turn = partial(_turn, frame.get("axes"))
    # An atom's length moves to its latent's encoder.
    lengths = xp.sqrt(row_dots(weights.decoder, weights.decoder))[:, None]
    encoder, decoder = turn(lengths * weights.encoder), turn(unit_rows(weights.decoder))
    centre = turn(weights.decoder_bias[None, :])
    gain = row_dots(encoder, decoder)[:, None]
    parameters = {
        "decoder": decoder,
        "gain": gain,
        "offset": encoder - gain * decoder,
        "bias": lengths * weights.encoder_bias[:, None] - encoder @ centre.T,
        "centre": centre,
    }
    state = _state_around(parameters) | frame
    state["steps"] += n_steps
    state["frequency"] += to_numpy(count_firings(rows, weights, count)) / len(rows)
    return state


def _state_around(parameters: dict[str, Array]) -> dict[str, Array]:
    """Fill in zeros for the other parameters, and for the optimiser's memory."""
    decoder = parameters["decoder"]
    k, d = decoder.shape
    shapes = {
        "offset": (k, d),
        "bias": (k, 1),
        "emphasis": (1, d),
        "velocity": (k, d),
        "centre": (1, d),
    }
    state = {name: zeros(decoder, *shape) for name, shape in shapes.items()}
    state |= parameters
    for name in _RATES:
        state[f"mean {name}"] = namespace(decoder).asarray(state[name], copy=True)
        state[f"power {name}"] = zeros(decoder, state[name].shape[0], 1)
    counters = {"idle": np.zeros(k, np.int64), "steps": np.zeros((), np.int64)}
    return state | counters | {"frequency": np.zeros(k)}


def copy_of(state: dict[str, Array]) -> dict[str, Array]:
    """Return a state that a trainer may change without touching this one."""
    return {
        name: namespace(part).asarray(part, copy=True) for name, part in state.items()
    }


def _averaged_weights(state: dict[str, Array], back: Array = None) -> Weights:
    """Return a plain autoencoder's weights, turned `back` from the axes if given."""
    mean = {name: state[f"mean {name}"] for name in _RATES}
    encoder = mean["gain"] * mean["decoder"] + mean["offset"]
    encoder *= namespace(encoder).exp(mean["emphasis"])
    bias = mean["bias"][:, 0] + encoder @ mean["centre"][0, :]
    encoder, decoder, centre = (
        _turn(back, part) for part in (encoder, mean["decoder"], mean["centre"])
    )
    return Weights(encoder, bias, unit_rows(decoder), 1 * centre[0, :])


class TopKTrainer:
    """Holds `state`, a dict of arrays, and changes them in place."""

    def __init__(
        self, state: dict[str, Array], count: int, rng: np.random.Generator
    ) -> None:
        self.state, self._count, self._rng = state, count, rng
        self._encoder = state["gain"] * state["decoder"] + state["offset"]

    def snapshot(self) -> dict[str, Array]:
        """Return the running averages of the parameters and of the firings."""
        names = "frequency", *(f"mean {name}" for name in _RATES)
        return copy_of({name: self.state[name] for name in names})

    def restore(self, model: dict[str, Array]) -> None:
        """Go back to an earlier `snapshot`."""
        self.state |= model | copy_of({name: model[f"mean {name}"] for name in _RATES})
        self._refresh_encoder(slice(None))

    def weights(self) -> Weights:
        """Return the running average of the weights, as a plain autoencoder's."""
        back = self.state["axes"].T if "axes" in self.state else None
        return _averaged_weights(self.state, back)

    def learn(self, lesson: Lesson, batch_size: int, report: Report) -> bool:
        """Train until the error of held-out rows settles; tell whether it did."""
        rows = lesson.rows.prepared(partial(_turn, self.state.get("axes")))
        rows, n = rows.for_visits(lesson.max_iter * batch_size), len(rows)
        n_held = min(_MAX_HELD_OUT, int(_HELD_OUT_SHARE * n)) if lesson.tol else 0
        held = self._rng.choice(n, n_held, replace=False)
        monitor = rows.take(held) if n_held else rows
        batches = rows.batches(batch_size, self._rng, without=held)
        return step_until_settled(
            self,
            map(self._step, islice(batches, lesson.max_iter)),
            lambda means: mean_error(monitor, _averaged_weights(means), self._count),
            StoppingRule(lesson.tol, baseline=self._encoder.shape[1] / 2),
            4 * len(monitor) / batch_size,
            n / batch_size,
            report,
        )

    def _network(self) -> Network:
        state = self.state
        return Network(
            self._encoder, state["bias"][:, 0], state["emphasis"],
            state["decoder"], state["centre"], state["damping"], self._count,
        )  # fmt: skip

    def _step(self, batch: Rows) -> Objective:
        """Learn from one batch, and return its error from before."""
        state, (k, d) = self.state, self._encoder.shape
        *gradients, usage, error, firings = batch.reduce(self._network().gradients)
        by_encoder, by_bias, by_decoder, by_centre = gradients
        # If every atom chased the mean residual, together they would overshoot.
        mean_residual = by_centre / max(len(batch), _MIN_ROWS_TO_CENTRE)
        state["steps"] += 1

        def update_latents(part: slice) -> Array:
            """Return these latents' share of the gradient of `emphasis`."""
            shares = self._encoder[part, :] * by_encoder[part, :]
            by_emphasis = namespace(shares).sum(shares, axis=0, keepdims=True)
            decoder, pull = state["decoder"][part, :], by_decoder[part, :]
            pull -= usage[part, :] * mean_residual
            pull += state["gain"][part, :] * by_encoder[part, :]
            pull -= row_dots(pull, decoder)[:, None] * decoder
            self._descend("gain", part, row_dots(by_encoder[part, :], decoder)[:, None])
            self._descend("offset", part, by_encoder[part, :])
            self._descend("decoder", part, pull)
            self._refresh_encoder(part)
            return by_emphasis * state["damping"]

        size = max(1, _SLICE_ENTRIES // d) if on_host(by_encoder) else k
        by_emphasis = sum(batch.workers.map(update_latents, spans(0, k, size)))
        self._descend("bias", slice(None), by_bias, math.sqrt(d / self._count))
        self._descend("emphasis", slice(None), by_emphasis, math.sqrt(d))
        self._descend("centre", slice(None), by_centre, math.sqrt(d))
        self._note_firings(to_numpy(firings), batch)
        return Objective.of(error / (2 * len(batch)), 0.0, 0.0)

    def _note_firings(self, firings: np.ndarray, batch: Rows) -> None:
        state, m = self.state, len(batch)
        share = (_AVERAGING + 1) / (_AVERAGING + int(state["steps"]))
        state["frequency"] += share * (firings / m - state["frequency"])
        state["idle"] = np.where(firings > 0, 0, state["idle"] + m)
        mean_wait, n_seen = len(firings) / self._count, m * int(state["steps"])
        silent = state["idle"] > max(_PATIENCE * mean_wait, _SILENT_SHARE * n_seen)
        if state["steps"] % _STEPS_PER_REVIVAL == 0 and silent.any():
            sample = batch.sample(max(REDRAW_ROWS, silent.sum()), self._rng).gather()
            residual = self._network().forward(sample)[2]
            self._revive(Redraw(silent, residual, sample * state["damping"]))

    def _descend(
        self, name: str, part: slice, gradient: Array, unit: float = 1.0
    ) -> None:
        """Move some rows of a parameter, each by its gradient over its usual size."""
        xp, state, t = namespace(gradient), self.state, int(self.state["steps"])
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
        moved *= (_AVERAGING + 1) / (_AVERAGING + t)
        state[f"mean {name}"][part, :] += moved

    def _refresh_encoder(self, part: slice) -> None:
        gain, decoder, offset = (
            self.state[name][part, :] for name in ("gain", "decoder", "offset")
        )
        self._encoder[part, :] = gain * decoder + offset

    def _revive(self, redraw: Redraw) -> None:
        """Point silent latents at badly fitted rows, on which they are sure to fire."""
        xp, state = namespace(self._encoder), self.state
        fresh = {
            "decoder": redraw.directions,
            "offset": 0.0,
            "gain": xp.mean(state["gain"]),
            "bias": xp.mean(state["bias"]),
        }
        for name, values in fresh.items():
            for key in (name, f"mean {name}"):
                state[key] = redraw.replace(state[key], values)
        state["velocity"] = redraw.replace(state["velocity"], 0.0)
        state["idle"][redraw.redrawn] = state["frequency"][redraw.redrawn] = 0
        self._refresh_encoder(slice(None))
