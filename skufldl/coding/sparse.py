"""Sparse coding with a learned dictionary."""

from typing import Any

from skufldl._core.coding.groups import Groups
from skufldl._core.coding.penalties import L0, Penalty, group_penalty
from skufldl._estimator.parameters import (
    check_integer,
    check_nonzero_count,
    check_option,
)
from skufldl._estimator.request import FitRequest
from skufldl.coding._base import Coder


class SparseCoder(Coder):
    """Learn a dictionary, and write each row as a few of its atoms.

    With a row ``x`` less `mean_` and its code ``s``, `fit` minimises::

        mean [|x - s D|**2 / 2 + alpha * sum_j sqrt(s_j**2 + epsilon)]
        + weight_decay / 2 * |D|**2

    and `transform` minimises the same over the codes, which by default is the lasso.
    Unlike scikit-learn's class of this name, it learns its dictionary.

    Entries that are NaN are left out of the error, so ``inverse_transform`` imputes.

    Parameters
    ----------
    n_components : int, default=None
        Number of atoms. None takes that of `dict_init`, or else twice the number of
        features, but at most 256 and at most half the number of rows.
    n_nonzero_coefs : int, default=None
        If set, orthogonal matching pursuit picks at most this many atoms for a row,
        and `alpha` is not used.
    positive_code : bool, default=False
        Whether codes are non-negative.
    alpha : float or "auto", default="auto"
        Weight of the penalty, in the units of scikit-learn's ``sparse_encode``.
        "auto" follows the data's spread, so ``c * X`` gives ``c`` times the codes.
    epsilon : float, default=0.0
        Smooths the penalty. Only 0 gives exact zeros.
    weight_decay : float, default=None
        None holds atoms at unit norm. A number frees them, penalises their squared
        norm and solves for the dictionary of each batch in closed form.
    center : bool or "auto", default="auto"
        Whether to subtract the column means. "auto" does, except with
        `positive_code`, `dict_init` or `weight_decay`.
    dict_init : array-like of shape (n_components, n_features), default=None
        Atoms to start from. With ``max_iter=0`` they are used exactly as given.
    fit_solver : {"auto", "cg", "lbfgs"}, default="auto"
        How `fit` finds a batch's codes. "cg" and "lbfgs" take 20 iterations of
        SciPy's optimiser, as the UFLDL exercise does, and need ``epsilon > 0``. With
        them, `tol` does not act before the exercise's 200 updates.
    batch_size : int or "auto", default="auto"
        Rows in each mini-batch. "auto" takes 1,024, or as few as 256 where `fit` has
        few rows and few atoms.
    transform_tol : float, default=1e-4
        Bound on each row's relative duality gap in `transform`. With NumPy input
        and ``epsilon=0``, codes are exact whatever it is.
    sparse_output : bool, default=False
        Whether `transform` returns a SciPy CSR array.
    max_iter : int, default=5000
        Most dictionary updates, one mini-batch each.
    tol : float, default=5e-3
        Stop when the later half of the updates lowered the objective by less than
        this share. 0 runs `max_iter` updates, and never warns about it.
    warm_start : bool, default=False
        Whether `fit` continues from the fitted dictionary.
    n_jobs : int, default=None
        Number of threads; None takes as many as BLAS may use. Results do not
        depend on it.
    verbose : int, default=0
        If positive, show a progress bar with the objective's terms.
    random_state : int, Generator or RandomState, default=None
        Seeds the initial atoms and the batches.

    Attributes
    ----------
    components_ : array of shape (n_components, n_features)
        The dictionary ``D``, one atom in each row.
    mean_ : array of shape (n_features,)
        What is subtracted from each row before it is coded.
    alpha_ : float
        The weight used for the penalty. 0 with `n_nonzero_coefs`.
    n_iter_ : int
        Number of dictionary updates made.
    history_ : dict of arrays of shape (`n_iter_`,)
        The terms of `objective` on each mini-batch, before its update.
    n_features_in_ : int
        Number of features seen in `fit`.
    feature_names_in_ : ndarray of shape (`n_features_in_`,)
        Their names, if `X` had any.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from skufldl import SparseCoder
    >>> X = load_digits().data
    >>> coder = SparseCoder(40, n_nonzero_coefs=5, random_state=0).fit(X)
    >>> (coder.transform(X[:3]) != 0).sum(axis=1)
    array([5, 5, 5])
    """

    _alpha_settings = ("alpha", "n_nonzero_coefs")

    def __init__(
        self,
        n_components: int | None = None,
        *,
        n_nonzero_coefs: int | None = None,
        positive_code: bool = False,
        alpha: float | str = "auto",
        epsilon: float = 0.0,
        weight_decay: float | None = None,
        center: bool | str = "auto",
        dict_init: Any = None,
        fit_solver: str = "auto",
        batch_size: int | str = "auto",
        transform_tol: float = 1e-4,
        sparse_output: bool = False,
        max_iter: int = 5000,
        tol: float = 5e-3,
        warm_start: bool = False,
        n_jobs: int | None = None,
        verbose: int = 0,
        random_state: Any = None,
    ) -> None:
        self.n_components = n_components
        self.n_nonzero_coefs = n_nonzero_coefs
        self.positive_code = positive_code
        self.alpha = alpha
        self.epsilon = epsilon
        self.weight_decay = weight_decay
        self.center = center
        self.dict_init = dict_init
        self.fit_solver = fit_solver
        self.batch_size = batch_size
        self.transform_tol = transform_tol
        self.sparse_output = sparse_output
        self.max_iter = max_iter
        self.tol = tol
        self.warm_start = warm_start
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.random_state = random_state

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_integer("n_nonzero_coefs", self.n_nonzero_coefs, None)
        check_option("positive_code", self.positive_code, True, False)
        if self.n_nonzero_coefs is not None and (self.epsilon or self.weight_decay):
            raise ValueError(
                f"n_nonzero_coefs={self.n_nonzero_coefs} replaces the penalty that "
                "epsilon smooths and weight_decay balances; leave both at their "
                "defaults."
            )
        if self.positive_code and self.fit_solver != "auto":
            raise ValueError(
                f"fit_solver={self.fit_solver!r} cannot keep codes positive; use "
                "fit_solver='auto' with positive_code."
            )

    def _host_only_options(self) -> dict[str, bool]:
        counted = self.n_nonzero_coefs is not None
        return super()._host_only_options() | {"n_nonzero_coefs": counted}

    def _centers_by_default(self) -> bool:
        return super()._centers_by_default() and not self.positive_code

    def _has_given_penalty(self) -> bool:
        return self.n_nonzero_coefs is not None or super()._has_given_penalty()

    def _choose_alpha(self, spread: float) -> float:
        if self.n_nonzero_coefs is not None:
            return 0.0
        return super()._choose_alpha(spread)

    def _count_atoms(self, given: int | None, request: FitRequest) -> int:
        count = self.n_nonzero_coefs or 1
        default = max(count, self._default_n_atoms(request))
        n_atoms = int(given or self.n_components or default)
        check_nonzero_count(count, n_atoms)
        return n_atoms

    def _penalty(self, n_atoms: int, alpha: float) -> Penalty:
        positive = bool(self.positive_code)
        if self.n_nonzero_coefs is not None:
            check_nonzero_count(self.n_nonzero_coefs, n_atoms)
            return L0(int(self.n_nonzero_coefs), positive)
        groups = Groups.singletons(n_atoms)
        return group_penalty(groups, alpha, float(self.epsilon), positive)
