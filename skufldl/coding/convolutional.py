"""Learn the waveforms that recur in signals, and find where they occur."""

from collections.abc import Callable
from typing import Any, Self, override

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin
from sklearn.callback import with_callbacks
from sklearn.utils import Tags, check_array
from sklearn.utils.validation import check_is_fitted

from skufldl._core.data.threads import start_workers
from skufldl._core.memory import check_fits_in_memory
from skufldl._core.objective import FitOptions, Objective
from skufldl._core.waveforms.atoms import lasso_of, of_rank_one, unit
from skufldl._core.waveforms.encoding import Encoding, encode
from skufldl._core.waveforms.excerpts import (
    default_alpha,
    default_length,
    sample_excerpts,
)
from skufldl._core.waveforms.learning import Learned, Problem, first_atoms, learn_atoms
from skufldl._core.waveforms.pieces import subtract_events
from skufldl._core.waveforms.recordings import Recordings, baseline
from skufldl._estimator.base import UNUSED_SHARE_TO_WARN, FloatTransformer, warn
from skufldl._estimator.iterative import IterativeMixin
from skufldl._estimator.parameters import check_integer, check_number, check_option
from skufldl._estimator.settings import in_force, settings_in
from skufldl.coding._signals import Signals, read_signals

_DEFAULT_ATOMS = 8
# A call of `partial_fit` takes this many iterations: enough to review the atoms.
_STREAM_STEPS = 10
# What earlier batches taught loses this share of its weight with each new one.
_FORGETTING = 0.2
_EVENT_FIELDS = [("signal", np.int64), ("atom", np.int64), ("time", np.int64)]


