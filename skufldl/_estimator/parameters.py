"""Check the parameters of estimators, and pass them on to nested ones."""

import math
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.base import clone


def _is_one_of(value: Any, options: tuple[Any, ...]) -> bool:
    value = value.item() if isinstance(value, np.generic) else value
    return any(type(value) is type(option) and value == option for option in options)


def _refuse(name: str, value: Any, *allowed: str) -> None:
    raise ValueError(f"{name}={value!r} is not valid; use {' or '.join(allowed)}.")


def check_option(name: str, value: Any, *options: Any) -> None:
    """Require one of the options."""
    if not _is_one_of(value, options):
        _refuse(name, value, *map(repr, options))


def check_integer(name: str, value: Any, *options: Any, minimum: int = 1) -> None:
    """Require an integer of at least `minimum`, or one of the options."""
    is_integer = isinstance(value, Integral) and not isinstance(value, bool)
    if not (_is_one_of(value, options) or (is_integer and value >= minimum)):
        _refuse(name, value, f"an integer of at least {minimum}", *map(repr, options))


def check_number(
    name: str,
    value: Any,
    *options: Any,
    zero: bool = True,
    below: float = math.inf,
    signed: bool = False,
) -> None:
    """Require a number from 0, unless `signed`, up to `below`; or an option."""
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if (
        is_number
        and abs(value) < below
        and (signed or value > 0 or (zero and not value))
    ):
        return
    if not _is_one_of(value, options):
        rule = "a finite number"
        rule += "" if signed else " of at least 0" if zero else " above 0"
        rule += f" and below {below}" if below < math.inf else ""
        _refuse(name, value, rule, *map(repr, options))


def check_weights(name: str, value: Any, *options: Any, each: str = "atom") -> None:
    """Require a finite number of at least 0, a flat array of them, or an option."""
    if np.isscalar(value) or value is None:
        return check_number(name, value, *options)
    weights = np.asarray(value)
    is_numeric = weights.ndim == 1 and weights.size and weights.dtype.kind in "fiu"
    if not (is_numeric and 0 <= weights.min() <= weights.max() < math.inf):
        _refuse(name, value, "a finite number of at least 0", f"one for each {each}")


def check_pair(name: str, value: Any, *, square: bool = False) -> tuple[int, int]:
    """Return (rows, columns) as positive integers. If `square`, one may give both."""
    pair: Any = (value, value) if square and isinstance(value, Integral) else value
    if np.shape(pair) != (2,) or not all(
        isinstance(n, Integral) and int(n) > 0 for n in pair
    ):
        _refuse(name, value, *["a positive integer"] * square, "two positive integers")
    return int(pair[0]), int(pair[1])


def check_pool_size(pool_size: Any) -> None:
    """Require the side of a group that has a centre."""
    check_integer("pool_size", pool_size)
    if pool_size % 2 == 0:
        raise ValueError(
            f"pool_size={pool_size} has no centre cell; use an odd number."
        )


def check_nonzero_count(count: int, n_components: int) -> None:
    """Require no more non-zeros than there are components."""
    if count > n_components:
        raise ValueError(
            f"n_nonzero_coefs={count} exceeds n_components={n_components}; lower the "
            "first or raise the second."
        )


def check_n_jobs(n_jobs: Any) -> None:
    """Require None or a count of threads, which may be negative as in joblib."""
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        _refuse("n_jobs", n_jobs, "a non-zero integer", "None")


def clone_nested(estimator: Any, rng: np.random.Generator, **inherited: Any) -> Any:
    """Clone an estimator, and fill in the seeds and `inherited` settings it lacks."""
    estimator = clone(estimator)
    for name, value in estimator.get_params().items():
        setting = name.rpartition("__")[2]
        if setting == "random_state" and value is None:
            estimator.set_params(**{name: int(rng.integers(2**31))})
        elif inherited.get(setting) and not value and value is not False:
            estimator.set_params(**{name: inherited[setting]})
    return estimator
