"""The sparse autoencoder."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from skufldl._core.arrays import Array, as_float64, float_dtype, namespace
from skufldl._core.data.moments import Moments
from skufldl._core.data.open import open_rows
from skufldl._core.data.rows import Rows
from skufldl._core.data.stream import UpdateSchedule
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
from skufldl._estimator.validation import fitted_beside
from skufldl.autoencoders._base import Autoencoder

# Scalers overshoot [0, 1] by rounding. Data that varies less than this is all slack.
_UNIT_INTERVAL_SLACK = 1e-6
# The strengths behind "auto", for data of unit variance. They were chosen for edge
# filters on patches and for linear accuracy on digits.
_AUTO_SPARSITY, _AUTO_ENCODER_DECAY, _AUTO_DECODER_DECAY = 1.0, 0.15, 0.25
# The decays stay this far below the product at which all weights go to zero.
_MAX_SHARE_OF_COLLAPSE = 0.15
# Chosen by the held-out error on TF-IDF rows.
_SLOPE_SHARE = 0.1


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


def _typical_slope(mean: Array, scale: float) -> float:
    """Return a sigmoid output's slope where it does its work."""
    level = float(namespace(mean).mean(mean))
    # In sparse rows that is up at the rare entries, not down at the mean.
    height = min(1.0, scale**2 / level) if level > 0 else 0.0
    return max(level * (1 - level), _SLOPE_SHARE * height)


