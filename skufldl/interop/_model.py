"""A sparse autoencoder as plain arrays: what the estimator and each format share."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.utils.validation import check_is_fitted

from skufldl._core.arrays import to_numpy
from skufldl._core.networks.layers import Weights
from skufldl._core.topk.selection import Threshold
from skufldl._estimator.settings import remember_settings
from skufldl.autoencoders._base import named
from skufldl.autoencoders.topk import TopKAutoencoder


class PlainModel(NamedTuple):
    """Codes keep what passes `thresholds`, or if there are none the largest few."""

    weights: Weights
    thresholds: np.ndarray | None
    n_nonzeros: int | None  # With thresholds it is a mean, and may be unknown.
    metadata: dict[str, Any]
    nested: tuple[int, ...] = ()
    frequency: np.ndarray | None = None

    @classmethod
    def of(cls, model: Any) -> "PlainModel":
        """Return what a fitted estimator's `transform` now does."""
        model = model.estimator if isinstance(model, FrozenEstimator) else model
        if not isinstance(model, TopKAutoencoder):
            raise ValueError(
                f"A {type(model).__name__} cannot be exported; only a TopKAutoencoder "
                "that takes the activations as they are can."
            )
        check_is_fitted(model)
        model._check_weights(model.n_features_in_)
        selection = model._selection(model.components_)
        weights = Weights(*map(to_numpy, model._weights(model.components_)))
        if isinstance(selection, Threshold):
            thresholds, count = to_numpy(selection.levels), model.n_nonzero_coefs_
        else:
            thresholds, count = None, selection.count
        # Pruning latents by hand outdates the rest.
        k, frequency = len(weights.encoder), getattr(model, "activation_frequency_", ())
        sizes = getattr(model, "nested_", ())
        return cls(
            weights,
            thresholds,
            count,
            getattr(model, "metadata_", {}),
            sizes[:-1] if k in sizes[-1:] else (),
            to_numpy(frequency) if np.shape(frequency) == (k,) else None,
        )

    def as_estimator(self) -> TopKAutoencoder:
        """Return a fitted estimator."""
        (k, d), bias = self.weights.encoder.shape, self.weights.encoder_bias
        model = TopKAutoencoder(
            k,
            n_nonzero_coefs=self.n_nonzeros or "auto",
            selection="row" if self.thresholds is None else "batch",
            nested=self.nested or None,
        )
        fitted = named(self.weights) | {
            "threshold_": np.zeros_like(bias)
            if self.thresholds is None
            else self.thresholds,
            "n_nonzero_coefs_": self.n_nonzeros,
            "nested_": (*self.nested, k),
            "metadata_": self.metadata,
            "n_features_in_": d,
            "n_iter_": 0,
            "history_": {term: np.empty(0) for term in model._terms},
        }
        if self.frequency is not None:
            fitted["activation_frequency_"] = self.frequency
            fitted["n_dead_"] = int(np.sum(self.frequency == 0))
        model.__dict__.update(fitted)
        remember_settings(model)
        return model
