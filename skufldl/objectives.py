"""The three cost functions, as ``scipy.optimize.minimize(..., jac=True)`` takes them.

Each takes a flat vector first and returns ``(value, flat gradient)``. They run the
code that training runs, in double precision.
"""

from typing import Any

import numpy as np
from array_api_compat import is_dask_array

from skufldl._core.coding.groups import Groups
from skufldl._core.coding.objective import batch_statistics, code_cost, mean_terms
from skufldl._core.coding.penalties import L1, GroupL2
from skufldl._core.data.open import open_rows
from skufldl._core.data.rows import OneBlock
from skufldl._core.data.threads import ONE_THREAD
from skufldl._core.data.units import Units
from skufldl._core.networks.layers import Weights
from skufldl._core.networks.sigmoid import AutoencoderProblem
from skufldl._estimator.parameters import (
    check_number,
    check_option,
    check_pair,
    check_pool_size,
)
from skufldl._estimator.validation import check_chunks, check_floats, check_width

__all__ = ["autoencoder_objective", "code_objective", "dictionary_objective"]


def _matrix(values: Any, name: str) -> np.ndarray:
    return np.asarray(check_floats(values, name), dtype=np.float64)


def _reshape(flat: Any, name: str, n_rows: int, n_columns: int) -> np.ndarray:
    if np.size(flat) != n_rows * n_columns:
        raise ValueError(
            f"{name} has {np.size(flat)} values, but {n_rows} x {n_columns} are needed."
        )
    return _matrix(np.reshape(flat, (n_rows, n_columns)), name)


def autoencoder_objective(
    parameters: Any,
    X: Any,
    sparsity_target: float = 0.01,
    sparsity_weight: float = 3.0,
    weight_decay: float = 1e-4,
    output_activation: str = "sigmoid",
) -> tuple[float, np.ndarray]:
    """Return the objective of `SparseAutoencoder`, and its gradient.

    Parameters
    ----------
    parameters : array-like of shape (2 * k * d + k + d,)
        ``W1`` (k, d), ``b1``, ``W2`` (k, d) and ``b2``, flattened row by row and
        joined. The length gives the number of hidden units, ``k``.
    X : array-like of shape (n, d)
        The rows.
    sparsity_target, sparsity_weight, weight_decay : float
        As for the estimator. The defaults are the UFLDL exercise's for patches.
    output_activation : {"sigmoid", "linear"}, default="sigmoid"
        The output function.

    Returns
    -------
    value : float
    gradient : ndarray, shaped as `parameters` is

    Examples
    --------
    >>> import numpy as np
    >>> from scipy.optimize import minimize
    >>> from skufldl.objectives import autoencoder_objective
    >>> rng = np.random.default_rng(0)
    >>> X, start = rng.random((50, 4)), rng.normal(size=2 * 3 * 4 + 3 + 4)
    >>> minimize(autoencoder_objective, start, args=(X,), jac=True).success
    True
    """
    check_number("sparsity_target", sparsity_target, zero=False, below=1)
    check_number("sparsity_weight", sparsity_weight)
    check_number("weight_decay", weight_decay)
    check_option("output_activation", output_activation, "sigmoid", "linear")
    X = check_chunks(X) if is_dask_array(X) else check_floats(X, "X")
    flat = _matrix([np.ravel(parameters)], "parameters")[0]
    d = X.shape[1]
    if len(flat) <= d or (len(flat) - d) % (2 * d + 1):
        raise ValueError(
            f"parameters has {len(flat)} values, but k hidden units on {d} features "
            f"need {2 * d + 1} * k + {d}."
        )
    problem = AutoencoderProblem(
        sparsity_target,
        sparsity_weight,
        weight_decay,
        weight_decay,
        output_activation == "sigmoid",
        Units(),
    )
    with open_rows(X, None) as rows:
        result = problem.evaluate(Weights.unflatten(flat, d), rows)
    return result.objective.total, result.gradient


