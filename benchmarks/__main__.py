"""Time skufldl and its peers, and write the manual's tables and plots."""

import argparse
import shutil
import tempfile
from pathlib import Path

from benchmarks import page
from benchmarks.checks import CHECKS
from benchmarks.jobs import JOBS, Heat

RESULTS = Path(__file__).parents[1] / "docs" / "results"


def run_job(name, options):
    """Yield the lines of a job's section."""
    job, plotted = JOBS[name], []
    heats = job.heats
    if options.quick:
        heats = [Heat(heat.race, heat.goal, [job.quick]) for heat in heats]
    yield from page.header(*page.RACE_COLUMNS)
    for heat in heats:
        for case in heat.cases:
            results = list(heat.race(case, options.data, range(options.seeds)))
            yield from page.race_rows(results, heat.goal)
            if heat is heats[0]:
                plotted.append(results[: len(results) // options.seeds])
    if job.quality:
        picture = f"{name}.png"
        page.plot(plotted, job.quality, options.folder / picture)
        yield from ("", f"![{job.quality} against time]({picture})")


def main():
    names = [*JOBS, *CHECKS]
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("jobs", nargs="*", default=names, help=f"any of {', '.join(names)}")
    source = parser.add_mutually_exclusive_group(required=True).add_argument
    source("--data", type=Path, help="the folder of data files")
    source("--quick", action="store_true", help="try tiny cases on a copy of the pages")
    add("--seeds", type=int, default=3)
    options = parser.parse_args()
    if unknown := set(options.jobs) - set(names):
        parser.error(f"there is no job named {unknown.pop()!r}")
    with tempfile.TemporaryDirectory() as folder:
        options.folder = RESULTS
        if options.quick:
            options.folder = Path(shutil.copytree(RESULTS, f"{folder}/results"))
            options.seeds = 1
        for name in options.jobs:
            lines = []
            for line in (
                run_job(name, options) if name in JOBS else CHECKS[name](options)
            ):
                print(line, flush=True)
                lines.append(line)
            file = "races.md" if name in JOBS else "costs.md"
            page.replace_section(options.folder / file, name, lines)


if __name__ == "__main__":
    main()
