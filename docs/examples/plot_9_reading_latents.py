"""
From embeddings to latents that can be read
===========================================

A top-k autoencoder splits embeddings into sparse latents. A sparse linear classifier
then names a few for each class, and the rows that excite them show what they mean.

The embeddings here are made from digits, so that nothing is downloaded. Those of a
text or image network go in the same way.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from skufldl import ConvolutionalFeatures, TopKAutoencoder
from skufldl.metrics import top_activating_rows

digits = load_digits()
embed = make_pipeline(ConvolutionalFeatures(random_state=0), PCA(64, random_state=0))
X, y = embed.fit_transform(digits.images), digits.target

latents = TopKAutoencoder(64, n_nonzero_coefs=4, sparse_output=True, random_state=0)
classifier = LinearSVC(penalty="l1", C=0.02, random_state=0)
model = make_pipeline(latents, classifier).fit(X[::2], y[::2])
print(f"Accuracy: {model.score(X[1::2], y[1::2]):.1%}")
print(f"Latents for each class: {np.count_nonzero(classifier.coef_) / 10:.1f}")

# %%
# For each class, the two latents that speak most for it, and the five images that
# excite each most. They tend to be different ways of writing the digit.
rows = top_activating_rows(latents, X, n=5)
evidence = classifier.coef_ * latents.activation_frequency_
_, axes = plt.subplots(5, 4, figsize=(10, 5), layout="constrained")
for digit, pair in enumerate(axes.reshape(10, 2)):
    for ax, latent in zip(pair, np.argsort(-evidence[digit]), strict=False):
        ax.imshow(np.hstack(digits.images[rows[latent]]), cmap="gray_r")
        ax.set(title=f"{digit}: latent {latent}", xticks=[], yticks=[])
plt.show()
