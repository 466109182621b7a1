"""Measures of what a model has learned."""

import copy
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from array_api_compat import is_torch_array
from scipy import sparse
from scipy.optimize import linear_sum_assignment
from sklearn.utils import Bunch, check_array

from skufldl._core.arrays import (
    Array,
    as_float64,
    beside,
    like,
    namespace,
    on_host,
    squared_norm,
    to_numpy,
    unit_rows,
    zero_missing,
)
from skufldl._core.coding.groups import grid_distances
from skufldl._core.data.moments import measure_moments
from skufldl._core.data.open import open_rows
from skufldl._core.data.rows import Rows
from skufldl._core.topk.selection import firing_counts
from skufldl._estimator.learner import Learner
from skufldl._estimator.models import atoms_of, grid_of, last_step
from skufldl._estimator.parameters import check_integer
from skufldl._estimator.validation import as_array, check_rows
from skufldl.autoencoders._tokens import token_rows
from skufldl.autoencoders.topk import TopKAutoencoder
from skufldl.coding._base import Coder

__all__ = [
    "dictionary_similarity",
    "imputation_score",
    "latent_report",
    "top_activating_rows",
    "topographic_order",
]

# A latent that fires more often than this is dense, by the field's usual measure.
DENSE_SHARE = 0.1
# Dense codes of this many rows are small beside the model.
_SEARCH_ROWS = 2048
# More would ask for another alpha than complete rows do; fewer would be noisy.
_HIDDEN_SHARE = 0.1
# Users make holes with small seeds, and the same seed would hide only those holes.
_HIDING_SEED = 0x5CA1AB1E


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


def _imputation_errors(coder: Coder, mean: Array, rows: Rows) -> tuple[float, float]:
    """Return the squared errors, on hidden entries, of the coder and of the mean."""
    xp, rng = namespace(mean), np.random.default_rng(_HIDING_SEED)
    error = scatter = 0.0
    for block in rows.map(lambda block: block):
        hidden = beside(block, rng.random(block.shape) < _HIDDEN_SHARE)
        rebuilt = coder._rebuild(xp.where(hidden, xp.nan, block))
        truth = xp.where(hidden, as_float64(block), xp.nan)
        error += float(squared_norm(zero_missing(truth - rebuilt)))
        scatter += float(squared_norm(zero_missing(truth - mean)))
    return error, scatter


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
    with open_rows(check_rows(coder, X, reset=False), 1) as rows:
        mean = measure_moments(rows).mean
        error, scatter = rows.reduce(partial(_imputation_errors, coder, mean))
    if not scatter:
        raise ValueError("The hidden entries do not vary; score more rows.")
    return 1 - error / scatter


