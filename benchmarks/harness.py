"""Timing, data and reporting that the benchmarks share."""

import time
from functools import cache
from typing import NamedTuple

import numpy as np

from skufldl import PatchExtractor
from skufldl.datasets import load_photos
from skufldl.image import whiten_images


class Result(NamedTuple):
    job: str
    peer: str
    peer_seconds: float
    our_seconds: float
    quality: str


def timed(function, *args, repeats=1, wait=lambda: None, **kwargs):
    """Return a call's result and its median time. `wait` lets a GPU finish."""
    seconds = []
    for _ in range(repeats):
        wait()
        start = time.perf_counter()
        result = function(*args, **kwargs)
        wait()
        seconds.append(time.perf_counter() - start)
    return result, float(np.median(seconds))


def time_to_reach(run, is_good, start=8, limit=4000, growth=1.2, **timing):
    """Time the shortest `run(n_steps)` that is good, among lengths `growth` apart.

    Each run starts from nothing. The time is infinite if none is good.
    """
    n_steps = start
    while True:
        result, seconds = timed(run, n_steps, wait=timing.get("wait", lambda: None))
        if is_good(result):
            return (
                timed(run, n_steps, **timing)
                if timing.get("repeats")
                else (result, seconds)
            )
        if n_steps >= limit:
            return result, np.inf
        n_steps = max(n_steps + 1, round(growth * n_steps))


@cache
def _whitened():
    return whiten_images(load_photos())


def white_patches(size, n_patches, seed=0):
    """Return float32 patches of the whitened, bundled photographs."""
    return PatchExtractor(size, n_patches=n_patches, random_state=seed).fit_transform(
        _whitened()
    )


def report(runs):
    """Print a Markdown table. `runs` yields, for each job, a result for each seed."""
    print("| Job | Peer | Peer's time | Ours | Ratio (range) | Quality: peer, ours |")
    print("| --- | --- | --- | --- | --- | --- |")
    for results in runs:
        ratios = [result.peer_seconds / result.our_seconds for result in results]
        middle = results[np.argsort(ratios)[len(ratios) // 2]]
        spread = f" ({min(ratios):.1f} to {max(ratios):.1f})" if len(ratios) > 1 else ""
        print(
            f"| {middle.job} | {middle.peer} | {middle.peer_seconds:.3g} s | "
            f"{middle.our_seconds:.3g} s | "
            f"{middle.peer_seconds / middle.our_seconds:.1f}{spread} | "
            f"{middle.quality} |",
            flush=True,
        )
