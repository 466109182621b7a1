"""
Learning from a stream
======================

``partial_fit`` takes 200 patches at a time, and in one pass comes near to ``fit``.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.base import clone

from skufldl import PatchExtractor, SparseAutoencoder, SparseCoder
from skufldl.datasets import load_photos
from skufldl.image import whiten_images

extractor = PatchExtractor(8, n_patches=44_000, random_state=0)
patches = extractor.fit_transform(whiten_images(load_photos()))
held_out, patches = np.split(np.random.default_rng(0).permutation(patches), [4000])

_, ax = plt.subplots(layout="constrained")
for model in (SparseAutoencoder(64, random_state=0), SparseCoder(64, random_state=0)):
    goal, ratios = clone(model).fit(patches).objective(held_out).total, {}
    for seen in range(200, len(patches) + 1, 200):
        model.partial_fit(patches[seen - 200 : seen])
        if seen % 2000 == 0:
            ratios[seen] = model.objective(held_out).total / goal
    ax.plot(list(ratios), list(ratios.values()), label=type(model).__name__)
ax.axhline(1, color="gray", linestyle="--", label="fit on all the rows")
ax.set(xlabel="Rows seen", ylabel="Held-out objective, relative to fit")
ax.legend()
plt.show()
