"""
Autoencoder filters
===================

The first UFLDL exercise: 25 hidden units that fire rarely become edge detectors.
"""

import matplotlib.pyplot as plt
from sklearn.pipeline import make_pipeline

from skufldl import PatchExtractor, PatchScaler, SparseAutoencoder
from skufldl.datasets import load_photos
from skufldl.image import whiten_images
from skufldl.plotting import plot_filters, plot_history

model = make_pipeline(
    PatchExtractor(8, n_patches=10_000, random_state=0),
    PatchScaler(),
    SparseAutoencoder(
        25, sparsity_target=0.01, sparsity_weight=3, weight_decay=1e-4, random_state=0
    ),
).fit(whiten_images(load_photos()))

_, (left, right) = plt.subplots(1, 2, figsize=(9, 4), layout="constrained")
plot_filters(model, ax=left)
plot_history(model, ax=right)
plt.show()
