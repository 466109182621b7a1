"""`denoise` and `inpaint` against `bm3d` and scikit-image.

    python -m benchmarks.restoration [--data FOLDER] [SECTION ...]

The folder holds BSD68 and CBSD68, which the sections `bm3d` and `holes` need.
`bm3d` also needs the package of that name, which is for non-commercial use only.
Peers are told the noise, and scikit-image's take their best setting for each array.
"""

import argparse
import resource
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy import ndimage
from skimage import restoration

from benchmarks import damage
from benchmarks.harness import timed
from benchmarks.page import duration, header, ratio, row, write_sections
from skufldl.image import denoise, inpaint

PAGE = Path(__file__).parents[1] / "docs/results/images.md"
RACE_COLUMNS = "Ours", "Gain (range)", "Its time", "Ours", "Ratio"


def psnr(restored, clean):
    return 10 * np.log10(
        255**2 / np.mean((restored.clip(0, 255) - clean) ** 2, dtype=float)
    )


def scored(function, clean, *args, **kwargs):
    restored, seconds = timed(function, *args, **kwargs)
    return psnr(restored, clean), seconds


def bm3d_of(noisy, sigma):
    import bm3d

    return 255 * (bm3d.bm3d_rgb if noisy.ndim == 3 else bm3d.bm3d)(
        noisy / 255, sigma / 255
    )


def race_cells(ours, theirs):
    """Return the cells under `RACE_COLUMNS`, from scores and times on one set."""
    (our_psnr, our_seconds), (their_psnr, their_seconds) = np.mean(
        [ours, theirs], axis=1
    )
    gains = np.subtract(ours, theirs)[:, 0]
    gain = f"{gains.mean():+.2f} ({gains.min():+.2f} to {gains.max():+.2f})"
    times = map(duration, (their_seconds, our_seconds))
    return (
        f"{their_psnr:.2f}",
        f"{our_psnr:.2f}",
        gain,
        *times,
        ratio(their_seconds / our_seconds),
    )


def against_bm3d(data):
    yield from header("Set, noise", "Ours, all 68", "`bm3d`", *RACE_COLUMNS)
    # The peer would take over an hour on all the images.
    for name, step in ("BSD68", 4), ("CBSD68", 6):
        for sigma in 15, 25, 50:
            rng, ours, theirs = np.random.default_rng(sigma), [], []
            for i, clean in enumerate(damage.scored_set(data, name)):
                noisy = damage.white(clean, rng, sigma)
                ours.append(scored(denoise, clean, noisy))
                if i % step == 0:
                    theirs.append(scored(bm3d_of, clean, noisy, sigma))
            whole = f"{np.mean(ours, axis=0)[0]:.2f}"
            yield row(f"{name}, {sigma}", whole, *race_cells(ours[::step], theirs))


def scikit_image_denoisers(sigma, channel_axis, n_axes):
    shared = {"channel_axis": channel_axis}
    for share in 0.3, 0.45, 0.65, 0.9, 1.3, 2, 3, 5, 8:
        yield (
            "total variation",
            partial(restoration.denoise_tv_chambolle, weight=share * sigma, **shared),
        )
    for wavelet in "haar", "db2", "sym8":
        yield (
            "wavelets",
            partial(
                restoration.denoise_wavelet, sigma=sigma, wavelet=wavelet, **shared
            ),
        )
    for width in 0.7, 1, 1.5, 2, 3, 5, 10:
        yield (
            "Gaussian blur",
            partial(ndimage.gaussian_filter, sigma=width, axes=range(n_axes)),
        )
    means = partial(
        restoration.denoise_nl_means,
        sigma=sigma,
        patch_distance=13 - 3 * n_axes,
        **shared,
    )
    for size in (3, 5, 7) if n_axes > 1 else ():
        for share in 0.35, 0.55, 0.8:
            yield "non-local means", partial(means, patch_size=size, h=share * sigma)


def row_against_scikit_image(name, arrays, spoil, channel_axis=None, **options):
    rng, scores, winners = np.random.default_rng(0), [], []
    for clean in arrays:
        noisy = spoil(clean, rng)
        n_axes = clean.ndim - (channel_axis is not None)
        peers = scikit_image_denoisers(np.std(noisy - clean), channel_axis, n_axes)
        best, winner = max((psnr(peer(noisy), clean), name) for name, peer in peers)
        ours = denoise(noisy, channel_axis=channel_axis, **options)
        scores.append((psnr(noisy, clean), best, psnr(ours, clean)))
        winners.append(winner)
    noisy, best, ours = (f"{score:.2f}" for score in np.mean(scores, axis=0))
    return row(name, noisy, f"{best} ({max(sorted(winners), key=winners.count)})", ours)


