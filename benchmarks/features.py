"""Race `TopKAutoencoder` against SAELens, on planted features and a language model."""

import argparse
import warnings
from pathlib import Path

import torch
from sae_lens import (
    BatchTopKTrainingSAEConfig,
    MatryoshkaBatchTopKTrainingSAEConfig,
    TopKTrainingSAEConfig,
    synthetic,
)

from benchmarks import page, scoring
from benchmarks.harness import timed
from benchmarks.language_model import CONTEXT, LanguageModel
from benchmarks.peers import pytorch, saelens
from benchmarks.worlds import World
from skufldl import TopKAutoencoder
from skufldl.interop import to_torch

PAGE = Path(__file__).parents[1] / "docs/results/features.md"
BOTH = {"selection": "batch", "nested": "auto"}
# The published protocol keeps 25 latents where 34 features are active.
COUNT_PER_ACTIVE = 25 / 34
# The rows to learn from and to score. Settings were chosen on the first kind.
TRAINING_SEED, TEST_SEED = 0, 1
OTHER_WORLDS = {
    "Another seed": {},
    "No hierarchy": {"hierarchy": None},
    "A steeper fall in frequency": {
        "firing_probability": synthetic.ZipfianFiringProbabilityConfig(
            exponent=0.8, max_prob=0.4, min_prob=1e-3
        )
    },
}


def shortest_fit(model, X, is_good, n_steps):
    """Return the seconds of the first ever longer fit that is good, and its model."""
    model = TopKAutoencoder(**model.get_params() | {"tol": 0})
    while n_steps < 5000:
        seconds = timed(model.set_params(max_iter=n_steps).fit, X)[1]
        if is_good(model):
            break
        n_steps = round(1.25 * n_steps)
    return f"Ours, {model.n_iter_} updates", seconds, model


def default_fit(name, model, X):
    seconds = timed(model.fit, X)[1]
    return f"{name}, a default fit of {model.n_iter_} updates", seconds, model


