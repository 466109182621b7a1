"""Test accuracies of learned features, beside raw pixels and random filters.

    python -m benchmarks.accuracy DATA [TASK ...]

DATA holds ``mnist.npz``, ``fashion.npz`` and ``cifar10.npz``, each with uint8 arrays
``X_train``, ``y_train``, ``X_test`` and ``y_test``. The classifier's one setting is
chosen on the last fifth of the training set; the test set is then scored once.
"""

import argparse
import time
from functools import cache, partial
from pathlib import Path

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

from benchmarks.linear_svm import LinearSVM, standardize_in_place
from skufldl import (
    ZCA,
    ContrastNormalizer,
    ConvolutionalFeatures,
    PatchExtractor,
    SparseAutoencoder,
    SparseCoder,
    StackedAutoencoderClassifier,
    ThresholdEncoder,
)


def load(path, classes=range(10)):
    """Return training images and labels, and then test ones."""
    data, parts = np.load(path), []
    for part in ("train", "test"):
        chosen = np.isin(data[f"y_{part}"], classes)
        parts += [data[f"X_{part}"][chosen], data[f"y_{part}"][chosen]]
    return parts


def pixels(images):
    return images.reshape(len(images), -1) / np.float32(255)


def linear_accuracy(features, X_train, y_train, X_test, y_test):
    """Raise C by factors of 3 while the validation accuracy rises; refit and test."""
    train, test, cut = features(X_train), features(X_test), len(y_train) * 4 // 5
    standardize_in_place(train, test)
    svm, C, best = LinearSVM(train, y_train.max() + 1), 3 / train.shape[1], 0
    while (
        score := svm.fit(train[:cut], y_train[:cut], C).score(
            train[cut:], y_train[cut:]
        )
    ) > best:
        best, C = score, 3 * C
    return svm.fit(train, y_train, C / 3).score(test, y_test)


@cache
def raw_accuracy(path, classes=range(10)):
    return linear_accuracy(pixels, *load(path, classes))


def random_filters(n_filters, width):
    filters = np.random.default_rng(0).standard_normal((n_filters, width))
    return filters / np.linalg.norm(filters, axis=1, keepdims=True)


def untrained(model, X):
    """Return the model with random filters of the same norms in place of its own."""
    for layer in model:
        norms = np.linalg.norm(layer.components_, axis=1, keepdims=True)
        layer.components_ = np.float32(norms * random_filters(*layer.components_.shape))
        if isinstance(
            layer, SparseAutoencoder
        ):  # Rescaled and centred, so that it fires.
            inputs = X @ layer.components_.T
            layer.components_ /= inputs.std(axis=0)[:, None]
            layer.intercept_ = -inputs.mean(axis=0) / inputs.std(axis=0)
            X = layer.transform(X)
    return model


def self_taught(data):
    path, labelled = data / "mnist.npz", load(data / "mnist.npz", range(5))
    unlabelled = pixels(load(path, range(5, 10))[0])
    model = SparseAutoencoder(200, sparsity_target=0.1, tol=0.01, random_state=0).fit(
        unlabelled
    )
    accuracy = partial(linear_accuracy, lambda X: model.transform(pixels(X)), *labelled)
    yield accuracy()
    yield raw_accuracy(path, range(5))
    untrained([model], unlabelled)
    yield accuracy()


def stacked(data):
    X_train, y_train, X_test, y_test = parts = load(data / "mnist.npz")
    layers = [SparseAutoencoder(200, sparsity_target=0.1, tol=0.02) for _ in range(2)]
    model = StackedAutoencoderClassifier(make_pipeline(*layers), random_state=0)
    yield model.fit(pixels(X_train), y_train).score(pixels(X_test), y_test)
    yield raw_accuracy(data / "mnist.npz")
    encoder = untrained(model.encoder_, pixels(X_train))
    yield linear_accuracy(lambda X: encoder.transform(pixels(X)), *parts)


def convolutional(name, data, learner=None, **settings):
    parts = load(data / f"{name}.npz")
    if learner is not None:
        whitening = ContrastNormalizer(epsilon=200), ZCA(epsilon=0.2)
        settings["encoder"] = make_pipeline(*whitening, learner)
    model = ConvolutionalFeatures(**settings, random_state=0).fit(parts[0])
    yield linear_accuracy(model.transform, *parts)
    yield raw_accuracy(data / f"{name}.npz")
    last = model.encoder_[-1]
    if isinstance(last, ThresholdEncoder):
        filters = random_filters(*last.components_.shape)
        encoder = clone(model.encoder_).set_params(
            thresholdencoder__learner=SparseCoder(dict_init=filters, max_iter=0)
        )
        pooling = {"power": model.power_, "pool_overlap": model.pool_overlap_}
        model.set_params(encoder=encoder, **pooling).fit(parts[0])
    else:
        patches = PatchExtractor(model.patch_size, n_patches=10_000, random_state=0)
        untrained(
            [last], model.encoder_[:-1].transform(patches.fit_transform(parts[0]))
        )
    yield linear_accuracy(model.transform, *parts)


def cifar(learner, data, n_patches=400_000):
    pooling = {"pool_grid": 3, "pool_overlap": 0.5, "power": 0.5}
    return convolutional("cifar10", data, learner, n_patches=n_patches, **pooling)


TASKS = {
    "self-taught": self_taught,
    "stacked": stacked,
    "mnist": partial(convolutional, "mnist"),
    "fashion": partial(convolutional, "fashion"),
    "cifar-autoencoder": partial(
        cifar, SparseAutoencoder(1600, sparsity_target=0.02, tol=0.02), n_patches=50_000
    ),
    "cifar-dictionary": partial(
        cifar, ThresholdEncoder(SparseCoder(1600), threshold=0.45)
    ),
    # Its features take 14 GB.
    "cifar-best": partial(cifar, ThresholdEncoder(SparseCoder(3200), threshold=0.45)),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument(
        "tasks", nargs="*", default=TASKS, help=f"any of {', '.join(TASKS)}"
    )
    options = parser.parse_args()
    print(
        "| Task | Learned | Time | Raw pixels | Random filters |\n" + "| --- " * 5 + "|"
    )
    for name in options.tasks:
        start, accuracies = time.perf_counter(), TASKS[name](options.data)
        learned = next(accuracies)
        print(
            f"| {name} | {learned:.2%} | {time.perf_counter() - start:.0f} s |",
            end="",
            flush=True,
        )
        print("".join(f" {accuracy:.2%} |" for accuracy in accuracies), flush=True)


if __name__ == "__main__":
    main()
