"""The top-k sparse autoencoder."""

from functools import partial
from typing import Any

from skufldl._core.arrays import (
    Array,
    as_float64,
    beside,
    cast,
    namespace,
    stack_rows,
    to_csr,
    unit_rows,
)
from skufldl._core.blocks import Rows
from skufldl._core.moments import standardize
from skufldl._core.progress import Objective, Report
from skufldl._core.streams import Lesson, Pace
from skufldl._core.topk_network import count_firings, encode, mean_error
from skufldl._core.topk_training import TopKTrainer, initial_state
from skufldl._estimator.parameters import (
    check_integer,
    check_nonzero_count,
    check_option,
)
from skufldl._estimator.validation import spread_of
from skufldl.autoencoders._base import Autoencoder

# On more rows, the firings seen in training save a further pass.
_MAX_COUNTED_ROWS = 20_000
_DEAD_SHARE_TO_WARN = 0.1
# With this, a few passes over a few hundred rows or more come near to `fit`.
_REPLAY = 5


class TopKAutoencoder(Autoencoder):
    """A linear autoencoder that keeps only each row's largest activations.

    After Gao et al. (2024), "Scaling and evaluating sparse autoencoders". The code
    ``s`` keeps the `n_nonzero_coefs` largest positive entries of ``(x - b2) W1' + b1``,
    and `fit` minimises ``mean |s W2 + b2 - x|**2 / 2`` with unit-norm rows in ``W2``.

    Parameters
    ----------
    n_components : int, default=None
        Number of latents. None takes four for each feature, but no more than one for
        every five rows.
    n_nonzero_coefs : int or "auto", default="auto"
        Most latents in a code. "auto" takes an eighth of the features or of the
        latents, whichever is less, from 1 up to 32.
    batch_size : int, default=1024
        Rows in each mini-batch.
    sparse_output : bool, default=False
        Whether `transform` returns a SciPy CSR array.
    max_iter : int, default=20_000
        Most updates, one mini-batch each.
    tol : float, default=4e-3
        Stop when the later half of the updates lowered the error by less than this
        share, on a held-out tenth of the rows (4,096 at most; none below 500 rows).
        0 holds out nothing, runs `max_iter` updates, and never warns about it.
    warm_start : bool, default=False
        Whether `fit` continues from the fitted weights.
    n_jobs : int, default=None
        Number of threads; None takes as many as BLAS may use. Results do not
        depend on it.
    verbose : int, default=0
        If positive, show a progress bar with the error.
    random_state : int, Generator or RandomState, default=None
        Seeds the initial weights and the batches.

    Attributes
    ----------
    components_ : array of shape (n_components, n_features)
        The encoder's weights ``W1``.
    intercept_ : array of shape (n_components,)
        The encoder's bias ``b1``.
    decoder_components_ : array of shape (n_components, n_features)
        The atoms ``W2``, of unit norm.
    decoder_intercept_ : array of shape (n_features,)
        The decoder's bias ``b2``.
    n_nonzero_coefs_ : int
        The number used.
    activation_frequency_ : array of shape (n_components,)
        The share of training rows that use each latent. Above 20,000 rows, or after
        `partial_fit`, it is a running average over the later mini-batches.
    n_dead_ : int
        Number of latents for which that share is zero.
    n_iter_ : int
        Number of updates made.
    history_ : dict of arrays of shape (`n_iter_`,)
        The terms of `objective` on each mini-batch, before its update.
    n_features_in_ : int
        Number of features seen in `fit`.
    feature_names_in_ : ndarray of shape (`n_features_in_`,)
        Their names, if `X` had any.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from skufldl import TopKAutoencoder
    >>> X = load_digits().data
    >>> model = TopKAutoencoder(64, n_nonzero_coefs=4, random_state=0).fit(X)
    >>> (model.transform(X[:3]) > 0).sum(axis=1)
    array([4, 4, 4])
    """

    _progress_format = "error {0:.4g}"
    _state: dict[str, Array]
    _mean: Array

    def __init__(
        self,
        n_components: int | None = None,
        *,
        n_nonzero_coefs: int | str = "auto",
        batch_size: int = 1024,
        sparse_output: bool = False,
        max_iter: int = 20_000,
        tol: float = 4e-3,
        warm_start: bool = False,
        n_jobs: int | None = None,
        verbose: int = 0,
        random_state: Any = None,
    ) -> None:
        self.n_components = n_components
        self.n_nonzero_coefs = n_nonzero_coefs
        self.batch_size = batch_size
        self.sparse_output = sparse_output
        self.max_iter = max_iter
        self.tol = tol
        self.warm_start = warm_start
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.random_state = random_state

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_integer("n_components", self.n_components, None)
        check_integer("n_nonzero_coefs", self.n_nonzero_coefs, "auto")
        check_integer("batch_size", self.batch_size)
        check_option("sparse_output", self.sparse_output, True, False)

    def _host_only_options(self) -> dict[str, bool]:
        return {"sparse_output": self.sparse_output}

    def _scaled_parameters(self) -> str:
        return ""  # Its learning rates do, which are not the user's to set.

    def _pace(self) -> Pace:
        return Pace(int(self.batch_size), _REPLAY)

    def _fit(self, lesson: Lesson, report: Report) -> bool:
        rows, rng, xp = lesson.rows, lesson.rng, namespace(lesson.rows.data)
        k = self._choose_sizes(lesson.n_expected, lesson.resume)
        # The state is in standard units, which a stream refines and a warm start keeps.
        if lesson.is_partial or not lesson.resume:
            self._mean = lesson.moments.mean
            self._scale = spread_of(lesson.moments.variance)
        standard = rows.prepared(
            partial(standardize, mean=self._mean, scale=self._scale, dtype=xp.float32)
        )
        if lesson.resume:
            state = {
                name: namespace(part).asarray(part, copy=True)
                for name, part in self._state.items()
            }
        else:
            state = initial_state(standard, k, self.n_nonzero_coefs_, rng)
        trainer = TopKTrainer(state, self.n_nonzero_coefs_, rng)
        converged = trainer.learn(
            lesson._replace(rows=standard),
            int(self.batch_size),
            lambda objective: report(objective.scaled(self._scale**2)),
        )
        self._adopt(trainer, rows.first().dtype)
        if lesson.is_partial or (len(rows) > _MAX_COUNTED_ROWS and state["steps"]):
            frequency = beside(self._mean, state["frequency"].copy())
        else:
            firings = count_firings(
                rows, self._weights(rows.data), self.n_nonzero_coefs_
            )
            frequency = as_float64(firings) / len(rows)
        self.activation_frequency_ = frequency
        self.n_dead_ = int(xp.count_nonzero(frequency == 0))
        if not lesson.is_partial:
            self._warn_of_dead_latents()
        return converged

    def _choose_sizes(self, n_rows: int, resume: bool) -> int:
        """Set `n_nonzero_coefs_`, and return the number of latents."""
        d = self.n_features_in_
        count = 0 if self.n_nonzero_coefs == "auto" else int(self.n_nonzero_coefs)
        default = (
            self._n_features_out if resume else max(1, count, min(4 * d, n_rows // 5))
        )
        k = int(self.n_components or default)
        if resume:
            self._check_resumable(k)
        check_nonzero_count(count, k)
        self._check_size(k, n_products=5 * d)
        self.n_nonzero_coefs_ = count or max(1, min(32, d // 8, k // 8))
        return k

    def _adopt(self, trainer: TopKTrainer, dtype: Any) -> None:
        encoder, encoder_bias, decoder, decoder_bias = map(
            as_float64, trainer.weights()
        )
        self._state = trainer.state
        self.components_ = cast(encoder, dtype)
        self.intercept_ = cast(self._scale * encoder_bias, dtype)
        self.decoder_components_ = cast(unit_rows(decoder), dtype)
        self.decoder_intercept_ = cast(self._mean + self._scale * decoder_bias, dtype)

    def _warn_of_dead_latents(self) -> None:
        k = self._n_features_out
        if self.n_dead_ == k:
            self._warn("gives only codes of zero; check that X varies.")
        elif self.n_dead_ > _DEAD_SHARE_TO_WARN * k:
            self._warn(
                f"ended with {self.n_dead_} of {k} latents dead; lower n_components, "
                "raise n_nonzero_coefs, or give it more rows."
            )

    def _transform(self, rows: Rows) -> Array:
        k = self._n_features_out
        codes = partial(
            encode, weights=self._weights(rows.data), count=self.n_nonzero_coefs_
        )
        if self.sparse_output:
            return stack_rows(list(rows.map(lambda X: to_csr(codes(X)), k)))
        return rows.stack(codes, k)

    def _decode(self, codes: Array) -> Array:
        weights = self._weights(codes)
        rows = codes @ weights.decoder
        rows += weights.decoder_bias
        return rows

    def _objective(self, rows: Rows) -> Objective:
        return Objective.of(
            mean_error(rows, self._weights(rows.data), self.n_nonzero_coefs_), 0.0, 0.0
        )
