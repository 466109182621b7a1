"""A classifier made of pretrained autoencoder layers."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, Self, override

import numpy as np
from sklearn.base import ClassifierMixin, ClassNamePrefixFeaturesOutMixin
from sklearn.callback import with_callbacks
from sklearn.metrics import accuracy_score
from sklearn.utils import check_consistent_length, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import validate_data

from skufldl._core.arrays import float_dtype
from skufldl._core.data.column_units import column_units
from skufldl._core.data.open import open_rows
from skufldl._core.data.outliers import Bulk, bound_outliers, find_bulk
from skufldl._core.data.rows import Rows
from skufldl._core.data.units import Units
from skufldl._core.networks.softmax import Layer, activations, probabilities
from skufldl._core.networks.softmax_training import label_entropy, train_network
from skufldl._core.objective import FitOptions
from skufldl._estimator.base import RowTransformer, warn
from skufldl._estimator.iterative import IterativeMixin
from skufldl._estimator.lazy import lazy_on_dask
from skufldl._estimator.models import flat_steps
from skufldl._estimator.parameters import check_number, check_option, clone_nested
from skufldl._estimator.settings import remember_settings, settled
from skufldl._estimator.validation import check_rows, fitted_beside, flatten_patches
from skufldl.autoencoders.sparse import SparseAutoencoder

# Each over the number of labelled rows. The first layer's was tuned on MNIST, and how
# it falls for narrower rows on public tables. Two more layers each have the second,
# and more than two share as much.
_AUTO_FIRST_DECAY, _AUTO_DECAY = 10.0, 0.3
_MNIST_WIDTH, _WIDTH_POWER = 784, 0.6
# Pretraining hardly sees a column with less than this share of the largest range.
_FAINT_COLUMN = 0.25
# Outliers may be a class of their own, and the sigmoids bound what they can do. So
# they stay this many times as far out as other rows. More slows learning.
_MAX_RADII = 10
# Optimising beyond the sampling error, which falls as 1 / sqrt(n), only overfits. The
# factor was tuned on public tables, and the lower limit on MNIST.
_TOL_AT_ONE_ROW, _TOL_RANGE = 6.0, (0.03, 0.25)
# A cross-entropy above this share of the labels' entropy has learned next to nothing.
_CHANCE = 0.97


class StackedAutoencoderClassifier(
    ClassNamePrefixFeaturesOutMixin, IterativeMixin, ClassifierMixin, RowTransformer
):
    """Pretrain autoencoders layer by layer, add a softmax, and fine-tune the whole.

    Training with labels minimises the mean cross-entropy plus ``weight_decay / 2``
    times the squared weights of the layers that it changes.

    Parameters
    ----------
    encoder : SparseAutoencoder, or a Pipeline of them, default=None
        The hidden layers. It is cloned. None takes one `SparseAutoencoder`.
    weight_decay : float or "auto", default="auto"
        "auto" falls with the number of labelled rows, and for narrow rows. It also
        rescales columns that larger ones would drown.
    fine_tune : bool, default=True
        If False, only the softmax learns from the labels.
    unlabeled : label, default=None
        Rows with this label, such as -1, serve pretraining only. With None, every
        label is a class.
    max_iter : int, default=1000
        Most L-BFGS iterations with the labels.
    tol : float or "auto", default="auto"
        Stop when the later half of the iterations lowered the objective by less than
        this share. 0 runs `max_iter` iterations, and never warns about it. "auto"
        takes ``6 / sqrt(n)`` for ``n`` labelled rows, from 0.03 to 0.25.
    n_jobs : int, default=None
        Number of threads; None takes as many as BLAS may use. Results do not
        depend on it.
    verbose : int, default=0
        If positive, show progress bars.
    random_state : int, Generator or RandomState, default=None
        Seeds training, and those layers of the encoder that have no seed.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels.
    encoder_ : SparseAutoencoder or Pipeline
        The encoder as it was after pretraining.
    coefs_ : list of ndarrays of shape (n_outputs, n_inputs)
        The final weights of each hidden layer, and then of the softmax.
    intercepts_ : list of ndarrays
        Their biases.
    weight_decay_ : ndarray
        The weight decay used for each of them. With "auto", the first is for the
        rescaled columns.
    tol_ : float
        The tolerance used.
    n_iter_ : int
        Number of iterations run with the labels.
    history_ : dict of arrays of shape (`n_iter_`,)
        ``total``, ``cross_entropy`` and ``weight_decay`` after each of those. The
        first few have less decay. If two classes end confused, training starts again.
    n_features_in_ : int
        Number of features seen in `fit`.
    feature_names_in_ : ndarray of shape (`n_features_in_`,)
        Their names, if `X` had any.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from sklearn.pipeline import make_pipeline
    >>> from skufldl import SparseAutoencoder, StackedAutoencoderClassifier
    >>> X, y = load_digits(return_X_y=True)
    >>> layers = make_pipeline(SparseAutoencoder(50), SparseAutoencoder(30))
    >>> model = StackedAutoencoderClassifier(layers, random_state=0)
    >>> model.fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.94
    True
    """

    _tol_options = ("auto",)
    coefs_: list[np.ndarray]
    intercepts_: list[np.ndarray]

    _terms = ("total", "cross_entropy", "", "weight_decay")

    def __init__(
        self,
        encoder: Any = None,
        *,
        weight_decay: float | str = "auto",
        fine_tune: bool = True,
        unlabeled: Any = None,
        max_iter: int = 1000,
        tol: float | str = "auto",
        n_jobs: int | None = None,
        verbose: int = 0,
        random_state: Any = None,
    ) -> None:
        self.encoder = encoder
        self.weight_decay = weight_decay
        self.fine_tune = fine_tune
        self.unlabeled = unlabeled
        self.max_iter = max_iter
        self.tol = tol
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.random_state = random_state

    @with_callbacks
    def fit(self, X: Any, y: Any, **params: Any) -> Self:
        """Pretrain on all the rows, and then learn from the labelled ones.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Training rows. Images shaped (n, h, w) or (n, h, w, c) are flattened.
        y : array-like of shape (n_samples,)
            Their labels.
        **params : dict
            Metadata that scikit-learn routes to the callbacks.

        Returns
        -------
        self : object
            The fitted classifier. If fitting fails, it stays as it was.
        """
        encoder = SparseAutoencoder() if self.encoder is None else self.encoder
        self._check_parameters(encoder)
        rng = np.random.default_rng(self.random_state)
        with self._following("fit", X, y, params) as progress:
            X, y = validate_data(self, flatten_patches(X), y, accept_sparse="csr")
            labelled, labels = self._encode_labels(y)
            encoder = clone_nested(
                encoder, rng, n_jobs=self.n_jobs, verbose=self.verbose
            )
            self.encoder_ = encoder.fit(X, None)
            with open_rows(X if labelled.all() else X[labelled], self.n_jobs) as rows:
                learn = partial(self._learn_labels, rows, labels)
                options = FitOptions(self.max_iter, self.tol, rng)
                if self._train(progress, learn, options):
                    self._warn_if_at_chance(labels)
            remember_settings(self)
        return self

    @lazy_on_dask
    def transform(self, X: Any) -> np.ndarray:
        """Return the activations of the last hidden layer.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows like those seen in `fit`.

        Returns
        -------
        activations : ndarray of shape (n_samples, n_hidden_units)
        """
        return self._forward(X, classify=False)

    @lazy_on_dask
    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the probability of each class.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows like those seen in `fit`.

        Returns
        -------
        probabilities : ndarray of shape (n_samples, n_classes)
            In the order of `classes_`.
        """
        return self._forward(X, classify=True)

    def predict(self, X: Any) -> np.ndarray:
        """Return the most probable class.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows like those seen in `fit`.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
        """
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy on the rows that are labelled.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows like those seen in `fit`.
        y : array-like of shape (n_samples,)
            Their labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Their weights.

        Returns
        -------
        accuracy : float
        """
        check_consistent_length(predicted := self.predict(X), y, sample_weight)
        kept = self._is_labelled(y := column_or_1d(y))
        weights = None if sample_weight is None else np.asarray(sample_weight)[kept]
        return accuracy_score(y[kept], predicted[kept], sample_weight=weights)

    @property
    def _n_features_out(self) -> int:
        return int(self.coefs_[-1].shape[1])

    def _check_parameters(self, encoder: Any) -> None:
        self._check_iteration_parameters()
        check_number("weight_decay", self.weight_decay, "auto")
        check_option("fine_tune", self.fine_tune, True, False)
        layers = list(flat_steps(encoder))
        if not layers or not all(
            isinstance(layer, SparseAutoencoder) for layer in layers
        ):
            raise ValueError(
                f"encoder={encoder!r} is not a SparseAutoencoder or a Pipeline of "
                "them; put other steps before the classifier."
            )
        for layer in layers:
            layer._check_parameters()

    def _is_labelled(self, y: np.ndarray) -> np.ndarray:
        if self.unlabeled is None:
            return np.full(len(y), True)
        if y.dtype.kind in "OU":  # A -1 among strings has often become "-1".
            return y.astype(str) != str(self.unlabeled)
        return y != self.unlabeled

    def _encode_labels(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Set `classes_`; return which rows are labelled, and their class numbers."""
        labelled = self._is_labelled(y)
        check_classification_targets(y[labelled])
        self.classes_, labels = np.unique(y[labelled], return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError(
                f"The labelled rows hold {len(self.classes_)} class(es), but a "
                "classifier needs more than one class."
            )
        return labelled, labels

    def _learn_labels(
        self, rows: Rows, labels: np.ndarray, options: FitOptions
    ) -> bool:
        rng = options.rng
        dtype, n_classes = float_dtype(rows.data), len(self.classes_)
        layers = [
            (layer.components_, layer.intercept_) for layer in flat_steps(self.encoder_)
        ]
        layers.append((np.zeros((n_classes, len(layers[-1][1]))), np.zeros(n_classes)))
        n_frozen = 0 if self.fine_tune else len(layers) - 1
        frozen, ((weights, bias), *upper) = layers[:n_frozen], layers[n_frozen:]
        if frozen:
            hidden = rows.stack(lambda X: activations(frozen, X)[-1], weights.shape[1])
            rows = Rows(hidden, rows.workers)

        is_scaled = self.weight_decay == "auto" and not frozen
        units: Any = column_units(rows, labels, rng) if is_scaled else 1.0
        rows = rows.prepared(lambda X: X * (1 / units)) if is_scaled else rows
        bulk = find_bulk(rows)
        _, moments, n_outliers, _ = bound_outliers(rows, bulk)
        if n_outliers:
            limit = _MAX_RADII * bulk.radius
            rows = rows.prepared(Bulk(bulk.centre, limit, limit).pull_in)
        inner = Units.of(moments)
        rows, both = (
            inner.standardize(rows),
            Units(inner.mean * units, inner.scale * units),
        )
        auto_tol = np.clip(_TOL_AT_ONE_ROW / math.sqrt(len(rows)), *_TOL_RANGE)
        self.tol_ = settled(self.tol, float(auto_tol))
        self.weight_decay_ = self._choose_decays(len(layers), n_frozen, len(rows))
        first_decay, *decays = self.weight_decay_[n_frozen:].tolist()
        first = both.layer_to_standard(weights, bias)
        if is_scaled:  # Weights that are all zero would sit on a saddle.
            unseen = np.maximum(0, 1 - (units / (_FAINT_COLUMN * units.max())) ** 2)
            first[0][...] += rng.normal(0, np.sqrt(unseen / len(units)), weights.shape)

        def attributes(trained: list[Layer]) -> dict[str, list[np.ndarray]]:
            layers = [*frozen, both.layer_to_original(*trained[0], dtype), *trained[1:]]
            return {
                "coefs_": [weights.astype(dtype) for weights, _ in layers],
                "intercepts_": [bias.astype(dtype) for _, bias in layers],
            }

        options = options._replace(tol=self.tol_).converting(attributes)
        trained, converged = train_network(
            [first, *upper],
            [first_decay if is_scaled else first_decay / both.scale**2, *decays],
            rows.cached(), labels, options,
        )  # fmt: skip
        self.__dict__.update(attributes(trained))
        return converged

    @override
    def _describe_progress(self, latest: dict[str, float]) -> str:
        terms = "cross-entropy {cross_entropy:.3g} + decay {weight_decay:.3g}"
        return ("{total:.4g} = " + terms).format_map(latest)

    def _choose_decays(self, n_layers: int, n_frozen: int, n_rows: int) -> np.ndarray:
        decays = np.zeros(n_layers)
        if self.weight_decay != "auto":
            decays[n_frozen:] = self.weight_decay
        elif n_frozen:
            decays[-1] = _AUTO_DECAY / n_rows
        else:
            width = min(1.0, self.n_features_in_ / _MNIST_WIDTH)
            decays[0] = _AUTO_FIRST_DECAY * width**_WIDTH_POWER / n_rows
            decays[1:] = _AUTO_DECAY * min(1, 2 / (n_layers - 1)) / n_rows
        return decays

    def _warn_if_at_chance(self, labels: np.ndarray) -> None:
        if self.history_["cross_entropy"][-1] > _CHANCE * label_entropy(labels):
            warn(
                self,
                "predicts its training labels hardly better than chance; check that X "
                "tells the classes apart, keep fine_tune=True, and lower weight_decay "
                "or give it more labelled rows.",
            )

    def _forward(self, X: Any, classify: bool) -> np.ndarray:
        X = check_rows(self, X, reset=False)
        parts = fitted_beside(X, *self.coefs_), fitted_beside(X, *self.intercepts_)
        layers: list[Layer] = list(zip(*parts, strict=True))
        forward: Callable[[np.ndarray], np.ndarray] = (
            partial(probabilities, layers)
            if classify
            else lambda block: activations(layers[:-1], block)[-1]
        )
        with open_rows(X, self.n_jobs) as rows:
            return rows.stack(forward, layers[-1][0].shape[0 if classify else 1])
