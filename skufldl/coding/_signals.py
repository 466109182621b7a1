"""Read signals in any of their spellings."""

from typing import Any, NamedTuple

import numpy as np
from array_api_compat import is_dask_array
from sklearn.utils import check_array
from sklearn.utils.validation import validate_data

from skufldl._core.waveforms.recordings import Recordings
from skufldl._estimator.validation import as_array, is_list_of_arrays, unwrap

# A signal with more channels than this for each sample is on its side.
_MAX_CHANNELS_PER_SAMPLE = 50
# So, most likely, is a table with more rows than this for each column.
_MAX_ROWS_PER_SAMPLE = 500
_RULES: dict[str, Any] = {
    "ensure_all_finite": "allow-nan",
    "allow_nd": True,
    "input_name": "X",
}


class Signals(NamedTuple):
    """Views shaped (channels, times), and how the user spelled them."""

    rows: list[np.ndarray] | np.ndarray
    is_list: bool
    has_channel_axis: bool

    def as_recordings(self, length: int, center: bool, unit: float = 1) -> Recordings:
        """Lay the signals end to end, for atoms of this length."""
        starts = np.cumsum([0, *(row.shape[1] for row in self.rows)])
        return Recordings(self.rows, starts, length, center, unit)

    @property
    def dtype(self) -> Any:
        """The dtype of results."""
        dtypes = {
            row.dtype
            for row in (self.rows if isinstance(self.rows, list) else [self.rows])
        }
        return (
            np.float32
            if all(d.kind == "f" and d.itemsize <= 4 for d in dtypes)
            else np.float64
        )

    def check(self, n_channels: int, atom_length: int, remark: str = "") -> None:
        """Require that every signal has that many channels, and holds an atom."""
        for index, row in enumerate(self.rows):
            if len(row) != n_channels:
                raise ValueError(
                    f"Signal {index} has {len(row)} channel(s), but the atoms have "
                    f"{n_channels}. A signal is shaped (n_channels, n_times)."
                )
            if row.shape[1] < atom_length:
                raise ValueError(
                    f"Signal {index} has {row.shape[1]} samples, fewer than an atom's "
                    f"{atom_length}; lower atom_length, or drop the signal. Time is "
                    f"the last axis.{remark}"
                )

    def like_input(self, rows: list[np.ndarray]) -> Any:
        """Spell other signals of the same sizes as these were spelled."""
        rows = rows if self.has_channel_axis else [row[0] for row in rows]
        return rows if self.is_list else np.stack(rows)


def read_signals(X: Any, estimator: Any = None, reset: bool = False) -> Signals:
    """Check signals. With an estimator, note or check a frame's column names."""
    if is_dask_array(X) or hasattr(X, "to_dask_array"):
        raise ValueError(
            "X is a Dask array or Dask DataFrame; compute it, or pass a memory map."
        )
    if is_list := is_list_of_arrays(X, min_ndim=1):
        rows: Any = [check_array(unwrap(row), ensure_2d=False, **_RULES) for row in X]
        n_axes = max(row.ndim for row in rows)
        rows = list(map(np.atleast_2d, rows))
    else:
        if getattr(array := as_array(X), "ndim", 2) == 1:
            raise ValueError(
                "X has one axis. Reshape your data: pass one signal as [signal]."
            )
        if estimator is not None:
            validate_data(
                estimator, X, reset=reset, skip_check_array=True, ensure_2d=False
            )
        rows = check_array(array, **_RULES)
        n_axes = rows.ndim - 1
        if reset and n_axes == 1 and len(rows) > _MAX_ROWS_PER_SAMPLE * rows.shape[1]:
            raise ValueError(
                f"X would be {len(rows):,} signals of {rows.shape[1]} samples. If it "
                "is one recording with a column for each channel, pass [X.T]. If not, "
                "add an axis for the one channel: X[:, None]."
            )
        rows = rows[:, None] if n_axes == 1 else rows
    if n_axes > 2:
        raise ValueError(
            f"A signal has {n_axes} axes; give (n_times,) or (n_channels, n_times)."
        )
    if len(rows[0]) > _MAX_CHANNELS_PER_SAMPLE * rows[0].shape[1]:
        raise ValueError(
            f"Signal 0 has {len(rows[0])} channels of {rows[0].shape[1]} samples. Time "
            "is the last axis, so transpose each signal."
        )
    if reset and is_list:
        vars(estimator).pop("feature_names_in_", None)
    return Signals(rows, is_list, n_axes == 2)
