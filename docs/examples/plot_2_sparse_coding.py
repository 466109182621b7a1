"""
Sparse coding
=============

Learn a dictionary for patches of photographs, and rebuild patches from a few atoms.
"""

import matplotlib.pyplot as plt
import numpy as np

from skufldl import PatchExtractor, SparseCoder
from skufldl.datasets import load_photos
from skufldl.image import whiten_images
from skufldl.plotting import plot_filters

extractor = PatchExtractor(12, n_patches=50_000, random_state=0)
patches = extractor.fit_transform(whiten_images(load_photos()))
coder = SparseCoder(196, random_state=0).fit(patches)
plot_filters(coder)

# %%
# A fixed dictionary codes with any number of atoms.
chosen = patches[np.argsort(patches.std(axis=1))[-8000::1000]]
rows = {"Patches": chosen}
for count in (3, 10, 30):
    fixed = SparseCoder(n_nonzero_coefs=count, dict_init=coder.components_, max_iter=0)
    rows[f"{count} atoms"] = fixed.inverse_transform(fixed.fit_transform(chosen))

_, axes = plt.subplots(len(rows), figsize=(7, 5), layout="constrained")
for ax, (title, images) in zip(axes, rows.items(), strict=True):
    ax.imshow(np.hstack(images.reshape(-1, 12, 12)), cmap="gray", vmin=-1.5, vmax=1.5)
    ax.set(title=title, xticks=[], yticks=[])
plt.show()
