"""The data sets that the benchmarks read, and the cases that are cut from them."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.datasets import load_digits
from sklearn.feature_extraction.text import TfidfVectorizer

from skufldl import ContrastNormalizer, PatchExtractor
from skufldl.datasets import load_photos
from skufldl.image import whiten_images

_HELD_OUT = 5000


@cache
def _whitened():
    return whiten_images(load_photos())


def white_patches(size, n_patches, seed=0):
    """Return float32 patches of the whitened, bundled photographs."""
    extractor = PatchExtractor(size, n_patches=n_patches, random_state=seed)
    return extractor.fit_transform(_whitened())


@cache
def stored(folder, name, key):
    return np.load(Path(folder, f"{name}.npz"))[key]


def _colour_patches(folder, n_rows):
    extractor = PatchExtractor(6, n_patches=n_rows, random_state=0)
    patches = extractor.fit_transform(stored(folder, "cifar10", "X_train"))
    return ContrastNormalizer().fit_transform(patches)


@cache
def _text(folder, **settings):
    vectorizer = TfidfVectorizer(dtype=np.float32, **settings)
    return vectorizer.fit_transform(stored(folder, "wordnet-minilm", "texts"))


def _table(n_columns, n_rows):
    """Mix 32 heavy-tailed factors of falling size, and add noise."""
    rng = np.random.default_rng(0)
    mixing = rng.standard_normal((32, n_columns)) / np.arange(2, 34)[:, None] ** 0.5
    noise = 0.2 * rng.standard_normal((n_rows, n_columns))
    return rng.standard_t(5, (n_rows, 32)) @ mixing + noise


def _pixels(name, folder, n_rows):
    images = stored(folder, name, "X_train")
    return images.reshape(len(images), -1) / np.float32(255)


# Each gives at least that many rows.
SOURCES = {
    "8x8 patches": lambda _, n: white_patches(8, n),
    "16x16 patches": lambda _, n: white_patches(16, n),
    "MNIST": lambda *place: _pixels("mnist", *place),
    "Fashion-MNIST": lambda *place: _pixels("fashion", *place),
    "colour patches": _colour_patches,
    "WordNet embeddings": lambda folder, _: stored(folder, "wordnet-minilm", "X"),
    "CIFAR-10 embeddings": lambda folder, _: stored(folder, "cifar10-dinov2", "X"),
    "sparse text": lambda folder, _: _text(folder, max_features=2048),
    "words": lambda folder, _: _text(folder, min_df=3, stop_words="english"),
    "words and pairs": lambda folder, _: _text(folder, min_df=2, ngram_range=(1, 2)),
    "small digits": lambda *_: load_digits().data,
    "tall table": lambda _, n: _table(16, n),
    "wide table": lambda _, n: _table(4096, n),
}


class Case(NamedTuple):
    source: str
    n_rows: int
    k: int
    setting: object = None  # Most often the number of non-zeros.
    dtype: str = "float32"
    budget: int = 0  # The peer's, in its own steps.

    def rows(self, folder, seed):
        """Return the rows to work on, and others that are held out."""
        total = self.n_rows + min(_HELD_OUT, self.n_rows)
        X = SOURCES[self.source](folder, total)
        chosen = np.random.default_rng(seed).permutation(X.shape[0])[:total]
        X = X[chosen].astype(self.dtype)
        return X[: self.n_rows], X[self.n_rows :]

    def label(self, X, detail=""):
        parts = [self.source, f"{self.n_rows:,} x {X.shape[1]:,}", f"k = {self.k:,}"]
        parts += [detail] * bool(detail) + [self.dtype] * (self.dtype != "float32")
        return ", ".join(parts)
