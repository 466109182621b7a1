import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from skufldl._core.data.threads import start_workers


def blas_threads(*_):
    return {
        lib["num_threads"] for lib in threadpool_info() if lib["user_api"] == "blas"
    }


def test_overlapping_calls_hold_the_limit_and_restore_it():
    before, first_in, second_in, first_out = (
        blas_threads(),
        *(threading.Event() for _ in range(3)),
    )

    def outlast_the_first():
        first_in.wait()
        with start_workers(2) as workers:
            second_in.set()
            first_out.wait()
            return list(workers.map(blas_threads, range(2)))

    with ThreadPoolExecutor(1) as pool:
        second = pool.submit(outlast_the_first)
        with start_workers(None):
            first_in.set()
            second_in.wait()
        first_out.set()
        assert second.result() == [{1}, {1}]
        assert blas_threads() == before


def test_default_takes_as_many_threads_as_blas_may_use():
    with threadpool_limits(1), start_workers(None) as workers:
        assert set(workers.map(lambda _: threading.get_ident(), range(8))) == {
            threading.get_ident()
        }


def test_threads_share_the_tasks_and_results_keep_their_order():
    both_at_work = threading.Barrier(2, timeout=60)

    def note(task):
        if task < 2:
            both_at_work.wait()
        return task, threading.get_ident()

    with start_workers(2) as workers:
        tasks, threads = zip(*workers.map(note, range(50)), strict=True)
    assert tasks == tuple(range(50))
    assert len(set(threads)) == 2


def test_nested_map_stays_on_its_thread():
    def spread(_):
        return set(workers.map(lambda _: threading.get_ident(), range(9)))

    with start_workers(2) as workers:
        assert {len(threads) for threads in workers.map(spread, range(9))} == {1}


@pytest.mark.parametrize("bad", range(4))
def test_failed_task_raises_and_leaves_later_calls_their_threads(bad):
    before, both_at_work = blas_threads(), threading.Barrier(2, timeout=60)
    with pytest.raises(ZeroDivisionError), start_workers(2) as workers:
        workers.run(lambda task: 1 / (task - bad), range(4))
    assert blas_threads() == before
    with start_workers(2) as workers:
        assert set(workers.map(lambda _: both_at_work.wait(), range(2))) == {0, 1}
