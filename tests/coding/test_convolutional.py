import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Lasso, LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.planted_signals import matches, planted
from skufldl import ConvolutionalFeatures, ConvolutionalSparseCoder
from skufldl.datasets import load_ecg
from skufldl.plotting import plot_events, plot_filters


def coder(*args, **settings):
    return ConvolutionalSparseCoder(*args, random_state=0, **settings)


def fixed(X, atoms, alpha, **settings):
    return coder(
        dict_init=atoms, alpha=alpha, center=False, max_iter=0, **settings
    ).fit(X)


def dense_codes(model, x):
    events, (n_atoms, _, length) = model.encode([x]), model.components_.shape
    codes = np.zeros((n_atoms, x.shape[1] - length + 1))
    codes[events["atom"], events["time"]] = events["amplitude"]
    return codes


def rebuilt(codes, atoms):
    return signal.fftconvolve(codes[:, None], atoms, axes=2).sum(axis=0)


@pytest.fixture(scope="module")
def world():
    return planted(np.random.default_rng(0), length=32, shape=(1, 30_000), smoothing=1)


@pytest.mark.parametrize("positive", [True, False])
@pytest.mark.parametrize("length", [1, 5, 17])
def test_events_are_those_of_the_written_out_lasso(length, positive):
    rng = np.random.default_rng(length)
    x, atoms = rng.standard_normal((3, 60)), rng.standard_normal((3, 3, length))
    model = fixed([x], atoms, 0.8, positive_code=positive, transform_tol=1e-5)
    spikes = np.eye(3 * (61 - length)).reshape(-1, 3, 61 - length)
    design = np.transpose([rebuilt(z, model.components_).ravel() for z in spikes])
    lasso = Lasso(0.8 / x.size, fit_intercept=False, positive=positive, tol=1e-10)
    expected = lasso.fit(design, x.ravel()).coef_
    assert_allclose(dense_codes(model, x).ravel(), expected, atol=1e-3)


@pytest.mark.parametrize("rank_one", [False, True])
@pytest.mark.parametrize("gaps", ["none", "scattered", "long"])
def test_long_recording_has_a_small_duality_gap(gaps, rank_one):
    rng = np.random.default_rng(0)
    (x,), atoms = planted(rng, 5, 3, 40, (1, 13_000), rank_one)
    x[rng.random(x.shape) < 0.2 * (gaps == "scattered")] = np.nan
    if gaps == "long":
        x[:, 4000:4200] = x[0, 9000:] = np.nan
    model = fixed([x], atoms, alpha := 0.1)
    codes = dense_codes(model, x)
    residual = np.nan_to_num(x - rebuilt(codes, atoms))
    peak = max(signal.correlate(residual, atom, "valid").max() for atom in atoms)
    dual = residual * min(1, alpha / peak)
    primal = np.sum(residual**2) / 2 + alpha * codes.sum()
    assert primal - (np.nansum(dual * x) - np.sum(dual**2) / 2) < 1.1e-4 * primal
    assert model.objective([x]).total == pytest.approx(primal, rel=1e-5)
    assert model.score([x]) == pytest.approx(1 - np.sum(residual**2) / np.nansum(x**2))
    assert_allclose(model.reconstruct([x])[0], rebuilt(codes, atoms), atol=1e-6)
    assert_allclose(model.transform([x])[0], codes.mean(axis=1), rtol=1e-5)


def test_edited_atoms_are_the_model(world):
    X, atoms = world
    model = fixed(X, atoms, 0.2)
    expected = model.reconstruct(X)
    model.components_ = 2 * model.components_
    assert_allclose(model.set_params(alpha=0.4).reconstruct(X), expected, atol=2e-3)


def test_defaults_find_planted_atoms_in_as_much_noise(world):
    X, atoms = world
    found = coder().fit(X).components_
    assert matches(atoms, found).min() > 0.95
    assert_allclose(np.linalg.norm(found, axis=(1, 2)), 1)


def test_atoms_that_start_as_shifted_copies_end_centred_and_distinct(world):
    X, atoms = world
    start = np.array([np.roll(atoms[0], shift) for shift in (-9, -3, 8)])
    found = coder(dict_init=start).fit(X).components_
    assert matches(atoms, found).min() > 0.95
    assert_allclose((found**2)[:, 0] @ np.arange(32), 15.5, atol=5)


def test_rank_one_atoms_are_a_pattern_times_a_waveform():
    X, atoms = planted(np.random.default_rng(0), 2, 12, 32, (5, 1500), rank_one=True)
    found = coder(2, rank_one=True).fit(X).components_
    assert np.linalg.svdvals(found)[:, 1].max() < 1e-5
    assert matches(atoms, found).min() > 0.97


