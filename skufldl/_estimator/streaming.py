"""Give a learner `partial_fit`."""

from abc import abstractmethod
from functools import partial
from typing import Any, Self

from numpy.random import default_rng
from sklearn.callback import with_callbacks

from skufldl._core.data.moments import Moments
from skufldl._core.data.rows import Rows
from skufldl._core.data.stream import NEVER, Stream, UpdateSchedule
from skufldl._core.objective import FitOptions
from skufldl._estimator.learner import Learner
from skufldl._estimator.request import FitRequest
from skufldl._estimator.screening import screen_batch


class StreamingLearner(Learner):
    """A learner whose `_fit` can go on from a few updates on a stream's latest rows."""

    @with_callbacks
    def partial_fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        """Learn from one more batch of rows, after `partial_fit` or `fit`.

        A batch may be of any size. Small ones are pooled, so the model holds up to
        4,096 recent rows and does not change on every call. "auto" settings follow
        all the rows seen, the earliest counting least. `tol` and `warm_start` have no
        effect, nor has `max_iter` unless it is 0. A batch on a far smaller scale than
        the earlier ones is skipped with a warning, and one on a far larger is refused.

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
            The fitted estimator. If the batch is refused, it stays as it was.
        """
        self._check_parameters()
        is_fitted, checkpoint = hasattr(self, "components_"), self._last_checkpoint()
        stream = checkpoint.stream
        with (
            self._following("partial_fit", X, y, params) as progress,
            self._open(X, "partial_fit", reset=not is_fitted) as given,
            self._open_validation(params, given) as validation,
        ):
            batch = screen_batch(self, given, stream.moments, stream.n_seen)
            if batch is None:
                return self
            self._check_batch(*batch, stream)
            if is_fitted and stream.next_start != NEVER and self._is_edited(checkpoint):
                stream.next_start = NEVER
            rng = default_rng(self.random_state)
            schedule = self._update_schedule()
            if due := stream.add(*batch, schedule, rng, self._weighs_loud_rows):
                options = FitOptions(due.n_updates if self.max_iter else 0, 0, due.rng)
                request = FitRequest(
                    due.rows, due.moments, stream.n_seen, options, validation, True
                )
                learn = partial(self._learn, request, checkpoint, due.goes_on)
                progress.run(learn, options, due.goes_on and hasattr(self, "n_iter_"))
            self._checkpoint = checkpoint.pack()
        return self

    def _check_batch(self, rows: Rows, moments: Moments, stream: Stream) -> None:
        """Refuse a batch that the model cannot learn from, after this stream."""

    @abstractmethod
    def _update_schedule(self) -> UpdateSchedule:
        """Return how many updates `partial_fit` makes for the rows that it gets."""
