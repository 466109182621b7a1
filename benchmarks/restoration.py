"""`denoise` and `inpaint` against scikit-image, on the bundled photographs.

    python -m benchmarks.restoration [--color]

Each of scikit-image's denoisers is told the true noise, and takes for every
photograph whichever of its settings scores best against the clean one.
"""

import argparse
from collections import defaultdict
from functools import partial

import numpy as np
from skimage import restoration

from benchmarks.harness import timed
from skufldl.datasets import load_photos
from skufldl.image import denoise, inpaint

SIGMA = 25 / 255


def denoisers(axis):
    means = partial(
        restoration.denoise_nl_means, sigma=SIGMA, channel_axis=axis, patch_distance=7
    )
    return {
        "skufldl `denoise`": [denoise],
        "Non-local means": [
            partial(means, patch_size=size, h=h * SIGMA)
            for size in (5, 7)
            for h in (0.35, 0.5, 0.65)
        ],
        "Total variation": [
            partial(restoration.denoise_tv_chambolle, weight=weight, channel_axis=axis)
            for weight in (0.03, 0.045, 0.065, 0.09, 0.12)
        ],
        "Wavelets": [
            partial(
                restoration.denoise_wavelet,
                sigma=SIGMA,
                wavelet=name,
                channel_axis=axis,
                convert2ycbcr=bool(axis),
            )
            for name in ("db2", "sym8")
        ],
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--color", action="store_true")
    color = parser.parse_args().color
    rng = np.random.default_rng(0)
    results = defaultdict(list)
    axis = -1 if color else None
    for photo in load_photos(color):
        if color and not np.ptp(photo, axis=2).any():
            continue

        def score(function, *args, photo=photo, **kwargs):
            restored, seconds = timed(function, *args, **kwargs)
            return -10 * np.log10(np.mean((restored.clip(0, 1) - photo) ** 2)), seconds

        noisy = photo + SIGMA * rng.standard_normal(photo.shape, np.float32)
        for name, settings in denoisers(axis).items():
            results[name].append(max(score(function, noisy) for function in settings))
        hidden, holed = rng.random(photo.shape[:2]) < 0.5, photo.copy()
        holed[hidden] = np.nan
        results["skufldl `inpaint`"].append(score(inpaint, holed))
        results["Biharmonic"].append(
            score(
                restoration.inpaint_biharmonic,
                np.nan_to_num(holed),
                hidden,
                channel_axis=axis,
            )
        )
    print("| Method | Mean PSNR | Mean time |\n| --- | --- | --- |")
    for name, scores in results.items():
        print("| {} | {:.2f} dB | {:.1f} s |".format(name, *np.mean(scores, axis=0)))


if __name__ == "__main__":
    main()
