"""Non-negative matrix factorisation against scikit-learn and SPAMS."""

import warnings
from functools import partial

from sklearn.decomposition import NMF, MiniBatchNMF

from benchmarks.harness import Ladder, Point, finish, fitting, time_to, timed
from benchmarks.peers import spams_peer
from benchmarks.races.coding import held_out_loss, learner

# Local minima differ by about this share, so both sides race to within it.
_SLACK = 1e-3


def _rivals(X, k, seed):
    """Return each peer's name, and its function from a length of run to atoms."""

    def scikit_learn(model, n_steps):
        return model.set_params(max_iter=n_steps).fit(X).components_

    def spams(n_steps):
        return spams_peer.fit_dictionary(X, k, 0.0, 2048 * n_steps, 512, 0.9, True)

    online = MiniBatchNMF(k, tol=0, max_no_improvement=None, random_state=seed)
    return {
        "`NMF`": partial(scikit_learn, NMF(k, tol=0, random_state=seed)),
        "`MiniBatchNMF`": partial(scikit_learn, online),
        "SPAMS": spams,
    }


def _race(case, X, held_out, seed, names):
    loss = partial(held_out_loss, held_out, alpha=0, positive=True)
    default = NMF(case.k, max_iter=case.budget, random_state=seed)
    patience = timed(default.fit, X)[1]
    goal, curves = loss(default.components_) * (1 + _SLACK), {}
    for name, run in _rivals(X, case.k, seed).items():
        if not names or name in names:
            curves[name] = Ladder(4, growth=1.4).climb(run, loss, goal, patience / 2)
    curves["`NMF`"].append(Point(patience, loss(default.components_)))
    name = min(curves, key=lambda name: time_to(goal, curves[name]))
    model = learner(case.k, True, alpha=0, random_state=seed)
    ours = Ladder(6).climb(
        fitting(model, X), lambda model: loss(model.components_), goal, patience
    )
    return finish(case.label(X), name, curves[name], ours, goal)


def fit(case, folder, seeds):
    """Race to the held-out error of `NMF`, against the peer that gets there first."""
    names = set()
    for seed in seeds:
        with warnings.catch_warnings(action="ignore"):
            result = _race(case, *case.rows(folder, seed), seed, names)
        names = {"`NMF`", result.peer}
        yield result
