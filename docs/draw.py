"""Redraw the manual's pictures by running its code: ``python draw.py [PAGE ...]``."""

import contextlib
import re
import sys
import tempfile
from pathlib import Path

from matplotlib import pyplot

DOCS = Path(__file__).resolve().parent


def run_code(page):
    """Run a page's blocks of Python, and return the figures that they leave."""
    blocks = re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
    pyplot.close("all")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        exec("\n".join(blocks), {})
    return list(map(pyplot.figure, pyplot.get_fignums()))


def picture_names(page, figures):
    return [f"{page.stem}-{number + 1}.png" for number in range(len(figures))]


if __name__ == "__main__":
    drawn = (DOCS / f"{x.stem[:-2]}.md" for x in DOCS.glob("pictures/*-1.png"))
    for page in map(Path, sys.argv[1:] or drawn):
        figures = run_code(page)
        for name, figure in zip(picture_names(page, figures), figures, strict=True):
            figure.savefig(DOCS / "pictures" / name, dpi=90, bbox_inches="tight")
