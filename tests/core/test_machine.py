from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from skufldl._core import machine
from skufldl._core.data import blas_limit, threads


@pytest.mark.parametrize(
    ("own", "files"),
    [
        ("0::/\n", {"memory.max": "1000000\n"}),
        ("0::/job/step\n", {"job/memory.max": "1000000", "job/step/memory.max": "max"}),
        ("4:memory:/docker/a\n", {"memory/memory.limit_in_bytes": "1000000"}),
    ],
    ids=["container", "nested", "version 1"],
)
def test_memory_limit_is_the_control_groups(tmp_path, monkeypatch, own, files):
    for name, text in (files | {"own": own}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(machine, "_CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "_OWN_CGROUPS", tmp_path / "own")
    assert machine.memory_limit.__wrapped__() == 1_000_000


class Library:
    def __init__(self, internal_api, num_threads):
        self.internal_api, self.num_threads = internal_api, num_threads

    def set_num_threads(self, count):
        self.num_threads = count


@pytest.mark.parametrize(
    ("libraries", "variables", "expected"),
    [
        ([Library("openblas", 64)], {}, 4),
        ([Library("openblas", 2)], {}, 2),
        ([Library("blis", 1)], {}, 4),
        ([Library("blis", 1)], {"BLIS_NUM_THREADS": "1"}, 1),
        ([], {}, 4),
        ([], {"VECLIB_MAXIMUM_THREADS": "2"}, 2),
    ],
    ids=["quota", "limited", "BLIS", "BLIS in a worker", "Accelerate", "in a worker"],
)
def test_default_threads_on_four_cores(monkeypatch, libraries, variables, expected):
    for name in machine._THREAD_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    limit = blas_limit.BlasLimit()
    limit._controller = SimpleNamespace(lib_controllers=libraries, limit=nullcontext)
    monkeypatch.setattr(threads, "BLAS_LIMIT", limit)
    monkeypatch.setattr(blas_limit, "cpu_count", lambda: 4)
    with threads.start_workers(None) as workers:
        assert workers.n_threads == expected
