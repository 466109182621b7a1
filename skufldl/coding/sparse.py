"""Sparse coding with a learned dictionary."""

import math
from contextlib import AbstractContextManager
from typing import Any, override

import numpy as np

from skufldl._core.arrays import Array, as_float64, at_most, zero_missing
from skufldl._core.coding.groups import Groups
from skufldl._core.coding.learning import Strategy
from skufldl._core.coding.non_negative import non_negative_strategy
from skufldl._core.coding.penalties import L0, GroupL2, Penalty
from skufldl._core.coding.pursuit_training import PursuitStrategy
from skufldl._core.data.moments import Moments
from skufldl._core.data.rows import Rows
from skufldl._core.data.stream import Stream
from skufldl._estimator.parameters import check_option
from skufldl._estimator.request import FitRequest
from skufldl.coding._base import Coder
from skufldl.coding._problem import CodingProblem

# Noise about a baseline of zero puts less than this share of the squares below it.
_MAX_NEGATIVE_SHARE = 0.05
# Enough entries to measure that.
_SAMPLE_ENTRIES = 2**22


def _mean_square(moments: Moments) -> float:
    return moments.variance + float(np.mean(moments.mean**2))


class SparseCoder(Coder):
    """Learn a dictionary, and write each row as a few of its atoms.

    With a row ``x`` less `mean_` and its code ``s``, `fit` minimises::

        mean [|x - s D|**2 / 2
              + sum_j alpha_j * sqrt(s_j**2 + epsilon)
              + ridge_alpha / 2 * |s|**2]
        + weight_decay / 2 * |D|**2

    and `transform` minimises the same over the codes, which by default is the lasso.
    With ``alpha=0, positive_code=True, positive_dict=True`` this is non-negative matrix
    factorisation. Unlike scikit-learn's class of this name, it learns its dictionary;
    `sparse_encode` codes against a given one.

    Entries that are NaN are left out of the error, so ``inverse_transform`` imputes.

    Parameters
    ----------
    n_components : int, default=None
        Number of atoms. None takes that of `dict_init` or `alpha`, or else twice the
        number of features, but at most 256 and at most half the number of rows.
    n_nonzero_coefs : int, default=None
        If set, orthogonal matching pursuit picks at most this many atoms for a row,
        and `alpha` is not used.
    max_error : float, default=None
        If set, pursuit stops once a row's squared error is at most this, and `alpha`
        is not used.
    pursuit : {"least_error", "correlation"}, default="least_error"
        Whether pursuit adds the atom that lowers the error most, as SPAMS does, or the
        one most correlated with the residual, as scikit-learn does.
    positive_code : bool, default=False
        Whether codes are non-negative.
    positive_dict : bool, default=False
        Whether atoms are non-negative. With `positive_code` too, rows are refused
        if their negative entries are more than noise.
    alpha : float, array-like of shape (n_components,) or "auto", default="auto"
        Weight of the penalty, in the units of scikit-learn's ``sparse_encode``, or one
        for each atom. It may be 0. "auto" follows the data's spread, so ``c * X`` gives
        ``c`` times the codes.
    ridge_alpha : float, default=0.0
        Weight of the codes' squares. Above 0 it gives the elastic net, which shares a
        row among similar atoms.
    epsilon : float, default=0.0
        Smooths the penalty. Only 0 gives exact zeros.
    weight_decay : float, default=None
        None holds atoms at unit norm. A number frees them, penalises their squared
        norm and solves for the dictionary of each batch in closed form.
    center : bool or "auto", default="auto"
        Whether to subtract the column means. "auto" does, except with
        `positive_code`, `positive_dict`, `dict_init` or `weight_decay`.
    dict_init : array-like of shape (n_components, n_features), default=None
        Atoms to start from. With ``max_iter=0`` they are used exactly as given.
    fit_solver : {"auto", "cg", "lbfgs"}, default="auto"
        How `fit` finds a batch's codes. "cg" and "lbfgs" take 20 iterations of
        SciPy's optimiser, as the UFLDL exercise does, and need ``epsilon > 0``. With
        them, `tol` does not act before the exercise's 200 updates.
    batch_size : int or "auto", default="auto"
        Rows in each mini-batch. "auto" takes 1,024, or as few as 256 where `fit` has
        few rows and few atoms. Beyond 4,096 columns `fit` takes a row for every four.
        On many rows, a lasso `fit` with `tol` takes 8 for each atom, up to 4,096.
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
    alpha_ : float or ndarray of shape (n_components,)
        The weight used for the penalty. 0 for a pursuit.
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

    _alpha_settings = ("alpha", "n_nonzero_coefs", "max_error")
    _coding_settings = (*Coder._coding_settings, "ridge_alpha", "pursuit")

    def __init__(
        self,
        n_components: int | None = None,
        *,
        n_nonzero_coefs: int | None = None,
        max_error: float | None = None,
        pursuit: str = "least_error",
        positive_code: bool = False,
        positive_dict: bool = False,
        alpha: Any = "auto",
        ridge_alpha: float = 0.0,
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
        self.max_error = max_error
        self.pursuit = pursuit
        self.positive_code = positive_code
        self.positive_dict = positive_dict
        self.alpha = alpha
        self.ridge_alpha = ridge_alpha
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

    @property
    def _problem(self) -> CodingProblem:
        return CodingProblem(*(getattr(self, name) for name in CodingProblem._fields))

    @override
    def _check_parameters(self) -> None:
        self._refuse_dictionary_as_count()
        super()._check_parameters()
        self._problem.check("auto")
        check_option("positive_dict", self.positive_dict, True, False)
        in_use = self._problem.beyond_the_lasso() | {
            "positive_dict": self.positive_dict
        }
        for name in filter(in_use.get, in_use):
            if self.epsilon or self.weight_decay:
                raise ValueError(
                    f"{name}={getattr(self, name)!r} does not go with epsilon or "
                    "weight_decay; leave both at their defaults."
                )
        if self.positive_code and self.positive_dict and self.center is True:
            raise ValueError(
                "center=True makes rows negative, and positive_code with positive_dict "
                "cannot fit those; leave center at its default."
            )
        if self.positive_code and self.fit_solver != "auto":
            raise ValueError(
                f"fit_solver={self.fit_solver!r} cannot keep codes positive; use "
                "fit_solver='auto' with positive_code."
            )

    def _refuse_dictionary_as_count(self) -> None:
        if np.asarray(self.n_components).ndim == 2:
            raise ValueError(
                "SparseCoder's first argument is n_components, not a dictionary. To "
                "code against given atoms, call skufldl.sparse_encode(X, D), or fit "
                "SparseCoder(dict_init=D, max_iter=0)."
            )

    @override
    def _open(
        self, X: Any, method: str, reset: bool = False
    ) -> AbstractContextManager[Rows]:
        self._refuse_dictionary_as_count()  # scikit-learn's needs no `fit`.
        return super()._open(X, method, reset)

    @override
    def _host_only_options(self) -> dict[str, bool]:
        own = self._problem.beyond_the_lasso() | {"positive_dict": self.positive_dict}
        return super()._host_only_options() | own

    @override
    def _remedy_for_triviality(self) -> str:
        if self.max_error is not None:
            return f"lower max_error from {self.max_error:.3g}"
        if not np.any(self.alpha_):
            return "raise n_components or n_nonzero_coefs"
        return super()._remedy_for_triviality()

    @override
    def _centers_by_default(self) -> bool:
        is_positive = self.positive_code or self.positive_dict
        return super()._centers_by_default() and not is_positive

    @override
    def _has_given_penalty(self) -> bool:
        return self._problem.is_pursuit or super()._has_given_penalty()

    @override
    def _choose_alpha(self, spread: float) -> Any:
        return 0.0 if self._problem.is_pursuit else super()._choose_alpha(spread)

    @override
    def _count_atoms(self, given: int | None, request: FitRequest) -> int:
        count = self.n_nonzero_coefs or 1
        default = max(count, self._default_n_atoms(request))
        default = len(self.alpha) if np.ndim(self.alpha) else default
        n_atoms = int(given or self.n_components or default)
        self._penalty(n_atoms, self.alpha_)  # Refuses what does not suit that many.
        return n_atoms

    @override
    def _penalty(self, n_atoms: int, alpha: Any) -> Penalty:
        if self.epsilon:
            groups, positive = Groups.singletons(n_atoms), bool(self.positive_code)
            return GroupL2(groups, alpha, float(self.epsilon), positive)
        return self._problem._replace(alpha=alpha).penalty(n_atoms)

    @override
    def _strategy(self, penalty: Penalty) -> Strategy:
        if not self.positive_dict:
            return (
                PursuitStrategy(penalty)
                if isinstance(penalty, L0)
                else Strategy(penalty)
            )
        is_sparse = self._problem.is_pursuit or np.any(self.alpha_)
        return non_negative_strategy(penalty, is_factorisation=not is_sparse)

    @override
    def _screen(self, rows: Rows) -> tuple[Rows, Moments]:
        rows, moments = super()._screen(rows)
        self._check_batch(rows, moments, Stream())
        return rows, moments

    @override
    def _check_batch(self, rows: Rows, moments: Moments, stream: Stream) -> None:
        is_positive = self.positive_dict and self.positive_code and self.max_iter
        if not is_positive or moments.low >= 0:
            return
        # A quiet batch may be all noise, so it is judged beside the rows before it.
        scale = math.sqrt(max(map(_mean_square, (moments, stream.moments or moments))))
        size = _SAMPLE_ENTRIES // rows.width + 1
        sample = zero_missing(rows.sample(size, np.random.default_rng(0)).gather())
        share = np.mean((at_most(as_float64(sample), 0) / scale) ** 2)
        if share > _MAX_NEGATIVE_SHARE:
            raise ValueError(
                f"Negative values hold {share:.0%} of the squares of X, and "
                "positive_code with positive_dict cannot fit them. Shift or clip X, or "
                "turn one of the two off."
            )

    @override
    def _given_dictionary(self, example: Array, resume: bool) -> Array:
        atoms = super()._given_dictionary(example, resume)
        if self.positive_dict and not resume and atoms is not None and atoms.min() < 0:
            raise ValueError(
                "dict_init has negative values, but positive_dict=True; clip them, or "
                "turn that off."
            )
        return atoms
