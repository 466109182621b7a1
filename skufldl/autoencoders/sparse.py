"""The sparse autoencoder."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, override

from skufldl._core.arrays import Array, as_float64, float_dtype
from skufldl._core.data.moments import Moments
from skufldl._core.data.open import open_rows
from skufldl._core.data.rows import Rows
from skufldl._core.data.stream import Stream, UpdateSchedule
from skufldl._core.data.threads import ONE_THREAD
from skufldl._core.data.units import Units
from skufldl._core.networks.layers import Weights, sigmoid_layer
from skufldl._core.networks.sigmoid import AutoencoderProblem
from skufldl._core.networks.sigmoid_training import (
    STEPS_PER_BATCH,
    STREAM_SCHEDULE,
    follow_stream,
    initial_weights,
    train_autoencoder,
    with_fitted_decoder,
)
from skufldl._core.objective import Objective
from skufldl._core.pca import SAMPLE_ROWS, PrincipalAxes
from skufldl._core.ufldl import (
    SCIPY_METHODS,
    SCIPY_STEPS_PER_BATCH,
    random_weights,
    train_with_scipy,
)
from skufldl._estimator.parameters import check_integer, check_number, check_option
from skufldl._estimator.request import FitRequest
from skufldl._estimator.screening import MIN_ROWS_TO_JUDGE
from skufldl._estimator.settings import settle_tuned_for, settled
from skufldl._estimator.validation import fitted_beside
from skufldl.autoencoders._base import Autoencoder, named
from skufldl.autoencoders._defaults import PATCHES, auto_penalties, table_defaults

# Scalers overshoot [0, 1] by rounding. Data that varies less than this is all slack.
_UNIT_INTERVAL_SLACK = 1e-6
# The measured peak of training, in float32 arrays the size of `components_`.
_MODEL_COPIES = 72
# The sampling error of this many dense rows for each unit is far under any `tol`.
_ROWS_PER_UNIT, _FEWEST_UNITS = 4096, 25


def _in_unit_interval(moments: Moments) -> bool:
    slack = _UNIT_INTERVAL_SLACK
    return -slack <= moments.low and moments.high <= 1 + slack


def _check_sigmoid_reaches(moments: Moments) -> None:
    if not _in_unit_interval(moments):
        raise ValueError(
            f"A sigmoid output cannot reach X, which spans {moments.low:.6g} to "
            f"{moments.high:.6g}. Scale X to [0, 1], or fit afresh with "
            "output_activation='linear'."
        )


class SparseAutoencoder(Autoencoder):
    """One sigmoid layer, trained to rebuild its input while firing rarely.

    With ``a = sigmoid(x W1' + b1)``, ``y = f(a W2 + b2)`` and ``p_j`` the mean of
    ``a_j`` over all rows, `fit` minimises::

        mean |y - x|**2 / 2
        + weight_decay / 2 * (|W1|**2 + |W2|**2)
        + sparsity_weight * sum_j KL(sparsity_target || p_j)

    Its activations are small but never zero. For the sparse autoencoder of
    interpretability research, which splits a language model's activations into
    features, take `TopKAutoencoder`.

    Parameters
    ----------
    n_components : int, default=100
        Number of hidden units.
    sparsity_target : float or "auto", default="auto"
        Mean activation that each unit aims for, between 0 and 1. "auto" takes 0.03 for
        patches. For tables it takes 0.1, and holds it loosely.
    sparsity_weight : float or "auto", default="auto"
        Weight of the KL term. "auto" follows the variance that each unit has to
        explain, so that activations land near a given target at any scale.
    weight_decay : float or "auto", default="auto"
        Weight of the squared weights. The two layers scale oppositely with the data,
        so "auto" settles on one value for each.
    tuned_for : {"auto", "patches", "tables"}, default="auto"
        What the other "auto" settings aim at: edge filters, or features for a
        classifier. "auto" takes rows for patches if they are 1,000 or more, and their
        columns are distributed as the pixels of patches are.
    output_activation : {"auto", "sigmoid", "linear"}, default="auto"
        The output function ``f``. "auto" takes a sigmoid for data within [0, 1].
    fit_solver : {"auto", "lbfgs", "cg"}, default="auto"
        "auto" is a preconditioned L-BFGS. The others are the UFLDL exercise: SciPy's
        optimiser from small random weights, which is many times slower.
    max_iter : int, default=1000
        Most iterations of the solver.
    tol : float or "auto", default="auto"
        Stop when the later half of the iterations lowered the objective by less than
        this share. 0 runs `max_iter` iterations, and never warns about it. "auto"
        takes 0.002, or for tables 0.02 to 0.25 if `weight_decay` is "auto" too.
    warm_start : bool, default=False
        Whether `fit` continues from the fitted weights.
    n_jobs : int, default=None
        Number of threads; None takes as many as BLAS may use. Results do not
        depend on it.
    verbose : int, default=0
        If positive, show a progress bar with the objective's terms.
    random_state : int, Generator or RandomState, default=None
        Seeds the initial weights.

    Attributes
    ----------
    components_ : array of shape (n_components, n_features)
        The encoder's weights ``W1``, one filter in each row.
    intercept_ : array of shape (n_components,)
        The encoder's bias ``b1``.
    decoder_components_ : array of shape (n_components, n_features)
        The decoder's weights ``W2``.
    decoder_intercept_ : array of shape (n_features,)
        The decoder's bias ``b2``.
    tuned_for_ : str
        What the rows were taken for.
    sparsity_target_ : float
        The target used.
    sparsity_weight_ : float
        The weight used for the KL term.
    weight_decay_ : float
        The weight decay used for ``W2``.
    encoder_weight_decay_ : float
        The weight decay used for ``W1``; the same unless `weight_decay` is "auto".
    output_activation_ : str
        The output function used.
    tol_ : float
        The tolerance used.
    n_iter_ : int
        Number of iterations run.
    history_ : dict of arrays of shape (`n_iter_`,)
        The terms of `objective` after each iteration. On large data the first
        iterations work, and are measured, on a subset of the rows.
    n_features_in_ : int
        Number of features seen in `fit`.
    feature_names_in_ : ndarray of shape (`n_features_in_`,)
        Their names, if `X` had any.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from skufldl import SparseAutoencoder
    >>> X = load_digits().data
    >>> codes = SparseAutoencoder(30, random_state=0).fit_transform(X)
    >>> codes.shape, round(float(codes.mean()), 1)
    ((1797, 30), 0.1)
    """

    n_components: int
    _tol_options = ("auto",)

    def __init__(
        self,
        n_components: int = 100,
        *,
        sparsity_target: float | str = "auto",
        sparsity_weight: float | str = "auto",
        weight_decay: float | str = "auto",
        tuned_for: str = "auto",
        output_activation: str = "auto",
        fit_solver: str = "auto",
        max_iter: int = 1000,
        tol: float | str = "auto",
        warm_start: bool = False,
        n_jobs: int | None = None,
        verbose: int = 0,
        random_state: Any = None,
    ) -> None:
        self.n_components = n_components
        self.sparsity_target = sparsity_target
        self.sparsity_weight = sparsity_weight
        self.weight_decay = weight_decay
        self.tuned_for = tuned_for
        self.output_activation = output_activation
        self.fit_solver = fit_solver
        self.max_iter = max_iter
        self.tol = tol
        self.warm_start = warm_start
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.random_state = random_state

    @override
    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_integer("n_components", self.n_components)
        check_number(
            "sparsity_target", self.sparsity_target, "auto", zero=False, below=1
        )
        check_number("sparsity_weight", self.sparsity_weight, "auto")
        check_number("weight_decay", self.weight_decay, "auto")
        check_option(
            "output_activation", self.output_activation, "auto", "sigmoid", "linear"
        )
        check_option("tuned_for", self.tuned_for, "auto", "patches", "tables")
        check_option("fit_solver", self.fit_solver, "auto", *SCIPY_METHODS)

    @override
    def _remedy_for_triviality(self) -> str:
        return "lower weight_decay and sparsity_weight or set them to 'auto'"

    @override
    def _update_schedule(self) -> UpdateSchedule:
        return STREAM_SCHEDULE

    @override
    def _check_batch(self, rows: Rows, moments: Moments, stream: Stream) -> None:
        is_settled = (
            self.output_activation == "auto" and stream.n_seen >= MIN_ROWS_TO_JUDGE
        )
        output = self.output_activation_ if is_settled else self.output_activation
        if output == "sigmoid":
            _check_sigmoid_reaches(moments)

    @override
    def _host_only_options(self) -> dict[str, bool]:
        return {"fit_solver": self.fit_solver != "auto"}

    @override
    def _fit(self, request: FitRequest) -> tuple[bool, dict[str, Any]]:
        start, units, options = request.start, request.units, request.options
        k = int(self.n_components) if start is None else self._n_features_out
        self._check_size(k, request, _MODEL_COPIES, grams=2)
        old_moments = start and start.old_moments
        was_sigmoid = self._choose_output(
            request.moments, bool(start and not old_moments)
        )
        rows, rng = request.standard_rows, options.rng
        if options.tol and self.fit_solver == "auto" and not rows.is_very_sparse:
            rows = rows.sample(_ROWS_PER_UNIT * max(k, _FEWEST_UNITS), rng)
        rows = rows.cached()
        axes = PrincipalAxes(rows.sample(SAMPLE_ROWS, rng).gather(), rng, k)
        self._settle_auto(request, axes, k)
        options = options._replace(tol=options.tol and self.tol_)
        problem = self._problem(units)
        train: Callable[..., tuple[Weights, bool]]
        if self.fit_solver == "auto":
            draw = partial(initial_weights, problem, k, axes)
            is_cold = start is None and not request.is_partial
            train = partial(train_autoencoder, problem, axes, is_cold=is_cold)
            n_steps = STEPS_PER_BATCH
        else:
            draw = partial(random_weights, k, self.n_features_in_)
            train = partial(train_with_scipy, self.fit_solver, problem)
            n_steps = SCIPY_STEPS_PER_BATCH

        if start is None:
            weights = draw(rng)
        else:
            old_units = Units.of(old_moments) if old_moments else units
            before = replace(problem, sigmoid_output=was_sigmoid, units=old_units)
            weights = before.to_standard_units(self._weights(units.mean))
            if old_moments or was_sigmoid != problem.sigmoid_output:
                weights = with_fitted_decoder(problem, weights, axes.sample)
        if request.is_partial:
            n_trained = getattr(self, "n_iter_", 0) if start else 0
            train = partial(follow_stream, train, n_steps, request.n_seen, n_trained)
        dtype = float_dtype(request.rows.data)

        def attributes(weights: Weights) -> dict[str, Array]:
            return named(problem.to_original_units(weights, dtype))

        weights, converged = train(rows, weights, options.converting(attributes))
        self.__dict__.update(attributes(weights))
        return converged, {}

    def _choose_output(self, moments: Moments, goes_on: bool) -> bool:
        """Set `output_activation_`, and tell whether the weights were a sigmoid's."""
        before = getattr(self, "output_activation_", None)
        if self.output_activation != "auto":
            self.output_activation_: str = self.output_activation
            if self.output_activation == "sigmoid":
                _check_sigmoid_reaches(moments)
        else:
            varies = moments.high - moments.low > 10 * _UNIT_INTERVAL_SLACK
            is_sigmoid = varies and _in_unit_interval(moments)
            is_sigmoid &= not (goes_on and before == "linear")
            self.output_activation_ = "sigmoid" if is_sigmoid else "linear"
        return (before or self.output_activation_) == "sigmoid"

    def _settle_auto(self, request: FitRequest, axes: PrincipalAxes, k: int) -> None:
        if self.tuned_for != "auto" or not (
            request.start and hasattr(self, "tuned_for_")
        ):
            self.tuned_for_ = settle_tuned_for(
                self.tuned_for, Rows(axes.sample, ONE_THREAD)
            )
        defaults = PATCHES if self.tuned_for_ == "patches" else table_defaults(axes)
        if self.sparsity_target != "auto":  # One that is asked for is held firmly.
            defaults = defaults._replace(
                sparsity_target=float(self.sparsity_target),
                sparsity_weight=PATCHES.sparsity_weight,
            )
        self.sparsity_target_ = defaults.sparsity_target
        is_sigmoid = self.output_activation_ == "sigmoid"
        weight, *decays = auto_penalties(defaults, request.units, axes, k, is_sigmoid)
        self.sparsity_weight_ = settled(self.sparsity_weight, weight)
        self.encoder_weight_decay_ = settled(self.weight_decay, decays[0])
        self.weight_decay_ = settled(self.weight_decay, decays[1])
        may_stop_early = self.weight_decay == self.fit_solver == "auto"
        self.tol_ = settled(self.tol, (defaults if may_stop_early else PATCHES).tol)

    def _problem(self, units: Units) -> AutoencoderProblem:
        """Return the fitted objective, for rows standardised in this way."""
        is_sigmoid, scale = self.output_activation_ == "sigmoid", units.scale
        return AutoencoderProblem(
            self.sparsity_target_,
            self.sparsity_weight_ / scale**2,
            self.encoder_weight_decay_ / scale**4,
            self.weight_decay_ / (scale**2 if is_sigmoid else 1.0),
            is_sigmoid,
            units,
        )

    @override
    def _transform(self, rows: Rows) -> Array:
        encoder, bias = fitted_beside(rows.data, self.components_, self.intercept_)
        encode = partial(sigmoid_layer, weights=encoder.T, bias=bias)
        return rows.stack(encode, self._n_features_out)

    @override
    def _decode(self, codes: Array) -> Array:
        decode = partial(self._problem(Units()).output, self._weights(codes))
        with open_rows(codes, self.n_jobs) as rows:
            return rows.stack(decode, self.n_features_in_)

    @override
    def _objective(self, rows: Rows) -> Objective:
        weights = self._weights(as_float64(rows.first()))
        return self._problem(Units()).evaluate(weights, rows).objective
