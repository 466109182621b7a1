"""What the two coders share: learning a dictionary, and solving for codes."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, override

import numpy as np
from sklearn.utils import Tags

from skufldl._core.arrays import (
    Array,
    as_float64,
    beside,
    cast,
    float_dtype,
    like,
    namespace,
    on_host,
    squared_norm,
    unit_rows,
    widest_float,
)
from skufldl._core.coding.learning import Strategy, learn_dictionary
from skufldl._core.coding.objective import (
    CODING_BLOCK_ROWS,
    coding_objective,
    encode_rows,
    row_errors,
)
from skufldl._core.coding.penalties import Penalty
from skufldl._core.coding.solvers import Encode, Solver
from skufldl._core.data.moments import Moments, measure_moments
from skufldl._core.data.open import open_rows
from skufldl._core.data.rows import Rows
from skufldl._core.data.stream import UpdateSchedule
from skufldl._core.data.threads import Workers
from skufldl._core.data.units import Units, spread_of
from skufldl._core.objective import Objective
from skufldl._core.ufldl import SCIPY_METHODS, with_recipe
from skufldl._estimator.base import UNUSED_SHARE_TO_WARN, warn, warn_of_gaps
from skufldl._estimator.derived import derived
from skufldl._estimator.parameters import check_integer, check_number, check_option
from skufldl._estimator.request import FitRequest
from skufldl._estimator.settings import has_changed
from skufldl._estimator.streaming import StreamingLearner
from skufldl._estimator.validation import (
    check_columns_are_known,
    check_floats,
    fitted_beside,
)

# Single precision cannot certify a smaller duality gap than about this.
FLOAT32_GAP = 1e-4
# "auto" takes one entry's size for alpha, but keeps it within these shares of a row's
# norm. In very wide rows, such as text, an entry's size would leave the codes dense.
_AUTO_ALPHA_SHARES = 0.02, 0.1
# Twice as many atoms as features, up to this many, unless the user says.
_MAX_DEFAULT_ATOMS = 256
# The measured peak of training, in float32 arrays the size of the dictionary.
_MODEL_COPIES = 9
# With this, a few passes over a few hundred rows or more come near to `fit`.
_REPLAY = 13
# In a longer stream, replay would fit the atoms to its latest rows.
_REPLAYED_ROWS = 8192
# Enough for every atom of a default dictionary to get some rows.
_AUTO_BATCH_ROWS = 1024
# An update costs more with each column, so rows as wide as text get larger batches.
_COLUMNS_PER_BATCH_ROW, _MAX_BATCH_ROWS = 4, 16_384
# Where rows are few, a pass has this many batches, but none below these two sizes.
_BATCHES_PER_PASS, _MIN_BATCH_ROWS, _BATCH_ROWS_PER_ATOM = 4, 256, 8

# Late in a long run, the rows seen matter and the updates do not. Fewer of those then
# cost less and share better among threads, while a pass still has this many.
_LONG_RUN_BATCH_ROWS, _LONG_RUN_BATCHES = 4096, 16


class Coder(StreamingLearner):
    """Base of the estimators whose code minimises an error plus a penalty."""

    alpha: Any
    epsilon: float
    weight_decay: float | None
    center: bool | str
    dict_init: Any
    fit_solver: str
    batch_size: int | str
    transform_tol: float
    sparse_output: bool
    mean_: Array

    # The parameters that `alpha_` follows.
    _alpha_settings: tuple[str, ...]
    # The others that shape a code.
    _coding_settings: tuple[str, ...] = ("epsilon", "transform_tol")

    @override
    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    @override
    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_integer("n_components", self.n_components, None)
        check_number("epsilon", self.epsilon)
        check_number("weight_decay", self.weight_decay, None, zero=False)
        check_option("center", self.center, "auto", True, False)
        check_option("fit_solver", self.fit_solver, "auto", *SCIPY_METHODS)
        check_integer("batch_size", self.batch_size, "auto")
        check_number("transform_tol", self.transform_tol, zero=False, below=1)
        check_option("sparse_output", self.sparse_output, True, False)
        if self.fit_solver != "auto" and self.epsilon == 0:
            raise ValueError(
                f"fit_solver={self.fit_solver!r} needs a smooth penalty, but "
                "epsilon=0; set epsilon above 0 (the UFLDL recipe has 1e-5), or "
                "fit_solver='auto'."
            )

    @override
    def _host_only_options(self) -> dict[str, bool]:
        return {
            "fit_solver": self.fit_solver != "auto",
            "sparse_output": self.sparse_output,
        }

    @override
    def _remedy_for_triviality(self) -> str:
        return f"lower alpha from {np.min(self.alpha_):.3g} or set center=True"

    @override
    def _screen(self, rows: Rows) -> tuple[Rows, Moments]:
        is_given = self.dict_init is not None and self.center is not True
        if is_given and not self.max_iter and self._has_given_penalty():
            return rows, measure_moments(rows)  # Nothing follows them.
        return super()._screen(rows)

    def _has_given_penalty(self) -> bool:
        return not isinstance(self.alpha, str)

    @override
    def _may_drop_columns(self) -> bool:
        return self.dict_init is None

    @override
    def _update_schedule(self) -> UpdateSchedule:
        size = _AUTO_BATCH_ROWS if self.batch_size == "auto" else int(self.batch_size)
        return UpdateSchedule(size, _REPLAY, _REPLAYED_ROWS)

    @override
    def _fit(self, request: FitRequest) -> tuple[bool, dict[str, Any]]:
        start, options, example = request.start, request.options, request.rows.first()
        xp, atoms = namespace(example), self._given_dictionary(example, bool(start))
        n_atoms = self._count_atoms(None if atoms is None else atoms.shape[0], request)
        self._check_size(
            n_atoms, request, _MODEL_COPIES if options.max_iter else 0, grams=3
        )
        state = {} if start is None else {"n_steps": start.n_steps} | start.optimizer
        if atoms is not None and options.max_iter == 0:
            self.components_ = xp.asarray(atoms, copy=True)
            return True, state

        rows, scale = request.standard_rows, request.units.scale
        decay = (self.weight_decay or 0.0) / scale**2
        penalty = self._penalty(n_atoms, self.alpha_).in_units_of(scale)
        strategy = with_recipe(self._strategy(penalty), self.fit_solver, decay)
        if atoms is None:
            atoms = cast(strategy.draw_atoms(rows, n_atoms, options.rng), xp.float32)
            if not request.is_partial:
                strategy = strategy.from_scratch(rows, atoms, options)
        elif not decay:
            atoms = unit_rows(as_float64(atoms))

        def attributes(atoms: Array) -> dict[str, Array]:
            atoms = cast(atoms, example.dtype)
            return {"components_": atoms if decay else unit_rows(atoms)}

        batch_rows = self._batch_rows(n_atoms, request, strategy)
        atoms, converged, state = learn_dictionary(
            rows, cast(atoms, xp.float32), strategy, batch_rows,
            options.converting(attributes), state, request.n_seen,
        )  # fmt: skip
        self.__dict__.update(attributes(atoms))
        return converged, state

    def _strategy(self, penalty: Penalty) -> Strategy:
        return Strategy(penalty)

    def _batch_rows(self, n_atoms: int, request: FitRequest, strategy: Strategy) -> int:
        most = self._update_schedule().batch_size
        if self.batch_size != "auto" or request.is_partial:
            return most
        most = max(
            most, min(request.rows.width // _COLUMNS_PER_BATCH_ROW, _MAX_BATCH_ROWS)
        )
        if request.options.tol and not strategy.min_steps:
            large = min(_BATCH_ROWS_PER_ATOM * n_atoms, _LONG_RUN_BATCH_ROWS)
            most = max(most, min(large, len(request.rows) // _LONG_RUN_BATCHES))
        share = math.ceil(len(request.rows) / _BATCHES_PER_PASS)
        return min(most, max(share, _MIN_BATCH_ROWS, _BATCH_ROWS_PER_ATOM * n_atoms))

    def _given_dictionary(self, example: Array, resume: bool) -> Array:
        """Return the atoms to start from, or None if they are to be drawn."""
        if resume:
            return fitted_beside(example, self.components_)[0]
        if self.dict_init is None:
            return None
        atoms = beside(example, check_floats(self.dict_init, "dict_init"))
        if atoms.shape[1] != example.shape[1]:
            raise ValueError(
                f"dict_init has {atoms.shape[1]} columns but X has {example.shape[1]}; "
                "give one atom in each row."
            )
        if self.n_components not in (None, atoms.shape[0]):
            raise ValueError(
                f"n_components={self.n_components} conflicts with the {atoms.shape[0]} "
                "rows of dict_init; leave n_components as None."
            )
        return atoms

    @override
    def _choose_units(self, request: FitRequest) -> Units:
        """Set `mean_`, and `alpha_` from the data's spread about it."""
        rows, moments, xp = request.rows, request.moments, namespace(request.rows.data)
        center = self._centers_by_default() if self.center == "auto" else self.center
        self.mean_ = like(
            rows.first(), moments.mean if center else xp.zeros_like(moments.mean)
        )
        spread = self._spread_about_mean(moments)
        if self.max_iter and not request.is_partial:
            check_columns_are_known(moments.counts)
        self.alpha_ = self._choose_alpha(spread)
        return Units(self.mean_, spread)

    def _spread_about_mean(self, moments: Moments | None) -> float:
        if moments is None:
            return 1.0
        offset = float(squared_norm(moments.mean - as_float64(self.mean_)))
        return spread_of(moments.variance + offset / self.n_features_in_)

    def _coding_penalty(self) -> Penalty:
        """Return the penalty that the parameters now state."""
        if has_changed(self, *self._coding_settings, *self._alpha_settings):
            self._check_parameters()
        if not has_changed(self, *self._alpha_settings):
            return self._penalty(self._n_features_out, self.alpha_)
        spread = self._spread_about_mean(self._last_checkpoint().stream.moments)
        return self._penalty(self._n_features_out, self._choose_alpha(spread))

    def _choose_alpha(self, spread: float) -> Any:
        if not isinstance(self.alpha, str):
            return (
                np.array(self.alpha, float)
                if np.ndim(self.alpha)
                else float(self.alpha)
            )
        norm = spread * math.sqrt(self.n_features_in_)
        low, high = (share * norm for share in _AUTO_ALPHA_SHARES)
        return self._auto_alpha(min(max(spread, low), high))

    def _auto_alpha(self, lasso_alpha: float) -> float:
        return lasso_alpha

    def _centers_by_default(self) -> bool:
        return self.dict_init is None and self.weight_decay is None

    def _default_n_atoms(self, request: FitRequest) -> int:
        return max(
            1, min(2 * self.n_features_in_, _MAX_DEFAULT_ATOMS, request.n_expected // 2)
        )

    @override
    def _warn_of_unused_components(self, optimizer: dict[str, Any]) -> None:
        n_dead = np.count_nonzero(optimizer.get("dead", ()))
        if n_dead == self._n_features_out:
            warn(self, f"gives only codes of zero; {self._remedy_for_triviality()}.")
        elif n_dead > UNUSED_SHARE_TO_WARN * self._n_features_out:
            warn(
                self,
                f"ended with {n_dead} of {self._n_features_out} atoms unused; lower "
                "n_components, ask for less sparsity, give it more rows, or "
                "put columns on one scale.",
            )

    @contextmanager
    def _encoding(self, rows: Rows) -> Iterator[Encode]:
        """Provide the function that finds the codes of a block of centred rows."""
        penalty = self._coding_penalty()
        is_strict = self.transform_tol < FLOAT32_GAP
        dtype = (widest_float if is_strict else float_dtype)(rows.data)
        solver = self._solver(penalty, dtype, rows.workers)
        with warn_of_gaps(self, self.transform_tol) as on_miss:
            solve = partial(solver, on_miss=on_miss)
            yield lambda block: cast(solve(cast(block, dtype)), block.dtype)

    def _solver(self, penalty: Penalty, dtype: Any, workers: Workers) -> Solver:
        def build() -> Solver:
            atoms = cast(self.components_, dtype)
            return penalty.solver(atoms, workers, self.transform_tol)

        if not on_host(self.components_):
            return build()
        return derived(
            self, (self.components_, penalty, self.transform_tol, dtype), build
        )

    def _centred(self, rows: Rows) -> Rows:
        (mean,) = fitted_beside(rows.data, self.mean_)
        is_centred = namespace(mean).any(mean != 0)
        return rows.prepared(lambda block: block - mean) if is_centred else rows

    def _rows_to_code(self, rows: Rows) -> Rows:
        rows = self._centred(rows)
        return (
            rows.sparsely(self._coding_penalty().takes_sparse_rows)
            if rows.is_very_sparse
            else rows
        )

    @override
    def _transform(self, rows: Rows) -> Array:
        rows, k = self._rows_to_code(rows), self._n_features_out
        with self._encoding(rows) as encode:
            return encode_rows(rows, self._output_of(encode), k, self.sparse_output)

    @override
    def _row_errors(self, rows: Rows) -> Array:
        rows = self._rows_to_code(rows)
        errors = row_errors(rows, *fitted_beside(rows.data, self.components_))
        with self._encoding(rows) as encode:
            column = rows.stack(lambda X: errors(X, encode(X))[:, None], 1)
        return column[:, 0]

    @override
    def _rebuild(self, X: Array) -> Array:
        """Return the reconstructions of checked rows, whatever `transform` gives."""
        self._check_library(X, "transform")
        with open_rows(X, self.n_jobs) as rows, self._encoding(rows) as encode:
            return self._centred(rows).stack(
                lambda block: self._decode(encode(block)),
                self.n_features_in_,
                CODING_BLOCK_ROWS,
            )

    def _output_of(self, encode: Encode) -> Encode:
        return encode

    @override
    def _decode(self, codes: Array) -> Array:
        atoms, mean = fitted_beside(codes, self.components_, self.mean_)
        rows = codes @ atoms
        rows += mean
        return rows

    @override
    def _objective(self, rows: Rows) -> Objective:
        rows = self._centred(rows)
        with self._encoding(rows) as encode:
            return coding_objective(
                rows,
                encode,
                as_float64(self.components_),
                self._coding_penalty(),
                self.weight_decay or 0.0,
            )

    @abstractmethod
    def _count_atoms(self, given: int | None, request: FitRequest) -> int:
        """Settle the number of atoms; `given` is that of a starting dictionary."""

    @abstractmethod
    def _penalty(self, n_atoms: int, alpha: Any) -> Penalty:
        """Return the penalty of this weight, in the data's own units."""
