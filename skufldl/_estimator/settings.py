"""Let a parameter that is set after `fit` act on the next `transform`.

`fit` stores what it used under the parameter's name with an underscore. That holds
for as long as the parameters that it came from stay as they were.
"""

from collections.abc import Callable
from numbers import Real
from typing import Any

from skufldl._core.data.patch_test import looks_like_patches
from skufldl._core.data.rows import Rows


def settings_in(attributes: dict[str, Any]) -> dict[str, Any]:
    """Return those of an estimator's attributes that are plain parameters."""
    return {
        name: value
        for name, value in attributes.items()
        if name == name.strip("_") and isinstance(value, Real | str | None)
    }


def remember_settings(estimator: Any) -> None:
    """Note the parameters that the fitted attributes were made with."""
    estimator._fitted_with = settings_in(vars(estimator))


def has_changed(estimator: Any, *names: str) -> bool:
    """Tell whether any of these parameters is an array, or was set since `fit`."""
    before = getattr(estimator, "_fitted_with", {})
    now = settings_in({name: getattr(estimator, name) for name in names})
    return any(
        name not in now.keys() & before or before[name] != now[name] for name in names
    )


def settled(setting: float | str, auto: float) -> float:
    """Return the number that a parameter was given, or else the one for "auto"."""
    return auto if setting == "auto" else float(setting)


def settle_tuned_for(setting: str, rows: Rows) -> str:
    """Return "patches" or "tables", as the parameter or else the rows say."""
    if setting != "auto":
        return setting
    return "patches" if looks_like_patches(rows) else "tables"


def in_force(
    estimator: Any, name: str, auto: Callable[[], float] | None = None
) -> float:
    """Return a parameter's value for `transform`. With no `auto`, that needs data."""
    if not has_changed(estimator, name):
        return getattr(estimator, f"{name}_")
    estimator._check_parameters()
    if (value := getattr(estimator, name)) != "auto":
        return float(value)
    if auto is None:
        raise ValueError(
            f"{name}='auto' was set after fit, but follows the training rows; fit "
            "again, or give a number."
        )
    return auto()
