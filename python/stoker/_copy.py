"""Copying objects between stores, many at once, such that a repeat does only what is left."""

import contextlib
import dataclasses
import hashlib
import json
import os
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TextIO
from urllib.parse import unquote, urlsplit

import numpy as np

from stoker._core import Source, join_location, without_secrets
from stoker._errors import DataError, StorageError
from stoker._locations import is_remote, is_s3, local_path
from stoker._storage import Storage

_CHUNK_BYTES = 32 << 20
# A large object keeps many connections busy by itself, and takes some 64 MB to do so.
_LARGE_BYTES = 4 << 20
_LARGE_AT_ONCE = 4
_STOP_GRACE_SECONDS = 5


@dataclasses.dataclass(frozen=True)
class Item:
    source: str
    dest: str
    size: int
    version: str


@dataclasses.dataclass
class Tally:
    copied: int = 0
    skipped: int = 0
    bytes_copied: int = 0
    bytes_skipped: int = 0
    failures: list[DataError] = dataclasses.field(default_factory=list)


def _canonical(location: str) -> str:
    if (path := local_path(location)) is not None:
        return os.path.realpath(path).rstrip("/")
    scheme, _, rest = location.partition("://")
    return without_secrets(f"{'s3' if is_s3(location) else scheme.lower()}://{rest}").rstrip("/")


def _is_folder(storage: Storage, location: str) -> bool:
    try:
        return storage.list(location) is not None
    except StorageError:  # One may be allowed to read or write where one may not list.
        return False


def _digest(*texts: str) -> str:
    return hashlib.blake2b(json.dumps(texts).encode(), digest_size=16).hexdigest()


class _Journal:
    """Which version of each source became which version of its copy. Losing it only costs copying again.

    Sizes and dates alone would take another file of the same size for a copy."""

    def __init__(self, source: str, dest: str) -> None:
        self._versions: dict[str, str] = {}
        self._file: TextIO | None = None
        self._lock = threading.Lock()
        home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        folder = Path(os.environ.get("STOKER_CACHE_DIR") or Path(home, "stoker"), "copies")
        with contextlib.suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            path = folder / _digest(_canonical(source), _canonical(dest))
            self._file = path.open("a+", encoding="ascii", errors="replace")
            self._file.seek(0)
            self._versions = {line[:32]: line[32:].strip() for line in self._file}

    @staticmethod
    def _key(item: Item, version: str) -> str:
        return _digest(item.source, item.dest, version, str(item.size))

    def knows(self, item: Item) -> bool:
        return bool(item.version) and self._key(item, item.version) in self._versions

    def vouches_for(self, item: Item, copy: Source) -> bool:
        recorded = self._versions[self._key(item, item.version)]
        return bool(copy.version) and copy.size == item.size and recorded == _digest(copy.version)

    def note(self, item: Item, source_version: str, dest_version: str) -> None:
        with self._lock, contextlib.suppress(OSError, ValueError):
            if self._file:  # The line break goes first, to end whatever a kill cut short.
                self._file.write(f"\n{self._key(item, source_version)}{_digest(dest_version)}")
                self._file.flush()

    def close(self) -> None:
        with self._lock, contextlib.suppress(OSError):
            if self._file:
                self._file.close()


