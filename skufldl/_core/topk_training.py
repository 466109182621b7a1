"""Train a top-k autoencoder on standardised float32 rows.

The encoder is trained as ``(gain * decoder + offset) (I + mixing)'``. What the
decoder learns then serves the encoder at once, and `mixing`, which all the latents
share, learns from every row. `offset` leaves the encoder as free as an untied one.
"""

import math
from collections.abc import Iterator

import numpy as np

from skufldl._core.arrays import (
    Array,
    as_float64,
    at_least,
    beside,
    like,
    namespace,
    on_host,
    row_dots,
    squared_norm,
    take_rows,
    to_numpy,
    unit_rows,
    zeros,
)
from skufldl._core.backprop import Weights
from skufldl._core.blocks import Rows
from skufldl._core.preconditioning import SAMPLE_ROWS, PrincipalAxes
from skufldl._core.progress import Objective, Report, has_settled, is_checkpoint
from skufldl._core.top_codes import (
    by_latent,
    dots_where_active,
    firing_counts,
    times,
    top_codes,
)

# The length of a typical first step for a row of each parameter, in its own units.
_RATES = {
    "decoder": 0.4,
    "offset": 0.03,
    "gain": 0.01,
    "bias": 0.01,
    "mixing": 0.02,
    "centre": 0.02,
}
# Rates are halved after this many updates, and then fall as 1/t.
_RATE_HALVING = 300
# Each row's step is divided by the size of its gradients over about this many updates.
_GRADIENT_MEMORY = 50
# The average weighs update t as t to this power.
_AVERAGING = 4
# A latent is revived after silence for this many times the mean wait between firings.
_PATIENCE = 50
_INITIAL_NOISE = 1.0
# Latents are updated in slices of this many entries, which stay in cache.
_SLICE_ENTRIES = 2**16
_BLOCK_ROWS = 256
_HELD_OUT_SHARE, _MAX_HELD_OUT, _MIN_HELD_OUT = 0.1, 4096, 50


def encode(X: Array, weights: Weights, count: int) -> Array:
    """Return the codes of a block; on the host as a CSR array."""
    activations = (X - weights.decoder_bias) @ weights.encoder.T
    return top_codes(activations, weights.encoder_bias, count)


def measure(rows: Rows, weights: Weights, count: int) -> tuple[float, Array]:
    """Return the mean of half the squared error, and each latent's count of firings."""

    def sums(X: Array) -> tuple[Array, Array]:
        codes = encode(X, weights, count)
        residual = times(codes, weights.decoder) + (weights.decoder_bias - X)
        return squared_norm(as_float64(residual)), firing_counts(codes)

    error, firings = rows.sum(sums, weights.encoder.shape[0], _BLOCK_ROWS)
    return float(error) / (2 * len(rows)), firings


def initial_state(
    rows: Rows, k: int, count: int, rng: np.random.Generator
) -> dict[str, Array]:
    """Start each atom near a row, and the encoder as the decoder's transpose."""
    sample = rows.sample(max(k, SAMPLE_ROWS), rng).gather()
    xp, (n, d) = namespace(sample), sample.shape
    axes = PrincipalAxes(sample[:: math.ceil(n / SAMPLE_ROWS), :], rng)
    chosen = take_rows(sample, beside(sample, np.resize(rng.permutation(n), k)))
    noise = unit_rows(like(sample, rng.standard_normal((k, d))))
    decoder = unit_rows(
        unit_rows(axes.flatten_spectrum(chosen)) + _INITIAL_NOISE * noise
    )
    # The one gain that best undoes the overlap of the atoms that fire together.
    rebuilt = times(
        top_codes(axes.sample @ decoder.T, zeros(sample, k), count), decoder
    )
    gain = float(xp.sum(rebuilt * axes.sample)) / (float(squared_norm(rebuilt)) or 1.0)
    shapes = {
        "offset": (k, d),
        "gain": (k, 1),
        "bias": (k, 1),
        "mixing": (d, d),
        "centre": (1, d),
    }
    state = {name: zeros(sample, *shape) for name, shape in shapes.items()} | {
        "decoder": decoder
    }
    state["gain"] += gain
    for name in _RATES:
        state[f"mean {name}"] = xp.asarray(state[name], copy=True)
        state[f"power {name}"] = zeros(sample, state[name].shape[0], 1)
    return state | {"idle": np.zeros(k, np.int64), "steps": np.zeros((), np.int64)}


