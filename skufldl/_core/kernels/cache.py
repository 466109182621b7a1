"""Keep compiled kernels on disk. Whatever goes wrong there costs a recompilation.

Numba's own cache watches only a kernel's file, trusts what it reads, and numbers its
files through an index that two processes can race for.
"""

import hashlib
import os
import pickle
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any, override

import numba
from numba.core.caching import FunctionCache
from numba.core.serialize import dumps


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()


class _Files:
    """One file for each key, named after it, that begins with its own checksum."""

    def __init__(self, folder: Path, kernel: str, sources: str) -> None:
        self._folder, self._kernel = folder, kernel
        self._prefix = f"{kernel}.{sources}"

    def _path(self, key: Any) -> Path:
        settings = key, numba.__version__, vars(numba.config)["BOUNDSCHECK"]
        name = _digest(repr(settings).encode()).hex()[:16]
        return self._folder / f"{self._prefix}.{name}.nbc"

    def load(self, key: Any) -> Any:
        saved = self._path(key).read_bytes()
        checksum, content = saved[:32], saved[32:]
        return pickle.loads(content) if _digest(content) == checksum else None

    def save(self, key: Any, compiled: Any) -> None:
        content, path = dumps(compiled), self._path(key)
        unfinished = path.with_suffix(f".{uuid.uuid4().hex}")
        try:
            unfinished.write_bytes(_digest(content) + content)
            os.replace(unfinished, path)
        finally:
            unfinished.unlink(missing_ok=True)
        for other in self._folder.glob(f"{self._kernel}.*.nbc"):
            if not other.name.startswith(self._prefix):
                other.unlink()


class KernelCache(FunctionCache):
    """The cache of one kernel, as built from the sources with this digest."""

    def __init__(self, function: Any, sources: str) -> None:
        super().__init__(function)
        python = self._impl.filename_base.rpartition(".")[2]
        kernel = f"{function.__module__}.{function.__name__}.{python}"
        self._cache_file: Any = _Files(Path(self.cache_path), kernel, sources)

    @override
    def load_overload(self, sig: Any, target_context: Any) -> Any:
        with suppress(Exception):
            return super().load_overload(sig, target_context)
        return None

    @override
    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):
            super().save_overload(sig, data)
