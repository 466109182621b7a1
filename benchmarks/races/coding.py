"""`SparseCoder` against SPAMS and scikit-learn."""

import warnings
from functools import cache, partial

import numpy as np
from sklearn import decomposition

from benchmarks import scoring
from benchmarks.harness import (
    Ladder,
    Point,
    Result,
    finish,
    fitting,
    steadily_timed,
    timed,
)
from benchmarks.peers import spams_peer
from skufldl import SparseCoder, sparse_encode

# Batch sizes, and how much of the running sums each batch keeps.
SPAMS_SETTINGS = (128, 0.95), (512, 0.7), (512, 0.9), (2048, 0.5)
_SCORED_ROWS = 2000


_encode = partial(sparse_encode, sparse_output=True)


def _alpha_for(X, D, n_nonzero):
    """Lower alpha until codes have about that many non-zeros."""
    X = scoring.dense(X[:100])
    alpha, factor = float(np.abs(X @ D.T).max(axis=1).mean()), 1.5
    for _ in range(3):
        while _encode(X, D, alpha=alpha / factor).nnz < n_nonzero * len(X):
            alpha /= factor
        factor **= 0.3
    return alpha


def learner(k, positive, **settings):
    signs = {"positive_code": positive, "positive_dict": positive}
    return SparseCoder(k, center=False, tol=0, **signs, **settings)


def held_out_loss(X, D, alpha, positive):
    """Score anyone's atoms by the objective of exact codes."""
    X, D = X.astype(np.float64), scoring.dense(D)
    codes = _encode(X, D, alpha=alpha, positive_code=positive)
    return scoring.penalised_error(X, codes, D, alpha)


@cache
def _problem(case, folder):
    """Return a briefly learned dictionary, and the alpha that suits the case."""
    n_rows = min(max(case.n_rows, 4 * case.k), 50_000)
    X, held_out = case._replace(n_rows=n_rows).rows(folder, seed=99)
    model = learner(case.k, False, random_state=0, warm_start=True)
    with warnings.catch_warnings(action="ignore"):
        for n_steps in (0, 10, 20):
            D = model.set_params(max_iter=n_steps).fit(X).components_
            model.set_params(alpha=_alpha_for(held_out, D, case.setting))
    return D, model.alpha


def _transform(case, folder, seeds, peers, detail="", **settings):
    D = _problem(case, folder)[0]
    penalty = {name: settings.get(name, 0) for name in ("alpha", "ridge_alpha")}
    # A pursuit is not convex, so rounding may lead it to other atoms.
    slack = 1e-6 if "alpha" in settings else 1e-4
    for seed in seeds:
        X = case.rows(folder, seed)[0]
        if seed == seeds[0]:
            name = min(peers, key=lambda name: timed(peers[name], X[:256], D)[1])
            _encode(X[:9], D, **settings)
        ours, seconds = steadily_timed(_encode, X, D, **settings)
        theirs, peer_seconds = steadily_timed(peers[name], X, D)
        goal, reached = (
            scoring.penalised_error(
                X[:_SCORED_ROWS], codes[:_SCORED_ROWS], D, **penalty
            )
            for codes in (theirs, ours)
        )
        yield Result(
            case.label(X, detail or f"{case.setting} non-zeros"),
            name,
            peer_seconds,
            np.inf if reached > goal * (1 + slack) else seconds,
            f"{goal:#.6g}, {reached:#.6g}",
        )


def _by_scikit_learn(X, D, **settings):
    with warnings.catch_warnings(action="ignore"):
        return decomposition.sparse_encode(scoring.dense(X, X.dtype), D, **settings)


def lasso(case, folder, seeds):
    alpha = _problem(case, folder)[1]
    peers = {
        "SPAMS": partial(spams_peer.lasso, alpha=alpha),
        "scikit-learn": partial(_by_scikit_learn, algorithm="lasso_cd", alpha=alpha),
    }
    return _transform(case, folder, seeds, peers, alpha=alpha)


def elastic_net(case, folder, seeds):
    settings = {"alpha": _problem(case, folder)[1], "ridge_alpha": 0.1}
    peers = {"SPAMS": partial(spams_peer.lasso, **settings)}
    return _transform(case, folder, seeds, peers, "elastic net", **settings)


def weighted(case, folder, seeds):
    alpha = _problem(case, folder)[1] * np.geomspace(0.5, 2, case.k)
    peers = {"SPAMS": partial(spams_peer.lasso, alpha=alpha)}
    return _transform(case, folder, seeds, peers, "weighted", alpha=alpha)


def omp(case, folder, seeds):
    peers = {"SPAMS": partial(spams_peer.omp, count=case.setting)}
    return _transform(case, folder, seeds, peers, n_nonzero_coefs=case.setting)


def dictionary(case, folder, seeds, with_defaults=False, positive=False):
    """Race to what SPAMS reaches after coding `case.budget` rows."""
    alpha = case.setting if positive else _problem(case, folder)[1]
    peers, ladders = {"SPAMS, defaults": ()} if with_defaults else {}, {}
    for seed in seeds:
        X, held_out = case.rows(folder, seed)
        loss = partial(held_out_loss, held_out, alpha=alpha, positive=positive)

        def peer(settings, n_visits, X=X, loss=loss):
            fit = partial(spams_peer.fit_dictionary, positive=positive)
            D, seconds = timed(fit, X, case.k, alpha, n_visits, *settings)
            return Point(seconds, loss(D))

        model = learner(case.k, positive, alpha=alpha, random_state=seed)
        finals = {}
        if seed == seeds[0]:
            trials = {each: peer(each, case.budget) for each in settings_for(case)}
            best = min(trials, key=lambda each: trials[each].loss)
            peers["SPAMS, tuned"], finals[best] = best, trials[best]
        for name, settings in peers.items():
            shares = (8, 3) if with_defaults and seed == seeds[0] else ()
            theirs = [peer(settings, case.budget // share) for share in shares]
            theirs.append(finals.get(settings) or peer(settings, case.budget))
            with warnings.catch_warnings(action="ignore"):
                ours = ladders.setdefault(name, Ladder(2)).climb(
                    fitting(model, X),
                    lambda model, loss=loss: loss(model.components_),
                    theirs[-1].loss,
                    patience=theirs[-1].seconds,
                )
            detail = f"alpha = {alpha}" if positive else f"{case.setting} non-zeros"
            label = case.label(X, detail)
            yield finish(label, name, theirs, ours, theirs[-1].loss)


def settings_for(case):
    """Leave out batches so small that SPAMS would do little but update its atoms."""
    return [each for each in SPAMS_SETTINGS if each[0] >= case.k / 4]
