"""
A frame of mixed types
======================

These simulated machines fail when they run too hot for their load, or too cold, and
each type has its own normal temperature. A linear classifier cannot say "too far from
normal"; with learned features it can.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from skufldl import ZCA, SparseCoder, SparseImputer, ThresholdEncoder
from skufldl.plotting import plot_filters

rng, n = np.random.default_rng(0), 2000
kind, load, drift = rng.integers(3, size=n), rng.random(n), rng.normal(0, 8, n)
X = pd.DataFrame(
    {
        "type": pd.Categorical.from_codes(kind, ["pump", "fan", "press"]),
        "power": 500 + 4000 * load + rng.normal(0, 100, n),
        "speed": np.where(rng.random(n) < 0.2, np.nan, 1500 - 300 * load**2),
        "temperature": 40 + 10 * kind + 30 * load + drift,
        "age": rng.exponential(5, n),
    }
)
fails = np.abs(drift) + rng.normal(0, 1.5, n) > 7
X_train, X_test, y_train, y_test = train_test_split(X, fails, random_state=0)

columns = make_column_transformer(
    (OneHotEncoder(), make_column_selector(dtype_include="category")),
    remainder=SparseImputer(random_state=0),
    verbose_feature_names_out=False,
)
features = make_pipeline(
    ZCA(epsilon=1), ThresholdEncoder(SparseCoder(200, random_state=0))
)
model = Pipeline(
    [
        ("columns", columns),
        ("scaler", StandardScaler()),
        ("features", features),
        ("classifier", LogisticRegression(max_iter=1000)),
    ]
)
grid = {"features__zca__epsilon": [0.1, 1], "classifier__alpha": [1, 10]}
search = GridSearchCV(model, grid, cv=3).fit(X_train, y_train)
alone = model.set_params(features="passthrough").fit(X_train, y_train)
print(f"Classifier alone: {alone.score(X_test, y_test):.1%}")
print(f"With features:    {search.score(X_test, y_test):.1%}")

# %%
# A few atoms show which columns go together.

few = make_pipeline(columns, StandardScaler(), SparseCoder(6, random_state=0))
plot_filters(few.fit(X_train))
plt.show()
