"""Sparse codes against a given dictionary, with no estimator."""

from functools import partial
from typing import Any

from array_api_compat import is_dask_array

from skufldl._core.arrays import Array, beside, cast, float_dtype
from skufldl._core.coding.objective import CODING_BLOCK_ROWS, encode_rows
from skufldl._core.data.open import open_rows
from skufldl._estimator.base import warn_of_gaps
from skufldl._estimator.lazy import map_rows, stand_in
from skufldl._estimator.parameters import check_n_jobs, check_option
from skufldl._estimator.validation import check_floats, check_on_host, check_width
from skufldl.coding._base import FLOAT32_GAP
from skufldl.coding._problem import CodingProblem


def sparse_encode(
    X: Any,
    dictionary: Any,
    *,
    alpha: Any = 1.0,
    ridge_alpha: float = 0.0,
    n_nonzero_coefs: int | None = None,
    max_error: float | None = None,
    pursuit: str = "least_error",
    positive_code: bool = False,
    sparse_output: bool = False,
    n_jobs: int | None = None,
) -> Array:
    """Write each row as a few of the given atoms.

    The code ``s`` of a row ``x`` minimises::

        |x - s D|**2 / 2 + sum_j alpha_j |s_j| + ridge_alpha / 2 * |s|**2

    unless `n_nonzero_coefs` or `max_error` asks for matching pursuit. Rows are not
    centred, atoms are used as they are, and NaN is left out of the error.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_samples, n_features)
        The rows. A Dask array gives a lazy result.
    dictionary : array-like of shape (n_components, n_features)
        The atoms ``D``.
    alpha : float or array-like of shape (n_components,), default=1.0
        Weight of the L1 penalty, as in scikit-learn, or one for each atom.
    ridge_alpha : float, default=0.0
        Weight of the L2 penalty. Above 0 it gives the elastic net.
    n_nonzero_coefs : int, default=None
        Pursuit picks at most this many atoms for a row.
    max_error : float, default=None
        Pursuit stops once a row's squared error is at most this.
    pursuit : {"least_error", "correlation"}, default="least_error"
        Whether it adds the atom that lowers the error most, or the one most correlated
        with the residual.
    positive_code : bool, default=False
        Whether codes are non-negative.
    sparse_output : bool, default=False
        Whether to return a SciPy CSR array.
    n_jobs : int, default=None
        Number of threads; None takes as many as BLAS may use.

    Returns
    -------
    codes : array of shape (n_samples, n_components)
        In float32 if `X` is, and otherwise in float64.

    Examples
    --------
    >>> from skufldl import sparse_encode
    >>> sparse_encode([[3, 0.5]], [[1, 0], [0, 1]], alpha=1)
    array([[2., 0.]])
    """
    problem = CodingProblem(
        alpha, ridge_alpha, n_nonzero_coefs, max_error, pursuit, positive_code
    )
    problem.check()
    check_option("sparse_output", sparse_output, True, False)
    check_n_jobs(n_jobs)
    atoms = check_floats(dictionary, "dictionary")
    encode = partial(_encode, atoms, problem, sparse_output, n_jobs)
    return map_rows(encode, X, encode(stand_in(X))) if is_dask_array(X) else encode(X)


def _encode(
    atoms: Array,
    problem: CodingProblem,
    sparse_output: bool,
    n_jobs: int | None,
    X: Any,
) -> Array:
    X = check_floats(X, "X", accept_sparse="csr", allow_nan=True)
    check_width(X, atoms.shape[1], "in the dictionary")
    in_use = problem.beyond_the_lasso() | {"sparse_output": sparse_output}
    check_on_host(X, in_use, problem._asdict() | {"sparse_output": sparse_output})
    penalty, k = problem.penalty(atoms.shape[0]), atoms.shape[0]
    atoms = cast(beside(X, atoms), float_dtype(X))
    # One block, and few atoms: holding BLAS's threads would cost a fifth of the time.
    few_rows = CODING_BLOCK_ROWS * (n_jobs is None and k <= CODING_BLOCK_ROWS)
    with (
        open_rows(X, n_jobs, few_rows=few_rows) as rows,
        warn_of_gaps("sparse_encode", FLOAT32_GAP) as gaps,
    ):
        solve = partial(penalty.solver(atoms, rows.workers, FLOAT32_GAP), on_miss=gaps)
        return encode_rows(rows.sparsely(), solve, k, sparse_output)
