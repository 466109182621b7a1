"""Set-up shared by the tests and the docstrings' examples."""

import os

import pytest

# SciPy reads this on import, and scikit-learn's array_api_dispatch requires it.
os.environ["SCIPY_ARRAY_API"] = "1"
os.environ["MPLBACKEND"] = "Agg"


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    from matplotlib import pyplot

    pyplot.close("all")