class Copy:
    """A folder's contents go below `dest`. One object goes to `dest`, or into it if that is a folder."""

    def __init__(self, source: str, source_storage: Storage, dest: str, dest_storage: Storage) -> None:
        self._source, self._reader = source, source_storage
        self._dest, self._writer = dest, dest_storage
        self.items: list[Item] = []
        self.tally = Tally()
        self._lock = threading.Lock()
        self._large = threading.Semaphore(_LARGE_AT_ONCE)
        self._stopping = threading.Event()
        self._error: Exception | None = None

    def would_copy_into_itself(self) -> bool:
        return f"{_canonical(self._dest)}/".startswith(f"{_canonical(self._source)}/")

    def source_that_would_be_overwritten(self) -> str | None:
        """As when a folder that holds another of its name is copied to its parent."""
        source, dest = f"{_canonical(self._source)}/", f"{_canonical(self._dest)}/"
        if not source.startswith(dest):
            return None
        sources = {_canonical(item.source) for item in self.items}
        return next((place for item in self.items if (place := _canonical(item.dest)) in sources), None)

    def plan(self, show: Callable[[], None]) -> None:
        def add(name: str, size: int, version: str) -> None:
            self._add(join_location(self._source, name), name, size, version)
            show()

        try:
            single = self._reader.open(self._source)
        except DataError:
            if not self._reader.walk(self._source, add):
                raise
            return
        # Some tools mark a folder with an empty object of its name.
        if (
            single.size == 0
            and _is_folder(self._reader, self._source)
            and self._reader.walk(self._source, add)
        ):
            return
        if not self._dest.endswith("/") and not _is_folder(self._writer, self._dest):
            self.items.append(Item(self._source, self._dest, single.size, single.version))
            return
        name = self._source.rpartition("/")[2]
        if self._source.lower().startswith(("http://", "https://", "file://")):
            name = unquote(urlsplit(self._source).path.rpartition("/")[2])
        self._add(self._source, name, single.size, single.version)

    def _add(self, source: str, name: str, size: int, version: str) -> None:
        # Any text can be a key in a bucket, and such a one would lead out of the destination.
        if {"", ".", ".."} & set(name.split("/")) or "\0" in name:
            reason = "is left out, because its name has an empty, '.' or '..' part"
            self.tally.failures.append(DataError(without_secrets(source), reason))
        else:
            self.items.append(Item(source, join_location(self._dest, name), size, version))

    def run(self, jobs: int, show: Callable[[], None]) -> None:
        """Bad sources are listed in the tally. A store that fails ends the work, and raises."""
        with contextlib.closing(_Journal(self._source, self._dest)) as journal:
            # The largest go first, so that none is left to finish alone.
            queue = iter(sorted(self.items, key=lambda item: -item.size))
            ended = [threading.Event() for _ in range(min(jobs, len(self.items)))]
            try:
                for event in ended:
                    threading.Thread(target=self._work, args=(queue, journal, event), daemon=True).start()
                for event in ended:
                    while not event.wait(0.1) and not self._stopping.is_set():
                        show()
            finally:
                self._stopping.set()
                deadline = time.monotonic() + _STOP_GRACE_SECONDS  # To take back unfinished uploads.
                for event in ended:
                    event.wait(max(deadline - time.monotonic(), 0))
        if self._error:
            raise self._error

    def _work(self, queue: Iterator[Item], journal: _Journal, ended: threading.Event) -> None:
        try:
            while not self._stopping.is_set():
                with self._lock:
                    item = next(queue, None)
                if item is None:
                    break
                self._see_to(item, journal)
        except Exception as error:
            self._error = self._error or error
            self._stopping.set()
        finally:
            ended.set()

    def _see_to(self, item: Item, journal: _Journal) -> None:
        with contextlib.suppress(DataError):  # The copy is gone.
            if journal.knows(item) and journal.vouches_for(item, self._writer.open(item.dest)):
                with self._lock:
                    self.tally.skipped += 1
                    self.tally.bytes_skipped += item.size
                return
        try:
            with self._large if item.size > _LARGE_BYTES else contextlib.nullcontext():
                self._copy(item, journal)
        except DataError as error:
            self.tally.failures.append(error)

    def _copy(self, item: Item, journal: _Journal) -> None:
        if self._stopping.is_set():
            return
        source = self._reader.open(item.source)
        memory = np.empty(min(source.size, _CHUNK_BYTES) + 4096, np.uint8)
        chunk = memory[-memory.ctypes.data % 4096 :][:_CHUNK_BYTES]  # Aligned, for O_DIRECT.
        with contextlib.closing(self._writer.create(item.dest, size_hint=source.size)) as sink:
            for offset in range(0, source.size, _CHUNK_BYTES):
                count = source.read_into(offset, chunk)
                sink.write(chunk[:count])
                with self._lock:
                    self.tally.bytes_copied += count
                if self._stopping.is_set():
                    return
            # A server says so with every range, but a local file can be rewritten unnoticed.
            if not is_remote(item.source) and self._reader.open(item.source).version != source.version:
                raise DataError(source.name, "changed while it was being read")
            journal.note(item, source.version, sink.commit() or "")
        with self._lock:
            self.tally.copied += 1
