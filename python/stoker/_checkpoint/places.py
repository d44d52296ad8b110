"""Where checkpoints are, and how they are reached."""

import os
from collections.abc import Mapping
from typing import Any

from stoker._storage import Storage, StorageOptions, native_storage

Location = str | os.PathLike[str]
Options = StorageOptions | Mapping[str, Any] | Storage | None


def location_of(url: Location) -> str:
    if not isinstance(url, str | os.PathLike):
        raise TypeError(f"url must be a path or a URL, not {type(url).__name__}")
    return os.fsdecode(url)


def checkpoint_storage(storage: Options, local: str = "bulk") -> Storage:
    if storage is None or (isinstance(storage, Mapping) and storage.get("local") is None):
        storage = {**(storage or {}), "local": local}
    return native_storage(storage)
