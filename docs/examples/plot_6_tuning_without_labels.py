"""
Tuning without labels
=====================

``score`` always prefers less sparsity. Predicting hidden entries does not, so it can
choose ``alpha``.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV

from skufldl import SparseCoder
from skufldl.metrics import imputation_score

alphas = np.geomspace(0.25, 16, 7)
search = GridSearchCV(
    SparseCoder(64, random_state=0),
    {"alpha": alphas},
    scoring={"imputation_score": imputation_score, "score": SparseCoder.score},
    refit="imputation_score",
    cv=2,
).fit(load_digits().data)

_, ax = plt.subplots(layout="constrained")
for name in ("score", "imputation_score"):
    ax.semilogx(alphas, search.cv_results_[f"mean_test_{name}"], "o-", label=name)
ax.axvline(search.best_params_["alpha"], color="gray", linestyle="--", label="Chosen")
ax.set(xlabel="alpha", ylabel="Explained variance of held-out rows")
ax.legend()
plt.show()
