"""Check the package as users get it, each time in a clean environment.

``nox`` runs everything; ``nox -s "installed(wheel)"`` runs one session.
"""

import re
import tomllib
from pathlib import Path
from tempfile import TemporaryDirectory

import nox

ROOT = Path(__file__).parent
PIPELINE = """
from sklearn.datasets import load_digits
from sklearn.linear_model import RidgeClassifier
from sklearn.pipeline import make_pipeline
from skufldl import ConvolutionalFeatures

X, y = load_digits().images, load_digits().target
model = make_pipeline(ConvolutionalFeatures(n_components=20), RidgeClassifier())
assert model.fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.9
"""


@nox.session(python=["3.14", "3.15"])
def tests(session):
    """Test with the newest dependencies."""
    session.install("-e", ".[test]")
    session.run("pytest", *session.posargs)


@nox.session
def lowest(session):
    """Test with the lowest versions that the package declares."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    floors = project["dependencies"] + project["optional-dependencies"]["dask"]
    session.install("-e", ".[test]", *(floor.replace(">=", "==") for floor in floors))
    session.run("pytest", *session.posargs)


@nox.session
def interop(session):
    """Exchange models with the real SAELens and sparsify, and follow the manual."""
    session.install("-e", ".[test]", "sae-lens", "eai-sparsify")
    session.run("python", "-c", "import sae_lens, sparsify")  # Or tests would skip.
    session.run("pytest", "tests/interop", *session.posargs)
    page = (ROOT / "docs/language-models.md").read_text("utf-8")
    code = "\n".join(re.findall(r"```py\n(.*?)```", page, re.DOTALL))
    with session.chdir(session.create_tmp()):
        session.run("python", "-c", code, env={"MPLBACKEND": "Agg"}, log=False)


@nox.session
def numba_prerelease(session):
    """Test with Numba's newest pre-release, since the kernels use its internals."""
    session.install("-e", ".[test]")
    session.install("--pre", "--upgrade", "numba")
    session.run("pytest", *session.posargs)


@nox.session
@nox.parametrize("source", [nox.param(s, id=s) for s in ("wheel", "sdist", "git")])
def installed(session, source):
    """Install outside the checkout, and run the command and a pipeline."""
    with TemporaryDirectory() as folder, session.chdir(folder):
        if source == "git":
            session.install(f"git+{ROOT.as_uri()}")
        else:
            session.install("build")
            session.run(
                "python", "-m", "build", f"--{source}", "-o", ".", ROOT, silent=True
            )
            session.install(*Path(folder).iterdir())
        session.run("skufldl", "--n-components", "16", silent=True)
        session.run("python", "-c", PIPELINE, log=False)