class SparseAutoencoder(Autoencoder):
    """One sigmoid layer, trained to rebuild its input while firing rarely.

    With ``a = sigmoid(x W1' + b1)``, ``y = f(a W2 + b2)`` and ``p_j`` the mean of
    ``a_j`` over all rows, `fit` minimises::

        mean |y - x|**2 / 2
        + weight_decay / 2 * (|W1|**2 + |W2|**2)
        + sparsity_weight * sum_j KL(sparsity_target || p_j)

    Parameters
    ----------
    n_components : int, default=100
        Number of hidden units.
    sparsity_target : float, default=0.03
        Mean activation that each unit aims for, between 0 and 1.
    sparsity_weight : float or "auto", default="auto"
        Weight of the KL term. "auto" follows the variance that each unit has to
        explain, so that activations land near their target at any scale.
    weight_decay : float or "auto", default="auto"
        Weight of the squared weights. The two layers scale oppositely with the data,
        so "auto" settles on one value for each.
    output_activation : {"auto", "sigmoid", "linear"}, default="auto"
        The output function ``f``. "auto" takes a sigmoid for data within [0, 1].
    fit_solver : {"auto", "lbfgs", "cg"}, default="auto"
        "auto" is a preconditioned L-BFGS. The others are the UFLDL exercise: SciPy's
        optimiser from small random weights, which is many times slower.
    max_iter : int, default=1000
        Most iterations of the solver.
    tol : float, default=2e-3
        Stop when the later half of the iterations lowered the objective by less than
        this share. 0 runs `max_iter` iterations, and never warns about it.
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
    sparsity_weight_ : float
        The weight used for the KL term.
    weight_decay_ : float
        The weight decay used for ``W2``.
    encoder_weight_decay_ : float
        The weight decay used for ``W1``; the same unless `weight_decay` is "auto".
    output_activation_ : str
        The output function used.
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
    >>> codes.shape, round(float(codes.mean()), 2)
    ((1797, 30), 0.03)
    """

    n_components: int

    def __init__(
        self,
        n_components: int = 100,
        *,
        sparsity_target: float = 0.03,
        sparsity_weight: float | str = "auto",
        weight_decay: float | str = "auto",
        output_activation: str = "auto",
        fit_solver: str = "auto",
        max_iter: int = 1000,
        tol: float = 2e-3,
        warm_start: bool = False,
        n_jobs: int | None = None,
        verbose: int = 0,
        random_state: Any = None,
    ) -> None:
        self.n_components = n_components
        self.sparsity_target = sparsity_target
        self.sparsity_weight = sparsity_weight
        self.weight_decay = weight_decay
        self.output_activation = output_activation
        self.fit_solver = fit_solver
        self.max_iter = max_iter
        self.tol = tol
        self.warm_start = warm_start
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.random_state = random_state

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_integer("n_components", self.n_components)
        check_number("sparsity_target", self.sparsity_target, zero=False, below=1)
        check_number("sparsity_weight", self.sparsity_weight, "auto")
        check_number("weight_decay", self.weight_decay, "auto")
        check_option(
            "output_activation", self.output_activation, "auto", "sigmoid", "linear"
        )
        check_option("fit_solver", self.fit_solver, "auto", *SCIPY_METHODS)

    def _remedy_for_triviality(self) -> str:
        return "lower weight_decay and sparsity_weight or set them to 'auto'"

    def _update_schedule(self) -> UpdateSchedule:
        return STREAM_SCHEDULE

    def _check_batch(self, moments: Moments, n_seen: int) -> None:
        is_settled = self.output_activation == "auto" and n_seen >= MIN_ROWS_TO_JUDGE
        output = self.output_activation_ if is_settled else self.output_activation
        if output == "sigmoid":
            _check_sigmoid_reaches(moments)

    def _host_only_options(self) -> dict[str, bool]:
        return {"fit_solver": self.fit_solver != "auto"}

    def _fit(self, request: FitRequest) -> tuple[bool, dict[str, Any]]:
        start, units, options = request.start, request.units, request.options
        k = int(self.n_components) if start is None else self._n_features_out
        self._check_size(k, n_products=k)
        old_moments = start and start.old_moments
        was_sigmoid = self._choose_output(
            request.moments, bool(start and not old_moments)
        )
        rows, rng = request.standard_rows.cached(), options.rng
        axes = PrincipalAxes(rows.sample(SAMPLE_ROWS, rng).gather(), rng, k)
        self._choose_penalties(units, axes, k)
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
        weights, converged = train(rows, weights, options)
        dtype = float_dtype(request.rows.data)
        self._set_weights(problem.to_original_units(weights, dtype))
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

    def _choose_penalties(self, units: Units, axes: PrincipalAxes, k: int) -> None:
        (mean, scale), target = units, float(self.sparsity_target)
        variance_per_unit = scale**2 * axes.leading_variance(k) / k
        if self.sparsity_weight == "auto":
            self.sparsity_weight_ = _AUTO_SPARSITY * variance_per_unit / target
        else:
            self.sparsity_weight_ = float(self.sparsity_weight)
        if self.weight_decay != "auto":
            self.encoder_weight_decay_ = self.weight_decay_ = float(self.weight_decay)
            return
        # W1 scales as 1 / scale, and W2 as scale over the output's slope.
        slope = (
            _typical_slope(mean, scale) if self.output_activation_ == "sigmoid" else 1.0
        )
        decoder_decay = _AUTO_DECODER_DECAY * target
        # Zero weights are a minimum once the product of the two decays exceeds this.
        collapse = (target * (1 - target) * axes.leading_variance(1) * scale**2) ** 2
        self.encoder_weight_decay_ = min(
            _AUTO_ENCODER_DECAY * variance_per_unit * scale**2,
            _MAX_SHARE_OF_COLLAPSE * collapse / decoder_decay,
        )
        self.weight_decay_ = decoder_decay * slope**2

    def _problem(self, units: Units) -> AutoencoderProblem:
        """Return the fitted objective, for rows standardised in this way."""
        is_sigmoid, scale = self.output_activation_ == "sigmoid", units.scale
        return AutoencoderProblem(
            float(self.sparsity_target),
            self.sparsity_weight_ / scale**2,
            self.encoder_weight_decay_ / scale**4,
            self.weight_decay_ / (scale**2 if is_sigmoid else 1.0),
            is_sigmoid,
            units,
        )

    def _transform(self, rows: Rows) -> Array:
        encoder, bias = fitted_beside(rows.data, self.components_, self.intercept_)
        encode = partial(sigmoid_layer, weights=encoder.T, bias=bias)
        return rows.stack(encode, self._n_features_out)

    def _decode(self, codes: Array) -> Array:
        decode = partial(self._problem(Units()).output, self._weights(codes))
        with open_rows(codes, self.n_jobs) as rows:
            return rows.stack(decode, self.n_features_in_)

    def _objective(self, rows: Rows) -> Objective:
        weights = self._weights(as_float64(rows.first()))
        return self._problem(Units()).evaluate(weights, rows).objective
