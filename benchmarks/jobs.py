"""What is raced: for each job its headline cases, its sweep and its goals."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from benchmarks.inputs import Case
from benchmarks.races import (
    autoencoder,
    coding,
    convolution,
    defaults,
    nmf,
    topk,
    topographic,
)


class Heat(NamedTuple):
    race: Callable
    goal: float | dict | None  # A ratio, or one for each peer.
    cases: list[Case]


class Job(NamedTuple):
    """The first heat has the headline cases. `quick` needs no data files."""

    heats: list[Heat]
    quick: Case
    quality: str = ""  # The label of the plot's axis, if the job has a plot.


PATCHES, LARGE_PATCHES, COLOUR = "8x8 patches", "16x16 patches", "colour patches"
WORDS, PICTURES = "WordNet embeddings", "CIFAR-10 embeddings"
FASHION, TEXT, TALL, WIDE = "Fashion-MNIST", "sparse text", "tall table", "wide table"
DOUBLE = "float64"

EXERCISES = [
    Case(PATCHES, 10_000, 25, (0.01, 3, 1e-4), budget=400),
    Case("MNIST", 10_000, 196, (0.1, 3, 3e-3), budget=400),
]
AUTOENCODERS = [
    Case(FASHION, 2000, 64, dtype=DOUBLE, budget=200),
    Case(COLOUR, 10_000, 200, budget=200),
    Case(WORDS, 5000, 64, budget=200),
    Case(TEXT, 2000, 32, budget=200),
    Case(TALL, 200_000, 16, dtype=DOUBLE, budget=200),
    Case(WIDE, 1000, 16, budget=200),
]
CODES = [
    Case(PATCHES, 20_000, 256, 16),
    Case(PATCHES, 20_000, 256, 16, DOUBLE),
    Case(LARGE_PATCHES, 20_000, 512, 32),
]
MORE_CODES = [
    Case(FASHION, 500, 1024, 200),
    Case(FASHION, 5000, 256, 30, DOUBLE),
    Case(COLOUR, 50_000, 1024, 2),
    Case(WORDS, 5000, 4096, 32),
    Case(TEXT, 10_000, 512, 8),
    Case(TALL, 1_000_000, 16, 4),
    Case(WIDE, 1000, 64, 16, DOUBLE),
]
DICTIONARIES = [
    Case(PATCHES, 100_000, 256, 16, budget=204_800),
    Case(LARGE_PATCHES, 100_000, 512, 32, budget=204_800),
]
MORE_DICTIONARIES = [
    Case(FASHION, 20_000, 256, 20, DOUBLE, budget=40_000),
    Case(COLOUR, 1000, 64, 8, budget=50_000),
    Case(WORDS, 50_000, 2048, 8, budget=40_000),
    Case(TEXT, 20_000, 128, 4, budget=40_000),
    Case(TALL, 1_000_000, 16, 4, budget=400_000),
    Case(WIDE, 1000, 32, 8, budget=10_000),
]
FEW_CODES = [Case(PATCHES, 100, 256, 16), Case(COLOUR, 100, 256, 8)]
FACTORISATIONS = [
    Case(FASHION, 10_000, 64, budget=200),
    Case("MNIST", 20_000, 25, budget=200),
    Case("words", 50_000, 32, budget=200),
]
# The setting is alpha, near what "auto" gives.
PARTS = [
    Case(FASHION, 20_000, 128, 0.45, budget=100_000),
    Case("MNIST", 20_000, 256, 0.33, budget=100_000),
]
WIDE_TEXT = [Case("words and pairs", 100_000, 64, 4, budget=8192)]
MAPS = [
    Case(PATCHES, 20_000, 121, budget=200),
    Case(LARGE_PATCHES, 20_000, 256, budget=200),
]
MORE_MAPS = [
    Case(COLOUR, 20_000, 64, budget=100),
    Case(FASHION, 500, 49, dtype=DOUBLE, budget=100),
    Case(PICTURES, 1000, 100, budget=100),
]
POOLED = [Case(PATCHES, 2000, 121), Case(LARGE_PATCHES, 2000, 256)]
MORE_POOLED = [
    Case(COLOUR, 500, 1024),
    Case(FASHION, 1000, 100, dtype=DOUBLE),
    Case(WORDS, 100, 64),
    Case(TALL, 50_000, 25),
    Case(WIDE, 500, 49),
]
# The setting is the side of a patch, and that of the grid of cells.
IMAGES = [
    Case("mnist", 5000, 300, (5, 4)),
    Case("cifar10", 5000, 300, (5, 4)),
    Case("cifar10", 2000, 800, (6, 3)),
]
MORE_IMAGES = [
    Case("fashion", 5000, 16, (3, 2)),
    Case("fashion", 100, 1024, (9, 2)),
    Case("cifar10", 2000, 100, (3, 3)),
    Case(128, 50, 200, (9, 4)),
]
LATENTS = [
    Case(WORDS, 110_000, 1024, 32, budget=8),
    Case(PICTURES, 55_000, 1024, 8, budget=8),
    Case(PICTURES, 55_000, 4096, 32, budget=8),
]
MORE_LATENTS = [
    Case(FASHION, 10_000, 512, 16, DOUBLE, budget=8),
    Case(COLOUR, 100_000, 256, 2, budget=4),
    Case(TEXT, 10_000, 256, 8, budget=8),
    Case(TALL, 1_000_000, 64, 4, budget=1),
    Case(WIDE, 500, 64, 8, budget=100),
]

TINY = Case(PATCHES, 200, 36, 3, budget=4)
TINY_DIGITS = Case("small digits", 200, 8, 3, budget=4)
DEFAULT_FITS = [
    Heat(
        defaults.sparse_autoencoder,
        10,
        [
            Case(PATCHES, 10_000, 25),
            Case(COLOUR, 20_000, 100),
            Case("MNIST", 10_000, 196),
        ],
    ),
    Heat(
        defaults.dictionary,
        10,
        [
            Case(PATCHES, 100_000, 256),
            Case(COLOUR, 20_000, 100),
            Case(FASHION, 20_000, 256),
        ],
    ),
    Heat(defaults.topographic_map, 10, [Case(PATCHES, 20_000, 121)]),
    Heat(
        defaults.topk_autoencoder,
        4,
        [Case(PICTURES, 55_000, 1024, 8), Case(WORDS, 20_000, 512, 16)],
    ),
]
JOBS = {
    "defaults": Job(DEFAULT_FITS, Case(PATCHES, 200, 36, 3, budget=1)),
    "autoencoder": Job(
        [Heat(autoencoder.fit, 25, EXERCISES), Heat(autoencoder.fit, 3, AUTOENCODERS)],
        TINY._replace(setting=EXERCISES[0].setting),
        "Held-out objective",
    ),
    "cost": Job(
        [
            Heat(
                autoencoder.cost_function,
                None,
                [case._replace(dtype=DOUBLE) for case in EXERCISES],
            )
        ],
        TINY._replace(setting=EXERCISES[0].setting),
    ),
    "lasso": Job(
        [Heat(coding.lasso, 8, CODES), Heat(coding.lasso, 2, MORE_CODES)], TINY
    ),
    "omp": Job([Heat(coding.omp, 3, CODES), Heat(coding.omp, 1.5, MORE_CODES)], TINY),
    "elastic-net": Job(
        [Heat(race, 8, CODES[::2]) for race in (coding.elastic_net, coding.weighted)],
        TINY,
    ),
    "few-rows": Job(
        [Heat(race, 2, FEW_CODES) for race in (coding.lasso, coding.omp)], TINY
    ),
    "nmf": Job([Heat(nmf.fit, 10, FACTORISATIONS)], TINY_DIGITS, "Held-out error"),
    "parts": Job(
        [Heat(partial(coding.dictionary, positive=True), 10, PARTS)],
        TINY_DIGITS._replace(budget=1024),
    ),
    "wide-text": Job(
        [Heat(coding.dictionary, 20, WIDE_TEXT)], TINY._replace(budget=512)
    ),
    "dictionary": Job(
        [
            Heat(
                partial(coding.dictionary, with_defaults=True),
                {"SPAMS, defaults": 30, "SPAMS, tuned": 10},
                DICTIONARIES,
            ),
            Heat(coding.dictionary, 3, MORE_DICTIONARIES),
        ],
        TINY._replace(budget=1024),
        "Held-out objective",
    ),
    "map": Job(
        [
            Heat(topographic.fit, 100, MAPS),
            Heat(topographic.fit, 20, MORE_MAPS),
        ],
        TINY,
        "Held-out order",
    ),
    "map-codes": Job(
        [
            Heat(topographic.transform, 15, POOLED),
            Heat(topographic.transform, 5, MORE_POOLED),
        ],
        TINY,
    ),
    "convolution": Job(
        [
            Heat(convolution.transform, 2.5, IMAGES),
            Heat(convolution.transform, 1.5, MORE_IMAGES),
        ],
        Case(12, 20, 8, (3, 2)),
    ),
    "topk": Job(
        [
            Heat(topk.fit, 4, LATENTS),
            Heat(topk.fit, 2, MORE_LATENTS),
        ],
        TINY,
        "Held-out variance explained",
    ),
}
