import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import fft, ndimage

from skufldl._core.data.threads import ONE_THREAD
from skufldl._core.restoration import groups
from skufldl._core.restoration.matching import nearest_patches
from skufldl._core.restoration.noise import Noise
from skufldl._core.restoration.patches import sample_patches, tiles_of
from skufldl._core.restoration.scales import halved
from skufldl._core.restoration.work import Work

CASES = [
    ((1, 1, 90, 1), (1, 1, 19)),
    ((1, 14, 19, 3), (1, 4, 6)),
    ((1, 16, 15, 1), (1, 5, 5)),
    ((7, 8, 9, 2), (3, 2, 3)),
]


def box_at(corner, patch_shape):
    return tuple(slice(i, i + n) for i, n in zip(corner, patch_shape, strict=True))


def nearest_plainly(array, patch_shape, corner, candidates, size):
    reference = array[box_at(corner, patch_shape)]
    return sorted(
        candidates,
        key=lambda c: np.sum((array[box_at(c, patch_shape)] - reference) ** 2),
    )[:size]


@pytest.mark.parametrize(("shape", "patch_shape"), CASES)
def test_groups_hold_the_nearest_patches_in_the_window(shape, patch_shape):
    guide = np.random.default_rng(0).random(shape, np.float32)
    n_corners = np.subtract(shape[:3], patch_shape) + 1
    window = np.minimum(n_corners, (3, 5, 9))
    (tile,) = tiles_of(shape, patch_shape, 3)
    found = nearest_patches(guide, patch_shape, tile.corners, tuple(window.tolist()), 6)
    for corner, group in zip(np.transpose(tile.corners), found, strict=True):
        first = np.clip(corner - window // 2, 0, n_corners - window)
        candidates = itertools.product(*map(range, first, first + window))
        expected = nearest_plainly(guide, patch_shape, corner, candidates, 6)
        assert set(zip(*np.unravel_index(group, shape[:3]), strict=True)) == set(
            expected
        )


@pytest.mark.parametrize("mixes_patches", [False, True])
@pytest.mark.parametrize(("shape", "patch_shape"), CASES)
def test_noise_in_groups_follows_the_formula(shape, patch_shape, mixes_patches):
    rng, size = np.random.default_rng(0), 7
    noisy, pilot = rng.random((2, *shape), np.float32)
    noise = Noise.white(np.diag(rng.uniform(0.02, 0.1, shape[3])))
    candidates = list(np.ndindex(*np.subtract(shape[:3], patch_shape) + 1))
    taper = np.einsum("i,j,k->ijk", *(np.kaiser(n, 1.5) for n in patch_shape))[
        ..., None
    ]
    totals, weights = np.zeros((2, *shape))
    for corner in np.transpose(tiles_of(shape, patch_shape, 4)[0].corners):
        members = nearest_plainly(pilot, patch_shape, corner, candidates, size)
        boxes = [box_at(member, patch_shape) for member in members]
        X, Y = (
            np.array([a[box].ravel() for box in boxes], float) for a in (pilot, noisy)
        )
        X, Y, N = X - X.mean(axis=0), Y - Y.mean(axis=0), noise.in_patch(patch_shape)
        if mixes_patches:
            gain = np.linalg.inv(X @ X.T / np.trace(N) + np.eye(size))
            estimates, removed = gain @ Y, np.diag(gain)
        else:
            gain = np.linalg.solve(X.T @ X / size + N, N)
            estimates, removed = Y @ gain, size * [np.diag(gain).mean()]
        for box, estimate, share in zip(boxes, estimates, removed, strict=True):
            weight = taper / (1 - share + 1 / size)
            totals[box] += weight * estimate.reshape(*patch_shape, -1)
            weights[box] += weight
    grouping = groups.Grouping(patch_shape, 4, size, mixes_patches, turn=0)
    found = groups.noise_in_groups(
        noisy, pilot, pilot.__getitem__, noise, grouping, Work(ONE_THREAD)
    )
    assert_allclose(found, totals / weights, atol=2e-4)


def test_tiles_leave_no_seams(monkeypatch):
    noisy = np.random.default_rng(0).random((1, 70, 90, 1), np.float32)
    grouping = groups.Grouping((1, 5, 5), 4, 16, True, turn=1)
    arguments = noisy, noisy, noisy.__getitem__, Noise.white(np.eye(1) / 9), grouping
    whole = groups.noise_in_groups(*arguments, Work(ONE_THREAD))
    monkeypatch.setattr("skufldl._core.restoration.patches._TILE_PATCHES", 20)
    assert_allclose(
        groups.noise_in_groups(*arguments, Work(ONE_THREAD)), whole, atol=1e-5
    )


def test_noise_from_a_spectrum_predicts_patches_at_both_scales():
    rng = np.random.default_rng(0)
    field = rng.standard_normal((1, 500, 500, 2)) @ [[1, 0.5], [0, 2]]
    field = ndimage.gaussian_filter(field, (0, 0.5, 1, 0))
    blocks = sample_patches(field, (1, 8, 8), 20_000, rng)
    cosines = fft.dctn(blocks, axes=(2, 3), norm="ortho")
    noise = Noise.of_spectrum(
        np.einsum("n...i,n...j->...ij", cosines, cosines) / 20_000
    )
    for array, model in (field, noise), (halved(field), noise.halved(field.shape)):
        patches = sample_patches(array, (1, 3, 4), 20_000, rng).reshape(20_000, -1)
        assert_allclose(model.in_patch((1, 3, 4)), np.cov(patches.T), atol=0.03)
