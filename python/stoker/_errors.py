"""Stoker's exceptions. Wrong arguments raise ValueError, TypeError or IndexError instead."""

import builtins


class Error(Exception):
    """The base of Stoker's own errors."""

    __module__ = "stoker"


class DataError(Error):
    """A bad or missing media file, or a bad manifest.

    Attributes:
        path: The file.
        reason: What is wrong with it.
        row: The dataset row that named the file, or None.
    """

    __module__ = "stoker"

    # The defaults let torch's DataLoader rebuild the error from a worker's message alone.
    def __init__(self, path: str, reason: str = "", row: int | None = None) -> None:
        super().__init__(path, reason, row)
        self.path = path
        self.reason = reason
        self.row = row

    def __str__(self) -> str:
        place = self.path if self.row is None else f"{self.path} (row {self.row})"
        return f"{place}: {self.reason}" if self.reason else place


class StorageError(Error):
    """The store failed, not the data. No error policy hides it."""

    __module__ = "stoker"


class DeviceError(Error):
    """A GPU or its driver is missing, too old, out of memory or has failed. No error policy hides it."""

    __module__ = "stoker"


class TimeoutError(Error, builtins.TimeoutError):
    """A batch did not arrive within the loader's `timeout`."""

    __module__ = "stoker"


class PipelineError(Error, ValueError):
    """A mistake in a pipeline file.

    Attributes:
        path: The file.
        line: Counted from 1; None where no one line is at fault.
        reason: What is wrong there.
    """

    __module__ = "stoker"

    def __init__(self, path: str, line: int | None = None, reason: str = "") -> None:
        super().__init__(path, line, reason)
        self.path = path
        self.line = line
        self.reason = reason

    def __str__(self) -> str:
        place = self.path if self.line is None else f"{self.path}:{self.line}"
        return f"{place}: {self.reason}" if self.reason else place
