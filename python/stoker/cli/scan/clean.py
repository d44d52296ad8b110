"""The cleaned manifest. It is read back and compared before it takes its name."""

import importlib
import json
import math
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

import stoker as sk
from stoker import _core
from stoker._locations import is_url
from stoker._media_names import MEDIA_NAME
from stoker.cli import files
from stoker.cli.outcome import JobError, UsageError
from stoker.cli.scan import sheets
from stoker.cli.scan.survey import Indices, Split, hashes_of

SUFFIXES = (".csv", ".jsonl", ".parquet")

_Change = Callable[[str, int, int], str]  # Of a text, given its row and its place in the row's list.

_CHUNK = 1 << 15
_SAMPLED_ROWS = 64
_PLAIN_RELATIVE = re.compile(r"(?!.*(://|\\))(?![A-Za-z]:/)[!-.0-~][ -~]*")
_NOT_UTF8 = re.compile(r"[^/]*[\udc80-\udcff][^/]*")


def check(path: Path, split: Split) -> None:
    """What can be known before the scan."""
    suffix, data = path.suffix.lower(), split.data
    if any(_core.saved_holders(data._native)):
        raise UsageError(
            f"{path}: a manifest cannot name the files inside a pack; clean what the pack was made from, "
            "or list the rows to leave out with --problems"
        )
    for name in data.columns:
        cells = data._native.column(name)
        if cells.is_bytes() and suffix != ".parquet":
            raise UsageError(
                f"{path}: cannot hold the bytes of the column {name!r}; write .parquet, which copies them, "
                "or list the rows to leave out with --problems"
            )
        if cells.is_list() and suffix == ".csv":
            raise UsageError(
                f"{path}: cannot hold the lists of the column {name!r}; write .jsonl or .parquet"
            )
    if suffix == ".parquet":
        try:
            importlib.import_module("pyarrow.parquet")
        except ImportError:
            raise UsageError(f"{path}: writing Parquet needs pyarrow; install it, or write .jsonl") from None


def write(path: Path, split: Split, rows: Indices, show: Callable[[int], None]) -> list[str]:
    """Returns what the user should know about it."""
    if not len(rows):
        raise JobError(f"{path}: was not written, since no row is left")
    folder = os.path.realpath(path.parent)
    kept = split.data.take(rows)
    of_paths, notes, changed = [], [], []
    for name in kept.columns:
        cells = moved = kept._native.column(name)
        mover = _Mover(kept, name, folder)
        if name.lower() == split.column.lower() and not cells.is_bytes():
            moved = _with_texts(cells, mover)
        elif cells.is_text() and (column := _OtherColumn(kept, name, split.column)).holds_paths():
            moved = _with_texts(cells, column.only_paths(mover))
            if not np.array_equal(hashes_of(cells), hashes_of(moved)):
                notes.append(f"The column {name!r} names files too, so its paths are spelled anew.")
        if moved is not cells:
            of_paths.append(name)
        if moved.is_text() and not _is_utf8(moved.items()):
            moved = _with_texts(moved, lambda text, row, item: _as_utf8(path, text))
            notes.append(f"Names in {name!r} that are not UTF-8 are written as Windows-1252 reads them.")
        if moved is not cells:
            changed.append((name, moved))
    if any(_core.without_secrets(root) != root for root in kept.roots):
        notes.append("Its paths hold the credentials that are in the source's URL.")
    wanted = sk.Dataset(kept._native.with_columns(changed), kept._storages)

    with files.replacing(path) as file:
        _WRITERS[path.suffix.lower()](file, wanted, show)
        file.flush()
        try:
            back = sk.open(file.name, root=folder)
            notes += _compare_cells(wanted, back, rows)
            _compare_files(kept, back, rows, of_paths)
        except (sk.DataError, _Mismatch) as error:
            why = error.reason if isinstance(error, sk.DataError) else error
            other = {".csv": "; try .jsonl or .parquet", ".jsonl": "; try .parquet"}.get(
                path.suffix.lower(), ""
            )
            raise JobError(
                f"{path}: was not written, since it would not read back the same: {why}{other}"
            ) from None
    return notes


class _Mismatch(Exception):
    pass


