"""Cells of bytes that stay in their shards and tables until they are read."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker import _core
from stoker._errors import DataError
from stoker._storage import Storage


@dataclasses.dataclass
class _SharedColumn:
    """What a column's cells have in common, so that a pickle of many holds it once."""

    column: _core.Column
    storages: Sequence[Storage]

    def __getstate__(self) -> tuple[Any, ...]:
        from stoker._pickling import pack  # It imports this module.

        return pack(self.column, self.storages), self.storages

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        from stoker._pickling import unpack

        self.column, self.storages = unpack("cells", state[0]), state[1]


class StoredBytes:
    """A cell in a tar shard or a table. `bytes(cell)` reads it, and a dataset takes it as a cell."""

    __module__ = "stoker"
    __slots__ = ("_row", "_shared", "_storage")

    def __init__(self, shared: _SharedColumn, row: int, storage: Storage) -> None:
        self._shared = shared
        self._row = row
        self._storage = storage

    def __reduce__(self) -> tuple[Any, ...]:
        return StoredBytes, (self._shared, self._row, self._storage)

    @property
    def _column(self) -> _core.Column:
        return self._shared.column

    @property
    def location(self) -> str:
        """The file, and after a `#` the cell's place in it."""
        return _core.blob_location(self._column, self._row)

    def __bytes__(self) -> bytes:
        return bytes(self._column.cell(self._row))  # type: ignore[call-overload, no-any-return]

    def __len__(self) -> int:
        """The number of bytes, which is 0 for a member that its row lacks. Opens the file."""
        try:
            return _core.blob_size(self._column, self._row)
        except DataError as error:
            if error.reason.startswith("there is no member"):
                return 0
            raise

    def __repr__(self) -> str:
        return f"<stoker.StoredBytes {self.location}>"


def store_of_each_row(column: _core.Column) -> NDArray[np.intp]:
    """Numbers in `blob_stores`. An empty cell has the one after the last."""
    stores, indices = _core.blob_stores(column), column.blob_indices()
    ends = np.cumsum([len(store) for store in stores])
    return np.where(indices < 0, len(stores), np.searchsorted(ends, indices, "right"))


def storage_of(store: _core.BlobStore, storages: Sequence[Storage]) -> Storage:
    return next((storage for storage in storages if store.uses(storage)), storages[0])


def cells_of_bytes(column: _core.Column, storages: Sequence[Storage]) -> list[Any]:
    """Reads nothing from storage."""
    owners = [
        storage_of(store, storages) if store.is_stored() else None for store in _core.blob_stores(column)
    ]
    owners.append(None)
    shared = _SharedColumn(column, storages)
    return [
        column.cell(row) if (storage := owners[store]) is None else StoredBytes(shared, row, storage)
        for row, store in enumerate(store_of_each_row(column).tolist())
    ]


def column_of_stored(name: str, cells: Sequence[StoredBytes]) -> _core.Column:
    starts: dict[_core.Column, int] = {}
    end = 0
    for cell in cells:
        if cell._column not in starts:
            starts[cell._column], end = end, end + len(cell._column)
    rows = np.array([starts[cell._column] + cell._row for cell in cells], np.int64)
    return _core.Column.concat(list(starts), name).take(rows)


def storage_among(values: Any) -> Storage | None:
    """That of a stored cell, or of one that a column or any of a dict of columns starts with."""
    if isinstance(values, StoredBytes):
        return values._storage
    if isinstance(values, dict):
        return next(filter(None, map(storage_among, values.values())), None)
    if isinstance(values, list | tuple) or (
        isinstance(values, np.ndarray) and values.dtype == object and values.ndim
    ):
        first = next((cell for cell in values if not isinstance(cell, list | None) or cell), None)
        return storage_among(first)
    return None
