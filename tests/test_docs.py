import inspect
import re
from operator import attrgetter
from pathlib import Path

import pytest

import skufldl
from docs.draw import picture_names, run_code

ROOT = Path(__file__).parents[1]


PAGES = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("docs/results/*.md")]


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda p: str(p.relative_to(ROOT)))
def test_code_runs_and_its_pictures_and_links_exist(page):
    text = page.read_text(encoding="utf-8")
    for target in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / target).exists()
    assert "```py\n" not in text or page.stem == "language-models"  # nox runs that.
    if page.stem == "gpu":
        pytest.importorskip("torch")
    shown = re.findall(rf"pictures/({page.stem}-\d+\.png)", text)
    assert sorted(shown) == picture_names(page, run_code(page))


def public_names():
    for name in skufldl.__all__:
        if inspect.ismodule(module := getattr(skufldl, name)):
            yield from (f"{name}.{inner}" for inner in module.__all__)
        else:
            yield name


@pytest.mark.parametrize("name", list(public_names()))
def test_public_name_has_an_example_and_a_page(name):
    assert ">>>" in attrgetter(name)(skufldl).__doc__
    assert name in (ROOT / "docs/api.rst").read_text(encoding="utf-8").split()
