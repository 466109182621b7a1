"""What the estimators that learn filters have in common."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, Self, override

import numpy as np
from numpy.random import default_rng
from sklearn.base import ClassNamePrefixFeaturesOutMixin
from sklearn.callback import with_callbacks
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from skufldl._core.arrays import (
    Array,
    float_dtype,
    full_precision,
    namespace,
    on_host,
    row_dots,
    zero_missing,
)
from skufldl._core.data.moments import Moments, measure_moments, weighted_errors
from skufldl._core.data.open import open_rows
from skufldl._core.data.rows import Rows
from skufldl._core.data.stream import Stream
from skufldl._core.data.units import Units
from skufldl._core.memory import check_fits_in_memory
from skufldl._core.objective import FitOptions, Objective
from skufldl._estimator.base import RowTransformer, warn
from skufldl._estimator.checkpoint import Checkpoint
from skufldl._estimator.iterative import IterativeMixin
from skufldl._estimator.lazy import lazy_on_dask
from skufldl._estimator.narrowing import narrowed, used_columns, widened
from skufldl._estimator.parameters import check_option
from skufldl._estimator.request import FitRequest
from skufldl._estimator.resuming import ResumingMixin
from skufldl._estimator.screening import screen_rows
from skufldl._estimator.settings import remember_settings, settings_in
from skufldl._estimator.validation import (
    check_floats,
    check_on_host,
    check_rows,
    check_same_library,
    check_sample_weight,
    check_width,
)

# Shares of the variance: left by a model that surely learned, explained by one that
# did not.
_CLEARLY_LEARNED, _NOTHING = 0.7, 1e-3
# Enough rows to tell whether a model explains anything.
_JUDGED_ROWS = 1024


def _scatter(moments: Moments, n_rows: int) -> float:
    """Return a row's mean squared distance from the mean, over its known entries."""
    n_entries = float(namespace(moments.counts).sum(moments.counts))
    return moments.variance * n_entries / n_rows


def _share_explained(error: float, scatter: float) -> float:
    return 1 - error / scatter if scatter else float(error == 0)


