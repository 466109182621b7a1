"""
Separating two stains
=====================

Each stain absorbs light in its own proportions of red, green and blue, and absorbances
add. So two non-negative atoms are the stains' colours, and a pixel's code says how much
it has of each (Vahadane et al. 2016). The picture of colonic glands is from the Center
for Microscopy and Molecular Imaging, by way of scikit-image.
"""

import matplotlib.pyplot as plt
import numpy as np
from skimage.data import immunohistochemistry

from skufldl import SparseCoder

picture = immunohistochemistry()
pixels = picture.reshape(-1, 3) + 1.0
bare_glass = np.percentile(pixels, 85, axis=0)
absorbance = np.log(bare_glass / pixels).clip(0)
# Too large a penalty draws the colours together, and too small a one drives them apart.
coder = SparseCoder(
    2, alpha=0.015, positive_code=True, positive_dict=True, random_state=0
)
coder.fit(absorbance)
amounts = coder.transform(absorbance)

_, axes = plt.subplots(1, 3, figsize=(9, 3.3), layout="constrained")
axes[0].imshow(picture)
by_redness = np.argsort(coder.components_[:, 0])
for ax, stain in zip(axes[1:], by_redness, strict=True):
    alone = np.outer(amounts[:, stain], coder.components_[stain])
    ax.imshow(np.exp(-alone).reshape(picture.shape))
for ax, title in zip(axes, ["Both", "DAB", "Haematoxylin"], strict=True):
    ax.set(title=title, xticks=[], yticks=[])
plt.show()
