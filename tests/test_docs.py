import inspect
import re
from operator import attrgetter
from pathlib import Path

import pytest

import skufldl

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda p: p.name
)
def test_code_runs_and_links_resolve(page, tmp_path, monkeypatch):
    text = page.read_text(encoding="utf-8")
    for target in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / target).exists()
    monkeypatch.chdir(tmp_path)
    exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), {})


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
