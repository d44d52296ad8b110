"""Stoker keeps GPUs fed: it turns videos into training batches."""

from stoker._core import __version__
from stoker._errors import DataError, Error, StorageError, TimeoutError

__all__ = ["DataError", "Error", "StorageError", "TimeoutError", "__version__"]
