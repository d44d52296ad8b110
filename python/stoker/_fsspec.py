"""The stores that Stoker has no client of its own for, through fsspec. The native code calls these."""

import contextlib
import datetime
import hashlib
import random
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from stoker import _core
from stoker._errors import DataError, StorageError

Result = TypeVar("Result")

# Where file systems say which version of an object they hold, most telling first.
_VERSION_KEYS = (
    *("generation", "etag", "ETag", "blob_id", "md5Hash", "CRC"),
    *("mtime", "last_modified", "LastModified", "modify", "modificationTime", "updated", "created"),
)
_MAX_GAP_BYTES = 64 << 10
# Most file systems retry by themselves, too.
_MAX_RETRIES = 4
_ABSENT = (FileNotFoundError, NotADirectoryError)
_VERDICTS = (*_ABSENT, PermissionError, IsADirectoryError, FileExistsError)


def _hides_an_outage(error: BaseException) -> bool:
    """Some file systems say "not found" whatever went wrong."""
    import ftplib  # With ssl, it would cost every start.

    cause = error.__cause__ or error.__context__
    if cause is None:
        return False
    return isinstance(cause, ConnectionError | TimeoutError | ftplib.error_temp) or _hides_an_outage(cause)


def _version_in(info: Mapping[str, Any]) -> str:
    mark = next((info[key] for key in _VERSION_KEYS if info.get(key) is not None), None)
    if isinstance(mark, int | float) and mark < 2**32:  # A listing may give as a number what is else a date.
        mark = datetime.datetime.fromtimestamp(mark, datetime.timezone.utc)
    return "" if mark is None else f"{info['size']} {mark}"


def _texts_in(value: Any) -> list[str]:
    if isinstance(value, Mapping):
        return [text for member in value.values() for text in _texts_in(member)]
    return [value] if isinstance(value, str) else []


class _Place:
    """A URL, and the way to its file system."""

    def __init__(self, url: str, options: Mapping[str, Any], retries: int) -> None:
        self.name = _core.without_secrets(url)
        self._url = url
        self._scheme = url.partition("://")[0].lower()
        self._options = options.get(self._scheme, {})
        self._retries = min(retries, _MAX_RETRIES)

    def use(self, action: str, work: Callable[[Any, str], Result], *, retry: bool = True) -> Result:
        """Runs `work(file_system, path)`. Errors that mean a missing or forbidden object pass through."""
        failures = 0
        while True:
            try:
                return work(*self._resolve())
            except (DataError, StorageError):
                raise
            except Exception as error:  # Each file system has its own.
                if isinstance(error, _VERDICTS) and not _hides_an_outage(error):
                    raise
                failures += 1
                transient = isinstance(error, OSError) or not type(error).__module__.startswith("builtins")
                if not (retry and transient) or failures > self._retries:
                    raise StorageError(f"{self.name}: cannot be {action}: {self._words(error)}") from None
            time.sleep(0.05 * 2**failures * random.SystemRandom().uniform(0.5, 1))

    def _resolve(self) -> tuple[Any, str]:
        # Anew each time: fsspec keeps the instances, and knows that they do not survive a fork.
        try:
            import fsspec

            fsspec.get_filesystem_class(self._scheme)
        except ImportError as error:
            remedy = "pip install fsspec" if error.name == "fsspec" else error
            raise StorageError(f"{self.name}: {self._scheme}:// URLs go through fsspec: {remedy}") from None
        except ValueError:
            raise DataError(self.name, f"neither Stoker nor fsspec knows {self._scheme}:// URLs") from None
        file_system, path = fsspec.core.url_to_fs(self._url, **self._options)
        return file_system, path

    def _words(self, error: Exception) -> str:
        words = f"{type(error).__name__}: {error}".replace(self._url, self.name)
        password = self._url.partition("://")[2].partition("/")[0].rpartition("@")[0].partition(":")[2]
        for secret in (*_texts_in(self._options), password, self._url.partition("?")[2]):
            words = words.replace(secret, "...") if len(secret) >= 6 else words
        return words

    def identity(self) -> str:
        # The options and the query may say which account or revision the URL is in.
        settings = repr((sorted(_texts_in(self._options)), self._url.partition("?")[2]))
        return f"{self.name}\n{hashlib.sha256(settings.encode()).hexdigest()}"


def _fresh_info(file_system: Any, path: str) -> Any:
    file_system.invalidate_cache(path)
    return file_system.info(path)


