"""Compare `TopKAutoencoder` and `SparseCoder` on embeddings, and read some latents.

python -m benchmarks.embeddings DATA
"""

import argparse
from pathlib import Path

import numpy as np
from sklearn.svm import LinearSVC

from benchmarks import scoring
from benchmarks.harness import timed
from skufldl import SparseCoder, TopKAutoencoder
from skufldl.metrics import dictionary_similarity, top_activating_rows

CASES = [
    ("wordnet-minilm", 1024, 8, TopKAutoencoder),
    ("wordnet-minilm", 1024, 8, SparseCoder),
    ("cifar10-dinov2", 1024, 32, TopKAutoencoder),
    ("cifar10-dinov2", 1024, 32, SparseCoder),
]
N_HELD_OUT = 5000


def load(data, name):
    """Return held-out rows, and training rows."""
    return np.split(np.load(data / f"{name}.npz")["X"], [N_HELD_OUT])


def compare_defaults(data):
    print("| Data | Size | Learner | Explained | Unused | `fit` | `transform` |")
    for name, k, count, learner in CASES:
        held_out, X = load(data, name)
        model = learner(k, n_nonzero_coefs=count, sparse_output=True, random_state=0)
        seconds = timed(model.fit, X)[1]
        codes, coding_seconds = timed(model.transform, X)
        print(
            f"| {name} | {k}, {count} | `{learner.__name__}` | "
            f"{scoring.explained_by(model, held_out):.3f} | "
            f"{1 - len(np.unique(codes.indices)) / k:.1%} | {seconds:.0f} s | "
            f"{coding_seconds:.1f} s |",
            flush=True,
        )


def read_latents(data):
    """Print how far two seeds agree, and the latents that mark three topics."""
    words = np.load(data / "wordnet-minilm.npz")
    X, topics, texts = words["X"], words["y"], words["texts"]
    model, other = (
        TopKAutoencoder(1024, n_nonzero_coefs=8, sparse_output=True, random_state=seed)
        for seed in (0, 1)
    )
    codes, atoms = model.fit_transform(X), other.fit(X).decoder_components_
    agreement = dictionary_similarity(model.decoder_components_, atoms)
    chance = dictionary_similarity(
        np.random.default_rng(0).normal(size=atoms.shape), atoms
    )
    print(f"Two seeds agree at {agreement:.2f}; random atoms at {chance:.2f}.")
    rows = top_activating_rows(model, X, n=2)
    for topic, number in {"animals": 5, "food": 13, "body": 8}.items():
        classifier = LinearSVC(penalty="l1").fit(codes, topics == number)
        for latent in np.argsort(-classifier.coef_[0])[:2]:
            print(f"| {topic} | {latent} | {' / '.join(texts[rows[latent]])} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data
    read_latents(data)
    compare_defaults(data)


if __name__ == "__main__":
    main()