def dictionary_similarity(A: Any, B: Any) -> float:
    """Return the mean absolute cosine between atoms, paired one to one at best.

    Parameters
    ----------
    A, B : array-like of shape (n_atoms, n_features), or fitted models
        An autoencoder's atoms are its ``decoder_components_``. If one has more atoms,
        its unpaired ones are ignored.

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


def _code_blocks(step: Any, X: Any) -> Iterator[sparse.csr_array]:
    """Yield the codes of a few rows at a time, so that they need not all be held."""
    if isinstance(step, TopKAutoencoder):
        X, _ = token_rows(as_array(X), step.n_features_in_)
        if on_host(step.components_):  # It spares searching dense codes.
            step = copy.copy(step).set_params(sparse_output=True)
            step._sklearn_output_config = {"transform": "default"}
    X = X.tocsr() if sparse.issparse(X) else X
    n_rows = X.shape[0] if hasattr(X, "shape") else len(X)
    for start in range(0, max(n_rows, 1), _SEARCH_ROWS):
        codes = step.transform(X[start : start + _SEARCH_ROWS])
        codes = codes.to_dense() if is_torch_array(codes) else codes
        yield sparse.csr_array(to_numpy(check_array(codes, accept_sparse="csr")))


def latent_report(model: Any, X: Any) -> Bunch:
    """Tell how well a model rebuilds rows, and how it uses its latents on them.

    Parameters
    ----------
    model : fitted learner with sparse codes, or a pipeline that ends in one
        A `TopKAutoencoder` or a coder.
    X : array-like
        Input to the model, best held out. A rare latent counts as dead on few rows.

    Returns
    -------
    report : Bunch
        A dict whose keys are also attributes.

        explained_variance : float
            The model's ``score``.
        l0 : float
            The mean number of non-zeros in a code.
        n_dead, n_dense : int
            How many latents never fire, and fire on over a tenth of the rows.
        dead, dense : ndarray of int
            Which those are.
        frequency : ndarray of shape (n_latents,)
            The share of the rows on which each latent fires.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from skufldl import TopKAutoencoder
    >>> from skufldl.metrics import latent_report
    >>> X = load_digits().data
    >>> model = TopKAutoencoder(64, n_nonzero_coefs=4, random_state=0).fit(X)
    >>> report = latent_report(model, X)
    >>> round(report.l0), report.n_dead, report.explained_variance > 0.7
    (4, 0, True)
    """
    step, X = last_step(model, X)
    if not isinstance(step, Learner):
        raise ValueError(
            f"{type(step).__name__} does not rebuild rows from latents; pass a "
            "TopKAutoencoder or a coder."
        )
    firings, n_rows = 0, 0
    for codes in _code_blocks(step, X):
        firings, n_rows = firings + firing_counts(codes), n_rows + codes.shape[0]
    frequency = np.divide(firings, n_rows)
    dead, dense = (
        np.flatnonzero(frequency == 0),
        np.flatnonzero(frequency > DENSE_SHARE),
    )
    return Bunch(
        explained_variance=step.score(X),
        l0=float(frequency.sum()),
        n_dead=len(dead),
        n_dense=len(dense),
        dead=dead,
        dense=dense,
        frequency=frequency,
    )


def top_activating_rows(
    model: Any, X: Any, n: int = 10, *, return_activations: bool = False
) -> Any:
    """Find the rows that excite each latent most, which is how to read a latent.

    Parameters
    ----------
    model : fitted transformer or pipeline
        Its output's columns are the latents.
    X : array-like
        Input to the model. In a pipeline, rows are those of the last step's input.
        Tokens are numbered as in ``X.reshape(-1, n_features)``.
    n : int, default=10
        How many rows to find for each latent.
    return_activations : bool, default=False
        Whether to return the latents' values on those rows too.

    Returns
    -------
    rows : ndarray of int, of shape (n_latents, n)
        Row numbers, the most exciting first. Where fewer than `n` rows give a latent
        a positive value, the rest is -1.
    activations : ndarray of shape (n_latents, n)
        Only if asked for. They are 0 where the row is -1.

    Examples
    --------
    >>> from skufldl import SparseCoder
    >>> from skufldl.metrics import top_activating_rows
    >>> X = [[1, 0], [3, 0], [2, 5]]
    >>> model = SparseCoder(alpha=0.1, dict_init=[[1, 0], [0, 1]], max_iter=0).fit(X)
    >>> top_activating_rows(model, X, n=2)
    array([[ 1,  2],
           [ 2, -1]])
    """
    check_integer("n", n)
    start = 0
    for block in _code_blocks(*last_step(model, X)):
        if not start:
            best, rows = np.zeros((k := block.shape[1], n)), np.full((k, n), -1)
        codes = block.tocoo()
        is_high = codes.data > best[codes.col, -1]
        latents = np.r_[np.repeat(np.arange(k), n), codes.col[is_high]]
        values = np.r_[best.ravel(), codes.data[is_high]]
        numbers = np.r_[rows.ravel(), start + codes.row[is_high].astype(int)]
        order = np.lexsort((numbers, -values, latents))
        kept = order[
            np.searchsorted(latents[order], np.arange(k))[:, None] + np.arange(n)
        ]
        best, rows, start = values[kept], numbers[kept], start + block.shape[0]
    return (rows, best) if return_activations else rows
