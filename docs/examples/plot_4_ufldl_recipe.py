"""
The UFLDL recipe beside the default solver
==========================================

The exercise frees the atoms' norms and stops its code solver after 20 steps. L-BFGS
gets further in those steps than conjugate gradient, and so shrinks some atoms and
orders the map less. The default holds the norms fixed, and has no such trouble.

To be quick, the recipe makes 60 updates of 1,000 patches here, not 200 of 2,000.
"""

import time

import matplotlib.pyplot as plt

from skufldl import PatchExtractor, TopographicSparseCoder
from skufldl.datasets import load_photos
from skufldl.image import whiten_images
from skufldl.metrics import topographic_order
from skufldl.plotting import plot_filters

extractor = PatchExtractor(8, n_patches=20_000, random_state=0)
patches = extractor.fit_transform(whiten_images(load_photos()))
recipe = {
    "alpha": 0.05,
    "epsilon": 1e-5,
    "weight_decay": 1e-2,
    "batch_size": 1000,
    "max_iter": 60,
}
settings = {
    "Recipe, CG": recipe | {"fit_solver": "cg"},
    "Recipe, L-BFGS": recipe | {"fit_solver": "lbfgs"},
    "Default": {},
}

_, axes = plt.subplots(1, 3, figsize=(12, 4.6), layout="constrained")
for ax, (name, options) in zip(axes, settings.items(), strict=True):
    start = time.perf_counter()
    coder = TopographicSparseCoder(121, **options, random_state=0).fit(patches)
    seconds, order = time.perf_counter() - start, topographic_order(coder, patches)
    plot_filters(coder, ax=ax).set_title(f"{name}: order {order:.2f}, {seconds:.0f} s")
plt.show()