class ConvolutionalSparseCoder(
    ClassNamePrefixFeaturesOutMixin, IterativeMixin, FloatTransformer
):
    """Describe signals as a few waveforms, each occurring at a few times.

    It minimises the mean over signals of ``½‖x - Σ_k z_k * d_k‖² + alpha ‖z‖₁``, for
    atoms `d_k` of unit norm that lie wholly inside the signal. Each non-zero of a code
    `z_k` is an event. NaN marks a gap, which is left out of the error.

    Parameters
    ----------
    n_components : int, default=None
        Number of atoms. None takes that of `dict_init`, or else learns 8 and drops
        those that explain no more than they would by fitting noise.
    atom_length : int or "auto", default="auto"
        Samples in an atom. "auto" spans four periods of the signals' mean frequency.
    alpha : float or "auto", default="auto"
        A match weaker than this is no event, and amplitudes are smaller by about this.
        "auto" lies above the noise and well below the typical event.
    positive_code : bool, default=True
        Whether amplitudes must be positive. If not, an atom may occur upside down.
    rank_one : bool, default=False
        Whether each atom is one waveform times one pattern over the channels.
    center : bool, default=True
        Whether `x` is the signal less its baseline, a line through the medians of
        blocks of two atom lengths. This removes an offset and slow drift.
    dict_init : array-like of shape (n_components, n_channels, atom_length)
        Atoms to start from, or None. With one channel, its axis may be left out.
    pool_grid : int, default=1
        Number of equal stretches of time that `transform` pools over.
    transform_tol : float, default=1e-4
        Each signal's duality gap, as a share of its objective.
    max_iter : int, default=1000
        Most iterations. 0 keeps the first atoms.
    tol : float, default=1e-3
        Stop when the later half of the iterations gained under this share.
    warm_start : bool, default=False
        Whether `fit` goes on from `components_`.
    n_jobs : int, default=None
        Number of threads; None takes as many as BLAS may use.
    verbose : int, default=0
        Whether to show a progress bar.
    random_state : int, Generator or RandomState, default=None
        Seeds the sample of the signals and the first atoms.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_channels, atom_length)
        The atoms.
    atom_length_ : int
        Their length.
    alpha_ : float
        The penalty in use.
    history_ : dict of ndarray
        The objective's terms in each iteration, for one value of the sample in use.
    n_iter_ : int
        Number of iterations.
    n_features_in_ : int
        Samples in the longest training signal. Later signals may have any length.
    feature_names_in_ : ndarray of str
        The columns' names, if `X` was a frame that had some.

    Examples
    --------
    >>> from skufldl import ConvolutionalSparseCoder
    >>> from skufldl.datasets import load_ecg
    >>> coder = ConvolutionalSparseCoder(2, atom_length=128, random_state=0)
    >>> coder.fit([load_ecg()]).components_.shape
    (2, 2, 128)
    >>> coder.encode([load_ecg()]).dtype.names
    ('signal', 'atom', 'time', 'amplitude')
    """

    components_: np.ndarray
    alpha_: float
    # The summed squares of each atom's recent events, in units of `alpha_`.
    _inertia: np.ndarray
    _was_blank: bool

    def __init__(
        self,
        n_components: int | None = None,
        *,
        atom_length: int | str = "auto",
        alpha: float | str = "auto",
        positive_code: bool = True,
        rank_one: bool = False,
        center: bool = True,
        dict_init: Any = None,
        pool_grid: int = 1,
        transform_tol: float = 1e-4,
        max_iter: int = 1000,
        tol: float = 1e-3,
        warm_start: bool = False,
        n_jobs: int | None = None,
        verbose: int = 0,
        random_state: Any = None,
    ) -> None:
        self.n_components = n_components
        self.atom_length = atom_length
        self.alpha = alpha
        self.positive_code = positive_code
        self.rank_one = rank_one
        self.center = center
        self.dict_init = dict_init
        self.pool_grid = pool_grid
        self.transform_tol = transform_tol
        self.max_iter = max_iter
        self.tol = tol
        self.warm_start = warm_start
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.random_state = random_state

    @with_callbacks
    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        """Learn the atoms, from a random sample of up to 8,192 atom lengths.

        Parameters
        ----------
        X : signals
            An array (n_signals, n_times) or (n_signals, n_channels, n_times), or a list
            of signals of any lengths. One signal is ``[signal]``.
        y : Ignored
            Present for compatibility with pipelines.
        **params : dict
            Metadata that scikit-learn routes to the callbacks.

        Returns
        -------
        self : object
            The fitted estimator. If fitting fails, it stays as it was.
        """
        self._check_parameters()
        resume = self.warm_start and hasattr(self, "components_")
        options = FitOptions(
            self.max_iter, self.tol, np.random.default_rng(self.random_state)
        )
        with self._following("fit", X, y, params) as progress:
            learn = self._prepare(X, resume, is_partial=False, rng=options.rng)
            if self._train(progress, learn, options):
                self._warn_of_unused_atoms()
        return self

    @with_callbacks
    def partial_fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        """Learn from one more batch of signals.

        The first batch that is not blank settles any "auto", so let it hold a few dozen
        events.

        Parameters
        ----------
        X : signals
            As for `fit`.
        y : Ignored
            Present for compatibility with pipelines.
        **params : dict
            Metadata that scikit-learn routes to the callbacks.

        Returns
        -------
        self : object
            The updated estimator.
        """
        self._check_parameters()
        resume = hasattr(self, "components_") and not self._was_blank
        rng = np.random.default_rng(self.random_state)
        with self._following("partial_fit", X, y, params) as progress:
            learn = self._prepare(X, resume, is_partial=True, rng=rng)
            progress.run(
                learn,
                FitOptions(min(self.max_iter, _STREAM_STEPS), 0, rng),
                extend=resume,
            )
        return self

    def encode(self, X: Any) -> np.ndarray:
        """Find the events.

        A waveform that falls between two samples gives two events, a sample apart.

        Parameters
        ----------
        X : signals
            As for `fit`, of any lengths but with as many channels.

        Returns
        -------
        events : structured ndarray of shape (n_events,)
            In order of signal and time, with the fields "signal", "atom", "time" and
            "amplitude". The time is the sample at which the atom's window begins.
        """
        signals, recordings, encoding = self._encode(X)
        found = encoding.events
        events = np.empty(len(found), [*_EVENT_FIELDS, ("amplitude", signals.dtype)])
        events["signal"], events["atom"] = (
            recordings.signal_at(found["time"]),
            found["atom"],
        )
        events["time"] = found["time"] - recordings.starts[events["signal"]]
        events["amplitude"] = found["amplitude"] * np.float64(recordings.unit)
        return events

    def transform(self, X: Any) -> np.ndarray:
        """Return how much of each atom each signal holds.

        Parameters
        ----------
        X : signals
            As for `encode`.

        Returns
        -------
        features : ndarray of shape (n_signals, pool_grid * n_components)
            For each stretch of time and each atom, the mean size of the code. Being a
            mean, it does not grow with a signal's length.
        """
        signals, recordings, (events, *_) = self._encode(X)
        numbers = recordings.signal_at(events["time"])
        n_times = np.diff(recordings.starts) - recordings.atom_length + 1
        cells = (
            (events["time"] - recordings.starts[numbers])
            * self.pool_grid
            // n_times[numbers]
        )
        sums = np.zeros((len(n_times), self.pool_grid, len(self.components_)))
        np.add.at(sums, (numbers, cells, events["atom"]), np.abs(events["amplitude"]))
        means = sums.reshape(len(sums), -1) * (
            recordings.unit * self.pool_grid / n_times[:, None]
        )
        return means.astype(signals.dtype)

    def reconstruct(self, X: Any) -> Any:
        """Rebuild the signals from their events and baselines, gaps included.

        Parameters
        ----------
        X : signals
            As for `encode`.

        Returns
        -------
        signals : ndarray, or list of ndarray
            Shaped as `X` is. Far inside a long gap there is no baseline, and NaN stays.
        """
        signals, recordings, (events, *_) = self._encode(X)
        parts = np.split(events, events["time"].searchsorted(recordings.starts[1:-1]))
        atoms, rows = -recordings.unit * self.components_.astype(np.float64), []
        for row, part, start in zip(
            signals.rows, parts, recordings.starts, strict=False
        ):
            rebuilt = np.zeros(row.shape)
            if self.center:
                rebuilt += baseline(row, 0, row.shape[1], recordings.atom_length)
            subtract_events(rebuilt, part, atoms, int(start))
            rows.append(rebuilt.astype(signals.dtype, copy=False))
        return signals.like_input(rows)

    def score(self, X: Any, y: Any = None) -> float:
        """Return the share of the energy about the baseline that events explain.

        The least sparse model scores best, so do not tune `alpha` by this.

        Parameters
        ----------
        X : signals
            As for `encode`.
        y : Ignored
            Present for compatibility with pipelines.

        Returns
        -------
        score : float
            From 0 to 1. Blank signals score 1.
        """
        *_, encoding = self._encode(X)
        total = encoding.energies.sum()
        return float(1 - encoding.squared_errors.sum() / total) if total else 1.0

    def objective(self, X: Any) -> Objective:
        """Return the terms of the objective on these signals.

        Parameters
        ----------
        X : signals
            As for `encode`.

        Returns
        -------
        objective : namedtuple of float
            ``(total, reconstruction, sparsity, weight_decay)``.
        """
        _, recordings, encoding = self._encode(X)
        terms = encoding.squared_errors.mean() / 2, encoding.l1_norms.mean(), 0.0
        return Objective.of(*terms).scaled(recordings.unit**2)

    @override
    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.three_d_array = True
        return tags

    @property
    def _n_features_out(self) -> int:
        return self.pool_grid * len(self.components_)

    def _check_parameters(self) -> None:
        self._check_iteration_parameters()
        check_integer("n_components", self.n_components, None)
        check_integer("atom_length", self.atom_length, "auto")
        check_integer("pool_grid", self.pool_grid)
        check_number("alpha", self.alpha, "auto", zero=False)
        check_number("transform_tol", self.transform_tol, zero=False)
        for name in "positive_code", "rank_one", "center", "warm_start":
            check_option(name, getattr(self, name), True, False)

    def _given_atoms(self, resume: bool) -> np.ndarray | None:
        """Return the atoms to start from, if they agree with the sizes that are set."""
        name = "components_" if resume else "dict_init"
        if (given := getattr(self, name)) is None:
            return None
        atoms = check_array(given, allow_nd=True, dtype=np.float64, input_name=name)
        atoms = atoms[:, None] if atoms.ndim == 2 else atoms
        if (
            atoms.ndim != 3
            or self.n_components not in (None, len(atoms))
            or self.atom_length not in ("auto", atoms.shape[2])
            or not atoms.any(axis=(1, 2)).all()
        ):
            raise ValueError(
                f"{name} has shape {np.shape(given)}, with n_components="
                f"{self.n_components} and atom_length={self.atom_length!r}. It must be "
                "(n_components, n_channels, atom_length), with no atom of zeros."
            )
        return unit(of_rank_one(atoms) if self.rank_one else atoms)

    def _check_signals(self, signals: Signals, n_channels: int, length: int) -> None:
        remark = ""
        # An atom as long as the rows makes them a table, so use scikit-learn's words.
        if length == getattr(self, "n_features_in_", 0):
            remark = (
                f" X has {signals.rows[0].shape[1]} features, but "
                f"{type(self).__name__} is expecting {length} features as input."
            )
        signals.check(n_channels, length, remark)

    def _settle_sizes(
        self, signals: Signals, start: np.ndarray | None, rng: np.random.Generator
    ) -> tuple[int, int]:
        """Return the atoms' number and length, if signals and memory allow them."""
        if start is not None:
            n_atoms, n_channels, length = start.shape
        else:
            n_atoms = self.n_components or _DEFAULT_ATOMS
            signals.check(n_channels := len(signals.rows[0]), 1)
            length = self.atom_length
            if length == "auto":
                length = default_length(signals.as_recordings(1, self.center), rng)
        self._check_signals(signals, n_channels, length)
        what, remedy = (
            f"Training {n_atoms:,} atoms",
            "lower n_components or atom_length",
        )
        check_fits_in_memory((n_atoms**2, 12 * length), np.float32, remedy, what)
        return n_atoms, int(length)

    def _prepare(
        self, X: Any, resume: bool, is_partial: bool, rng: np.random.Generator
    ) -> Callable[[FitOptions], bool]:
        """Settle the defaults and the start, and return the function that trains."""
        signals = read_signals(X, self, reset=not resume)
        start = self._given_atoms(resume)
        n_atoms, length = self._settle_sizes(signals, start, rng)
        recordings = signals.as_recordings(length, self.center)
        longest = int(np.diff(recordings.starts).max())
        excerpts, scale = sample_excerpts(recordings, rng)
        goes_on = resume and is_partial
        if self.alpha != "auto":
            alpha = float(self.alpha)
        else:
            alpha = self.alpha_ if goes_on else scale * default_alpha(excerpts, length)
        may_drop = start is None and self.n_components is None
        problem = Problem(alpha / scale, self.positive_code, self.rank_one, may_drop)
        if start is None:
            start = first_atoms(excerpts.packed.values, (n_atoms, length), problem, rng)
        inertia = np.zeros(n_atoms, np.float32)
        if goes_on and len(self._inertia) == n_atoms:
            inertia += (1 - _FORGETTING) * self._inertia * (self.alpha_ / scale) ** 2
        settled = {
            "alpha_": alpha,
            "atom_length_": length,
            "n_features_in_": self.n_features_in_ if resume else longest,
            "_was_blank": not (goes_on or excerpts.packed.values.any()),
            "_fitted_with": settings_in(self.__dict__),
        }

        def attributes(learned: Learned) -> dict[str, Any]:
            atoms = unit(learned.atoms.astype(np.float64))
            return settled | {
                "components_": atoms.astype(signals.dtype),
                "_inertia": learned.energies / problem.alpha**2,
            }

        def learn(options: FitOptions) -> bool:
            options = options.converting(attributes, scale * scale)
            with start_workers(self.n_jobs) as workers:
                learned, has_converged = learn_atoms(
                    excerpts,
                    start.astype(np.float32),
                    inertia,
                    problem,
                    options,
                    workers,
                )
            if not options.max_iter:
                learned = learned._replace(atoms=start)
            self.__dict__.update(attributes(learned))
            return has_converged

        return learn

    def _warn_of_unused_atoms(self) -> None:
        n_unused, n_atoms = int(np.sum(self._inertia == 0)), len(self._inertia)
        if n_unused == n_atoms:
            warn(self, "found no event; check that X varies, and lower alpha.")
        elif n_unused > UNUSED_SHARE_TO_WARN * n_atoms:
            warn(
                self,
                f"left {n_unused} of {n_atoms} atoms unused; lower n_components.",
            )

    def _encode(self, X: Any) -> tuple[Signals, Recordings, Encoding]:
        """Code in units of alpha, where float32 is enough at any scale."""
        check_is_fitted(self)
        self._check_parameters()
        signals, (_, n_channels, length) = read_signals(X, self), self.components_.shape
        self._check_signals(signals, n_channels, length)
        recordings = signals.as_recordings(length, self.center, in_force(self, "alpha"))
        lasso = lasso_of(self.components_, 1.0, self.positive_code)
        with start_workers(self.n_jobs) as workers:
            encoding = encode(recordings, lasso, self.transform_tol, workers)
        if (gap := encoding.gaps.max()) > self.transform_tol:
            warn(
                self,
                f"left a duality gap of {gap:.1e} in signal {encoding.gaps.argmax()}, "
                f"above transform_tol={self.transform_tol}; mark any wild values as "
                "NaN, or raise transform_tol or alpha.",
            )
        return signals, recordings, encoding