@pytest.mark.parametrize("fault", ["offset", "drift", "pop", "burst", "gaps", "tiny"])
def test_faults_of_a_recording_take_no_atom(world, fault):
    (x,), atoms = world
    rng, times = np.random.default_rng(1), np.arange(x.shape[1])
    x = {
        "offset": x + 1e4,
        "drift": x + 3 * np.sin(times / 1500) + times / 1000,
        "pop": x + 300 * (times % 11_000 // 9 == 600),
        "burst": x + 20 * rng.standard_normal(x.shape) * (times // 1500 == 7),
        "gaps": np.where((times % 900 < 150) | (rng.random(x.shape) < 0.1), np.nan, x),
        "tiny": 1e-100 * x,
    }[fault]
    found = coder(3, atom_length=32).fit([x]).components_
    assert matches(atoms, found).min() > 0.95


def test_stream_finds_the_atoms_after_a_blank_start(world):
    X, atoms = world
    model = coder(3, atom_length=32).partial_fit(np.zeros((1, 100)))
    for batch in np.split(X, 10, axis=2):
        model.partial_fit(batch)
    assert matches(atoms, model.components_).min() > 0.95


def test_result_ignores_threads_and_other_signals(world):
    signals = np.split(world[0][0, 0], [40, 700, 12_000])
    one, two = (coder(3, atom_length=32, n_jobs=n).fit(signals) for n in (1, 2))
    assert_array_equal(one.components_, two.components_)
    alone = [one.transform([x])[0] for x in signals]
    assert_array_equal(two.transform(signals), alone)
    assert [x.shape for x in two.reconstruct(signals)] == [x.shape for x in signals]


def test_memory_does_not_grow_with_a_recording(world):
    peaks, model = [], fixed(world[0], world[1], 0.9, n_jobs=1)
    for n_copies in 1, 2, 40:
        X = np.tile(world[0], n_copies)
        tracemalloc.start()
        n_events = len(model.encode(X))
        peaks.append(tracemalloc.get_traced_memory()[1] - 150 * n_events)
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + X.nbytes / 20


def test_heartbeats_are_found_without_labels():
    ecg = load_ecg()
    model = coder(1).fit([ecg])
    events = model.encode([ecg])
    times = (
        events["time"][events["amplitude"] > model.alpha_ / 2] + model.atom_length_ // 2
    )
    beats = times[np.diff(times, prepend=-np.inf) > model.atom_length_]
    peaks, _ = signal.find_peaks(ecg[0], prominence=0.8, distance=100)
    assert len(peaks) == 148
    assert_allclose(beats, peaks, atol=20)


@pytest.mark.parametrize(
    ("step", "grid"),
    [
        (coder(atom_length=24), {"n_components": [2, 4]}),
        (
            ConvolutionalFeatures(
                n_components=16,
                patch_size=(1, 24),
                pool_grid=1,
                n_patches=3000,
                random_state=0,
            ),
            {"pooling": ["mean", "max"]},
        ),
    ],
)
def test_features_of_unequal_signals_feed_a_grid_search(step, grid):
    rng = np.random.default_rng(0)
    kinds = [planted(rng, 1, 1, 24, (20, 900), smoothing=1)[0] for _ in range(2)]
    signals = [x[0, : rng.integers(600, 900)] for x in np.concatenate(kinds)]
    model = make_pipeline(step, StandardScaler(), LogisticRegression())
    grid = {f"{model.steps[0][0]}__{name}": values for name, values in grid.items()}
    search = GridSearchCV(model, grid, cv=2).fit(signals, np.arange(40) // 20)
    assert search.best_score_ > 0.9


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (
            [np.ones(50), np.ones(20)],
            "Signal 1 has 20 samples, fewer than an atom's 32",
        ),
        (np.ones((1, 2, 50)), r"Signal 0 has 2 channel\(s\), but the atoms have 1"),
        (np.ones(50), r"\[signal\]"),
        ([np.ones((500, 2))], "transpose"),
        (np.ones((1, 1, 2, 50)), "3 axes"),
        (np.full((1, 50), np.inf), "infinity"),
    ],
)
def test_bad_signals_are_named_and_leave_the_model_alone(world, X, message):
    model = fixed(*world, 0.2)
    before = model.components_.copy()
    for call in model.transform, model.partial_fit, model.fit:
        with pytest.raises(ValueError, match=message):
            call(X)
    assert_array_equal(model.components_, before)


def test_dask_is_refused_and_not_gathered(world):
    lazy = pytest.importorskip("dask.array").from_array(world[0])
    with pytest.raises(ValueError, match="Dask"):
        coder().fit(lazy)


def test_fit_with_no_event_says_so(world):
    with pytest.warns(ConvergenceWarning, match="found no event"):
        clone(coder(alpha=1e3)).fit(world[0])


def test_pictures_show_the_atoms_and_the_events(world):
    X, atoms = world
    model = fixed(X, atoms, 0.3)
    for line, atom in zip(plot_filters(model).lines, atoms, strict=True):
        assert np.corrcoef(line.get_ydata(), atom[0])[0, 1] == pytest.approx(1)
    events = model.encode(X[..., :900])
    dots = plot_events(model, X[0, 0, :900]).collections[0].get_offsets()
    assert_array_equal(dots, np.c_[events["time"] + 16, -events["atom"]])
    assert not plot_events(model, np.zeros(99)).collections[0].get_offsets().size


def test_default_keeps_no_copy_and_no_unused_atom(world):
    atom, spikes = world[1][:1], np.zeros((1, 6000))
    spikes[0, 100::190] = np.random.default_rng(0).uniform(0.5, 1.5, 32)
    found = coder(atom_length=40).fit([rebuilt(spikes, atom)]).components_
    assert len(found) == 1
    assert matches(atom, found) > 0.99


def test_default_keeps_no_atom_that_only_fits_noise():
    rng = np.random.default_rng(0)
    atoms, spikes = planted(rng, 2, 4, 32, (1, 99))[1], rng.random((2, 50_000)) < 1e-3
    x = rebuilt(spikes.astype(float), atoms)
    found = coder().fit([x + rng.normal(0, 0.05, x.shape)]).components_
    assert len(found) == 2
    assert matches(atoms, found).min() > 0.97


def test_recording_with_a_column_for_each_channel_is_refused():
    with pytest.raises(ValueError, match=r"5,000 signals of 4 samples.*\[X.T\]"):
        coder().fit(np.ones((5000, 4)))
