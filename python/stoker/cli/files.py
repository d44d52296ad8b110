"""The files that a verb writes appear whole, or not at all."""

import contextlib
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from stoker.cli.outcome import JobError, UsageError


def check_destination(path: Path | None, apart_from: str | None = None) -> None:
    """Call it before the work, so that a slip in the name does not cost the result."""
    if path is None:
        return
    if apart_from and path.exists() and path.samefile(apart_from):
        raise UsageError(f"{path}: writing it would replace the input; choose another name")
    if path.is_dir():
        raise UsageError(f"{path}: is a folder; name a file")
    if not path.parent.is_dir():
        raise UsageError(f"{path}: there is no folder {path.parent}")
    if not _is_stream(path) and not os.access(path.resolve().parent, os.W_OK):
        raise UsageError(f"{path}: its folder cannot be written to")


@contextlib.contextmanager
def replacing(path: Path, *, only_new: bool = False) -> Iterator[BinaryIO]:
    """What is written takes the place of `path` when the block ends without an exception.

    With `only_new`, a file that has appeared there meanwhile is kept, and is an error.
    """
    try:
        if _is_stream(path):
            with path.open("wb") as file:
                yield file
            return
        target = path.resolve()
        unfinished = target.with_name(f".stoker-{secrets.token_hex(8)}.unfinished{path.suffix}")
        try:
            with unfinished.open("xb") as file:
                if target.exists():
                    shutil.copymode(target, unfinished)
                yield file
                file.flush()
                os.fsync(file.fileno())
            if only_new:
                target.touch(exist_ok=False)  # Not every file system has hard links.
            unfinished.replace(target)
        finally:
            unfinished.unlink(missing_ok=True)
    except OSError as error:
        if error.errno is None:
            raise
        raise JobError(f"{path}: {error.strerror}") from error


def _is_stream(path: Path) -> bool:
    return path.exists() and not path.is_file()
