"""What this process may use of the machine, inside a container too."""

import os
import time
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path

import joblib
import psutil

_CGROUPS, _OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
# The folder and the file that hold a memory limit, in cgroups 2 and 1.
_LIMIT_FILES = ("", "memory.max"), ("memory", "memory.limit_in_bytes")
# joblib sets these in its workers.
_THREAD_VARIABLES = "VECLIB_MAXIMUM_THREADS", "BLIS_NUM_THREADS", "OMP_NUM_THREADS"


@cache
def memory_limit() -> int:
    """Return the bytes of RAM, or a control group's limit if that is lower."""
    limits, groups = [int(psutil.virtual_memory().total)], {Path()}
    with suppress(OSError):
        for line in _OWN_CGROUPS.read_text().splitlines():
            group = Path(line.split(":", 2)[2].lstrip("/"))
            groups |= {group, *group.parents}
    for group in groups:
        for folder, name in _LIMIT_FILES:
            with suppress(OSError, ValueError):  # No limit is spelled "max".
                limits.append(int((_CGROUPS / folder / group / name).read_text()))
    return min(limits)


@lru_cache(maxsize=1)
def _cpu_count_at(second: int) -> int:
    return int(joblib.cpu_count())


def cpu_count() -> int:
    """Return the cores that affinity and a CPU quota leave, as of this second."""
    return _cpu_count_at(int(time.monotonic()))  # Reading the quota takes 0.1 ms.


def threads_asked_for() -> int | None:
    """Return the limit that the environment sets for a BLAS that does not tell it."""
    counts = (os.environ.get(name, "").partition(",")[0] for name in _THREAD_VARIABLES)
    return next((int(n) for n in counts if n.isdigit() and int(n)), None)
