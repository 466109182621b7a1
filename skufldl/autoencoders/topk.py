"""The top-k sparse autoencoder."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, override

from array_api_compat import is_array_api_obj
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from skufldl._core import device_sparse
from skufldl._core.arrays import (
    Array,
    as_float64,
    beside,
    cast,
    float_dtype,
    full_precision,
    namespace,
    on_host,
    stack_rows,
    to_csr,
    unit_rows,
)
from skufldl._core.data.moments import Moments
from skufldl._core.data.rows import Rows
from skufldl._core.data.stream import UpdateSchedule
from skufldl._core.data.units import Units
from skufldl._core.networks.layers import Weights
from skufldl._core.objective import Objective
from skufldl._core.topk.network import block_errors, count_firings, encode, mean_error
from skufldl._core.topk.selection import RowTopK
from skufldl._core.topk.state import copy_of, initial_state, state_from_weights
from skufldl._core.topk.training import TopKTrainer
from skufldl._estimator.base import UNUSED_SHARE_TO_WARN, warn
from skufldl._estimator.checkpoint import Checkpoint
from skufldl._estimator.lazy import lazy_on_dask
from skufldl._estimator.parameters import (
    check_integer,
    check_nonzero_count,
    check_option,
)
from skufldl._estimator.request import FitRequest, Start
from skufldl._estimator.screening import have_other_units
from skufldl._estimator.settings import has_changed
from skufldl._estimator.validation import as_array, check_on_host, check_width
from skufldl.autoencoders._base import Autoencoder

# On more rows, the firings seen in training save a further pass.
_MAX_COUNTED_ROWS = 20_000
_MAX_CHANNELS = 4  # A longer last axis is a token's width.
# Fewer lose what a classifier needs of a narrow table. Tuned on public tables.
_FEWEST_AUTO_NONZEROS = 8
# The measured peak of training, in float32 arrays the size of `components_`.
_MODEL_COPIES = 14
# With this, a few passes over a few hundred rows or more come near to `fit`.
_REPLAY = 5


def _refuse_tokens(X: Any) -> None:
    if getattr(X, "ndim", 2) == 3 or (
        getattr(X, "ndim", 2) > 3 and X.shape[-1] > _MAX_CHANNELS
    ):
        raise ValueError(
            f"X has shape {tuple(X.shape)}, which may be tokens or patches. For a row "
            f"per token pass X.reshape(-1, {X.shape[-1]}); for a row per patch, "
            f"X.reshape({X.shape[0]}, -1)."
        )


def _with_leading_axes(X: Array, leading: tuple[int, ...]) -> Array:
    if device_sparse.is_sparse_on_device(X):
        return device_sparse.with_leading_axes(X, leading)
    if sparse.issparse(X):  # Only this format has more than two axes.
        return sparse.coo_array(X).reshape((*leading, X.shape[-1]))
    return namespace(X).reshape(X, (*leading, X.shape[-1]))


def _token_rows(X: Any, width: int) -> tuple[Any, tuple[int, ...]]:
    """Return a row for each token of this width, and their leading axes, if any."""
    if getattr(X, "ndim", 2) > 2 and X.shape[-1] == width:
        leading = tuple(X.shape[:-1])
        return _with_leading_axes(X, (math.prod(leading),)), leading
    return X, ()


def _by_token(method: Callable[[Any], Array], X: Any, width: int) -> Array:
    rows, leading = _token_rows(as_array(X), width)
    result = method(rows)
    return _with_leading_axes(result, leading) if leading else result


def _in_original_units(weights: Weights, request: FitRequest) -> Weights:
    encoder, bias, decoder, centre = map(as_float64, weights)
    units, dtype = request.units, float_dtype(request.rows.data)
    parts = encoder, units.scale * bias, unit_rows(decoder), units.to_original(centre)
    return Weights(*(cast(part, dtype) for part in parts))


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
        latents, whichever is less, up to 32. It takes at least 8, or else half the
        features or a quarter of the latents.
    batch_size : int, default=1024
        Rows in each mini-batch.
    sparse_output : bool, default=False
        Whether `transform` returns a sparse array: SciPy's or CuPy's CSR, or
        PyTorch's COO.
    max_iter : int, default=20_000
        Most updates, one mini-batch each.
    tol : float, default=4e-3
        Stop when the later half of the updates lowered the error by less than this
        share, on a held-out tenth of the rows (4,096 at most), and keep the best.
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

    n_nonzero_coefs_: int

    _progress_format = "error {0:.4g}"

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
        return _by_token(super().transform, X, getattr(self, "n_features_in_", 0))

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
        return _by_token(self._inverse_transform_rows, X, self._n_features_out)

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
            _refuse_tokens(X)
        else:
            X, _ = _token_rows(X, getattr(self, "n_features_in_", 0))
        if is_array_api_obj(X) and not device_sparse.has_sparse_format(X):
            check_on_host(X, {"sparse_output": self.sparse_output}, vars(self))
        return super()._open(X, method, reset)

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
        start, rows, rng = request.start, request.standard_rows, request.options.rng
        k = self._choose_sizes(request)
        selection = RowTopK(self.n_nonzero_coefs_)
        optimizer: dict[str, Any] = {"moments": tuple(request.moments)}
        if start is None:
            state = initial_state(rows, k, selection, rng)
        elif start.optimizer:
            optimizer, state = start.optimizer, copy_of(start.optimizer["state"])
        else:
            weights = self._standard_weights(start.old_moments or request.moments)
            state = state_from_weights(rows, weights, selection, rng)
            optimizer["n_steps"] = start.n_steps
        trainer = TopKTrainer(state, optimizer, selection, rng)
        converged = trainer.learn(rows, int(self.batch_size), request.options)
        self._set_weights(_in_original_units(trainer.weights(), request))
        self._measure_frequency(request, trainer, selection)
        return converged, optimizer | trainer.counts | {"state": trainer.state}

    def _measure_frequency(
        self, request: FitRequest, trainer: TopKTrainer, selection: RowTopK
    ) -> None:
        rows = request.rows
        if request.is_partial or (len(rows) > _MAX_COUNTED_ROWS and trainer.n_steps):
            frequency = beside(request.units.mean, trainer.state["frequency"].copy())
        else:
            firings = count_firings(rows, self._weights(rows.data), selection)
            frequency = as_float64(firings) / len(rows)
        self.activation_frequency_ = frequency
        self.n_dead_ = int(namespace(frequency).count_nonzero(frequency == 0))

    def _choose_sizes(self, request: FitRequest) -> int:
        """Set `n_nonzero_coefs_`, and return the number of latents."""
        d, n_rows = self.n_features_in_, request.n_expected
        resume = request.start is not None
        least = 1 if self.n_nonzero_coefs == "auto" else int(self.n_nonzero_coefs)
        k = int(self.n_components or max(least, min(4 * d, n_rows // 5)))
        k = self._n_features_out if resume else k
        self._check_size(k, request, _MODEL_COPIES, grams=0)
        self.n_nonzero_coefs_ = self._count() if resume else self._choose_count(k, d)
        return k

    def _choose_count(self, k: int, d: int) -> int:
        if self.n_nonzero_coefs == "auto":
            least = min(_FEWEST_AUTO_NONZEROS, d // 2, k // 4)
            return max(1, least, min(32, d // 8, k // 8))
        check_nonzero_count(count := int(self.n_nonzero_coefs), k)
        return count

    def _count(self) -> int:
        """Return the most latents that a code may now have."""
        k, d = self._n_features_out, self.n_features_in_
        if not has_changed(self, "n_nonzero_coefs"):
            return min(self.n_nonzero_coefs_, k)
        self._check_parameters()
        return self._choose_count(k, d)

    def _standard_weights(self, moments: Moments) -> Weights:
        """Undo `_in_original_units`, for rows with these moments."""
        encoder, bias, decoder, centre = self._weights(moments.mean)
        units = Units.of(moments)
        return Weights(encoder, bias / units.scale, decoder, units.to_standard(centre))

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
        weights, selection = self._weights(rows.data), RowTopK(self._count())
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
        errors = block_errors(rows, self._weights(rows.data), RowTopK(self._count()))
        return rows.stack(lambda X: errors(X)[:, None], 1)[:, 0]

    @override
    def _decode(self, codes: Array) -> Array:
        weights = self._weights(codes)
        rows = codes @ weights.decoder
        rows += weights.decoder_bias
        return rows

    @override
    def _objective(self, rows: Rows) -> Objective:
        error = mean_error(rows, self._weights(rows.data), RowTopK(self._count()))
        return Objective.of(error, 0.0, 0.0)
