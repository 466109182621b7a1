"""
Denoising and inpainting
========================

Both learn from the damaged image itself.
"""

import matplotlib.pyplot as plt
import numpy as np

from skufldl.datasets import load_photos
from skufldl.image import denoise, inpaint

photo, rng = load_photos(color=True)[0][20:220, 100:350], np.random.default_rng(0)
noisy = photo + rng.normal(0, 0.1, photo.shape)
holed = np.where(rng.random((*photo.shape[:2], 1)) < 0.6, np.nan, photo)
images = {
    "Noisy": noisy,
    "Denoised": denoise(noisy),
    "60% missing": np.nan_to_num(holed),
    "Inpainted": inpaint(holed),
}

_, axes = plt.subplots(2, 2, figsize=(8, 7), layout="constrained")
for ax, (title, image) in zip(axes.flat, images.items(), strict=True):
    psnr = -10 * np.log10(np.mean((image - photo) ** 2))
    ax.imshow(image.clip(0, 1))
    ax.set(title=f"{title}: {psnr:.1f} dB", xticks=[], yticks=[])
plt.show()