def other_noise(data):
    yield from header("Data and noise", "Noisy", "Best of scikit-image", "Ours")
    rng, white = np.random.default_rng(0), partial(damage.white, sigma=25)
    grey, colour = (
        [p[40:296, 140:396] for p in damage.photos(c)] for c in (False, True)
    )
    for name, spoil in {
        "10, 20 and 40 by channel": partial(damage.white, sigma=np.array([20, 10, 40])),
        "demosaiced, 15": damage.demosaiced,
        "12, then JPEG at quality 90": damage.compressed,
        "12, smoothed over 1 pixel": damage.smoothed,
    }.items():
        yield row_against_scikit_image(f"Colour, {name}", colour, spoil, -1)
    yield row_against_scikit_image(
        "Grey, 12, smoothed over 1 pixel", grey, damage.smoothed
    )
    for peak in 4, 30:
        yield row_against_scikit_image(
            f"Grey, up to {peak} photons",
            grey,
            lambda clean, rng, gain=255 / peak: gain * rng.poisson(clean / gain),
            noise="poisson",
        )
    yield row_against_scikit_image("Volumes, 25", damage.volumes(rng), white)
    yield row_against_scikit_image("31 bands, 25", damage.cubes(rng), white, -1)
    yield row_against_scikit_image("Signals, 25", damage.signals(), white)


def holes(data):
    yield from header("Set, holes", "Biharmonic", *RACE_COLUMNS)
    for name in "BSD68", "CBSD68":
        for kind, make in ("half", damage.half_mask), ("text", damage.text_mask):
            rng, ours, theirs = np.random.default_rng(0), [], []
            for clean in damage.scored_set(data, name)[::4]:
                mask, axis = make(clean.shape, rng), -1 if clean.ndim == 3 else None
                holed = (clean.T * ~mask.T).T
                ours.append(scored(inpaint, clean, holed, mask))
                theirs.append(
                    scored(
                        restoration.inpaint_biharmonic,
                        clean,
                        holed,
                        mask,
                        channel_axis=axis,
                    )
                )
            yield row(f"{name}, {kind}", *race_cells(ours, theirs))


def denoise_large(height):
    """Print the seconds and the peak gigabytes for a colour picture of this height."""
    photo = np.pad(damage.photos(True)[2], [(0, 2600), (0, 3400), (0, 0)], "symmetric")
    noisy = damage.white(photo[:height], np.random.default_rng(0), 15)
    noisy = noisy.round().clip(0, 255).astype(np.uint8)
    del photo
    seconds = timed(denoise, noisy, verbose=True)[1]
    print(seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6)


def large(data):
    yield from header("Megapixels, colour", "Time", "Peak memory of the process")
    for height in 750, 3000:
        code = f"from benchmarks.restoration import *; denoise_large({height})"
        seconds, peak = map(
            float, subprocess.check_output([sys.executable, "-c", code]).split()
        )
        yield row(height // 250, duration(seconds), f"{peak:.2f} GB")


def picture(data):
    figure, rng = Figure((10, 5.6), layout="constrained"), np.random.default_rng(0)
    grey, colour = damage.photos(False)[2], damage.photos(True)[0]
    crops = (grey, np.s_[90:290, 170:370]), (colour, np.s_[20:220, 120:320])
    for axes, (clean, crop) in zip(figure.subplots(2, 4), crops, strict=True):
        noisy = damage.white(clean, rng, 25)
        images = {
            "Clean": clean,
            "Noisy": noisy,
            "bm3d": bm3d_of(noisy, 25),
            "denoise": denoise(noisy),
        }
        for ax, (name, image) in zip(axes, images.items(), strict=True):
            ax.imshow(
                image[crop].clip(0, 255) / 255,
                "gray",
                vmin=0,
                vmax=1,
                interpolation="nearest",
            )
            score = "" if image is clean else f", {psnr(image, clean):.2f} dB"
            ax.set(title=name + score, xticks=[], yticks=[])
    figure.savefig(
        PAGE.with_suffix(".jpg"), dpi=110, pil_kwargs={"quality": 95, "subsampling": 0}
    )
    yield "![Two noisy photographs, denoised by bm3d and by us](images.jpg)"


SECTIONS = {
    "picture": picture,
    "bm3d": against_bm3d,
    "noise": other_noise,
    "holes": holes,
    "large": large,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", choices=SECTIONS)
    parser.add_argument("--data", type=Path)
    arguments = parser.parse_args()
    denoise(
        warm_up := damage.white(damage.photos(True)[0], np.random.default_rng(0), 9)
    )
    inpaint(warm_up, damage.text_mask(warm_up.shape, np.random.default_rng(0)))
    write_sections(PAGE, SECTIONS, arguments.sections, arguments.data)


if __name__ == "__main__":
    main()
