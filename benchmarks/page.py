"""Write results into the manual's performance page."""

import math
import textwrap

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

RACE_COLUMNS = "Case", "Peer", "Its time", "Ours", "Ratio (range)", "Goal", "Quality"


def row(*cells):
    return f"| {' | '.join(map(str, cells))} |"


def header(*names):
    return [row(*names), row(*["---"] * len(names))]


def duration(seconds):
    if math.isinf(seconds):
        return "never"
    unit, name = (1, "s") if seconds >= 0.9995 else (1e3, "ms")
    return f"{unit * seconds:.3g} {name}"


def ratio(value):
    return f"{value:.{0 if value >= 9.95 else 1}f}"


def race_rows(results, goal):
    """Yield a row for each contest among one case's results: its median seed.

    Peers that stand in for one another share a row, since a seed has only one of them.
    """
    names = {result.peer for result in results}
    are_rivals = isinstance(goal, dict) or goal is None
    for name in sorted(names) if are_rivals else [None]:
        own = sorted(
            (result for result in results if name in (None, result.peer)),
            key=lambda result: result.ratio,
        )
        middle, wanted = own[len(own) // 2], goal[name] if goal and name else goal
        shown = "over " * middle.is_bound + ratio(middle.ratio)
        shown = f"**{shown}**" if middle.ratio < (wanted or 0) else shown
        if len(own) > 1:
            shown += f" ({ratio(own[0].ratio)} to {ratio(own[-1].ratio)})"
        times = map(duration, (middle.peer_seconds, middle.our_seconds))
        yield row(middle.case, middle.peer, *times, shown, wanted or "", middle.quality)


def _draw(axes, results):
    curves = {}
    for result in results:
        for name, points in result.curves:
            curves[name] = max(points, curves.get(name, ()), key=len)
    curves = {"skufldl": curves.pop("skufldl")} | curves
    best = np.nanmin([point.loss for points in curves.values() for point in points])
    # A peer's first steps would flatten everything else.
    worst = 1.3 * best if best > 0 else np.inf
    for name, points in curves.items():
        seconds, losses = np.transpose(points)
        shown = losses <= worst
        axes.plot(seconds[shown], np.sign(best) * losses[shown], ".-", label=name)
    axes.set(xscale="log", xlabel="Seconds")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.set_title(textwrap.fill(results[0].case, 40), fontsize="small")
    axes.legend(frameon=False, fontsize="small")


def plot(cases, quality, path):
    """Draw quality against time for each case, from its first seed's results."""
    figure = Figure((4.2 * len(cases), 3.2), layout="constrained")
    for place, results in enumerate(cases, 1):
        _draw(figure.add_subplot(1, len(cases), place, ylabel=quality), results)
    figure.savefig(path, dpi=110)


def replace_section(page, name, lines):
    """Put the lines between the page's two marks of this name."""
    start, end = f"<!-- {name} -->\n", f"\n<!-- end of {name} -->"
    before, _, rest = page.read_text(encoding="utf-8").partition(start)
    after = rest[rest.index(end) :]
    page.write_text(f"{before}{start}\n" + "\n".join(lines) + f"\n{after}", "utf-8")


def write_sections(page, sections, names, *arguments):
    """Print the lines of the named sections, or of all, and put them in any page."""
    for name in names or sections:
        lines = []
        for line in sections[name](*arguments):
            print(line, flush=True)
            lines.append(line)
        if page:
            replace_section(page, name, lines)
