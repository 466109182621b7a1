"""Decide what a learner's training goes on from."""

from functools import partial

from skufldl._core.arrays import Array, moved_beside, namespace, place_of
from skufldl._estimator.checkpoint import Checkpoint
from skufldl._estimator.moving import converted
from skufldl._estimator.request import FitRequest, Start
from skufldl._estimator.screening import have_other_units
from skufldl._estimator.settings import has_changed

# At this age an optimiser's steps no longer scramble good weights, yet still mend poor.
_STEPS_WHEN_REBUILT = 100


class ResumingMixin:
    """Takes up the checkpoint, unless the weights, rows or device have changed."""

    n_components: int | None
    components_: Array
    n_iter_: int

    @property
    def _weight_names(self) -> dict[str, str]:
        """The public attributes that training goes on from, each with its axes."""
        return {"components_": "kd"}

    def _last_checkpoint(self) -> Checkpoint:
        packed = getattr(self, "_checkpoint", {})
        summary = packed.get("stream", {}).get("summary")
        weights = getattr(self, "components_", None)
        if (
            summary
            and weights is not None
            and place_of(summary[0]) != place_of(weights)
        ):
            packed = converted(packed, partial(moved_beside, weights))
        return Checkpoint.unpack(packed)

    def _public_weights(self) -> list[Array]:
        return [getattr(self, name) for name in self._weight_names]

    def _is_edited(self, checkpoint: Checkpoint) -> bool:
        """Tell whether the user, and not training, set the public weights."""
        is_trained = hasattr(self, "_checkpoint")
        return not is_trained or checkpoint.differs_from(self._public_weights())

    def _start(self, request: FitRequest, checkpoint: Checkpoint) -> Start:
        """Return what to go on from. The public weights overrule the checkpoint."""
        self._check_weights(request.rows.data.shape[1])
        is_edited = self._is_edited(checkpoint)
        before = checkpoint.stream.moments or request.moments
        has_moved = have_other_units(before, request.moments)
        # Edited weights may be meant for the new units already.
        if has_moved and not (is_edited and self._suits(request)):
            return Start({}, _STEPS_WHEN_REBUILT, before)
        if is_edited:
            return Start({}, _STEPS_WHEN_REBUILT)
        # A stream goes on at the rates that it had reached. A fit has time to settle.
        n_steps = max(self.n_iter_ * request.is_partial, _STEPS_WHEN_REBUILT)
        return Start(checkpoint.optimizer, n_steps)

    def _suits(self, request: FitRequest) -> bool:
        """Tell whether the weights, as they are, are in the units of these rows."""
        return True

    def _check_weights(self, n_features: int) -> None:
        """Require weights that agree with the data, each other and `n_components`."""
        sizes = {"k": self.components_.shape[0], "d": n_features}
        for name, axes in self._weight_names.items():
            part, shape = getattr(self, name), tuple(sizes[axis] for axis in axes)
            xp = namespace(part)
            if tuple(part.shape) != shape or not xp.all(xp.isfinite(part)):
                raise ValueError(
                    f"{name} must be finite and of shape {shape} for training to go "
                    f"on, and has shape {tuple(part.shape)}; mend it, or fit afresh."
                )
        self.n_features_in_: int = n_features
        asked = self.n_components
        # Pruning components needs no new n_components.
        if asked not in (None, sizes["k"]) and has_changed(self, "n_components"):
            raise ValueError(
                f"warm_start cannot go from {sizes['k']} components to {asked}; keep "
                "their number or set warm_start=False."
            )
