"""Finds files of the user's data to time, without listing all of it."""

import collections
import contextlib
import os
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass
from urllib.parse import urlsplit

from stoker import _core, _dataset
from stoker._dataset import Dataset
from stoker._errors import DataError
from stoker._locations import is_s3, local_path
from stoker._storage import Storage, native_storage
from stoker._stored import StoredBytes

_MOST_FILES = 20_000
_MOST_LISTING_SECONDS = 3
_FILES_THAT_CHOOSE_THE_PLACE = 64
_WITHIN_A_PACK = re.compile(r"(?<=[0-9a-f]{32}\.shard)#.*", re.DOTALL)
_MANIFEST = re.compile(
    r"\.((csv|tsv|txt|jsonl?|ndjson|list)(\.gz)?|parquet|parq|pq|arrows?|feather)($|\?)", re.IGNORECASE
)
_FILE_NAME = re.compile(r"^\w+://|\.[a-z][a-z0-9]{1,11}$", re.IGNORECASE)
_ROWS_THAT_CHOOSE_THE_COLUMNS = 16


@dataclass(frozen=True)
class Files:
    """Files on one file system or in one store."""

    place: str  # A URL, or an absolute path without links.
    locations: list[str]
    storage: Storage

    @property
    def host(self) -> str | None:
        """The server of a URL, where that is known."""
        if is_s3(self.place):
            return urlsplit(self.storage.s3_access().endpoint).hostname
        return urlsplit(self.place).hostname if self.place.startswith("http") else None


class _EnoughError(Exception):
    pass


def files_at(source: str) -> Files:
    """A folder's files, those that a manifest or a pattern names, or the one file."""
    storage, path = native_storage(None), local_path(source)
    if path is not None and os.path.isdir(path):
        return _grouped(path, list(_below(path)), storage)
    is_pattern = re.search(r"[*{]", source.partition("?")[0]) and not (path and os.path.exists(path))
    if _MANIFEST.search(source) or is_pattern:
        data = _dataset.open(source)
        return files_of(data, _media_columns(data))
    if path is None and (found := _objects(source, storage)):
        return Files(source, found, storage)
    storage.open(source)  # For its error.
    return _grouped(source, [source], storage)


def _media_columns(data: Dataset) -> list[str]:
    """Not those of captions and labels."""
    if "path" in data.columns:
        return ["path"]
    rows = data.take(slice(None, None, max(1, len(data) // _ROWS_THAT_CHOOSE_THE_COLUMNS)))

    def is_media(column: str, row: int, cell: object) -> bool:
        if not isinstance(cell, str) or not cell:
            return isinstance(cell, StoredBytes)
        with contextlib.suppress(DataError):
            return bool(_FILE_NAME.search(cell)) or os.path.exists(rows.locate(row, column))
        return False

    return [
        column
        for column in data.columns
        if 2 * sum(is_media(column, row, _first(cell)) for row, cell in enumerate(rows[column])) > len(rows)
    ]


def _first(cell: object) -> object:
    return cell[0] if isinstance(cell, list) and cell else cell


def files_of(data: Dataset, columns: list[str]) -> Files:
    """Those of rows from all over the dataset."""
    rows = data.take(slice(None, None, max(1, len(data) // _MOST_FILES)))
    locations: dict[str, None] = {}
    for column in columns:
        for row, cell in enumerate(rows[column]):
            first = _first(cell)
            if isinstance(first, StoredBytes):
                locations[first.location.rpartition("#")[0]] = None
            elif isinstance(first, str) and first:
                with contextlib.suppress(DataError):
                    locations[_WITHIN_A_PACK.sub("", rows.locate(row, column))] = None
    return _grouped(data.roots[0], list(locations), data._storages[0])


def _below(folder: str) -> Iterator[str]:
    deadline, count = time.monotonic() + _MOST_LISTING_SECONDS, 0
    folders, seen = collections.deque([folder]), set()
    while folders and (not count or time.monotonic() < deadline):
        if (real := os.path.realpath(folders.pop())) in seen:
            continue
        seen.add(real)
        with contextlib.suppress(OSError), os.scandir(real) as entries:
            for entry in entries:
                if entry.name.startswith("."):
                    continue
                if entry.is_dir():
                    folders.append(entry.path)
                elif entry.is_file():
                    yield entry.path
                    if (count := count + 1) == _MOST_FILES:
                        return


def _objects(folder: str, storage: Storage) -> list[str]:
    found: list[str] = []

    def visit(name: str, size: int, version: str) -> None:
        found.append(_core.join_location(folder, name))
        if len(found) == _MOST_FILES:
            raise _EnoughError

    with contextlib.suppress(_EnoughError):
        storage.walk(folder, visit)
    return found


def _grouped(fallback: str, locations: list[str], storage: Storage) -> Files:
    """The place is where most of them really are, since data sets are often made of links."""
    paths = [os.path.abspath(path) for path in map(local_path, locations) if path is not None]
    if 2 * len(paths) < len(locations):
        urls = [location for location in locations if local_path(location) is None]
        return Files(urls[0], urls, storage)
    by_device = collections.defaultdict(list)
    for path in paths[:: max(1, len(paths) // _FILES_THAT_CHOOSE_THE_PLACE)]:
        with contextlib.suppress(OSError):
            by_device[os.stat(path).st_dev].append(path)
    place = max(by_device.values(), key=len)[0] if by_device else local_path(fallback)
    if paths and os.path.isdir(paths[0]):  # Folders of frames.
        paths = [frame for folder in paths[:_FILES_THAT_CHOOSE_THE_PLACE] for frame in _below(folder)]
    return Files(fallback if place is None else os.path.realpath(place), paths, storage)
