"""`ConvolutionalFeatures.transform` against the same features from ``conv2d``."""

import itertools

import numpy as np
import torch

from benchmarks.harness import Result, timed
from benchmarks.inputs import stored
from benchmarks.peers import pytorch
from benchmarks.scoring import dense
from skufldl import ConvolutionalFeatures, PatchExtractor
from skufldl.datasets import load_photos

BATCH_SIZES = 1, 2, 4, 8, 16, 64


def race(images, n_components, patch_size, grid, batch_sizes, seed, **timing):
    """`images` is a uint8 array or tensor, (n, h, w, c)."""
    model = ConvolutionalFeatures(
        n_components=n_components,
        patch_size=patch_size,
        pool_grid=grid,
        pool_overlap=0,
        power=1,
        random_state=seed,
    ).fit(images)
    normalizer, zca, encoder = model.encoder_
    filters = torch.as_tensor(encoder.components_ @ zca.whitening_)
    bias = -filters @ torch.as_tensor(zca.mean_)
    filters = filters.reshape(n_components, patch_size, patch_size, -1).permute(
        0, 3, 1, 2
    )

    def peer(images, *settings):
        return pytorch.convolutional_features(
            torch.as_tensor(images),
            filters,
            bias,
            normalizer.epsilon_,
            encoder.threshold_,
            grid,
            *settings,
        )

    def trial(settings):
        some = images[: 2 * max(batch_sizes)]
        return timed(peer, some, *settings, **timing | {"repeats": 3})[1]

    layouts = torch.contiguous_format, torch.channels_last
    finalists = sorted(itertools.product(batch_sizes, layouts), key=trial)[:3]
    model.transform(images[:2])
    theirs, peer_seconds = min(
        (timed(peer, images, *each, **timing) for each in finalists),
        key=lambda result: result[1],
    )
    ours, our_seconds = min(
        (timed(model.transform, images, **timing) for _ in finalists),
        key=lambda result: result[1],
    )
    difference = abs(dense(ours[:100]) - dense(theirs[:100])).max()
    return Result(
        f"{len(images):,} images of {' x '.join(map(str, images.shape[1:]))}, "
        f"{n_components:,} filters of {patch_size} x {patch_size}",
        "PyTorch `conv2d`",
        peer_seconds,
        our_seconds,
        f"differ by {difference:.0e}",
    )


def photograph_crops(side, n_images):
    extractor = PatchExtractor(side, n_patches=n_images, random_state=0)
    crops = extractor.fit_transform(load_photos(color=True))
    return np.uint8(255 * crops).reshape(-1, side, side, 3)


def transform(case, folder, seeds):
    """`case.source` is a file's name, or the side of crops from the photographs."""
    if isinstance(case.source, int):
        images = photograph_crops(case.source, case.n_rows)
    else:
        images = stored(folder, case.source, "X_test")[: case.n_rows]
    images = images.reshape(*images.shape[:3], -1)
    sizes = [size for size in BATCH_SIZES if 2 * size <= len(images)]
    for seed in seeds:
        yield race(images, case.k, *case.setting, sizes, seed)
