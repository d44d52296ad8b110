"""Keeping remote bytes, and the clips of later epochs, on local disk."""

import os
import time

from stoker import _core
from stoker._arguments import byte_count, whole


class Cache:
    """A folder on local disk for bytes from other machines, and clips made ahead. It never changes a batch.

    The ranks of a machine, and later runs, may share one. When it is full, only what no running loader needs
    gives way.

    Args:
        path: The folder. It is made if need be.
        size: The most that it holds, in bytes or as a size such as "500GB".
        epochs: One pass over a video makes its clips for up to this many epochs, and the cache keeps each
            until it is used. With 1, it keeps no clips.
    """

    def __init__(self, path: str | os.PathLike[str], size: int | str, epochs: int = 1) -> None:
        if not isinstance(path, str | os.PathLike):
            raise TypeError(f"path must be the path of a folder, not {path!r}")
        folder = os.fsdecode(path)
        if not folder or "://" in folder:
            raise ValueError(f"path must be a folder on this machine, not {_core.without_secrets(folder)!r}")
        self._path = os.path.abspath(os.path.expanduser(folder))
        self._size = byte_count("size", size)
        if self._size == 0:
            raise ValueError("size must be more than 0 bytes")
        self._epochs = whole("epochs", epochs)
        if not 1 <= self._epochs <= _core.CacheOptions.most_epochs:
            raise ValueError(f"epochs must be from 1 to {_core.CacheOptions.most_epochs}, not {epochs}")
        self._run_start = time.time()

    @property
    def path(self) -> str:
        return self._path

    @property
    def size(self) -> int:
        """In bytes."""
        return self._size

    @property
    def epochs(self) -> int:
        return self._epochs

    def _native(self) -> _core.CacheOptions:
        return _core.CacheOptions(self._path, self._size, self._run_start, self._epochs)

    def __repr__(self) -> str:
        epochs = f", epochs={self._epochs}" if self._epochs > 1 else ""
        return f"Cache({self._path!r}, {self._size}{epochs})"
