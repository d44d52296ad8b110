"""Parquet files. pyarrow reads the footer and the small columns, and columns of bytes stay where they are."""

import dataclasses
import functools
import io
import re
import urllib.parse
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from stoker import _core
from stoker._errors import DataError
from stoker._storage import Storage
from stoker._tables import Table, reading
from stoker._tables.rows import Rows, join, native_column, placed, read_files, way_from_root, with_prefix

# What a file's field is called in its table, at every level; or None to leave it out.
Naming = Callable[[pa.Field], pa.Field | None]

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def read(table: Table) -> _core.Dataset:
    parts = read_files(table.files, functools.partial(read_file, table))
    folders = [dict(_partitions(file.removeprefix(table.folder))) for file in table.files]
    for name in dict.fromkeys(name for folder in folders for name in folder):
        values = [folder.get(name) for folder in folders]
        whole = all(re.fullmatch(r"0|-?[1-9]\d{0,17}", value) for value in values if value is not None)
        typed = pa.array(values, pa.string()).cast(pa.int64() if whole else pa.string())
        for part, value in zip(parts, typed, strict=True):
            part.put_constant(name, value)
    return join(table, parts)


def _partitions(path: str) -> Iterator[tuple[str, str | None]]:
    """From folders like `label=3`."""
    for folder in path.partition("?")[0].split("/")[:-1]:
        name, _, value = map(urllib.parse.unquote, folder.partition("="))
        if name and "=" in folder:
            yield name, None if value == _HIVE_NULL else value


class Chunk(NamedTuple):
    """ParquetChunk in stoker/parquet.h."""

    row_group: int
    leaf: int
    codec: str
    offset: int
    size: int
    values: int
    cells: int
    is_repeated: bool
    cell_level: int
    value_level: int


@dataclasses.dataclass(frozen=True)
class StoredColumn:
    """ParquetColumn in stoker/parquet.h."""

    location: str
    version: str
    name: str
    root: str
    chunks: list[Chunk]
    paths: pa.ChunkedArray | None

    def column(self, storage: Storage) -> _core.Column:
        paths = _core.Column.of_texts([]) if self.paths is None else native_column(self.paths)
        return _core.parquet_column(self, paths, storage)

    def read_chunk(
        self, read: Callable[[int, int], bytes], size: int, row_group: int, leaf: int
    ) -> _core.Column:
        with reading(self.location, "Parquet"):
            file = _open(_File(read, size))
            cells = file.reader.read_row_group(row_group, column_indices=[leaf], use_threads=False).column(0)
            return native_column(_only_leaf(cells))


class _File(io.RawIOBase):
    def __init__(self, read: Callable[[int, int], bytes], size: int) -> None:
        self._read, self._size, self._at = read, size, 0
        self.fetched: dict[tuple[int, int], bytes] = {}

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._at = offset + (0, self._at, self._size)[whence]
        return self._at

    def read(self, size: int = -1) -> bytes:
        size = self._size if size < 0 else size
        data = self.fetched.pop((self._at, size), None) or self._read(self._at, size)
        self._at += len(data)
        return data


def _open(file: _File) -> pq.ParquetFile:
    # Without reading ahead, none of pyarrow's threads ever calls Python.
    return pq.ParquetFile(
        file, pre_buffer=False, page_checksum_verification=True, coerce_int96_timestamp_unit="us"
    )


def _plain(kind: pa.DataType) -> pa.DataType:
    if isinstance(kind, pa.BaseExtensionType):
        return _plain(kind.storage_type)
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def _is_list(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))


def _children(kind: pa.DataType) -> list[pa.Field]:
    return [_plain(kind).field(n) for n in range(_plain(kind).num_fields)]


def _count_leaves(kind: pa.DataType) -> int:
    return sum(_count_leaves(child.type) for child in _children(kind)) or 1


def _only_leaf(values: pa.ChunkedArray) -> pa.ChunkedArray:
    while pa.types.is_nested(values.type):
        values = pc.list_flatten(values) if _is_list(values.type) else values.flatten()[0]
    return values


class _BytesField(NamedTuple):
    """Bytes or Hugging Face's {bytes, path}, alone or in lists."""

    is_list: bool
    leaf: int
    path_leaf: int | None
    optional_levels: int  # Of the cell, and within it.


def bytes_field(field: pa.Field, first_leaf: int = 0) -> _BytesField | None:
    is_list = _is_list(_plain(field.type))
    cell = _children(field.type)[0] if is_list else field
    members = _children(cell.type) if pa.types.is_struct(_plain(cell.type)) else []
    names = [member.name for member in members]
    if members and sorted(names) != ["bytes", "path"]:
        return None
    value = members[names.index("bytes")] if members else cell
    if _plain(value.type) not in (pa.binary(), pa.large_binary(), pa.binary_view()):
        return None
    if not members:
        return _BytesField(is_list, first_leaf, None, cell.nullable)
    leaves = first_leaf + names.index("bytes"), first_leaf + names.index("path")
    return _BytesField(is_list, *leaves, cell.nullable + value.nullable)


