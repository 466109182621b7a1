"""`TopKAutoencoder` against PyTorch, and beside `SparseCoder`, on real embeddings.

``python -m benchmarks DATA topk`` has the race. ``python -m benchmarks.embeddings
DATA`` compares our two learners at their defaults, and reads some latents.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from sklearn.svm import LinearSVC

from benchmarks import scoring
from benchmarks.harness import Result, time_to_reach, timed
from benchmarks.peers import topk as peer
from skufldl import SparseCoder, TopKAutoencoder
from skufldl.metrics import dictionary_similarity, top_activating_rows

NAMES = "wordnet-minilm", "cifar10-dinov2"
SIZES = [(1024, 8), (1024, 32), (4096, 8), (4096, 32)]
N_HELD_OUT, PEER_EPOCHS, PEER_RATES = 5000, 8, (0.01, 0.02)


def load(data, name):
    """Return held-out rows, and training rows."""
    return np.split(np.load(data / f"{name}.npz")["X"], [N_HELD_OUT])


def explained(model, X):
    return scoring.explained_variance(X, model.inverse_transform(model.transform(X)))


def race(name, held_out, X, k, count, seed):
    data = torch.from_numpy(X)

    def trial(network):
        peer.fit(data[:1024], k, count, 1, 0.01, network=network)
        return timed(peer.fit, data[:10_240], k, count, 1, 0.01, network=network)[1]

    def run(rate):
        torch.manual_seed(seed)
        rebuild, seconds = timed(
            peer.fit, data, k, count, PEER_EPOCHS, rate, network=peer.NETWORKS[fastest]
        )
        rebuilt = rebuild(torch.from_numpy(held_out))
        return scoring.explained_variance(held_out, rebuilt), seconds

    fastest = min(peer.NETWORKS, key=lambda name: trial(peer.NETWORKS[name]))
    goal, peer_seconds = max(map(run, PEER_RATES))
    settings = {"n_nonzero_coefs": count, "tol": 0, "random_state": seed}
    TopKAutoencoder(k, **settings, max_iter=1).fit(X[:2000])
    ours, seconds = time_to_reach(
        lambda n: TopKAutoencoder(k, **settings, max_iter=n).fit(X),
        lambda model: explained(model, held_out) >= goal,
        start=max(1, len(X) // 600),
        growth=1.1,
    )
    return Result(
        f"Top-k `fit`, {name}, {k} latents, {count} non-zeros",
        fastest,
        peer_seconds,
        seconds,
        f"{goal:.4f}, {explained(ours, held_out):.4f}",
    )


def compare_defaults(data, names, sizes):
    print("| Data | Size | Learner | Explained | Unused | `fit` | `transform` |")
    for name in names:
        held_out, X = load(data, name)
        for k, count in sizes:
            # The coder takes minutes at the smallest size, and grows as k squared.
            with_coder = (name, k, count) == (NAMES[0], *SIZES[0])
            for learner in [TopKAutoencoder, SparseCoder][: 1 + with_coder]:
                model = learner(k, n_nonzero_coefs=count, sparse_output=True)
                seconds = timed(model.set_params(random_state=0).fit, X)[1]
                codes, coding_seconds = timed(model.transform, X)
                print(
                    f"| {name} | {k}, {count} | `{learner.__name__}` | "
                    f"{explained(model, held_out):.3f} | "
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
    compare_defaults(data, NAMES, SIZES)


if __name__ == "__main__":
    main()