class PlantedTask:
    def __init__(self, world, n_rows):
        self.X, truth = world.sample(n_rows, TRAINING_SEED)
        self.count = round(COUNT_PER_ACTIVE * truth.nnz / n_rows)
        self._world, self._test = world, world.sample(n_rows // 10, TEST_SEED)

    def model(self, **settings):
        k = len(self._world.atoms) // 4
        return TopKAutoencoder(
            k, n_nonzero_coefs=self.count, random_state=0, **settings
        )

    def scores(self, model):
        if isinstance(model, TopKAutoencoder):
            atoms, encode = model.decoder_components_, model.transform
        else:
            atoms, encode = model.W_dec, lambda X: model.encode(torch.from_numpy(X))
        return self._world.score(atoms, encode, *self._test)

    def row(self, name, seconds, model):
        f1, mcc, l0 = self.scores(model)
        return page.row(
            name, page.duration(seconds), f"{f1:.3f}", f"{mcc:.3f}", f"{l0:.1f}"
        )


def quarter(options):
    size = (512, 48) if options.quick else (4096, 384)
    task = PlantedTask(World(*size), 5000 if options.quick else 2_000_000)
    ours, n_steps = task.model(**BOTH), 5 if options.quick else 3000
    k = ours.n_components
    config = MatryoshkaBatchTopKTrainingSAEConfig(
        size[1], k, k=task.count, decoder_init_norm=0.5, use_matryoshka_aux_loss=True,
        matryoshka_widths=[k >> i for i in range(5, -1, -1)],
    )  # fmt: skip
    peer, seconds = timed(saelens.fit, task.X, config, n_steps, 3e-3, 5, 0.95)
    peer = saelens.for_inference(peer)
    f1, mcc, _ = task.scores(peer)

    def is_good(model):
        scores = task.scores(model)
        return scores[0] >= f1 and scores[1] >= mcc

    yield from page.header("Model", "Time", "F1", "MCC", "L0")
    yield task.row(f"SAELens's Matryoshka BatchTopK, {n_steps} updates", seconds, peer)
    yield task.row(*shortest_fit(ours, task.X, is_good, 40))
    if options.quick:
        return
    yield task.row(*default_fit("Ours", ours, task.X))
    for name, settings in {
        "Without `nested`": {"selection": "batch"},
        "Without `selection`": {"nested": "auto"},
        "With neither": {},
    }.items():
        yield task.row(*default_fit(name, task.model(**settings), task.X))


def worlds(options):
    yield from page.header("World", "Time", "F1", "MCC", "L0")
    sizes = [("Full size", (16384, 768), 2_000_000, {})] + [
        (name, (4096, 384, 7), 1_000_000, changes)
        for name, changes in OTHER_WORLDS.items()
    ]
    for name, size, n_rows, changes in sizes:
        task = PlantedTask(World(*size, **changes), n_rows)
        yield task.row(name, *default_fit("", task.model(**BOTH), task.X)[1:])


def language(options):
    network, k, count, n_steps = LanguageModel(), 3072, 32, 768
    # The second part chose the peer's settings.
    test, _, training, _ = network.contexts(options.texts).tensor_split(
        [128, 256, 2304]
    )
    X, held_out = network.activations(training), torch.tensor(network.activations(test))
    is_later = torch.arange(len(held_out)) % CONTEXT > 0

    @torch.no_grad()
    def scores(model):
        module = to_torch(model) if isinstance(model, TopKAutoencoder) else model
        rebuilt = module.decode(codes := module.encode(held_out))
        return (
            scoring.explained_variance(held_out, rebuilt),
            scoring.explained_variance(held_out[is_later], rebuilt[is_later]),
            network.cross_entropy(test, module),
            int(codes.count_nonzero()) / len(codes),
        )

    def row(name, seconds, model):
        *quality, l0 = scores(model)
        cells = (f"{value:.4f}" for value in quality)
        return page.row(name, page.duration(seconds), *cells, f"{l0:.1f}")

    yield from page.header(
        "Model", "Time", "Explained", "Without first tokens", "Cross-entropy", "L0"
    )
    intact = network.cross_entropy(test, lambda hidden: hidden)
    yield page.row("The network as it is", "", "", "", f"{intact:.4f}", "")
    for selection, name, config in [
        ("row", "TopK", TopKTrainingSAEConfig),
        ("batch", "BatchTopK", BatchTopKTrainingSAEConfig),
    ]:
        config = config(
            X.shape[1], k, k=count, normalize_activations="expected_average_only_in"
        )
        peer, seconds = timed(saelens.fit, X, config, n_steps, 3e-3, 20, 0.99)
        explained, _, loss, _ = scores(peer := saelens.for_inference(peer))

        def is_good(model, explained=explained, loss=loss):
            found = scores(model)
            return found[0] >= explained and found[2] <= loss

        ours = TopKAutoencoder(
            k, n_nonzero_coefs=count, selection=selection, random_state=0
        )
        yield row(f"SAELens's {name}, {n_steps} updates", seconds, peer)
        label, *rest = shortest_fit(ours, X, is_good, 100)
        yield row(f'{label}, "{selection}"', *rest)


SECTIONS = {"quarter": quarter, "worlds": worlds, "language": language}


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.features", None, __doc__)
    add = parser.add_argument
    add("sections", nargs="*", default=SECTIONS, help=f"any of {', '.join(SECTIONS)}")
    add("--texts", type=Path, default="/usr/share/games/fortunes", help="Debian's")
    add("--quick", action="store_true", help="try one tiny world; write nothing")
    options = parser.parse_args()
    pytorch.use_fastest_products()
    with warnings.catch_warnings(action="ignore"):  # Loads the compiled kernels.
        TopKAutoencoder(64, max_iter=1, **BOTH).fit(torch.randn(600, 64).numpy())
    names = ["quarter"] if options.quick else options.sections
    page.write_sections(None if options.quick else PAGE, SECTIONS, names, options)


if __name__ == "__main__":
    main()
