"""`TopographicSparseCoder` against the UFLDL recipe and SciPy's optimisers."""

import math
import warnings
from copy import copy
from functools import partial

import numpy as np

from benchmarks import scoring
from benchmarks.harness import (
    Ladder,
    Result,
    Snapshots,
    finish,
    fitting,
    steadily_timed,
    timed,
)
from benchmarks.peers import ufldl
from skufldl import TopographicSparseCoder

EPSILON, ACCURACY = 1e-5, 1e-4
_EXPLAINED_ROWS = 500


def rows_for(case, folder, seed):
    """Return rows of mean 0 and variance 0.1, which the recipe's settings assume."""
    X, held_out = (scoring.dense(part, case.dtype) for part in case.rows(folder, seed))
    mean = X.mean(axis=0)
    scale = (X - mean).std() * math.sqrt(10)
    return (X - mean) / scale, (held_out - mean) / scale


def _faithful_alpha(case, X, held_out, explained):
    """Lower our default alpha until a map explains that much of the variance."""
    model = TopographicSparseCoder(case.k, max_iter=50, tol=0, random_state=0).fit(X)
    for _ in range(12):
        if scoring.explained_by(model, held_out) >= explained:
            break
        model.set_params(alpha=0.7 * model.alpha_).fit(X)
    return model.alpha_


def _race_to_order(case, X, held_out, seed, ladder, theirs, explained):
    """Climb to the peer's last order, with a model that explains at least as much."""
    some = held_out[:_EXPLAINED_ROWS]

    def loss(model):
        is_faithful = scoring.explained_by(model, some) >= explained
        return -scoring.order(held_out, model.components_) if is_faithful else np.nan

    alpha = _faithful_alpha(case, X, some, explained)
    model = TopographicSparseCoder(case.k, alpha=alpha, tol=0, random_state=seed)
    return ladder.climb(
        fitting(model, X),
        loss,
        theirs[-1].loss,
        patience=theirs[-1].seconds / 8,
    )


def _follow_recipe(X, held_out, V, seed, n_batches):
    """Return the variance that a map must explain, and the recipe's points."""
    snapshots, some = Snapshots(), held_out[:_EXPLAINED_ROWS].astype(np.float32)
    for D in ufldl.recipe_dictionaries(X.astype(np.float32), V, seed, n_batches):
        snapshots.offer(D.copy)
    snapshots.keep(D)

    def explained(D):
        return scoring.explained_variance(some, ufldl.recipe_codes(some, D, V) @ D)

    bar = explained(D) - 0.005
    return bar, snapshots.points(
        lambda D: -scoring.order(held_out, D) if explained(D) >= bar else np.nan
    )


def fit(case, folder, seeds):
    V, ladder = ufldl.torus_groups(math.isqrt(case.k)), Ladder(4)
    for seed in seeds:
        X, held_out = rows_for(case, folder, seed)
        bar, theirs = _follow_recipe(X, held_out, V, seed, case.budget)
        ours = _race_to_order(case, X, held_out, seed, ladder, theirs, bar)
        yield finish(case.label(X), "UFLDL recipe", theirs, ours, theirs[-1].loss)


def _solve_by_scipy(X, goals, D, V, alpha, method):
    """Stop at the goal, which a user would not know."""
    goal = goals.sum()

    def stop(intermediate_result):
        if intermediate_result.fun <= goal:
            raise StopIteration

    options = {"maxiter": 5000, "gtol": 0} | ({} if method == "CG" else {"ftol": 0})
    solver = {"method": method, "callback": stop, "options": options}
    return ufldl.recipe_codes(X.astype(np.float32), D, V, alpha, EPSILON, **solver)


def _by_scipy(X, goals, *problem):
    n_blocks = math.ceil(len(X) / 1000)  # Blocks that stay in cache.
    blocks = zip(*(np.array_split(part, n_blocks) for part in (X, goals)), strict=True)
    return np.concatenate([_solve_by_scipy(*block, *problem) for block in blocks])


def transform(case, folder, seeds):
    """Race to within `ACCURACY` of the optimum of the recipe's smoothed objective."""
    V, methods = ufldl.torus_groups(math.isqrt(case.k)), ["CG", "L-BFGS-B"]
    for seed in seeds:
        X, held_out = rows_for(case, folder, seed)
        model = TopographicSparseCoder(case.k, epsilon=EPSILON, center=False, tol=0)
        with warnings.catch_warnings(action="ignore"):
            model.set_params(max_iter=100, random_state=seed).fit(held_out)
        D, alpha = model.components_, model.alpha_
        cost = partial(scoring.coding_cost, D=D, alpha=alpha, V=V, epsilon=EPSILON)
        best = model.set_params(transform_tol=ACCURACY / 100).transform(X)
        goal = (1 + ACCURACY) * scoring.coding_costs(X, best, D, alpha, V, EPSILON)
        model.set_params(transform_tol=ACCURACY)
        # A copy has no cached eigenbasis.
        codes, seconds = steadily_timed(lambda X=X, fit=model: copy(fit).transform(X))
        trials = {
            method: timed(_by_scipy, X, goal, D, V, alpha, method) for method in methods
        }
        methods = [method := min(trials, key=lambda method: trials[method][1])]
        theirs, peer_seconds = trials[method]
        excess = [cost(X, each) / cost(X, best) - 1 for each in (theirs, codes)]
        yield Result(
            case.label(X),
            f"SciPy {method}",
            peer_seconds,
            seconds if excess[1] <= ACCURACY else np.inf,
            "{:.0e}, {:.0e}".format(*excess),
        )
