"""The rows of a table's files, and joining them."""

import dataclasses
import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from stoker import _core
from stoker._errors import DataError
from stoker._media_names import MEDIA_NAME
from stoker._tables import Table

_File = TypeVar("_File")
_FILES_AT_ONCE = 16
# Gives a table its length, even if it has no other column.
_FILLER = "\0"
_NOT_RELATIVE = r"^($|[/\\]|[A-Za-z]:[/\\]|[A-Za-z][\w+.-]*://)"


@dataclasses.dataclass
class Rows:
    """One file's share of a table. Columns that stay in the file are null in `arrow`."""

    arrow: pa.Table
    stored: dict[str, _core.Column] = dataclasses.field(default_factory=dict)
    location: str = ""  # For messages.

    @classmethod
    def blank(cls, count: int) -> "Rows":
        return cls(pa.table({_FILLER: pa.nulls(count)}))

    def put(self, name: str, values: Any) -> None:
        self.arrow = self.arrow.append_column(name, values)

    def put_constant(self, name: str, value: pa.Scalar) -> None:
        if name not in self.arrow.column_names:
            self.put(name, pa.repeat(value, len(self.arrow)))

    def take(self, rows: NDArray[np.int64]) -> "Rows":
        return Rows(self.arrow.take(rows), {name: cells.take(rows) for name, cells in self.stored.items()})


def read_files(files: Sequence[_File], read: Callable[[_File], Rows]) -> list[Rows]:
    if len(files) == 1:
        return [read(files[0])]
    pool = ThreadPoolExecutor(_FILES_AT_ONCE, "stoker-table")
    try:
        return list(pool.map(read, files))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def way_from_root(table: Table, location: str) -> str:
    """The prefix with which a relative path resolves beside this file, or above its partitions."""
    top = table.root.rstrip("/") + "/"
    if table.is_root_given or not location.startswith(top):
        return ""
    folders = location.removeprefix(top).partition("?")[0].split("/")[:-1]
    while folders and "=" in folders[-1]:
        folders.pop()
    return "".join(f"{folder}/" for folder in folders)


def with_prefix(paths: pa.ChunkedArray, prefix: str) -> pa.ChunkedArray:
    """Before each relative path, of text or of lists of text."""
    if not prefix:
        return paths
    if pa.types.is_nested(paths.type):
        lists = [
            cell and [p if re.match(_NOT_RELATIVE, p or "") else prefix + p for p in cell]
            for cell in paths.to_pylist()
        ]
        return pa.chunked_array([lists], paths.type)
    paths = paths.cast(pa.large_string())
    joined = pc.binary_replace_slice(paths, 0, 0, prefix)
    return pc.if_else(pc.match_substring_regex(paths, _NOT_RELATIVE), paths, joined)


def placed(table: Table, location: str, rows: Rows) -> Rows:
    """The rows of one of several loose files, with their paths leading from the root that all share."""
    rows.location = location
    if prefix := way_from_root(table, location):
        for n, (name, cells) in enumerate(zip(rows.arrow.column_names, rows.arrow.columns, strict=True)):
            if _holds_paths(name, cells):
                rows.arrow = rows.arrow.set_column(n, name, with_prefix(cells, prefix))
    return rows


def _holds_paths(name: str, cells: pa.ChunkedArray) -> bool:
    if pa.types.is_list(cells.type) or pa.types.is_large_list(cells.type):
        cells = pc.list_flatten(cells)
    kind = cells.type.value_type if pa.types.is_dictionary(cells.type) else cells.type
    if kind not in (pa.string(), pa.large_string(), pa.string_view()):
        return False
    if name.casefold() in ("path", "file_name"):
        return True
    texts = cells.cast(pa.large_string())
    return bool(pc.all(pc.match_substring_regex(texts, f"{MEDIA_NAME}|^$")).as_py())


def native_column(values: pa.Array | pa.ChunkedArray) -> _core.Column:
    return _core.from_arrow(pa.table({"cells": values}), "/").column("cells")


def join(
    table: Table, parts: list[Rows], schema: pa.Schema | None = None, version: str = ""
) -> _core.Dataset:
    """With a `schema`, exactly its wanted columns; otherwise all that any part has."""
    if schema is not None:
        parts = [Rows(schema.empty_table()), *parts]
    else:
        _spell_alike(parts)
    fields = schema or [field for part in parts for field in part.arrow.schema]
    names = [name for name in dict.fromkeys(f.name for f in fields) if name != _FILLER and table.wants(name)]
    if not names:
        raise ValueError(f"columns= names none of the columns of {table.name}")
    columns = []
    for name in names:
        try:
            columns.append((name, _join_column(name, parts)))
        except (pa.ArrowException, ValueError) as error:
            raise DataError(
                table.name, f"its column {name!r} cannot be read: {error}{_types(name, parts)}"
            ) from None
    return _core.Dataset.from_columns(columns, table.root).with_versions([version])


def _spell_alike(parts: list[Rows]) -> None:
    """`Label` in one file and `label` in another are one column, unless some file has both."""
    first: dict[str, str] = {}
    distinct: set[str] = set()
    for part in parts:
        own: set[str] = set()
        for name in part.arrow.column_names:
            (distinct if name.casefold() in own else own).add(name.casefold())
            first.setdefault(name.casefold(), name)

    def spelled(name: str) -> str:
        return name if name.casefold() in distinct else first[name.casefold()]

    for part in parts:
        part.arrow = part.arrow.rename_columns(list(map(spelled, part.arrow.column_names)))
        part.stored = {spelled(name): cells for name, cells in part.stored.items()}


def _types(name: str, parts: list[Rows]) -> str:
    """Where files disagree about a column, the first with each type."""
    files: dict[str, str] = {}
    for part in parts:
        if part.location and name in part.arrow.column_names:
            kind = "binary" if name in part.stored else str(part.arrow[name].type)
            files.setdefault(kind, _core.without_secrets(part.location))
    found = [f"{kind} in {file}" for kind, file in files.items() if kind != "null"]
    return f"; it is {' and '.join(found)}" if len(found) > 1 else ""


def _join_column(name: str, parts: list[Rows]) -> _core.Column:
    parts = [part for part in parts if len(part.arrow)] or parts[:1]
    pieces = [
        part.arrow[name] if name in part.arrow.column_names else pa.chunked_array([pa.nulls(len(part.arrow))])
        for part in parts
    ]
    if any(name in part.stored for part in parts):
        columns = [
            part.stored[name] if name in part.stored else native_column(piece)
            for part, piece in zip(parts, pieces, strict=True)
        ]
        return _core.Column.concat(columns, name)
    # Joined before they are converted, so that one file's gaps cannot cost another's integers their digits.
    plain = [p.cast(p.type.value_type) if pa.types.is_dictionary(p.type) else p for p in pieces]
    return native_column(
        pa.concat_tables([pa.table({name: p}) for p in plain], promote_options="permissive")[name]
    )


def local_copy(storage: _core.Storage, location: str) -> pa.BufferReader:
    """A whole file in Arrow's own memory, which its threads can use without Python."""
    source = storage.open(location)
    buffer = pa.allocate_buffer(source.size)
    if source.size:
        source.read_into(0, np.frombuffer(buffer, np.uint8))
    return pa.BufferReader(buffer)
