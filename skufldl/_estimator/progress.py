"""Follow one run of training: for `history_`, a progress bar and callbacks."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.utils.metadata_routing import process_routing
from tqdm.auto import tqdm

from skufldl._core.objective import FitOptions, Step

type History = dict[str, np.ndarray]

# Training mostly stops well before max_iter, so an ETA would mislead.
_BAR_LAYOUT = "{desc} |{bar:10}| {n}/{total} {elapsed}{postfix}"


def _route(estimator: Any, method: str, params: dict[str, Any]) -> dict[str, Any]:
    """Return what each hook of the callbacks has asked for."""
    if params and get_config()["enable_metadata_routing"]:
        return process_routing(estimator, method, **params).callback
    if unknown := params.keys() - estimator._own_fit_params:
        raise TypeError(
            f"{type(estimator).__name__}.{method}() takes no {', '.join(unknown)}. "
            "Only callbacks could, with scikit-learn's enable_metadata_routing."
        )
    return {}


class Progress:
    """The task of one call of `method`, in which each step is a subtask.

    A step's model is a dict of fitted attributes by the time that it comes here.
    """

    def __init__(
        self, estimator: Any, method: str, X: Any, y: Any, params: dict[str, Any]
    ) -> None:
        self._estimator, self._data = estimator, {"X": X, "y": y}
        self._routed = _route(estimator, method, params)
        self._root = estimator._init_callback_context(
            method, max_subtasks=estimator.max_iter if method == "fit" else None
        )
        self._has_callbacks = hasattr(estimator, "_skl_callbacks")
        self._task: Any = None
        self._bar: Any = None
        self._earlier: History = {}
        self._records: list[dict[str, float]] = []
        self._latest: dict[str, float] = {}
        self.is_stopped = False

    def begin(self) -> None:
        """Tell the callbacks that the call has begun."""
        self._call(self._root, "on_fit_task_begin")

    def end(self) -> None:
        """Tell the callbacks that the estimator is fitted."""
        self._call(self._root, "on_fit_task_end", dict)

    def run(
        self,
        train: Callable[[FitOptions], bool],
        options: FitOptions,
        extend: bool = False,
    ) -> bool:
        """Call `train`, record its steps, and return whether it converged."""
        estimator = self._estimator
        self._earlier = estimator.history_ if extend else {}
        n_before = estimator.n_iter_ if extend else 0
        if estimator.verbose:
            self._bar = tqdm(
                desc=type(estimator).__name__,
                initial=n_before,
                total=n_before + options.max_iter,
                bar_format=_BAR_LAYOUT,
            )
        with self._bar if estimator.verbose else nullcontext():
            converged = train(
                options._replace(announce=self._announce, report=self._report)
            )
            if estimator.verbose:
                self._bar.total = self._bar.n
        vars(estimator).update(self._history())
        return converged

    def _history(self) -> dict[str, Any]:
        """Return `history_` and `n_iter_`. What a step did not measure is NaN."""
        unknown = np.full(len(self._earlier.get("total", ())), np.nan)
        names = dict.fromkeys(filter(None, self._estimator._terms))
        history = {
            name: np.append(
                self._earlier.get(name, unknown),
                [record.get(name, np.nan) for record in self._records],
            )
            for name in names | self._earlier | self._latest
        }
        return {"history_": history, "n_iter_": len(history["total"])}

    def _announce(self) -> None:
        if self._has_callbacks and self._task is None:
            self._task = self._root.subcontext("iter")
            self._call(self._task, "on_fit_task_begin")

    def _report(self, step: Step) -> bool:
        terms = zip(self._estimator._terms, step.objective, strict=True)
        self._records.append({name: x for name, x in terms if name} | step.measures)
        self._latest |= self._records[-1]
        if self._bar is not None:
            text = self._estimator._describe_progress(self._latest)
            self._bar.set_postfix_str(text, refresh=False)
            self._bar.update()
        if self._has_callbacks:
            self._announce()
            task, self._task = self._task, None
            self.is_stopped = self._call(
                task, "on_fit_task_end", lambda: step.model() | self._history()
            )
        return self.is_stopped

    def _call(self, task: Any, hook: str, attributes: Any = None) -> Any:
        return getattr(task, f"call_{hook}")(
            estimator=self._estimator,
            metadata=self._routed.get(hook),
            reconstruction_attributes=attributes,
            **self._data,
        )