def _extent(chunk: Any) -> tuple[int, int]:
    starts = (chunk.data_page_offset, chunk.dictionary_page_offset)
    return min(filter(None, starts), default=0), chunk.total_compressed_size


class ParquetFile:
    def __init__(self, table: Table, location: str, path_prefix: str = "") -> None:
        self._table, self._location, self._path_prefix = table, location, path_prefix
        self._source = table.storage.open(location)
        self._bytes = _File(self._source.read, self._source.size)
        with reading(location, "Parquet"):
            self._file = _open(self._bytes)
            self.schema: pa.Schema = self._file.schema_arrow
        footer = self._file.metadata
        self._groups = [footer.row_group(n) for n in range(footer.num_row_groups)]

    def read(self, naming: Naming = lambda field: field) -> Rows:
        rows, leaf = Rows.blank(sum(group.num_rows for group in self._groups)), 0
        wanted = []
        for physical in self.schema:
            leaves = range(leaf, leaf := leaf + _count_leaves(physical.type))
            if (field := naming(physical)) is not None and self._table.wants(field.name):
                wanted.append((field, leaves, bytes_field(field, leaves.start)))
        if len({field.name for field, _, _ in wanted}) < len(wanted):
            raise DataError(self._source.name, "two of its columns have the same name")
        with reading(self._location, "Parquet"):
            self._fetch(
                [leaf for _, leaves, held in wanted for leaf in leaves if not held or leaf != held.leaf]
            )
            for field, leaves, held in wanted:
                if held and self._groups:
                    rows.stored[field.name] = self._stored(field.name, held)
                    rows.put(field.name, pa.nulls(len(rows.arrow)))
                    continue
                values = self._read(list(leaves))
                if values.type != field.type and pa.types.is_nested(field.type):
                    values = pa.chunked_array([chunk.view(field.type) for chunk in values.chunks], field.type)
                rows.put(field.name, values)
        return rows

    def _fetch(self, leaves: list[int]) -> None:
        """All at once, where pyarrow would wait for each in turn."""
        extents = [_extent(group.column(leaf)) for group in self._groups for leaf in leaves]
        self._bytes.fetched = dict(zip(extents, self._source.read_many(extents), strict=True))

    def _read(self, leaves: list[int], row_group: int | None = None) -> pa.ChunkedArray:
        groups = range(len(self._groups)) if row_group is None else [row_group]
        return self._file.reader.read_row_groups(groups, column_indices=leaves, use_threads=False).column(0)

    def _lengths(self, leaf: int) -> Iterator[Any]:
        for group in range(len(self._groups)):
            yield pc.list_value_length(self._read([leaf], group)).fill_null(0).to_numpy()

    def _stored(self, name: str, field: _BytesField) -> _core.Column:
        cells, offsets = [group.num_rows for group in self._groups], None
        if field.is_list:
            lengths = list(self._lengths(field.leaf if field.path_leaf is None else field.path_leaf))
            cells = [int(group.sum()) for group in lengths]
            offsets = np.concatenate([[0], *lengths]).cumsum(dtype=np.int64)
        chunks = [group.column(field.leaf) for group in self._groups]
        nulls = [
            c.statistics.null_count if c.statistics and c.statistics.has_null_count else None for c in chunks
        ]
        paths = None
        if field.path_leaf is not None and set(nulls) != {0}:
            paths = with_prefix(_only_leaf(self._read([field.path_leaf])), self._path_prefix)
        if paths is not None and nulls == [chunk.num_values for chunk in chunks]:
            items = native_column(paths)
        else:
            top = self._file.schema.column(field.leaf).max_definition_level
            levels = field.is_list, top - field.optional_levels, top
            described = [
                Chunk(n, field.leaf, chunk.compression, *_extent(chunk), chunk.num_values, cells[n], *levels)
                for n, chunk in enumerate(chunks)
            ]
            stored = StoredColumn(
                self._location, self._source.version, name, self._table.root, described, paths
            )
            items = stored.column(self._table.storage)
        return items if offsets is None else _core.Column.of_lists(items, offsets)


def read_file(table: Table, location: str) -> Rows:
    rows = ParquetFile(table, location, way_from_root(table, location)).read()
    with reading(location, "Parquet"):
        return placed(table, location, rows)


def renamed(field: pa.Field, name: str, children: list[pa.Field]) -> pa.Field:
    """The same layout under other names."""
    kind = field.type
    if pa.types.is_struct(kind):
        kind = pa.struct(children)
    elif pa.types.is_map(kind):
        kind = pa.map_(*children[0].type)
    elif pa.types.is_list(kind) or pa.types.is_large_list(kind):
        kind = (pa.list_ if pa.types.is_list(kind) else pa.large_list)(children[0])
    return pa.field(name, kind, field.nullable)