class Learner(
    ClassNamePrefixFeaturesOutMixin, IterativeMixin, ResumingMixin, RowTransformer, ABC
):
    """Base of the autoencoders and the coders."""

    warm_start: bool
    random_state: Any

    # Whether training takes outliers at their size, and gives them less weight itself.
    _weighs_loud_rows = False

    @with_callbacks
    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        """Learn from unlabelled rows.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Training rows. Patches shaped (n, h, w) or (n, h, w, c) are flattened.
        y : Ignored
            Present for compatibility with pipelines.
        **params : dict
            Metadata that scikit-learn routes to the callbacks.

        Returns
        -------
        self : object
            The fitted estimator. If fitting fails, it stays as it was.
        """
        self._check_parameters()
        checkpoint = self._last_checkpoint()
        resume = self.warm_start and hasattr(self, "components_")
        if resume and not checkpoint.stream.summary:
            resume = self._is_edited(checkpoint)  # Rows all alike have taught nothing.
        with (
            self._following("fit", X, y, params) as progress,
            self._open(X, "fit", not resume) as given,
            self._open_validation(params, given) as validation,
        ):
            rows, moments = self._screen(given)
            rng = default_rng(self.random_state)
            options = FitOptions(self.max_iter, self.tol, rng)
            request = FitRequest(rows, moments, len(rows), options, validation)
            learn = partial(self._learn, request, checkpoint, resume)
            had_its_chance = self._train(progress, learn, options)
            self._checkpoint = checkpoint.pack()
            if had_its_chance and self._is_trivial(request):
                warn(
                    self,
                    "rebuilds the rows no better than their mean does; check that X "
                    f"varies, and {self._remedy_for_triviality()}.",
                )
            else:
                self._warn_of_unused_components(checkpoint.optimizer)
        return self

    @lazy_on_dask
    def transform(self, X: Any) -> Array:
        """Encode each row.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows, or patches, like those seen in `fit`.

        Returns
        -------
        codes : array of shape (n_samples, n_components)
            In float32 if `X` is, and otherwise in float64.
        """
        with self._open(X, "transform") as rows:
            return self._transform(rows)

    @lazy_on_dask
    def inverse_transform(self, X: Any) -> Array:
        """Rebuild rows from their codes.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_components)
            Codes, as `transform` gives them.

        Returns
        -------
        rows : array of shape (n_samples, n_features)
            The reconstructions.
        """
        check_is_fitted(self)
        codes = check_floats(X, "X", accept_sparse="csr")
        check_width(codes, self._n_features_out, "components")
        self._check_library(codes, "inverse_transform")
        if on_host(codes):
            shape = codes.shape[0], self.n_features_in_
            check_fits_in_memory(shape, codes.dtype, "pass fewer rows at a time")
        with full_precision(codes):
            return self._decode(codes)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the share of the variance of `X` that its reconstruction explains.

        The least sparse model scores best, so do not tune sparsity by this.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows to encode and rebuild.
        y : Ignored
            Present for compatibility with pipelines.
        sample_weight : array-like of shape (n_samples,), default=None
            How many times each row counts.

        Returns
        -------
        score : float
            At most 1. Rows without variance score 1 if rebuilt exactly, or else 0.
        """
        with self._open(X, "score") as rows:
            if sample_weight is None:
                return self._explained(rows)
            weights = check_sample_weight(sample_weight, X, len(rows))
            return _share_explained(*weighted_errors(rows, weights, self._rebuild))

    @lazy_on_dask
    def score_samples(self, X: Any) -> Array:
        """Return minus each row's squared error, so that unusual rows score low.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows to encode and rebuild. A coder leaves their NaN out of the error.

        Returns
        -------
        scores : array of shape (n_samples,)
            In float32 if `X` is, and otherwise in float64.
        """
        with self._open(X, "score_samples") as rows:
            return -self._row_errors(rows)

    def objective(self, X: Any) -> Objective:
        """Return the terms of the training objective on these rows.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows to measure.

        Returns
        -------
        objective : namedtuple of float
            ``(total, reconstruction, sparsity, weight_decay)``.
        """
        with self._open(X, "objective") as rows:
            return self._objective(rows)

    @override
    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.array_api_support = not any(self._host_only_options().values())
        return tags

    @property
    def _n_features_out(self) -> int:
        return int(self.components_.shape[0])

    def _check_parameters(self) -> None:
        self._check_iteration_parameters()
        check_option("warm_start", self.warm_start, True, False)

    def _check_size(self, k: int, request: FitRequest, copies: int, grams: int) -> None:
        """Refuse `k` components if they cannot fit with training's float32 arrays.

        Those are `copies` arrays of the components' size, and `grams` of `k` by `k`.
        """
        n_public = sum(axes == "kd" for axes in self._weight_names.values())
        width = copies * request.rows.width + grams * k
        is_double = float_dtype(request.rows.data) is np.float64
        width += n_public * (1 + is_double) * self.n_features_in_
        what = f"Training {k:,} components of {self.n_features_in_:,} values"
        remedy = "lower n_components, or give it fewer columns"
        check_fits_in_memory((k, width), np.float32, remedy, what)

    def _screen(self, rows: Rows) -> tuple[Rows, Moments]:
        return screen_rows(self, rows)

    def _choose_units(self, request: FitRequest) -> Units:
        return Units.of(request.moments)

    def _learn(
        self,
        request: FitRequest,
        checkpoint: Checkpoint,
        resume: bool,
        options: FitOptions,
    ) -> bool:
        """Complete the request, and have `_fit` carry it out."""
        if resume:
            request = request._replace(start=self._start(request, checkpoint))
        request = request._replace(units=self._choose_units(request))
        if not request.is_partial:
            checkpoint.stream = Stream.after_fit(request.moments, request.n_seen)
        # A callback's copy of the model trains on from its weights alone.
        private = {
            "_checkpoint": Checkpoint(checkpoint.stream).pack(),
            "_fitted_with": settings_in(self.__dict__),
        }
        options = options.converting(lambda attributes: attributes | private)
        converged, optimizer = self._fit_used_columns(request._replace(options=options))
        checkpoint.update(optimizer, self._public_weights())
        remember_settings(self)
        return converged

    def _fit_used_columns(self, request: FitRequest) -> tuple[bool, dict[str, Any]]:
        """Call `_fit`, without the columns that are all zero if they are many."""
        names = [name for name, axes in self._weight_names.items() if "d" in axes]
        weights = {name: getattr(self, name) for name in names if request.start}
        columns = None
        if self._may_drop_columns():
            columns = used_columns(request, list(weights.values()))
        if columns is not None:
            request = narrowed(request, columns)
            for name, part in weights.items():
                setattr(self, name, part.take(columns, axis=-1))

        def widen(attributes: dict[str, Any]) -> dict[str, Any]:
            if columns is None:
                return attributes
            d = self.n_features_in_
            return attributes | {x: widened(attributes[x], columns, d) for x in names}

        options = request.options.converting(widen, request.units.scale**2)
        converged, optimizer = self._fit(request._replace(options=options))
        if columns is None:
            return converged, optimizer
        self.__dict__.update(widen(self.__dict__))
        # The optimiser's arrays are narrow. Only its record of unused atoms is kept.
        return converged, {key: optimizer[key] for key in optimizer.keys() & {"dead"}}

    def _may_drop_columns(self) -> bool:
        """Tell whether training would give a column of zeros weights of zero."""
        return False

    def _is_trivial(self, request: FitRequest) -> bool:
        if not (scatter := _scatter(request.moments, len(request.rows))):
            return True
        # The last step's error is noisy, but spares most fits a closer look.
        if 2 * self.history_["reconstruction"][-1] < _CLEARLY_LEARNED * scatter:
            return False
        return self._explained_in_sample(request) < _NOTHING

    def _explained_in_sample(self, request: FitRequest) -> float:
        return self._explained(request.rows.sample(_JUDGED_ROWS, request.options.rng))

    def _explained(self, rows: Rows) -> float:
        error = 2 * self._objective(rows).reconstruction
        return _share_explained(error, _scatter(measure_moments(rows), len(rows)))

    def _rebuild(self, X: Array) -> Array:
        """Return the reconstructions of checked rows, whatever `transform` gives."""
        with open_rows(X, self.n_jobs) as rows:
            return self._decode(self._transform(rows))

    def _row_errors(self, rows: Rows) -> Array:
        """Return each row's squared error, over its known entries."""

        def errors(block: Array) -> Array:
            residuals = zero_missing(block - self._rebuild(block))
            return row_dots(residuals, residuals)[:, None]

        return rows.stack(errors, 1)[:, 0]

    def _warn_of_unused_components(self, optimizer: dict[str, Any]) -> None:
        """Warn if a fit left components without a use."""

    def _host_only_options(self) -> dict[str, bool]:
        """Tell which options are in use that need SciPy or a compiled kernel."""
        return {}

    def _check_library(self, X: Array, method: str) -> None:
        check_same_library(X, self.components_, f"{type(self).__name__}.{method}")

    def _open(
        self, X: Any, method: str, reset: bool = False
    ) -> AbstractContextManager[Rows]:
        X = check_rows(self, X, reset=reset)
        if not reset:
            self._check_library(X, method)
        check_on_host(X, self._host_only_options(), vars(self))
        # A stream learns from its earlier rows too, so one row may be much work.
        return open_rows(X, self.n_jobs, few_rows=int(method != "partial_fit"))

    def _open_validation(
        self, params: dict[str, Any], training: Rows
    ) -> AbstractContextManager[Rows | None]:
        """Provide the rows that the user has held out, if the learner takes any."""
        return nullcontext()

    @abstractmethod
    def _remedy_for_triviality(self) -> str:
        """Say which settings keep the model from explaining anything."""

    @abstractmethod
    def _fit(self, request: FitRequest) -> tuple[bool, dict[str, Any]]:
        """Set the fitted attributes; return if they converged, and the optimiser.

        The models that it reports are dicts of those attributes.
        """

    @abstractmethod
    def _transform(self, rows: Rows) -> Array:
        """Return the output of `transform`."""

    @abstractmethod
    def _decode(self, codes: Array) -> Array:
        """Return the reconstructions."""

    @abstractmethod
    def _objective(self, rows: Rows) -> Objective:
        """Return the objective's terms."""
