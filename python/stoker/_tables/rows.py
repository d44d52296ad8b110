"""The rows of a table's files, and joining them."""

import dataclasses
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from stoker import _core
from stoker._errors import DataError
from stoker._tables import Table

_File = TypeVar("_File")
_FILES_AT_ONCE = 16
# Gives a table its length, even if it has no other column.
_FILLER = "\0"


@dataclasses.dataclass
class Rows:
    """One file's share of a table. Columns that stay in the file are null in `arrow`."""

    arrow: pa.Table
    stored: dict[str, _core.Column] = dataclasses.field(default_factory=dict)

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


def native_column(values: pa.Array | pa.ChunkedArray) -> _core.Column:
    return _core.from_arrow(pa.table({"cells": values}), "/").column("cells")


def join(
    table: Table, parts: list[Rows], schema: pa.Schema | None = None, version: str = ""
) -> _core.Dataset:
    """With a `schema`, exactly its wanted columns; otherwise all that any part has."""
    if schema is not None:
        parts = [Rows(schema.empty_table()), *parts]
    fields = schema or [field for part in parts for field in part.arrow.schema]
    names = [name for name in dict.fromkeys(f.name for f in fields) if name != _FILLER and table.wants(name)]
    if not names:
        raise ValueError(f"columns= names none of the columns of {table.name}")
    columns = []
    for name in names:
        try:
            columns.append((name, _join_column(name, parts)))
        except (pa.ArrowException, ValueError) as error:
            raise DataError(table.name, f"its column {name!r} cannot be read: {error}") from None
    return _core.Dataset.from_columns(columns, table.root).with_versions([version])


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