class _File:
    def __init__(self, place: _Place) -> None:
        self._place = place
        self.name = place.name
        info = self._read(_fresh_info)
        if info["type"] == "directory":
            raise DataError(self.name, "is a folder, not a file")
        if info["size"] is None:
            raise StorageError(f"{self.name}: its store does not tell its size")
        self.size = int(info["size"])
        self.version = _version_in(info)
        self.identity = place.identity() if self.version else ""

    def _read(self, work: Callable[[Any, str], Result]) -> Result:
        try:
            return self._place.use("read", work)
        except _ABSENT:
            raise DataError(self.name, "no such file") from None
        except (PermissionError, IsADirectoryError):
            raise DataError(self.name, "may not be read") from None

    def read(self, ranges: Sequence[tuple[int, int]]) -> list[bytes]:
        spans: list[list[int]] = []
        span_of = {}
        for offset, size in sorted(pair for pair in ranges if pair[1] > 0):
            if not spans or offset > spans[-1][1] + _MAX_GAP_BYTES:
                spans.append([offset, offset])
            spans[-1][1] = max(spans[-1][1], offset + size)
            span_of[offset] = len(spans) - 1
        fetched = self._read(lambda file_system, path: self._fetch(file_system, path, spans)) if spans else []

        def cut(offset: int, size: int) -> bytes:
            start = offset - spans[span_of[offset]][0]
            return bytes(fetched[span_of[offset]][start : start + size])

        return [cut(offset, size) if size > 0 else b"" for offset, size in ranges]

    def _fetch(self, file_system: Any, path: str, spans: list[list[int]]) -> list[bytes]:
        starts, ends = map(list, zip(*spans, strict=True))
        parts: list[bytes] = file_system.cat_ranges([path] * len(spans), starts, ends, on_error="return")
        # fsspec has no conditional read. If the version is the same afterwards, the bytes belong to it.
        info = _fresh_info(file_system, path)
        if (info["size"], _version_in(info)) != (self.size, self.version):
            raise DataError(self.name, "changed while it was being read")
        for part, (start, end) in zip(parts, spans, strict=True):
            if isinstance(part, Exception):
                raise part
            if len(part) != end - start:
                raise OSError(f"{len(part)} bytes came instead of {end - start}")
        return parts


class _Upload:
    """Gathered in a local file, so that the store sees nothing of it before the commit."""

    def __init__(self, place: _Place, only_if_absent: bool) -> None:
        import tempfile

        self._place = place
        self._only_if_absent = only_if_absent
        self.name = place.name
        self._spool = tempfile.NamedTemporaryFile(prefix="stoker-")  # noqa: SIM115

    def __del__(self) -> None:
        with contextlib.suppress(OSError, AttributeError):
            self._spool.close()

    def write(self, data: bytes) -> None:
        try:
            self._spool.write(data)
            self._spool.flush()
        except OSError as error:
            raise StorageError(f"{self.name}: its temporary copy cannot be written: {error}") from None

    def commit(self) -> str | None:
        def put(file_system: Any, path: str) -> str:
            file_system.put_file(
                self._spool.name, path, **({"mode": "create"} if self._only_if_absent else {})
            )
            return _version_in(_fresh_info(file_system, path))

        try:
            return self._place.use("written", put, retry=not self._only_if_absent)
        except OSError as error:
            if isinstance(error, FileExistsError) and self._only_if_absent:
                return None
            raise StorageError(f"{self.name}: cannot be written: {type(error).__name__}") from None


class FsspecAdapter:
    """`options` holds each scheme's arguments for its file system."""

    def __init__(self, options: Mapping[str, Any], retries: int) -> None:
        if not all(isinstance(arguments, Mapping) for arguments in options.values()):
            raise TypeError(
                "storage['fsspec'] must give a dict of options for each scheme, as in {'gs': {...}}"
            )
        self._options = options
        self._retries = retries

    def _place(self, url: str) -> _Place:
        return _Place(url, self._options, self._retries)

    def open(self, url: str) -> _File:
        return _File(self._place(url))

    def _below(self, url: str, recursive: bool) -> dict[str, Any] | None:
        def look(file_system: Any, path: str) -> dict[str, Any] | None:
            if _fresh_info(file_system, path)["type"] != "directory":
                return None
            found = (
                file_system.find(path, detail=True).values()
                if recursive
                else file_system.ls(path, detail=True)
            )
            prefix = f"{path.strip('/')}/".lstrip("/")
            paths = ((info["name"].strip("/"), info) for info in found)
            return {name[len(prefix) :]: info for name, info in paths if name and name.startswith(prefix)}

        place = self._place(url)
        try:
            return place.use("listed", look)
        except _ABSENT:
            return None
        except OSError as error:
            raise StorageError(f"{place.name}: cannot be listed: {type(error).__name__}") from None

    def walk(self, url: str) -> Sequence[tuple[str, int, str]] | None:
        found = self._below(url, recursive=True)
        return (
            None
            if found is None
            else [(name, info["size"], _version_in(info)) for name, info in found.items()]
        )

    def list(self, url: str) -> Sequence[tuple[str, bool]] | None:
        found = self._below(url, recursive=False)
        return (
            None if found is None else [(name, info["type"] == "directory") for name, info in found.items()]
        )

    def create(self, url: str, if_version: str | None) -> _Upload:
        place = self._place(url)
        if if_version:
            raise StorageError(f"{place.name}: fsspec cannot replace an object on condition of its version")
        return _Upload(place, only_if_absent=if_version is not None)

    def remove(self, url: str) -> None:
        place = self._place(url)
        try:
            place.use("removed", lambda file_system, path: file_system.rm_file(path))
        except _ABSENT:
            pass
        except OSError as error:
            raise StorageError(f"{place.name}: cannot be removed: {type(error).__name__}") from None