def _sample(count: int) -> list[int]:
    return list(range(0, count, max(1, count // _SAMPLED_ROWS)))


class _OtherColumn:
    """Text beside the scanned column may be paths too: to sound, to masks, to latents."""

    def __init__(self, data: sk.Dataset, name: str, scanned: str) -> None:
        self._data, self._name = data, name
        # Beside files, what names a folder is more often a class or a split.
        self._folders_count = any(os.path.isdir(_place(data, row, scanned)) for row in _sample(len(data)))

    def holds_paths(self) -> bool:
        """By its distinct values: one title may be a file's name, and few rows may have a mask."""
        cells = self._data._native.column(self._name)
        items = cells.items()
        filled = np.flatnonzero(np.diff(items.text_offsets()))
        filled = filled[:: len(filled) // _CHUNK + 1]
        distinct = filled[np.unique(hashes_of(items.take(filled)), return_index=True)[1]]
        offsets = cells.list_offsets() if cells.is_list() else np.arange(len(cells))
        likely, found = [], False
        for at in distinct[_sample(len(distinct))].tolist():
            row = int(np.searchsorted(offsets, at, "right")) - 1
            cell = str(items.cell(at)), row, at - int(offsets[row])
            likely.append(self._is_path(*cell))
            found = found or self._is_there(*cell)
        return found and 2 * sum(likely) >= len(likely)

    def only_paths(self, change: _Change) -> _Change:
        """Leaves what stands for a gap, such as `none`."""
        return lambda text, row, item: change(text, row, item) if self._is_path(text, row, item) else text

    def _is_path(self, text: str, row: int, item: int) -> bool:
        return bool(re.search(MEDIA_NAME, text)) or self._is_there(text, row, item)

    def _is_there(self, text: str, row: int, item: int) -> bool:
        place = _place(self._data, row, self._name, item)
        if is_url(place):
            return bool(re.search(MEDIA_NAME, place.partition("?")[0]))
        if os.path.isdir(place):
            return self._folders_count and "/" in text.replace("\\", "/").strip("/")
        return "." in text and os.path.isfile(place)


def _place(data: sk.Dataset, row: int, column: str, item: int = 0) -> str:
    try:
        return data.locate(row, column, item)
    except (IndexError, sk.DataError):
        return ""


class _Mover:
    """Spells a path so that it names the same file from another folder."""

    def __init__(self, data: sk.Dataset, column: str, folder: str) -> None:
        self._data, self._column, self._sources, self._roots = data, column, data.sources, data.roots
        self._prefixes = [None if is_url(root) else _prefix(root, folder) for root in self._roots]

    def __call__(self, text: str, row: int, item: int) -> str:
        source = int(self._sources[row])
        prefix = self._prefixes[source]
        if prefix is not None and _PLAIN_RELATIVE.fullmatch(text):
            return prefix + text
        if not text or (prefix == "" and text == text.lstrip()):
            return text
        try:
            place = self._data.locate(row, self._column, item)
        except sk.DataError:
            return text
        root = self._roots[source].rstrip("/") + "/"
        if prefix is None or text.startswith("/") or not place.startswith(root):
            return place
        return (prefix or "./") + place.removeprefix(root)


def _prefix(root: str, folder: str) -> str:
    """Relative where the two lie in one tree, which can then be moved as a whole."""
    root = os.path.realpath(root)
    if root == folder:
        return ""
    return (root if os.path.commonpath([root, folder]) == "/" else os.path.relpath(root, folder)).rstrip(
        "/"
    ) + "/"


def _chunks(count: int) -> Iterator[Indices]:
    return (np.arange(start, min(start + _CHUNK, count)) for start in range(0, count, _CHUNK))


def _values(cells: _core.Column, rows: Indices) -> list[Any]:
    values: Any = cells.take(rows).values()
    return list(values.tolist() if isinstance(values, np.ndarray) else values)


def _with_texts(cells: _core.Column, change: _Change) -> _core.Column:
    parts = []
    for rows in _chunks(len(cells)):
        pairs = zip(rows.tolist(), _values(cells, rows), strict=True)
        if cells.is_list():
            texts = [change(str(text), row, item) for row, cell in pairs for item, text in enumerate(cell)]
        else:
            texts = [change(str(text), row, 0) for row, text in pairs]
        parts.append(_core.Column.of_texts(texts))
    items = _core.Column.concat(parts, "")
    return _core.Column.of_lists(items, cells.list_offsets()) if cells.is_list() else items


def _is_utf8(texts: _core.Column) -> bool:
    data, offsets = texts.text_bytes(), texts.text_offsets()
    try:
        for rows in _chunks(len(texts)):
            data[offsets[rows[0]] : offsets[rows[-1] + 1]].tobytes().decode()
    except UnicodeDecodeError:
        return False
    return True


def _as_utf8(path: Path, text: str) -> str:
    """A manifest is Unicode, and Stoker also looks for each part of a path in Windows-1252."""
    try:
        return _NOT_UTF8.sub(lambda part: part[0].encode(errors="surrogateescape").decode("cp1252"), text)
    except UnicodeDecodeError:
        raise JobError(f"{path}: was not written, since no manifest can spell {text!r}; rename it") from None


def _rows(data: sk.Dataset, show: Callable[[int], None]) -> Iterator[Iterator[tuple[Any, ...]]]:
    for rows in _chunks(len(data)):
        show(int(rows[0]))
        yield zip(*(_values(data._native.column(name), rows) for name in data.columns), strict=True)


def _write_csv(file: BinaryIO, data: sk.Dataset, show: Callable[[int], None]) -> None:
    header = sheets.line(data.columns).encode(errors="surrogateescape")
    texts: list[Any] = [header, *(data._native.column(name).text_bytes().data for name in data.columns)]
    if any(sheets.FORMULA_AFTER_SEMICOLON.search(text) for text in texts):
        file.write(sheets.SAY_COMMA.encode())
    file.write(header)
    for rows in _rows(data, show):
        file.write("".join(map(sheets.line, rows)).encode())


def _write_jsonl(file: BinaryIO, data: sk.Dataset, show: Callable[[int], None]) -> None:
    names, encode = data.columns, json.JSONEncoder(ensure_ascii=False).encode
    for rows in _rows(data, show):
        lines = (encode(dict(zip(names, map(_without_nan, row), strict=True))) + "\n" for row in rows)
        file.write("".join(lines).encode())


def _without_nan(cell: Any) -> Any:
    if isinstance(cell, list):
        return list(map(_without_nan, cell))
    return None if isinstance(cell, float) and math.isnan(cell) else cell


def _write_parquet(file: BinaryIO, data: sk.Dataset, show: Callable[[int], None]) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    batches, done = pa.RecordBatchReader.from_stream(data), 0
    with pq.ParquetWriter(file, batches.schema) as writer:
        for batch in batches:
            writer.write_batch(batch)
            show(done := done + len(batch))


_WRITERS = {".csv": _write_csv, ".jsonl": _write_jsonl, ".parquet": _write_parquet}


def _compare_cells(wanted: sk.Dataset, back: sk.Dataset, rows: Indices) -> Iterator[str]:
    if len(back) != len(wanted):
        raise _Mismatch(f"{len(wanted):,} rows would be {len(back):,}")
    for name in wanted.columns:
        if name.lower() not in map(str.lower, back.columns):
            raise _Mismatch(f"the column {name!r} would be lost")
        ours, theirs = wanted._native.column(name), back._native.column(name)
        if ours.is_bytes():
            continue
        differing = np.flatnonzero(hashes_of(ours) != hashes_of(theirs))
        for chunk in _chunks(len(differing)):
            at = differing[chunk]
            for row, a, b in zip(rows[at], _values(ours, at), _values(theirs, at), strict=True):
                if not _says_the_same(a, b):
                    raise _Mismatch(f"in row {row}, {name} is {a!r:.80} and would be {b!r:.80}")
        if ours.is_text() and not theirs.is_text():
            yield f"The column {name!r} holds only numbers, so it reads back as numbers."


def _says_the_same(a: Any, b: Any) -> bool:
    """Text files have no types, so the rows that are left may give a column another."""
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(_says_the_same, a, b))
    a, b = _without_nan(a), _without_nan(b)
    if a in (None, "", []) or b in (None, "", []):
        return a in (None, "", []) and b in (None, "", [])
    if isinstance(a, str) and not isinstance(b, str):
        return a.lower() in (str(b).lower(), str(b).removesuffix(".0"))
    return bool(a == b)


def _compare_files(kept: sk.Dataset, back: sk.Dataset, rows: Indices, columns: list[str]) -> None:
    for name in columns:
        for row in _sample(len(kept)):
            before, after = _place(kept, row, name), _place(back, row, name)
            if os.path.exists(before) and os.path.realpath(before) != os.path.realpath(after):
                raise _Mismatch(f"row {rows[row]} would name {after}, not {before}")