class TopKTrainer:
    """Holds `state`, a dict of arrays, and changes them in place."""

    def __init__(
        self, state: dict[str, Array], count: int, rng: np.random.Generator
    ) -> None:
        self.state, self._count, self._rng = state, count, rng
        self._encoder = state["gain"] * state["decoder"] + state["offset"]

    def weights(self) -> Weights:
        """Return the running average of the weights, as a plain autoencoder's."""
        mean = {name: self.state[f"mean {name}"] for name in _RATES}
        encoder = mean["gain"] * mean["decoder"] + mean["offset"]
        encoder += encoder @ mean["mixing"].T
        centre = 1 * mean["centre"][0, :]
        return Weights(
            encoder,
            mean["bias"][:, 0] + encoder @ centre,
            unit_rows(mean["decoder"]),
            centre,
        )

    def learn(
        self, rows: Rows, batch_size: int, max_iter: int, tol: float, report: Report
    ) -> bool:
        """Train until the error of held-out rows settles; tell whether it did."""
        order = self._rng.permutation(len(rows))
        n_held = min(_MAX_HELD_OUT, int(_HELD_OUT_SHARE * len(rows))) if tol else 0
        n_held *= n_held >= _MIN_HELD_OUT  # Fewer would say nothing; all rows then do.
        monitor, scores = rows.take(order[: n_held or _MAX_HELD_OUT]), {}
        batches = shuffled_batches(order[n_held:], batch_size, self._rng)
        baseline = self._encoder.shape[1] / 2
        for step, batch in zip(range(1, max_iter + 1), batches, strict=False):
            report(self.step(rows.take(batch)))
            if tol and is_checkpoint(step) and step * batch_size >= 4 * len(monitor):
                scores[step] = measure(monitor, self.weights(), self._count)[0]
                if has_settled(
                    scores.get(step // 2, math.inf), scores[step], baseline, tol
                ):
                    return True
        return False

    def step(self, batch: Rows) -> Objective:
        """Learn from one batch, and return its error from before."""
        xp, state, (k, d) = namespace(self._encoder), self.state, self._encoder.shape

        def backward(X: Array) -> tuple[Array, ...]:
            mixed = X + X @ state["mixing"]
            codes = top_codes(mixed @ self._encoder.T, state["bias"][:, 0], self._count)
            residual = times(codes, state["decoder"]) + (state["centre"] - X)
            deltas = dots_where_active(codes, residual, state["decoder"])
            return codes, deltas, mixed, residual, X.T @ times(deltas, self._encoder)

        codes, deltas, mixed, residuals, mixing = zip(
            *batch.map(backward, k, _BLOCK_ROWS), strict=True
        )
        fired = to_numpy(sum(map(firing_counts, codes))) > 0
        codes_t, deltas_t = by_latent(list(codes)), by_latent(list(deltas))
        inputs, residual = xp.concat(mixed), xp.concat(residuals)
        ones = xp.ones_like(inputs[:, :1])
        state["steps"] += 1

        def update_latents(part: slice) -> None:
            decoder, gain, delta = (
                state["decoder"][part, :],
                state["gain"][part, :],
                deltas_t[part, :],
            )
            by_encoder = times(delta, inputs)
            by_decoder = times(codes_t[part, :], residual)
            by_decoder += gain * by_encoder
            by_decoder -= row_dots(by_decoder, decoder)[:, None] * decoder
            self._descend("gain", part, row_dots(by_encoder, decoder)[:, None])
            self._descend("bias", part, times(delta, ones), math.sqrt(d / self._count))
            self._descend("offset", part, by_encoder)
            self._descend("decoder", part, by_decoder)
            self._refresh_encoder(part)

        size = max(1, _SLICE_ENTRIES // d) if on_host(inputs) else k
        list(
            batch.workers.map(
                update_latents, (slice(i, min(i + size, k)) for i in range(0, k, size))
            )
        )
        self._descend("mixing", slice(None), sum(mixing))
        self._descend(
            "centre", slice(None), xp.sum(residual, axis=0, keepdims=True), math.sqrt(d)
        )

        state["idle"] = np.where(fired, 0, state["idle"] + len(batch))
        if (silent := np.flatnonzero(state["idle"] > _PATIENCE * k / self._count)).size:
            self._revive(silent, residual)
        return Objective.of(squared_norm(residual) / (2 * len(batch)), 0.0, 0.0)

    def _descend(
        self, name: str, part: slice, gradient: Array, unit: float = 1.0
    ) -> None:
        """Move some rows of a parameter, each by its gradient over its usual size."""
        xp, state, t = namespace(gradient), self.state, int(self.state["steps"])
        size, power = (
            row_dots(gradient, gradient)[:, None],
            state[f"power {name}"][part, :],
        )
        power = power + (size - power) / min(t, _GRADIENT_MEMORY)
        state[f"power {name}"][part, :] = power
        rate = unit * _RATES[name] / (1 + t / _RATE_HALVING)
        # A latent that seldom fires still moves by no more than twice the rate.
        gradient *= -rate / xp.sqrt(at_least(xp.maximum(power, size / 4), 1e-20))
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

    def _revive(self, silent: np.ndarray, residual: Array) -> None:
        """Point silent latents at what the batch's worst rows lack."""
        xp, state = namespace(residual), self.state
        errors = to_numpy(row_dots(residual, residual))
        worst = np.argsort(-errors, kind="stable")[
            : min(len(silent), np.count_nonzero(errors))
        ]
        source, revived = (
            np.zeros(len(state["idle"]), np.int64),
            np.zeros((len(state["idle"]), 1), bool),
        )
        source[silent[: len(worst)]], revived[silent[: len(worst)]] = worst, True
        fresh = {
            "decoder": take_rows(unit_rows(-residual), beside(residual, source)),
            "offset": 0.0,
            "gain": xp.max(state["gain"]),
            "bias": xp.max(state["bias"]),
        }
        for name, values in fresh.items():
            for key in (name, f"mean {name}"):
                state[key] = xp.where(beside(residual, revived), values, state[key])
        state["idle"][revived[:, 0]] = 0
        self._refresh_encoder(slice(None))


def shuffled_batches(
    numbers: np.ndarray, size: int, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """Yield nearly equal batches of at most `size`, pass after shuffled pass."""
    while True:
        yield from np.array_split(
            rng.permutation(numbers), math.ceil(len(numbers) / size)
        )
