"""The top-k sparse autoencoder."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any, Self, override

from array_api_compat import is_array_api_obj
from sklearn.utils.validation import check_is_fitted

from skufldl._core import device_sparse
from skufldl._core.arrays import (
    Array,
    at_least,
    full_precision,
    on_host,
    stack_rows,
    to_csr,
)
from skufldl._core.data.moments import Moments
from skufldl._core.data.open import open_rows
from skufldl._core.data.outliers import bound_outliers, find_bulk
from skufldl._core.data.rows import Rows
from skufldl._core.data.stream import UpdateSchedule
from skufldl._core.data.units import Units
from skufldl._core.networks.layers import Weights
from skufldl._core.objective import Objective
from skufldl._core.topk.gradients import Loudness
from skufldl._core.topk.network import (
    block_errors,
    encode,
    mean_errors,
    sampled_frequency,
)
from skufldl._core.topk.selection import RowTopK, Sparsity, Threshold
from skufldl._core.topk.state import (
    TopKState,
    copy_of,
    initial_state,
    state_from_weights,
)
from skufldl._core.topk.training import TopKTrainer
from skufldl._estimator.base import UNUSED_SHARE_TO_WARN, warn
from skufldl._estimator.checkpoint import Checkpoint
from skufldl._estimator.lazy import lazy_on_dask
from skufldl._estimator.parameters import (
    check_integer,
    check_option,
)
from skufldl._estimator.request import FitRequest, Start
from skufldl._estimator.screening import have_other_units
from skufldl._estimator.settings import has_changed
from skufldl._estimator.validation import (
    as_array,
    check_on_host,
    check_rows,
    check_same_library,
    check_width,
    fitted_beside,
)
from skufldl.autoencoders._base import Autoencoder
from skufldl.autoencoders._tokens import by_token, refuse_tokens, token_rows
from skufldl.autoencoders._topk_attributes import fitted_attributes
from skufldl.autoencoders._topk_settings import (
    check_nested,
    choose_count,
    choose_nested,
)

# The measured peak of training, in float32 arrays the size of `components_`.
_MODEL_COPIES = 14
# With this, a few passes over a few hundred rows or more come near to `fit`.
_REPLAY = 5


def _with_validation(params: dict[str, Any], X_val: Any) -> dict[str, Any]:
    return params if X_val is None else params | {"X_val": X_val}


class TopKAutoencoder(Autoencoder):
    """A linear autoencoder that keeps only each row's largest activations.

    After Gao et al. (2024), "Scaling and evaluating sparse autoencoders". The code
    ``s`` keeps the `n_nonzero_coefs` largest positive entries of ``(x - b2) W1' + b1``,
    and `fit` minimises ``mean |s W2 + b2 - x|**2 / 2`` with unit-norm rows in ``W2``.
    For latents that each detect one feature, set ``selection="batch", nested="auto"``.

    Parameters
    ----------
    n_components : int, default=None
        Number of latents. None takes four for each feature, but no more than one for
        every five rows.
    n_nonzero_coefs : int or "auto", default="auto"
        Most latents in a code. "auto" takes an eighth of the features or of the
        latents, whichever is less, up to 32. It takes at least 8, or else half the
        features or a quarter of the latents.
    selection : {"row", "batch"}, default="row"
        "batch" keeps `n_nonzero_coefs` on average, so that each row takes what it
        needs (BatchTopK, Bussmann et al. 2024). `transform` then keeps the entries
        above `threshold_`, and a row's code still depends on no other row.
    nested : "auto" or sequence of int, default=None
        Growing numbers of first latents, each of which must also rebuild the rows alone
        (Matryoshka, Bussmann et al. 2025). That keeps specific latents from absorbing
        general ones, and costs some explained variance. "auto" halves `n_components`
        for as long as `n_nonzero_coefs` are left.
    batch_size : int, default=1024
        Rows in each mini-batch.
    sparse_output : bool, default=False
        Whether `transform` returns a sparse array: SciPy's or CuPy's CSR, or
        PyTorch's COO.
    max_iter : int, default=20_000
        Most updates, one mini-batch each.
    tol : float, default=4e-3
        Stop when the later half of the updates lowered the error by less than this
        share, or mostly fitted noise, and keep the best. The error is that of `X_val`
        or of a few held-out rows. 0 holds out nothing, and runs `max_iter` updates.
    warm_start : bool, default=False
        Whether `fit` continues from the fitted weights.
    n_jobs : int, default=None
        Number of threads; None takes as many as BLAS may use. Results do not
        depend on it.
    verbose : int, default=0
        If positive, show a progress bar with the error, the dead latents and the
        held-out explained variance.
    random_state : int, Generator or RandomState, default=None
        Seeds the initial weights and the batches.

    Attributes
    ----------
    components_ : array of shape (n_components, n_features)
        The encoder's weights ``W1``.
    intercept_ : array of shape (n_components,)
        The encoder's bias ``b1``.
    decoder_components_ : array of shape (n_components, n_features)
        The atoms ``W2``. Training gives them unit norm.
    decoder_intercept_ : array of shape (n_features,)
        The decoder's bias ``b2``.
    threshold_ : array of shape (n_components,)
        What each entry of a code must exceed. It is zero if `selection` is "row".
    n_nonzero_coefs_ : int
        The number used.
    nested_ : tuple of int
        The sizes used, of which the last is `n_components`.
    activation_frequency_ : array of shape (n_components,)
        The share of training rows that use each latent. Above 20,000 rows, or after
        `partial_fit`, it is a running average over the later mini-batches.
    n_dead_ : int
        Number of latents for which that share is zero.
    n_iter_ : int
        Number of updates made.
    history_ : dict of arrays of shape (`n_iter_`,)
        The terms of `objective` on each mini-batch, before its update, and "n_dead".
        If rows are held out, also their "explained_variance", which is NaN after the
        updates at which it was not measured.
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

    n_nonzero_coefs_: int | None
    threshold_: Array
    n_dead_: int

    _own_fit_params = ("X_val",)
    _weighs_loud_rows = True

    def __init__(
        self,
        n_components: int | None = None,
        *,
        n_nonzero_coefs: int | str = "auto",
        selection: str = "row",
        nested: Any = None,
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
        self.selection = selection
        self.nested = nested
        self.batch_size = batch_size
        self.sparse_output = sparse_output
        self.max_iter = max_iter
        self.tol = tol
        self.warm_start = warm_start
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.random_state = random_state

    @override
    def fit(self, X: Any, y: Any = None, *, X_val: Any = None, **params: Any) -> Self:
        """Learn from unlabelled rows.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Training rows. Three axes are refused, since they may be tokens or patches.
        y : Ignored
            Present for compatibility with pipelines.
        X_val : array-like of shape (..., n_features), default=None
            Rows to stop by and to report on. None holds out some of `X`.
        **params : dict
            Metadata that scikit-learn routes to the callbacks.

        Returns
        -------
        self : object
            The fitted estimator. If fitting fails, it stays as it was.
        """
        return super().fit(X, y, **_with_validation(params, X_val))

    @override
    def partial_fit(
        self, X: Any, y: Any = None, *, X_val: Any = None, **params: Any
    ) -> Self:
        """Learn from one more batch of rows, after `partial_fit`, `fit` or loading.

        A batch may be of any size; small ones are pooled. After ``n`` rows in all,
        ``n / batch_size + 5 * n**(1/3)`` updates have been made. `tol` and `warm_start`
        have no effect. A batch on a far smaller scale than the earlier ones is skipped
        with a warning, and one on a far larger is refused.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Training rows. Three axes are refused, since they may be tokens or patches.
        y : Ignored
            Present for compatibility with pipelines.
        X_val : array-like of shape (..., n_features), default=None
            Rows to report on, after this call's last update.
        **params : dict
            Metadata that scikit-learn routes to the callbacks.

        Returns
        -------
        self : object
            The fitted estimator. If the batch is refused, it stays as it was.
        """
        return super().partial_fit(X, y, **_with_validation(params, X_val))

    @lazy_on_dask
    @override
    def transform(self, X: Any) -> Array:
        """Encode each row, or each token.

        Parameters
        ----------
        X : array-like of shape (..., n_features)
            Tokens keep their leading axes. Patches whose axes together make
            `n_features` are flattened.

        Returns
        -------
        codes : array of shape (..., n_components)
            In float32 if `X` is, and otherwise in float64. With `sparse_output`, the
            codes of tokens are a COO array.
        """
        return by_token(super().transform, X, getattr(self, "n_features_in_", 0))

    @lazy_on_dask
    @override
    def inverse_transform(self, X: Any) -> Array:
        """Rebuild rows, or tokens, from their codes.

        Parameters
        ----------
        X : array-like or sparse array of shape (..., n_components)
            Codes, as `transform` gives them.

        Returns
        -------
        rows : array of shape (..., n_features)
            The reconstructions.
        """
        check_is_fitted(self)
        return by_token(self._inverse_transform_rows, X, self._n_features_out)

    def _inverse_transform_rows(self, codes: Array) -> Array:
        if not device_sparse.is_sparse_on_device(codes):
            return super().inverse_transform(codes)
        check_width(codes, self._n_features_out, "components")
        values = device_sparse.stored_values(codes)
        self._check_library(values, "inverse_transform")
        weights = self._weights(values)
        with full_precision(values):
            return codes @ weights.decoder + weights.decoder_bias

    @override
    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_integer("n_components", self.n_components, None)
        check_integer("n_nonzero_coefs", self.n_nonzero_coefs, "auto")
        check_option("selection", self.selection, "row", "batch")
        check_nested(self.nested)
        check_integer("batch_size", self.batch_size)
        check_option("sparse_output", self.sparse_output, True, False)

    @override
    def _remedy_for_triviality(self) -> str:
        return "raise n_components, n_nonzero_coefs or max_iter"

    @override
    def _open(
        self, X: Any, method: str, reset: bool = False
    ) -> AbstractContextManager[Rows]:
        X = as_array(X)
        if method.endswith("fit"):
            refuse_tokens(X)
        else:
            X, _ = token_rows(X, getattr(self, "n_features_in_", 0))
        if is_array_api_obj(X) and not device_sparse.has_sparse_format(X):
            check_on_host(X, {"sparse_output": self.sparse_output}, vars(self))
        return super()._open(X, method, reset)

    @override
    @contextmanager
    def _open_validation(
        self, params: dict[str, Any], training: Rows
    ) -> Iterator[Rows | None]:
        if "X_val" not in params:
            yield None
            return
        X_val, _ = token_rows(as_array(params["X_val"]), self.n_features_in_)
        try:
            X_val = check_rows(self, X_val, reset=False)
            check_same_library(X_val, training.data, "TopKAutoencoder.fit")
        except ValueError as error:
            raise ValueError(f"X_val is not like X: {error}") from error
        with open_rows(X_val, self.n_jobs) as rows:
            yield bound_outliers(rows, keep_loud=True).rows

    @property
    @override
    def _weight_names(self) -> dict[str, str]:
        names = super()._weight_names
        return names | {"threshold_": "k"} if self.selection == "batch" else names

    @override
    def _describe_progress(self, latest: dict[str, float]) -> str:
        text = "error {total:.4g}, {n_dead:.0f} dead"
        if "explained_variance" in latest:
            text += ", held-out explained variance {explained_variance:.4f}"
        return text.format_map(latest)

    @override
    def _may_drop_columns(self) -> bool:
        return True

    @override
    def _update_schedule(self) -> UpdateSchedule:
        return UpdateSchedule(int(self.batch_size), _REPLAY)

    @override
    def _start(self, request: FitRequest, checkpoint: Checkpoint) -> Start:
        start = super()._start(request, checkpoint)
        # The optimiser keeps its standard units until the rows drift from them.
        kept = start.optimizer.get("moments")
        has_drifted = kept and have_other_units(Moments(*kept), request.moments)
        return start._replace(optimizer={}) if has_drifted else start

    @override
    def _choose_units(self, request: FitRequest) -> Units:
        optimizer = request.start.optimizer if request.start else {}
        return Units.of(Moments(*optimizer.get("moments", request.moments)))

    @override
    def _fit(self, request: FitRequest) -> tuple[bool, dict[str, Any]]:
        start, units, rng = request.start, request.units, request.options.rng
        sparsity, size = self._choose_sizes(request), int(self.batch_size)
        bulk = find_bulk(request.rows)
        # Loud rows would set the principal axes and the first gain.
        ordinary = units.standardize(request.rows.prepared(bulk.pull_in))
        optimizer: dict[str, Any] = {"moments": tuple(request.moments)}
        if start is None:
            state = initial_state(ordinary, k := self.nested_[-1], sparsity.count, rng)
            n_steps = sparsity.n_opening_steps(k, size, self.max_iter)
            optimizer["n_opening_steps"] = n_steps
        elif start.optimizer:
            optimizer, state = start.optimizer, copy_of(start.optimizer["state"])
        else:
            state = self._rebuilt_state(ordinary, request, start, sparsity)
            optimizer["n_steps"] = start.n_steps
        loudness = Loudness.of(bulk, units.scale)
        trainer = TopKTrainer(state, optimizer, sparsity, loudness, rng)
        attributes = partial(fitted_attributes, request, sparsity, state.get("axes"))
        converged = trainer.learn(
            request.standard_rows,
            request.validation and units.standardize(request.validation),
            size,
            request.options.converting(attributes),
        )
        self.__dict__.update(attributes(trainer.state))
        return converged, optimizer | trainer.counts | {"state": trainer.state}

    def _choose_sizes(self, request: FitRequest) -> Sparsity:
        """Set `n_nonzero_coefs_` and `nested_`."""
        d, setting, rows = self.n_features_in_, self.n_nonzero_coefs, request.rows
        least = 1 if setting == "auto" else int(setting)
        k = int(self.n_components or max(least, min(4 * d, request.n_expected // 5)))
        k = self._n_features_out if request.start else k
        self._check_size(k, request, _MODEL_COPIES, grams=0)
        if not request.start or has_changed(self, "n_nonzero_coefs"):
            count = choose_count(setting, k, d)
        elif self.n_nonzero_coefs_ is None:  # A loaded model keeps its sparsity.
            selection = Threshold(*fitted_beside(rows.data, self.threshold_))
            frequency = sampled_frequency(rows, self._weights(rows.data), selection)
            count = max(1, round(frequency.sum()))
        else:
            count = min(self.n_nonzero_coefs_, k)
        self.n_nonzero_coefs_ = count
        self.nested_ = choose_nested(self.nested, k, count)
        return Sparsity(count, self.selection == "batch", self.nested_[:-1])

    def _selection(self, X: Array) -> RowTopK | Threshold:
        """Return the rule that the parameters now state, for rows like these."""
        k, d = self._n_features_out, self.n_features_in_
        is_changed = has_changed(self, "n_nonzero_coefs")
        if is_changed or has_changed(self, "selection"):
            self._check_parameters()
            if self.selection == "batch":
                raise ValueError(
                    "selection or n_nonzero_coefs was set after fit, but 'batch' needs "
                    "a threshold_ that follows the training rows; fit again, perhaps "
                    "with warm_start=True and max_iter=0."
                )
        if self.selection == "batch":
            if self.threshold_.shape != (k,):
                raise ValueError(
                    f"threshold_ has shape {tuple(self.threshold_.shape)}; give one "
                    f"value for each of the {k} latents."
                )
            return Threshold(at_least(fitted_beside(X, self.threshold_)[0], 0.0))
        if is_changed or self.n_nonzero_coefs_ is None:
            return RowTopK(choose_count(self.n_nonzero_coefs, k, d))
        return RowTopK(min(self.n_nonzero_coefs_, k))

    def _rebuilt_state(
        self, rows: Rows, request: FitRequest, start: Start, sparsity: Sparsity
    ) -> TopKState:
        """Return the state of the public weights, for these rows in standard units."""
        units = Units.of(start.old_moments or request.moments)
        encoder, bias, decoder, centre = self._weights(units.mean)
        bias, centre = bias / units.scale, units.to_standard(centre)
        levels = at_least(self.threshold_, 0.0) if sparsity.by_batch else 0 * bias
        weights, rng = Weights(encoder, bias, decoder, centre), request.options.rng
        return state_from_weights(rows, weights, levels / units.scale, sparsity, rng)

    @override
    def _warn_of_unused_components(self, optimizer: dict[str, Any]) -> None:
        k = self._n_features_out
        if self.n_dead_ > UNUSED_SHARE_TO_WARN * k:
            warn(
                self,
                f"ended with {self.n_dead_} of {k} latents dead; lower n_components, "
                "raise n_nonzero_coefs, give it more rows, or put columns on one "
                "scale.",
            )

    @override
    def _transform(self, rows: Rows) -> Array:
        k = self._n_features_out
        weights, selection = self._weights(rows.data), self._selection(rows.data)
        rows = rows.sparsely()
        codes = partial(encode, weights=weights, selection=selection)
        if not self.sparse_output:
            return rows.stack(codes, k)
        if on_host(rows.data):
            return stack_rows(list(rows.map(lambda X: to_csr(codes(X)), k)))
        return device_sparse.stack_sparsely(rows.map(codes, k))

    @override
    def _row_errors(self, rows: Rows) -> Array:
        rows = rows.sparsely()
        weights, selection = self._weights(rows.data), self._selection(rows.data)
        errors = block_errors(rows, weights, selection)
        return rows.stack(lambda X: errors(X)[:, None], 1)[:, 0]

    @override
    def _decode(self, codes: Array) -> Array:
        weights = self._weights(codes)
        rows = codes @ weights.decoder
        rows += weights.decoder_bias
        return rows

    @override
    def _objective(self, rows: Rows) -> Objective:
        weights, selection = self._weights(rows.data), self._selection(rows.data)
        error, _ = mean_errors(rows, weights, selection)
        return Objective.of(error, 0.0, 0.0)
