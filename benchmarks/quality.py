"""Every estimator at its defaults on real tables, beside what else a user might do.

DATA holds ``tables.npz``, with arrays ``NAME_X`` and ``NAME_y`` for each table.
"""

import argparse
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.base import clone
from sklearn.datasets import load_iris, load_wine
from sklearn.decomposition import PCA
from sklearn.ensemble import IsolationForest
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, KNNImputer, SimpleImputer
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.metrics import roc_auc_score
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale
from sklearn.svm import SVC

import skufldl as sk
from benchmarks import page
from benchmarks.harness import timed

PAGE = Path(__file__).parents[1] / "docs/results/tables.md"
# Defaults were tuned on these. The other tables are held out.
TUNING = {"Satellite", "Vehicle", "Ionosphere", "Glass", "Shuttle", "spam", "iris"}
MAX_ROWS, FEW_LABELS, MISSING_SHARE, ANOMALY_SHARE = 3000, 50, 0.2, 0.05
HALVES = "Tuning half", "Held-out half", "All"

LEARNERS = [
    sk.SparseAutoencoder(),
    sk.SparseCoder(),
    sk.TopographicSparseCoder(),
    sk.TopKAutoencoder(),
]
STEPS = {
    "None": [],
    "`Nystroem()`": [Nystroem()],
    "`Nystroem()`, scaler": [Nystroem(), StandardScaler()],
    **{f"`{learner}`": [learner] for learner in LEARNERS},
    "`SparseAutoencoder()`, scaler": [LEARNERS[0], StandardScaler()],
    "`ThresholdEncoder(SparseCoder(50))`": [sk.ThresholdEncoder(sk.SparseCoder(50))],
    "`Nystroem(n_components=400)`, scaler": [
        Nystroem(n_components=400),
        StandardScaler(),
    ],
    "[The recommended pipeline](../tables.md), with 400 features": [
        sk.ZCA(epsilon=1),
        sk.ThresholdEncoder(sk.SparseCoder(200)),
    ],
}
CLASSIFIERS = [MLPClassifier(), SVC(), sk.StackedAutoencoderClassifier()]
IMPUTERS = [SimpleImputer(), KNNImputer(), IterativeImputer(), sk.SparseImputer()]
DETECTORS = [IsolationForest(), PCA(0.9), *LEARNERS]


def pipeline(seed, *steps):
    model = clone(make_pipeline(StandardScaler(), *steps))
    names = [name for name in model.get_params() if name.endswith("random_state")]
    return model.set_params(**dict.fromkeys(names, seed))


def drawn(X, y, seed, size=MAX_ROWS):
    chosen = np.random.default_rng(seed).permutation(len(X))[:size]
    return X[chosen], y[chosen]


def classify(steps, X, y, seed, n_labels=None):
    features = pipeline(seed, *steps).fit(X[::2])
    train, labels = features.transform(X[::2][:n_labels]), y[::2][:n_labels]
    model = LogisticRegression(max_iter=1000).fit(train, labels)
    return 100 * model.score(features.transform(X[1::2]), y[1::2])


def regress(steps, X, _, seed):
    """Predict the ranks of the column with most distinct values from the others."""
    target = np.argmax([len(np.unique(column)) for column in X.T])
    X, y = np.delete(X, target, 1), np.searchsorted(np.sort(X[:, target]), X[:, target])
    model = pipeline(seed, *steps, RidgeCV(np.logspace(-3, 3, 13))).fit(X[::2], y[::2])
    errors = model.predict(X[1::2]).clip(0, len(y)) - y[1::2]
    return 100 * (1 - np.mean(errors**2) / y[1::2].var())


def predict(classifier, X, y, seed):
    model, seconds = timed(pipeline(seed, classifier).fit, X[::2], y[::2])
    return 100 * model.score(X[1::2], y[1::2]), seconds


def impute(imputer, X, _, seed):
    X = scale(X[:, np.ptp(X, axis=0) > 0])
    hidden = np.random.default_rng([seed, 1]).random(X.shape) < MISSING_SHARE
    model = pipeline(seed, imputer)[-1]
    filled, seconds = timed(model.fit_transform, np.where(hidden, np.nan, X))
    return np.sqrt(np.mean((filled - X)[hidden] ** 2)), seconds


