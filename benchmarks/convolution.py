"""`ConvolutionalFeatures.transform` against the same features from ``conv2d``."""

import itertools

import torch

from benchmarks.harness import Result, timed
from benchmarks.peers import pytorch
from benchmarks.scoring import dense
from skufldl import ConvolutionalFeatures


def transform(images, n_components, patch_size, grid, batch_sizes, seed, **timing):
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
    best = min(itertools.product(batch_sizes, layouts), key=trial)
    model.transform(images[:2])
    theirs, peer_seconds = timed(peer, images, *best, **timing)
    ours, our_seconds = timed(model.transform, images, **timing)
    difference = abs(dense(ours[:100]) - dense(theirs[:100])).max()
    return Result(
        f"Convolution, {len(images):,} images of "
        f"{' x '.join(map(str, images.shape[1:]))}, {n_components} filters",
        "PyTorch `conv2d`",
        peer_seconds,
        our_seconds,
        f"differ by {difference:.0e}",
    )
