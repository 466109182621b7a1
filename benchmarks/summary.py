"""Draw the figure of docs/performance.md from the table on that page."""

import re
from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).parents[1] / "docs"


def _draw(axes, ranges, **labels):
    """Draw a bar from 1 to each range's middle, and a line across the range."""
    for place, (low, high) in enumerate(ranges.values()):
        middle = (low * high) ** 0.5
        axes.barh(place, middle - 1, left=1, color="lightsteelblue")
        axes.plot([low, high], [place, place], "|-", color="navy")
    axes.axvline(1, color="gray")
    axes.set_yticks(range(len(ranges)), ranges)
    axes.set(ylim=(len(ranges) - 0.5, -0.5), **labels)
    axes.xaxis.set_major_formatter("{x:g}")


def main():
    errors, speeds = {}, {}
    rows = re.findall(
        r"^\| \[(.*)\].*?\|(.*)\|(.*)\|(.*)\|$",
        (DOCS / "performance.md").read_text("utf-8"),
        re.MULTILINE,
    )
    for job, peer, *cells in rows:
        for ranges, cell in zip((errors, speeds), cells, strict=True):
            if values := list(map(float, re.findall(r"[\d.]+", cell))):
                ranges[f"{job} ({peer.strip()})"] = values[0], values[-1]
    figure = Figure((8, 6.5), layout="constrained")
    top, bottom = figure.subplots(2, height_ratios=(len(speeds), len(errors)))
    _draw(top, speeds, xscale="log", xlabel="Times faster: right is better")
    _draw(bottom, errors, xlabel="Our error as a share of theirs: left is better")
    figure.savefig(DOCS / "pictures/performance.png", dpi=90)


if __name__ == "__main__":
    main()
