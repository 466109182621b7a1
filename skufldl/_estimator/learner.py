"""What the estimators that learn filters have in common."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.random import default_rng
from sklearn.base import (
    ClassNamePrefixFeaturesOutMixin,
)
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from skufldl._core.arrays import Array, is_on_device, namespace, on_host
from skufldl._core.blocks import Rows, open_rows
from skufldl._core.memory import check_fits_in_memory
from skufldl._core.moments import Moments, measure_moments
from skufldl._core.progress import Objective, Report
from skufldl._core.streams import Lesson, Pace, Stream
from skufldl._estimator.base import IterativeMixin, RowTransformer
from skufldl._estimator.lazy import lazy_on_dask
from skufldl._estimator.parameters import check_option
from skufldl._estimator.validation import (
    check_floats,
    check_no_jump,
    check_rows,
    check_same_library,
    check_width,
    checked_moments,
    spread_of,
    unchanged_on_failure,
)


class Learner(ClassNamePrefixFeaturesOutMixin, IterativeMixin, RowTransformer, ABC):
    """Base of the autoencoders and the coders."""

    warm_start: bool
    random_state: Any
    components_: Array

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn from unlabelled rows.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Training rows. Patches shaped (n, h, w) or (n, h, w, c) are flattened.
        y : Ignored
            Present for compatibility with pipelines.

        Returns
        -------
        self : object
            The fitted estimator. If fitting fails, it stays as it was.
        """
        self._check_parameters()
        resume = self.warm_start and hasattr(self, "components_")
        with unchanged_on_failure(self):
            with self._open(X, "fit", reset=not resume) as rows:
                moments, rng = self._measure(rows), default_rng(self.random_state)
                lesson = Lesson(
                    rows, moments, len(rows), resume, self.max_iter, self.tol, rng
                )
                self._train(partial(self._fit, lesson))
            self._stream = vars(Stream.after(lesson))
        return self

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Learn from one more batch of rows, after `partial_fit` or `fit`.

        A batch may be of any size. Small ones are pooled, so the model holds up to
        4,096 recent rows and does not change on every call. "auto" settings follow
        all the rows seen, the earliest counting least. `tol` and `warm_start` have no
        say, nor has `max_iter` unless it is 0.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Training rows. Patches shaped (n, h, w) or (n, h, w, c) are flattened.
        y : Ignored
            Present for compatibility with pipelines.

        Returns
        -------
        self : object
            The fitted estimator. If the batch is refused, it stays as it was.
        """
        self._check_parameters()
        stream = Stream(**getattr(self, "_stream", {}))
        with (
            unchanged_on_failure(self),
            self._open(X, "partial_fit", reset=not stream.n_seen) as rows,
        ):
            stream = Stream() if stream.is_blank else stream
            moments = stream.merged(self._measure(rows), len(rows))
            if stream.n_seen:
                self._check_batch(stream, moments, len(rows))
            rng = default_rng(self.random_state)
            if lesson := stream.add(rows, moments, self._pace(), rng):
                steps: list[Objective] = []
                n_updates = lesson.max_iter if self.max_iter else 0
                self._fit(lesson._replace(max_iter=n_updates), steps.append)
                self._record(steps, extend=lesson.resume)
            self._stream = vars(stream)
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
        return self._decode(codes)

    def score(self, X: Any, y: Any = None) -> float:
        """Return the share of the variance of `X` that its reconstruction explains.

        The least sparse model scores best, so do not tune sparsity by this.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows to encode and rebuild.
        y : Ignored
            Present for compatibility with pipelines.

        Returns
        -------
        score : float
            At most 1. Rows without variance score 1 if rebuilt exactly, or else 0.
        """
        with self._open(X, "score") as rows:
            error = 2 * self._objective(rows).reconstruction
            moments = measure_moments(rows)
        n_entries = float(namespace(moments.counts).sum(moments.counts))
        variance = moments.variance * n_entries / len(rows)
        return 1 - error / variance if variance else float(error == 0)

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

    def _check_size(self, n_components: int, n_products: int) -> None:
        """Refuse components that cannot fit, with `n_products` more values for each."""
        shape = n_components, n_products + self.n_features_in_
        check_fits_in_memory(shape, np.float64, "lower n_components")

    def _check_resumable(self, n_components: int) -> None:
        if n_components != self._n_features_out:
            raise ValueError(
                f"warm_start cannot go from {self._n_features_out} components to "
                f"{n_components}; keep their number or set warm_start=False."
            )

    def _host_only_options(self) -> dict[str, bool]:
        """Tell which options are in use that need SciPy or a compiled kernel."""
        return {}

    def _check_device(self, X: Array) -> None:
        for name, in_use in self._host_only_options().items():
            if in_use and is_on_device(X):
                raise ValueError(
                    f"{name}={getattr(self, name)!r} needs a NumPy array, but X is of "
                    f"type {type(X).__name__}; convert X, or leave {name} at its "
                    "default."
                )

    def _check_library(self, X: Array, method: str) -> None:
        check_same_library(X, self.components_, f"{type(self).__name__}.{method}")

    def _open(
        self, X: Any, method: str, reset: bool = False
    ) -> AbstractContextManager[Rows]:
        X = check_rows(self, X, reset=reset)
        if not reset:
            self._check_library(X, method)
        self._check_device(X)
        return open_rows(X, self.n_jobs, learns=method == "partial_fit")

    def _measure(self, rows: Rows) -> Moments:
        return checked_moments(rows, self._scaled_parameters())

    def _check_batch(self, stream: Stream, moments: Moments, n_rows: int) -> None:
        """Refuse a batch that would bring the stream to these moments."""
        spread_of(moments.variance)
        if not stream.may_be_overturned(n_rows):
            check_no_jump(stream.moments, moments)

    @abstractmethod
    def _scaled_parameters(self) -> str | None:
        """Name what follows the data's variance. None says that nothing does."""

    @abstractmethod
    def _pace(self) -> Pace:
        """Return how many updates `partial_fit` makes for the rows that it gets."""

    @abstractmethod
    def _fit(self, lesson: Lesson, report: Report) -> bool:
        """Set the fitted attributes, and tell whether learning converged."""

    @abstractmethod
    def _transform(self, rows: Rows) -> Array:
        """Return the output of `transform`."""

    @abstractmethod
    def _decode(self, codes: Array) -> Array:
        """Return the reconstructions."""

    @abstractmethod
    def _objective(self, rows: Rows) -> Objective:
        """Return the objective's terms."""
