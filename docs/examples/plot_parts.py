"""
Parts of digits
===============

When neither atoms nor codes may be negative, nothing can cancel, so atoms become
strokes that add up to a digit. With no penalty that is non-negative matrix
factorisation. A penalty makes each digit use fewer and larger parts.
"""

import matplotlib.pyplot as plt
from sklearn.datasets import load_digits
from sklearn.decomposition import NMF
from sklearn.metrics import r2_score

from skufldl import SparseCoder
from skufldl.plotting import plot_filters

X = load_digits().data
positive = {"positive_code": True, "positive_dict": True, "random_state": 0}
models = {
    "scikit-learn's NMF": NMF(16, max_iter=1000, random_state=0),
    "SparseCoder, alpha=0": SparseCoder(16, alpha=0, **positive),
    "SparseCoder, alpha=2": SparseCoder(16, alpha=2, **positive),
}
_, axes = plt.subplots(1, 3, figsize=(9, 3.6), layout="constrained")
for ax, (name, model) in zip(axes, models.items(), strict=True):
    codes = model.fit_transform(X)
    score = r2_score(X, codes @ model.components_, multioutput="variance_weighted")
    n_parts = (codes > 0).sum(axis=1).mean()
    plot_filters(model, patch_shape=(8, 8), ax=ax)
    ax.set_title(f"{name}\n{score:.0%} explained by {n_parts:.0f} parts")
plt.show()
