"""What a learner keeps in private so that training can go on."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from skufldl._core.arrays import Array, like, to_numpy
from skufldl._core.data.stream import Stream

# Rounding differs by less than this share between machines.
_SAME_WEIGHTS = 1e-5


def _fingerprint(weights: list[Array]) -> list[np.ndarray]:
    """Return a few numbers that any edit of these arrays would change."""
    probes = (np.cos(np.arange(part.shape[-1])) for part in weights)
    return [
        np.array(to_numpy(part @ like(part, probe) if part.ndim == 2 else part))
        for part, probe in zip(weights, probes, strict=True)
    ]


@dataclass
class Checkpoint:
    """A stream, and the state of an optimiser. A model is whole without either.

    The optimiser's state counts only while the public weights are those that it led
    to. So a migration may drop it, and a new version may change it freely.
    """

    stream: Stream = field(default_factory=Stream)
    optimizer: dict[str, Any] = field(default_factory=dict)
    fingerprint: list[np.ndarray] = field(default_factory=list)

    @classmethod
    def unpack(cls, packed: dict[str, Any]) -> "Checkpoint":
        """Undo `pack`."""
        parts = dict(packed)
        return cls(Stream(**parts.pop("stream", {})), **parts)

    def pack(self) -> dict[str, Any]:
        """Return built-in types and arrays, which any serialiser trusts."""
        return vars(self) | {"stream": vars(self.stream)}

    def update(self, optimizer: dict[str, Any], weights: list[Array]) -> None:
        """Keep the state of the optimiser that led to these weights."""
        self.optimizer, self.fingerprint = optimizer, _fingerprint(weights)

    def differs_from(self, weights: list[Array]) -> bool:
        """Tell whether the weights were edited since the last `update`, if any."""
        return any(
            old.shape != new.shape
            or np.abs(new - old).max() > _SAME_WEIGHTS * np.abs(old).max()
            for old, new in zip(self.fingerprint, _fingerprint(weights), strict=False)
        )
