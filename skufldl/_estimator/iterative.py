"""What the estimators that train step by step share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from sklearn.callback import CallbackSupportMixin

from skufldl._core.objective import FitOptions, Objective
from skufldl._estimator.base import warn
from skufldl._estimator.parameters import check_integer, check_n_jobs, check_number
from skufldl._estimator.progress import History, Progress
from skufldl._estimator.rollback import unchanged_on_failure

# Tests and timings ask for fewer steps than this, and expect no good model of them.
_FEWEST_STEPS_TO_LEARN = 50


class IterativeMixin(CallbackSupportMixin):
    """Follows the steps of training, and warns if they ran out."""

    max_iter: int
    tol: Any
    n_jobs: int | None
    verbose: int
    n_iter_: int
    history_: History

    _tol_options: tuple[str, ...] = ()
    # The objective's terms, as `history_` names them.
    _terms: tuple[str, ...] = Objective._fields
    # The keywords of `fit` that are not for callbacks alone.
    _own_fit_params: tuple[str, ...] = ()

    def _check_iteration_parameters(self) -> None:
        check_integer("max_iter", self.max_iter, minimum=0)
        check_number("tol", self.tol, *self._tol_options)
        check_n_jobs(self.n_jobs)
        check_integer("verbose", self.verbose, True, False, minimum=0)

    @contextmanager
    def _following(
        self, method: str, X: Any, y: Any, params: dict[str, Any]
    ) -> Iterator[Progress]:
        """Wrap a method that has `with_callbacks`, and undo it if it fails."""
        progress = Progress(self, method, X, y, params)
        with unchanged_on_failure(self):
            progress.begin()
            yield progress
            progress.end()

    def _train(
        self,
        progress: Progress,
        train: Callable[[FitOptions], bool],
        options: FitOptions,
    ) -> bool:
        """Call `train`, which tells whether it converged; tell if it had its chance."""
        converged = progress.run(train, options)
        is_fixed = not self.tol or not self.max_iter
        if not (converged or is_fixed or progress.is_stopped):
            warn(
                self,
                f"did not converge in max_iter={self.max_iter} iterations; raise "
                "max_iter or tol, or set tol=0 to run a fixed number.",
            )
        is_short = self.n_iter_ < _FEWEST_STEPS_TO_LEARN
        return not (is_short and (is_fixed or progress.is_stopped))

    def _describe_progress(self, latest: dict[str, float]) -> str:
        """Return the text beside the progress bar."""
        return (
            "{total:.4g} = error {reconstruction:.3g} + sparsity {sparsity:.3g} + "
            "decay {weight_decay:.3g}"
        ).format_map(latest)
