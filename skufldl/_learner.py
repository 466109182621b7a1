"""What the estimators that learn filters have in common."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Self

import numpy as np
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    TransformerMixin,
)
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
from tqdm.auto import tqdm

from skufldl._core.arrays import Array
from skufldl._core.blocks import Rows, open_rows
from skufldl._core.moments import measure_moments
from skufldl._core.progress import Objective, Report
from skufldl._validation import (
    check_floats,
    check_integer,
    check_n_jobs,
    check_number,
    check_option,
    check_rows,
    check_same_library,
    check_width,
    unchanged_on_failure,
)


class FloatTransformer(TransformerMixin, BaseEstimator):
    """A transformer that keeps float32 as float32, and gives float64 otherwise."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


class Learner(ClassNamePrefixFeaturesOutMixin, FloatTransformer, ABC):
    """Base of the autoencoders and the coders."""

    max_iter: int
    tol: float
    warm_start: bool
    n_jobs: int | None
    verbose: int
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
        history: list[Objective] = []
        with unchanged_on_failure(self):
            X = check_rows(self, X, reset=not resume)
            if resume:
                self._check_library(X, "fit")
            rng = np.random.default_rng(self.random_state)
            with open_rows(X, self.n_jobs) as rows, self._reporting(history) as report:
                converged = self._fit(rows, resume, rng, report)
            self.n_iter_ = len(history)
            terms = np.reshape(history, (-1, len(Objective._fields))).T.copy()
            self.history_ = dict(zip(Objective._fields, terms, strict=True))
            if not converged and self.max_iter and self.tol:
                self._warn(
                    f"did not converge in max_iter={self.max_iter} iterations; raise "
                    "max_iter or tol, or set tol=0 to run a fixed number."
                )
        return self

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
            variance = measure_moments(rows).variance * self.n_features_in_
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
        tags.array_api_support = True
        return tags

    @property
    def _n_features_out(self) -> int:
        return int(self.components_.shape[0])

    def _check_parameters(self) -> None:
        check_integer("max_iter", self.max_iter, minimum=0)
        check_number("tol", self.tol)
        check_option("warm_start", self.warm_start, True, False)
        check_n_jobs(self.n_jobs)
        check_integer("verbose", self.verbose, True, False, minimum=0)

    def _check_resumable(self, n_components: int) -> None:
        if n_components != self._n_features_out:
            raise ValueError(
                f"warm_start cannot go from {self._n_features_out} components to "
                f"{n_components}; keep their number or set warm_start=False."
            )

    def _check_library(self, X: Array, method: str) -> None:
        check_same_library(X, self.components_, f"{type(self).__name__}.{method}")

    def _open(self, X: Any, method: str) -> AbstractContextManager[Rows]:
        X = check_rows(self, X, reset=False)
        self._check_library(X, method)
        return open_rows(X, self.n_jobs)

    def _warn(self, message: str) -> None:
        name = type(self).__name__
        warnings.warn(f"{name} {message}", ConvergenceWarning, stacklevel=3)

    @contextmanager
    def _reporting(self, history: list[Objective]) -> Iterator[Report]:
        """Provide the function that records, and perhaps shows, each step."""
        if not self.verbose:
            yield history.append
            return
        terms = "{:.4g} = error {:.3g} + sparsity {:.3g} + decay {:.3g}"
        # Training mostly stops well before max_iter, so an ETA would mislead.
        layout = "{desc} |{bar:10}| {n}/{total} {elapsed}{postfix}"
        with tqdm(
            total=self.max_iter, desc=type(self).__name__, bar_format=layout
        ) as bar:

            def report(objective: Objective) -> None:
                history.append(objective)
                bar.set_postfix_str(terms.format(*objective), refresh=False)
                bar.update()

            yield report
            bar.total = bar.n

    @abstractmethod
    def _fit(
        self, rows: Rows, resume: bool, rng: np.random.Generator, report: Report
    ) -> bool:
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