def detect(detector, X, y, seed):
    """Take the largest class for normal, and the others for anomalies."""
    is_normal = y == np.bincount(y).argmax()
    normal, others = X[::2][is_normal[::2]], X[::2][~is_normal[::2]]
    count = round(len(normal) * ANOMALY_SHARE / (1 - ANOMALY_SHARE))
    model = pipeline(seed, detector).fit(np.vstack([normal, others[:count]]))
    test, last = model[0].transform(X[1::2]), model[-1]
    if isinstance(last, PCA):
        scores = -((last.inverse_transform(last.transform(test)) - test) ** 2).sum(1)
    else:
        scores = last.score_samples(test)
    return 100 * roc_auc_score(is_normal[1::2], scores)


def comparison(measure, contestants, digits, tables, seeds):
    """Yield a table of each contestant's mean score, and of any time."""
    if isinstance(contestants, list):
        contestants = {f"`{model}`": model for model in contestants}
    is_tuning = np.array([name in TUNING for name in tables])
    first = next(iter(tables.values()))
    for place, (name, contestant) in enumerate(contestants.items()):
        measure(contestant, *drawn(*first, 0, 200), 0)  # Compiles.
        results = [
            [measure(contestant, *drawn(*table, seed), seed) for seed in seeds]
            for table in tables.values()
        ]
        scores, *times = np.atleast_3d(results).mean(axis=1).T
        if not place:
            yield from page.header("", *HALVES, *["Time"] * len(times))
        parts = scores[is_tuning], scores[~is_tuning], scores
        means = (f"{part.mean():.{digits}f}" for part in parts)
        yield page.row(name, *means, *(page.duration(t.mean()) for t in times))


def large_imputation(tables, _):
    table = drawn(*max(tables.values(), key=lambda table: len(table[0])), 0, 50_000)
    yield from page.header("", "Error", "Time")
    for imputer in IMPUTERS[1:]:
        impute(imputer, *drawn(*table, 0, 200), 0)
        error, seconds = impute(imputer, *table, 0)
        yield page.row(f"`{imputer}`", f"{error:.3f}", page.duration(seconds))


SECTIONS = {
    "features": partial(comparison, classify, STEPS, 1),
    "few-labels": partial(comparison, partial(classify, n_labels=FEW_LABELS), STEPS, 1),
    "regression": partial(comparison, regress, STEPS, 1),
    "classifiers": partial(comparison, predict, CLASSIFIERS, 1),
    "imputation": partial(comparison, impute, IMPUTERS, 3),
    "large-imputation": large_imputation,
    "anomalies": partial(comparison, detect, DETECTORS, 1),
}


def load_tables(folder):
    if folder is None:
        return {"iris": load_iris(return_X_y=True), "wine": load_wine(return_X_y=True)}
    arrays = np.load(folder / "tables.npz")
    names = [key.removesuffix("_X") for key in arrays if key.endswith("_X")]
    return {name: (arrays[f"{name}_X"], arrays[f"{name}_y"]) for name in names}


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.quality", None, __doc__)
    add = parser.add_argument
    add("sections", nargs="*", default=SECTIONS, help=f"any of {', '.join(SECTIONS)}")
    source = parser.add_mutually_exclusive_group(required=True).add_argument
    source("--data", type=Path, help="the folder of data files")
    source("--quick", action="store_true", help="try two tiny tables; write nothing")
    add("--seeds", type=int, default=3)
    options = parser.parse_args()
    tables = load_tables(options.data)
    seeds = range(1 if options.quick else options.seeds)
    warnings.filterwarnings("ignore", module="sklearn")  # Peers run out of iterations.
    for name in options.sections:
        lines = list(SECTIONS[name](tables, seeds))
        print(name, *lines, sep="\n", flush=True)
        if not options.quick:
            page.replace_section(PAGE, name, lines)


if __name__ == "__main__":
    main()
