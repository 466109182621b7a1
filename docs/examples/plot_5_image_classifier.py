"""
From images to a classifier
===========================

A grid search over the features and the classifier together, on 8 by 8 digits.
"""

import matplotlib.pyplot as plt
from sklearn.datasets import load_digits
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skufldl import ConvolutionalFeatures

digits, sizes, grids = load_digits(), [5, 20, 80], [1, 2]
classifier = make_pipeline(StandardScaler(), RidgeClassifier(alpha=100))
search = GridSearchCV(
    make_pipeline(ConvolutionalFeatures(random_state=0), classifier),
    {
        "convolutionalfeatures__n_components": sizes,
        "convolutionalfeatures__pool_grid": grids,
    },
    cv=3,
).fit(digits.images, digits.target)

scores = search.cv_results_["mean_test_score"].reshape(len(sizes), len(grids))
raw = cross_val_score(classifier, digits.data, digits.target, cv=3).mean()
_, ax = plt.subplots(layout="constrained")
ax.semilogx(sizes, scores, "o-", label=[f"{n} x {n} pooling grid" for n in grids])
ax.axhline(raw, color="gray", linestyle="--", label="Raw pixels")
ax.set_xticks(sizes, sizes)
ax.minorticks_off()
ax.set(xlabel="Atoms", ylabel="Cross-validated accuracy")
ax.legend()
plt.show()
