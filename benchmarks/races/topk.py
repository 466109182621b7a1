"""`TopKAutoencoder` against PyTorch."""

import math
import warnings

import torch

from benchmarks import scoring
from benchmarks.harness import Ladder, Point, finish, fitting, timed
from benchmarks.peers import pytorch
from benchmarks.peers import topk as peer
from skufldl import TopKAutoencoder

# Adam's rate and batch size, and the share of the epochs that fit in the same time.
SETTINGS = {(0.01, 1024): 1, (0.02, 1024): 1, (0.01, 256): 0.6}


def faster_network(data, k, count):
    def seconds(name):
        settings = data[:4096], k, count, 1, 0.01, 1024, peer.NETWORKS[name]
        return min(timed(peer.fit, *settings)[1] for _ in range(2))

    return min(peer.NETWORKS, key=seconds)


def fit(case, folder, seeds):
    """Race to the variance that the peer explains after `case.budget` epochs."""
    pytorch.use_fastest_products()
    k, count, ladder = case.k, case.setting, None
    for seed in seeds:
        X, held_out = case.rows(folder, seed)
        data, test = (
            torch.from_numpy(scoring.dense(part, "float32")) for part in (X, held_out)
        )

        def run(network, n_epochs, settings, data=data, test=test, seed=seed):
            torch.manual_seed(seed)
            rebuild, seconds = timed(
                peer.fit, data, k, count, n_epochs, *settings, peer.NETWORKS[network]
            )
            return Point(seconds, -scoring.explained_variance(test, rebuild(test)))

        if ladder is None:
            network = faster_network(data, k, count)
            trials = {
                each: run(network, math.ceil(case.budget * share), each)
                for each, share in SETTINGS.items()
            }
            best = min(trials, key=lambda each: trials[each].loss)
            n_epochs = math.ceil(case.budget * SETTINGS[best])
            theirs = [run(network, math.ceil(n_epochs / 4), best), trials[best]]
            ladder = Ladder(max(4, case.n_rows * case.budget // 8000))
        else:
            theirs = [run(network, n_epochs, best)]
        model = TopKAutoencoder(k, n_nonzero_coefs=count, tol=0, random_state=seed)
        with warnings.catch_warnings(action="ignore"):
            model.set_params(max_iter=1).fit(X[:100])
            ours = ladder.climb(
                fitting(model, X),
                lambda model, X=held_out: -scoring.explained_by(model, X),
                theirs[-1].loss,
                patience=theirs[-1].seconds,
            )
        label = case.label(X, f"{count} non-zeros")
        yield finish(label, network, theirs, ours, theirs[-1].loss)
