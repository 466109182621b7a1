"""Save a model of each kind in today's format: ``python tests/saved/make.py``.

Each file holds a model, its rows and its output. One that exists is left alone.
"""

import pickle
import sys
from pathlib import Path

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

import skufldl as sk
from skufldl._estimator.saving import FORMAT

sys.path.insert(0, str(Path(__file__).parents[1]))
from catalogue import ESTIMATORS, SHORT, fitted, name_of

ROWS = np.random.default_rng(0).standard_normal((30, 8))
HOLED = np.where(ROWS[::-1] > 1, np.nan, ROWS)
RECIPE = {"alpha": 0.05, "epsilon": 1e-5, "weight_decay": 0.01}
LAYERS = make_pipeline(
    sk.SparseAutoencoder(4, **SHORT), sk.SparseAutoencoder(3, **SHORT)
)
OPTIONS = {
    "SparseAutoencoder": {
        "sigmoid": {"output_activation": "sigmoid"},
        "scipy": {"fit_solver": "lbfgs"},
        "penalties": {"sparsity_target": 0.1, "sparsity_weight": 1, "weight_decay": 0},
    },
    "SparseCoder": {
        "count": {"n_nonzero_coefs": 2, "sparse_output": True},
        "positive": {"positive_code": True, "alpha": 0.3},
        "elastic": {"alpha": np.linspace(0, 1, 6), "ridge_alpha": 0.5},
        "error": {"max_error": 2, "pursuit": "correlation"},
        "parts": {"alpha": 0, "positive_dict": True},
        "smooth": {"epsilon": 1e-3, "center": False, "transform_tol": 1e-9},
        "decay": {"weight_decay": 0.01, "batch_size": 16},
        "given": {"dict_init": ROWS[:6], "max_iter": 0},
        "cg": {"fit_solver": "cg", **RECIPE},
        "lbfgs": {"fit_solver": "lbfgs", **RECIPE},
    },
    "TopographicSparseCoder": {
        "pooled": {"output": "pooled", "wrap": False, "grid_shape": (1, 6)},
        "single": {"pool_size": 1, "sparse_output": True},
        "cg": {"fit_solver": "cg", **RECIPE},
    },
    "TopKAutoencoder": {
        "auto": {"n_components": None, "n_nonzero_coefs": "auto"},
        "sparse": {"sparse_output": True, "batch_size": 16, "warm_start": True},
        "nested": {"selection": "batch", "nested": "auto"},
    },
    "StackedAutoencoderClassifier": {
        "frozen": {"fine_tune": False, "weight_decay": 0.01},
        "deep": {"encoder": LAYERS, "unlabeled": -1},
    },
    "ConvolutionalSparseCoder": {
        "signed": {"positive_code": False, "center": False, "pool_grid": 2},
    },
    "ThresholdEncoder": {"fixed": {"threshold": 0.5, "split_sign": False}},
    "SparseImputer": {"coder": {"coder": sk.SparseCoder(6, **SHORT)}},
    "PatchScaler": {"range": {"n_std": 2, "feature_range": (-1, 1)}},
    "ContrastNormalizer": {"fixed": {"epsilon": 0.1}},
    "ZCA": {"fixed": {"epsilon": 0.1}},
    "PatchExtractor": {"strided": {"n_patches": None, "stride": 2}},
    "ConvolutionalFeatures": {
        "max": {"pooling": "max", "power": 0.7, "pool_overlap": 0.25, "stride": 2},
        "encoder": {"encoder": sk.SparseAutoencoder(3, **SHORT), "n_components": None},
    },
}  # fmt: skip


def streamed(estimator, X, n_passes):
    model = clone(estimator)
    for batch in np.array_split(X, 5) * n_passes:
        model.partial_fit(batch)
    return model


def models_of(estimator):
    """Yield a label, a fitted model and its rows."""
    rows = HOLED if isinstance(estimator, sk.SparseImputer) else ROWS
    single = rows.astype(np.float32)
    yield "", fitted(estimator, rows), rows
    yield "-float32", fitted(estimator, single), single
    if hasattr(estimator, "partial_fit"):
        yield "-early-stream", streamed(estimator, ROWS, 1), ROWS
        yield "-late-stream", streamed(estimator, single, 60), single
        yield "-fit-and-stream", fitted(estimator, ROWS).partial_fit(ROWS[:5]), ROWS
    for label, settings in OPTIONS[name_of(estimator)].items():
        X = 1 / (1 + np.exp(ROWS)) if label == "sigmoid" else rows
        yield f"-{label}", fitted(clone(estimator).set_params(**settings), X), X


if __name__ == "__main__":
    for estimator in ESTIMATORS:
        for label, model, X in models_of(estimator):
            name = f"{name_of(estimator)}-{FORMAT}{label}.pkl"
            if not (path := Path(__file__).with_name(name)).exists():
                path.write_bytes(pickle.dumps((model, X, model.transform(X)), 5))
