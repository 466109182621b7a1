"""Measures of what a model has learned."""

from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

from skufldl._core.arrays import (
    Array,
    as_float64,
    beside,
    like,
    namespace,
    squared_norm,
    to_numpy,
    unit_rows,
    zero_missing,
)
from skufldl._core.blocks import open_rows
from skufldl._core.groups import grid_distances
from skufldl._core.moments import measure_moments
from skufldl._models import atoms_of, grid_of, last_step
from skufldl._validation import check_rows
from skufldl.coding._base import Coder

__all__ = ["dictionary_similarity", "imputation_score", "topographic_order"]

# More would ask for another alpha than complete rows do; fewer would be noisy.
_HIDDEN_SHARE = 0.1


def topographic_order(model: Any, X: Any, y: Any = None) -> float:
    """Measure how much more alike neighbours on the grid respond than distant atoms.

    This is the mean correlation of ``|x . D_i|`` with ``|x . D_j|`` over adjacent
    cells, diagonals included, minus that over cells more than two apart.

    Parameters
    ----------
    model : TopographicSparseCoder, or a pipeline that ends in one
        A fitted model.
    X : array-like
        Input to the model.
    y : Ignored
        Present so that this can be a grid search's ``scoring``.

    Returns
    -------
    order : float
        About 0 for a shuffled grid, and about 0.3 for a good map of image patches.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from skufldl import TopographicSparseCoder
    >>> from skufldl.metrics import topographic_order
    >>> X = load_digits().data
    >>> topographic_order(TopographicSparseCoder(64, random_state=0).fit(X), X) > 0.1
    True
    """
    shape, (coder, X) = grid_of(model), last_step(model, X)
    distances = grid_distances(shape, coder.wrap)
    if distances.max() <= 2:
        raise ValueError(
            f"A {shape[0]} x {shape[1]} grid with wrap={coder.wrap} has no cells more "
            "than two apart, so its order cannot be measured; use a larger grid."
        )

    def sums(block: Array) -> tuple[Array, Array]:
        xp, block = namespace(block), as_float64(block)
        responses = xp.abs(
            zero_missing(block - like(block, coder.mean_))
            @ like(block, coder.components_).T
        )
        return xp.sum(responses, axis=0), responses.T @ responses

    with open_rows(check_rows(coder, X, reset=False), coder.n_jobs) as rows:
        if len(rows) < 2:
            raise ValueError("A correlation needs at least 2 rows, but X has 1.")
        mean, products = (
            to_numpy(total) / len(rows) for total in rows.sum(sums, len(distances))
        )
    covariance = products - np.outer(mean, mean)
    varies = covariance.diagonal() > 1e-12 * products.diagonal()
    spread = np.sqrt(np.where(varies, covariance.diagonal(), np.inf))
    correlation = covariance / spread / spread[:, None]
    return float(correlation[distances == 1].mean() - correlation[distances > 2].mean())


def imputation_score(model: Any, X: Any, y: Any = None) -> float:
    """Hide a tenth of the entries, and return how well a coder predicts them.

    Unlike ``score``, this has a best sparsity, so as the ``scoring`` of a grid search
    it tunes a coder without labels. Inputs of one shape always have the same entries
    hidden. In a pipeline they are hidden at the coder's input.

    Parameters
    ----------
    model : SparseCoder or TopographicSparseCoder, or a pipeline that ends in one
        A fitted model.
    X : array-like
        Input to the model. Entries that are NaN already are not scored.
    y : Ignored
        Present so that this can be a grid search's ``scoring``.

    Returns
    -------
    score : float
        The share of the hidden entries' variance that is explained; at most 1.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from skufldl import SparseCoder
    >>> from skufldl.metrics import imputation_score
    >>> X = load_digits().data
    >>> imputation_score(SparseCoder(random_state=0).fit(X[::2]), X[1::2]) > 0.5
    True
    """
    coder, X = last_step(model, X)
    if not isinstance(coder, Coder):
        raise ValueError(
            f"{type(coder).__name__} cannot encode rows with holes; imputation_score "
            "needs a SparseCoder or a TopographicSparseCoder."
        )
    rng, error, scatter = np.random.default_rng(0), 0.0, 0.0
    with open_rows(check_rows(coder, X, reset=False), 1) as rows:
        xp, mean = namespace(rows.data), measure_moments(rows).mean
        for block in rows.map(lambda block: block):
            hidden = beside(block, rng.random(block.shape) < _HIDDEN_SHARE)
            rebuilt = coder._rebuild(xp.where(hidden, xp.nan, block))
            truth = xp.where(hidden, as_float64(block), xp.nan)
            error += float(squared_norm(zero_missing(truth - rebuilt)))
            scatter += float(squared_norm(zero_missing(truth - mean)))
    if not scatter:
        raise ValueError("The hidden entries do not vary; score more rows.")
    return 1 - error / scatter


def dictionary_similarity(A: Any, B: Any) -> float:
    """Return the mean absolute cosine between atoms, paired one to one at best.

    Parameters
    ----------
    A, B : array-like of shape (n_atoms, n_features), or fitted models
        If one has more atoms, its unpaired ones are ignored.

    Returns
    -------
    similarity : float
        1 if they agree up to order, sign and scale.

    Examples
    --------
    >>> from skufldl.metrics import dictionary_similarity
    >>> dictionary_similarity([[1, 0], [0, 1]], [[0, -2], [3, 0]])
    1.0
    """
    first, second = unit_rows(atoms_of(A)), unit_rows(atoms_of(B))
    if first.shape[1] != second.shape[1]:
        raise ValueError(
            f"The atoms of A have {first.shape[1]} features, but those of B have "
            f"{second.shape[1]}."
        )
    cosines = np.minimum(np.abs(first @ second.T), 1.0)
    return float(cosines[linear_sum_assignment(cosines, maximize=True)].mean())
