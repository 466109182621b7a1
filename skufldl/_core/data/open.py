"""Open an array as `Rows`, with the threads or the cluster that will read it."""

from collections.abc import Iterator
from contextlib import contextmanager

from array_api_compat import is_dask_array

from skufldl._core.arrays import Array, full_precision, on_host
from skufldl._core.data.rows import Rows
from skufldl._core.data.threads import ONE_THREAD, start_workers


@contextmanager
def open_rows(X: Array, n_jobs: int | None, *, few_rows: int = 1) -> Iterator[Rows]:
    """Provide the rows of `X`, with threads to run passes over them.

    Up to `few_rows` get none, which saves time.
    """
    if on_host(X) and X.shape[0] <= few_rows:
        yield Rows(X, ONE_THREAD)
        return
    # Rows that are fetched from a Dask array are worked on here.
    has_threads = on_host(X) or is_dask_array(X)
    with start_workers(n_jobs if has_threads else 1) as workers, full_precision(X):
        if is_dask_array(X):
            from skufldl._core.data.dask_rows import DaskRows  # Needs Dask, an extra.

            yield DaskRows.of(X, workers)
        else:
            yield Rows(X, workers)