def code_objective(
    codes: Any,
    X: Any,
    dictionary: Any,
    alpha: float,
    epsilon: float = 0.0,
    grid_shape: tuple[int, int] | None = None,
    pool_size: int = 3,
    wrap: bool = True,
) -> tuple[float, np.ndarray]:
    """Return the coders' objective as a function of the codes, and its gradient.

    It is ``mean [|x - s D|**2 / 2 + alpha * sum_g sqrt(|s_g|**2 + epsilon)]``. Weight
    decay does not depend on the codes, and is left out.

    Parameters
    ----------
    codes : array-like of shape (n * k,)
        The codes, flattened row by row.
    X : array-like of shape (n, d)
        The rows, already centred if they are to be.
    dictionary : array-like of shape (k, d)
        The atoms.
    alpha, epsilon : float
        As for the coders. With ``epsilon=0``, a group of zeros has no gradient, and
        the penalty adds nothing to it there.
    grid_shape : (int, int), default=None
        None gives each atom a group of its own, as in `SparseCoder`.
    pool_size : int, default=3
    wrap : bool, default=True
        With `grid_shape`, the groups of `TopographicSparseCoder`.

    Returns
    -------
    value : float
    gradient : ndarray of shape (n * k,)

    Examples
    --------
    >>> from skufldl.objectives import code_objective
    >>> code_objective([1, 0], [[3, 0]], [[1, 0], [0, 1]], alpha=0.5)
    (2.5, array([-1.5,  0. ]))
    """
    check_number("alpha", alpha)
    check_number("epsilon", epsilon)
    X, atoms = _matrix(X, "X"), _matrix(dictionary, "dictionary")
    check_width(X, atoms.shape[1], "values in an atom")
    groups = Groups.singletons(len(atoms))
    if grid_shape is not None:
        check_pool_size(pool_size)
        groups = Groups.on_grid(check_pair("grid_shape", grid_shape), pool_size, wrap)
        if groups.incidence.shape[1] != len(atoms):
            raise ValueError(
                f"grid_shape={grid_shape} does not hold {len(atoms)} atoms."
            )
    codes = _reshape(codes, "codes", len(X), len(atoms))
    value, gradient = code_cost(codes, X, atoms, GroupL2(groups, alpha, epsilon))
    return value / len(X), gradient.ravel() / len(X)


def dictionary_objective(
    dictionary: Any, X: Any, codes: Any, weight_decay: float = 0.0
) -> tuple[float, np.ndarray]:
    """Return the coders' objective as a function of the atoms, and its gradient.

    It is ``mean |x - s D|**2 / 2 + weight_decay / 2 * |D|**2``. The sparsity term
    does not depend on the atoms, and is left out.

    Parameters
    ----------
    dictionary : array-like of shape (k * d,)
        The atoms, flattened row by row.
    X : array-like of shape (n, d)
        The rows, already centred if they are to be.
    codes : array-like of shape (n, k)
        Their codes.
    weight_decay : float, default=0.0
        As for the coders.

    Returns
    -------
    value : float
    gradient : ndarray of shape (k * d,)

    Examples
    --------
    >>> from skufldl.objectives import dictionary_objective
    >>> dictionary_objective([1, 0], [[3, 1]], [[2]])
    (1.0, array([-2., -2.]))
    """
    check_number("weight_decay", weight_decay)
    X, codes = _matrix(X, "X"), _matrix(codes, "codes")
    if len(codes) != len(X):
        raise ValueError(f"codes has {len(codes)} rows, but X has {len(X)}.")
    atoms = _reshape(dictionary, "dictionary", codes.shape[1], X.shape[1])
    rows = OneBlock(X, ONE_THREAD)
    error, _, _, correlations = batch_statistics(
        rows, lambda _: codes, atoms, L1(0), False
    )
    value = mean_terms(error, 0, len(X), atoms, weight_decay).total
    return value, (weight_decay * atoms - correlations / len(X)).ravel()
