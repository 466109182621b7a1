"""Let a model that one version saved load in every later one.

A saved state is the estimator's attributes and a format number. A change to the
attributes takes a new number, and a migration from the last. A new parameter needs
neither, unless its default changes what an old model does.
"""

import inspect
import sys
from collections.abc import Callable
from typing import Any, SupportsIndex, override

from skufldl._core.data.stream import NEVER
from skufldl._estimator.moving import converted
from skufldl._estimator.settings import settings_in

type State = dict[str, Any]

FORMAT = 2
_STAMP = "_skufldl_format"
_OF_CALLBACKS = {
    "_skl_callbacks",
    "_skl_callbacks_to_teardown",
    "_callback_fit_ctx",
    "_parent_callback_ctx",
}


def _from_format_1(state: State) -> None:
    # Format 1 had one set of defaults, which was that for patches.
    if "sparsity_target" in state or "split_sign" in state:
        state["tuned_for"] = "patches"
    if "positive_code" in state:
        state["pursuit"] = "correlation"
    if "sparsity_weight_" in state:
        state["sparsity_target_"] = float(state["sparsity_target"])
        state["tuned_for_"] = "patches"
    if "weight_decay_" in state:
        state["tol_"] = float(state["tol"])
    if "threshold_" in state:
        state["tuned_for_"], state["mean_"] = "patches", 0 * state["components_"][0, :]
        state["intercept_"] = 0 * state["components_"][:, 0]
    if "grid_shape_" in state:
        state["_is_damped"] = False
    if "n_dead_" in state:
        state["threshold_"] = 0 * abs(state["intercept_"])
        state["nested_"] = (state["components_"].shape[0],)
    # The optimiser is rebuilt from the public weights.
    for name in "_state", "_mean", "_scale":
        state.pop(name, None)
    if stream := state.pop("_stream", None):
        stream = dict(stream)
        n_at_start, is_provisional = map(stream.pop, ("n_at_start", "is_provisional"))
        is_young = is_provisional and n_at_start < 1024
        stream["n_learned"], stream["buffer"] = map(stream.pop, ("n_taught", "held"))
        stream["next_start"] = 2 * n_at_start if is_young else NEVER
        state["_checkpoint"] = {"stream": stream}
    if any(name.endswith("_") for name in state):
        # Format 1 used its fitted values, whatever had been set since.
        state["_fitted_with"] = settings_in(state)
    if "_example_code" in state:
        state["_pixel_range"] = None


# Each takes a state of its format to the next.
_MIGRATIONS: dict[int, Callable[[State], None]] = {1: _from_format_1}


def _blank(name: str) -> Any:
    """Return an estimator of this public name, for a saved state to fill."""
    return object.__new__(getattr(sys.modules["skufldl"], name))


_blank.__module__ = "skufldl"


class SavingMixin:
    """Stamps a saved state with its format, and brings an older one up to date."""

    @override
    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        # By public name, so that pickles outlive the layout. Not so users' subclasses.
        name = type(self).__name__
        if getattr(sys.modules["skufldl"], name, None) is type(self):
            return _blank, (name,), self.__getstate__()
        return super().__reduce_ex__(protocol)

    def __sklearn_array_api_convert__(self, converter: Callable[[Any], Any]) -> Any:
        return converted(self, converter)

    @override
    def __getstate__(self) -> State:
        state = vars(self) | {_STAMP: FORMAT}
        # Callbacks reach a search's workers with a clone. They are no part of a model.
        if "n_features_in_" in state:
            return {name: x for name, x in state.items() if name not in _OF_CALLBACKS}
        return state

    def __setstate__(self, state: State) -> None:
        state = dict(state)
        saved_format = state.pop(_STAMP, 1)
        if saved_format > FORMAT:
            raise ValueError(
                f"This {type(self).__name__} was saved in format {saved_format}, and "
                f"this version of skufldl reads up to {FORMAT}; upgrade skufldl."
            )
        for number in range(saved_format, FORMAT):
            _MIGRATIONS[number](state)
        lacking = {
            name: parameter.default
            for name, parameter in inspect.signature(type(self)).parameters.items()
            if name not in state and parameter.default is not parameter.empty
        }
        if "_fitted_with" in state:  # Or they would count as set after `fit`.
            state["_fitted_with"] = settings_in(lacking) | state["_fitted_with"]
        vars(self).update(state | lacking)
