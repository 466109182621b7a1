"""Small pieces that estimators of several kinds share."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, override

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from tqdm.auto import tqdm

from skufldl._core.objective import Objective, Report
from skufldl._estimator.parameters import check_integer, check_n_jobs, check_number
from skufldl._estimator.saving import SavingMixin

# Tests and timings ask for fewer steps than this, and expect no good model of them.
_FEWEST_STEPS_TO_LEARN = 50
# Ordinary tables leave up to a seventh of the components unused, at little cost.
UNUSED_SHARE_TO_WARN = 0.2


def warn(estimator: object, message: str) -> None:
    """Tell the user of a result that may be poor, and why."""
    name = estimator if isinstance(estimator, str) else type(estimator).__name__
    warnings.warn(f"{name} {message}", ConvergenceWarning, stacklevel=4)


@contextmanager
def warn_of_gaps(estimator: object, tol: float) -> Iterator[Callable[[float], None]]:
    """Provide a solver's `on_miss`, and warn at the end if it was called."""
    gaps: list[float] = []
    yield gaps.append
    if gaps:
        warn(
            estimator,
            f"left a duality gap of {max(gaps):.1e}, above transform_tol={tol}; raise "
            "it, or pass float64.",
        )


class FloatTransformer(SavingMixin, TransformerMixin, BaseEstimator):
    """A transformer that keeps float32 as float32, and gives float64 otherwise."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


class RowTransformer(FloatTransformer):
    """A transformer of rows. It reads them in blocks, so they may be sparse."""

    @override
    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


class IterativeMixin:
    """Records the steps of training, shows them, and warns if they ran out."""

    max_iter: int
    tol: Any
    n_jobs: int | None
    verbose: int

    _tol_options: tuple[str, ...] = ()
    # The objective's terms, as `history_` and the progress bar name them.
    _terms: tuple[str, ...] = Objective._fields
    _progress_format = "{0:.4g} = error {1:.3g} + sparsity {2:.3g} + decay {3:.3g}"

    def _check_iteration_parameters(self) -> None:
        check_integer("max_iter", self.max_iter, minimum=0)
        check_number("tol", self.tol, *self._tol_options)
        check_n_jobs(self.n_jobs)
        check_integer("verbose", self.verbose, True, False, minimum=0)

    def _train(self, run: Callable[[Report], bool]) -> None:
        """Call `run`, which reports each step and tells whether it converged."""
        steps: list[Objective] = []
        converged = self._show(run, steps) if self.verbose else run(steps.append)
        self._record(steps)
        if not converged and self.max_iter and self.tol:
            warn(
                self,
                f"did not converge in max_iter={self.max_iter} iterations; raise "
                "max_iter or tol, or set tol=0 to run a fixed number.",
            )

    def _was_cut_short(self) -> bool:
        """Tell whether so few steps were asked for that no result can be expected."""
        is_fixed = not self.tol or not self.max_iter
        return is_fixed and self.max_iter < _FEWEST_STEPS_TO_LEARN

    def _record(self, steps: list[Objective], extend: bool = False) -> None:
        self.n_iter_: int = len(steps) + (self.n_iter_ if extend else 0)
        self.history_: dict[str, np.ndarray] = {
            name: np.append(
                self.history_[name] if extend else [],
                [getattr(step, field) for step in steps],
            )
            for name, field in zip(self._terms, Objective._fields, strict=True)
            if name
        }

    def _show(self, run: Callable[[Report], bool], history: list[Objective]) -> bool:
        # Training mostly stops well before max_iter, so an ETA would mislead.
        layout = "{desc} |{bar:10}| {n}/{total} {elapsed}{postfix}"
        with tqdm(
            total=self.max_iter, desc=type(self).__name__, bar_format=layout
        ) as bar:

            def report(objective: Objective) -> None:
                history.append(objective)
                bar.set_postfix_str(
                    self._progress_format.format(*objective), refresh=False
                )
                bar.update()

            converged = run(report)
            bar.total = bar.n
        return converged
