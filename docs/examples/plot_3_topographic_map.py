"""
A topographic map
=================

Atoms that fire together gather on the grid, so orientation changes smoothly over it.
"""

import matplotlib.pyplot as plt

from skufldl import PatchExtractor, TopographicSparseCoder
from skufldl.datasets import load_photos
from skufldl.image import whiten_images
from skufldl.metrics import topographic_order
from skufldl.plotting import plot_filters, plot_orientation_map

extractor = PatchExtractor(12, n_patches=50_000, random_state=0)
patches = extractor.fit_transform(whiten_images(load_photos()))
coder = TopographicSparseCoder(256, random_state=0).fit(patches)

_, (left, right) = plt.subplots(1, 2, figsize=(11, 5), layout="constrained")
plot_filters(coder, ax=left).set_title(f"Order {topographic_order(coder, patches):.2f}")
plot_orientation_map(coder, ax=right)
plt.show()
