"""Keeping remote bytes on local disk."""

import os
import time

from stoker import _core
from stoker._arguments import byte_count


class Cache:
    """A folder on local disk for the bytes that a loader reads from other machines. It never changes a batch.

    The ranks of a machine, and later runs, may share one. When it is full, only what has not been used since
    this object was made gives way.

    Args:
        path: The folder. It is made if need be.
        size: The most that it holds, in bytes or as a size such as "500GB".
    """

    def __init__(self, path: str | os.PathLike[str], size: int | str) -> None:
        if not isinstance(path, str | os.PathLike):
            raise TypeError(f"path must be the path of a folder, not {path!r}")
        folder = os.fsdecode(path)
        if not folder or "://" in folder:
            raise ValueError(f"path must be a folder on this machine, not {_core.without_secrets(folder)!r}")
        self._path = os.path.abspath(os.path.expanduser(folder))
        self._size = byte_count("size", size)
        if self._size == 0:
            raise ValueError("size must be more than 0 bytes")
        self._run_start = time.time()

    @property
    def path(self) -> str:
        return self._path

    @property
    def size(self) -> int:
        """In bytes."""
        return self._size

    def _native(self) -> _core.CacheOptions:
        return _core.CacheOptions(self._path, self._size, self._run_start)

    def __repr__(self) -> str:
        return f"Cache({self._path!r}, {self._size})"
