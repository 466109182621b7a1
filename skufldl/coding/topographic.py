"""Sparse coding whose atoms order themselves on a grid."""

import math
import warnings
from typing import Any, override

from skufldl._core.arrays import as_float64, like, to_dense
from skufldl._core.coding.groups import Groups, squarest_grid
from skufldl._core.coding.learning import Strategy, atoms_from_noise
from skufldl._core.coding.penalties import GroupL2, Penalty, group_penalty
from skufldl._core.coding.solvers import Encode
from skufldl._core.coding.updates import MOMENTUM
from skufldl._estimator.parameters import (
    check_number,
    check_option,
    check_pair,
    check_pool_size,
)
from skufldl._estimator.request import FitRequest
from skufldl.coding._base import Coder


class _NoInverseError(ValueError, AttributeError):
    """Also an AttributeError, so that scikit-learn sees the method as absent."""


class TopographicSparseCoder(Coder):
    """Sparse coding in which neighbours on a grid learn similar atoms.

    Atoms lie row by row on a grid, with one square group centred on each. With a row
    ``x`` less `mean_` and its code ``s``, `fit` minimises::

        mean [|x - s D|**2 / 2 + alpha * sum_g sqrt(sum_{j in g} s_j**2 + epsilon)]
        + weight_decay / 2 * |D|**2

    Atoms that fire together cost less inside one group, so they gather.

    Entries that are NaN are left out of the error, so ``inverse_transform`` imputes.

    Parameters
    ----------
    n_components : int, default=None
        Number of atoms. None takes that of `dict_init` or `grid_shape`, or else the
        square nearest to twice the number of features, up to 256 and to about half
        the number of rows.
    grid_shape : (int, int), default=None
        Rows and columns of the grid. None takes the most nearly square one.
    pool_size : int, default=3
        Side of a group; odd.
    wrap : bool, default=True
        Whether the grid's opposite edges meet, as on a torus.
    output : {"codes", "pooled"}, default="codes"
        Whether `transform` gives the codes or each group's norm. The norms change
        little when an edge shifts, but cannot be inverted.
    alpha : float or "auto", default="auto"
        Weight of the penalty. "auto" follows the data's spread, so ``c * X`` gives
        ``c`` times the codes.
    epsilon : float, default=0.0
        Smooths the penalty. Only 0 gives exact zeros.
    weight_decay : float, default=None
        None holds atoms at unit norm. A number frees them, penalises their squared
        norm and solves for the dictionary of each batch in closed form.
        It needs `fit_solver` "cg" or "lbfgs": with better codes most atoms vanish.
    center : bool or "auto", default="auto"
        Whether to subtract the column means. "auto" does, except with
        `dict_init` or `weight_decay`.
    dict_init : array-like of shape (n_components, n_features), default=None
        Atoms to start from. With ``max_iter=0`` they are used exactly as given.
    fit_solver : {"auto", "cg", "lbfgs"}, default="auto"
        How `fit` finds a batch's codes. "cg" and "lbfgs" take 20 iterations of
        SciPy's optimiser, as the UFLDL exercise does, and need ``epsilon > 0``. With
        them, `tol` does not act before the exercise's 200 updates.
    batch_size : int or "auto", default=512
        Rows in each mini-batch. "auto" takes 1,024, or as few as 256 where `fit` has
        few rows and few atoms.
    transform_tol : float, default=1e-4
        Bound on each row's relative duality gap in `transform`.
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
        The weight used for the penalty.
    grid_shape_ : (int, int)
        The grid used.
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
    >>> from skufldl import TopographicSparseCoder
    >>> X = load_digits().data
    >>> coder = TopographicSparseCoder(36, output="pooled", random_state=0).fit(X)
    >>> coder.grid_shape_, coder.transform(X).shape
    ((6, 6), (1797, 36))
    """

    _alpha_settings = ("alpha", "pool_size")

    # False in a map of format 1, so that its codes stay the same until it trains on.
    _is_damped = True

    def __init__(
        self,
        n_components: int | None = None,
        *,
        grid_shape: tuple[int, int] | None = None,
        pool_size: int = 3,
        wrap: bool = True,
        output: str = "codes",
        alpha: float | str = "auto",
        epsilon: float = 0.0,
        weight_decay: float | None = None,
        center: bool | str = "auto",
        dict_init: Any = None,
        fit_solver: str = "auto",
        batch_size: int | str = 512,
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
        self.grid_shape = grid_shape
        self.pool_size = pool_size
        self.wrap = wrap
        self.output = output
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

    @override
    def _auto_alpha(self, lasso_alpha: float) -> float:
        # Each atom pays in pool_size**2 groups, and its neighbours share the cost.
        return lasso_alpha / int(self.pool_size) ** 1.75

    @override
    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_number("alpha", self.alpha, "auto", zero=False)
        if self.grid_shape is not None:
            check_pair("grid_shape", self.grid_shape)
        check_pool_size(self.pool_size)
        check_option("wrap", self.wrap, True, False)
        check_option("output", self.output, "codes", "pooled")
        if self.weight_decay is not None and self.fit_solver == "auto":
            raise ValueError(
                f"weight_decay={self.weight_decay} shrinks most atoms to nothing when "
                "codes are solved well. Leave it as None, or follow the UFLDL recipe "
                "with fit_solver='cg' and epsilon=1e-5."
            )

    @override
    def _count_atoms(self, given: int | None, request: FitRequest) -> int:
        n_atoms = given or self.n_components
        if self.grid_shape is not None:
            shape = check_pair("grid_shape", self.grid_shape)
            if n_atoms not in (None, math.prod(shape)):
                raise ValueError(
                    f"grid_shape={shape} has {math.prod(shape)} cells, but "
                    f"n_components or the starting dictionary gives {n_atoms} atoms; "
                    "make them agree."
                )
        elif n_atoms is None:
            side = round(math.sqrt(self._default_n_atoms(request)))
            shape = side, side
        else:
            shape = squarest_grid(int(n_atoms))
            if shape[0] == 1 and n_atoms > 3:
                warnings.warn(
                    f"{n_atoms} is prime, so the atoms lie in a single row. Choose "
                    f"another n_components, or ask for that with grid_shape={shape}.",
                    stacklevel=4,
                )
        self.grid_shape_, self._is_damped = shape, True
        return math.prod(shape)

    @override
    def _strategy(self, penalty: Penalty) -> Strategy:
        return Strategy(penalty, MOMENTUM, atoms_from_noise)

    def _groups(self) -> Groups:
        return Groups.on_grid(self.grid_shape_, int(self.pool_size), bool(self.wrap))

    @override
    def _penalty(self, n_atoms: int, alpha: float) -> Penalty:
        if math.prod(self.grid_shape_) != n_atoms:
            raise ValueError(
                f"components_ has {n_atoms} atoms, which do not fill grid_shape_="
                f"{self.grid_shape_}; set that too, or train on."
            )
        return group_penalty(
            self._groups(), alpha, float(self.epsilon), is_damped=self._is_damped
        )

    @override
    def _output_of(self, encode: Encode) -> Encode:
        if self.output == "codes":
            return encode
        norms = GroupL2(self._groups(), 1.0).norms
        return lambda block: like(block, norms(as_float64(to_dense(encode(block)))))

    @property
    @override
    def inverse_transform(self) -> Any:
        """Rebuild rows from their codes. Pooled output has no inverse."""
        if self.output == "pooled":
            raise _NoInverseError(
                "Pooled output has lost the codes' signs and cannot be inverted; use "
                "output='codes'."
            )
        return super().inverse_transform
