"""SynthSAEBench's worlds of planted features (Chanin and Garriga-Alonso 2026).

SAELens draws a world's parameters, and scores a model. Two of its steps take hours on
a CPU, and are done here in another way to the same effect: the atoms' overlap is
measured through their scatter matrix, and children are drawn only under active parents.
"""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from sae_lens import synthetic
from sae_lens.synthetic.evals import ClassificationMetricsCalculator
from scipy import sparse

BRANCHING, DEPTH = 4, 3
BLOCK_ROWS = 4096


def _spread_out(atoms):
    """Make SAELens's 100 steps of Adam on the squared overlaps, at its rate."""
    atoms = atoms.detach().clone().requires_grad_()
    optimizer = torch.optim.Adam([atoms], 3e-4)
    for _ in range(100):
        optimizer.zero_grad()
        squares = atoms.square().sum(dim=1)
        overlap = (atoms.T @ atoms).square().sum() - squares.square().sum()
        (overlap + len(atoms) * (squares - 1).square().sum()).backward()
        optimizer.step()
    return torch.nn.functional.normalize(atoms.detach())


class World:
    """The published world has 16,384 features, a width of 768 and the seed 42."""

    def __init__(self, n_features, width, seed=42, **changes):
        settings = {
            "firing_probability": synthetic.ZipfianFiringProbabilityConfig(
                exponent=0.5, max_prob=0.4, min_prob=5e-4
            ),
            "hierarchy": synthetic.HierarchyConfig(
                n_features // 128,
                BRANCHING,
                DEPTH,
                mutually_exclusive_portion=1.0,
                compensate_probabilities=True,
                scale_children_by_parent=True,
            ),
            "correlation": synthetic.LowRankCorrelationConfig(25, 0.1),
            "mean_firing_magnitudes": synthetic.LinearMagnitudeConfig(5.0, 4.0),
            "std_firing_magnitudes": synthetic.FoldedNormalMagnitudeConfig(0.5, 0.5),
            "bias": 0.5,
        }
        self.model = synthetic.SyntheticModel(
            synthetic.SyntheticModelConfig(
                n_features, width, seed=seed, **settings | changes
            )
        )
        dictionary = self.model.feature_dict
        dictionary.feature_vectors.data = _spread_out(dictionary.feature_vectors)
        self.atoms = dictionary.feature_vectors.detach().numpy()
        self.offset = dictionary.bias.detach().numpy()

        source = self.model.activation_generator
        own = source.correlation_diag_sqrt.numpy()
        self._loadings = source.correlation_factor.numpy() / own[:, None]
        self._cutoffs = source.correlation_thresholds.numpy() / own
        self._means = source.mean_firing_magnitudes.numpy()
        self._deviations = source.std_firing_magnitudes.numpy()
        self._children = np.full((n_features, BRANCHING), -1)
        nodes = list(self.model.hierarchy.roots) if self.model.hierarchy else []
        for node in nodes:
            nodes += node.children
            numbers = [child.feature_index for child in node.children]
            self._children[node.feature_index] = numbers or -1
        self._roots = np.setdiff1d(np.arange(n_features), self._children)

    def _sizes(self, features, rng):
        noise = rng.standard_normal(len(features), np.float32)
        return np.maximum(self._means[features] + self._deviations[features] * noise, 0)

    def _draw_block(self, n_rows, rng):
        factors = rng.standard_normal((n_rows, self._loadings.shape[1]), np.float32)
        urges = rng.standard_normal((n_rows, len(self._roots)), np.float32)
        urges += factors @ self._loadings[self._roots].T
        rows, places = np.nonzero(urges > self._cutoffs[self._roots])
        levels = [(self._sizes(self._roots[places], rng), rows, self._roots[places])]
        for _ in range(DEPTH):
            sizes, rows, parents = levels[-1]
            is_parent = (sizes > 0) & (self._children[parents, 0] >= 0)
            sizes, rows, parents = (part[is_parent] for part in levels[-1])
            children = self._children[parents]
            urges = np.vecdot(self._loadings[children], factors[rows, None])
            urges += rng.standard_normal(children.shape, np.float32)
            # Siblings exclude each other: one of those that would fire is chosen.
            lots = (urges > self._cutoffs[children]) * rng.random(children.shape)
            fires = lots.any(axis=1)
            chosen = children[fires, lots[fires].argmax(axis=1)]
            scales = (sizes / self._means[parents])[fires]
            levels.append((scales * self._sizes(chosen, rng), rows[fires], chosen))
        sizes, *places = map(np.concatenate, zip(*levels, strict=True))
        return sparse.csr_array((sizes, places), (n_rows, len(self.atoms)))

    def sample(self, n_rows, seed):
        """Return rows, and the true features' sizes in them."""
        X = np.empty((n_rows, len(self.offset)), np.float32)
        starts = range(0, n_rows, BLOCK_ROWS)

        def fill(start):
            out = X[start : start + BLOCK_ROWS]
            truth = self._draw_block(len(out), np.random.default_rng([seed, start]))
            out[:] = truth @ self.atoms + self.offset
            return truth

        with ThreadPoolExecutor(2) as pool:
            return X, sparse.vstack(list(pool.map(fill, starts)), format="csr")

    def score(self, atoms, encode, X, truth):
        """Return the F1, the MCC and the L0 of a model with these atoms."""
        atoms, true_atoms = torch.as_tensor(atoms), torch.from_numpy(self.atoms)
        detection, n_firings = ClassificationMetricsCalculator(atoms, true_atoms), 0
        for start in range(0, len(X), BLOCK_ROWS):
            block = slice(start, start + BLOCK_ROWS)
            codes = torch.as_tensor(encode(X[block]))
            detection.add_batch(codes, torch.from_numpy(truth[block].toarray()))
            n_firings += int(codes.count_nonzero())
        mcc = synthetic.mean_correlation_coefficient(atoms, true_atoms)
        return detection.compute().f1_score, mcc, n_firings / len(X)
