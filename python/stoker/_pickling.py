"""Columns as values that pickle without a Python object for each cell, and without reading stored bytes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from stoker import _core
from stoker._columns import column_of
from stoker._storage import Storage
from stoker._stored import storage_of, store_of_each_row


def pack(column: _core.Column, storages: Sequence[Storage]) -> tuple[Any, ...]:
    if column.is_list():
        spelling = column.spelling()
        packed_spelling = None if spelling is None else pack(spelling, storages)
        return "lists", pack(column.items(), storages), column.list_offsets(), packed_spelling
    if column.is_bytes():
        return "bytes", *_pack_bytes(column, storages)
    if column.is_text():
        return "texts", column.text_bytes(), column.text_offsets()
    return "numbers", column.values()


def unpack(name: str, packed: tuple[Any, ...]) -> _core.Column:
    """The inverse of `pack`."""
    match packed:
        case "lists", items, offsets, spelling:
            return _core.Column.of_lists(unpack(name, items), offsets, spelling and unpack(name, spelling))
        case "bytes", stores, held, rows:
            parts = [
                _core.restore_blobs(store, storage) if isinstance(store, bytes) else store.column(storage)
                for store, storage in stores
            ]
            # The empty cell at the end makes it a column of bytes, whatever the others are.
            return _core.Column.concat([*parts, column_of(name, [*held, b""])], name).take(rows)
        case "texts", text, offsets:
            return _core.Column.of_packed_texts(text, offsets)
    return column_of(name, packed[1])


def _pack_bytes(column: _core.Column, storages: Sequence[Storage]) -> tuple[Any, ...]:
    """The stores that are in use, the cells in memory that are, and each row's place among all those."""
    stores, store_of_row = _core.blob_stores(column), store_of_each_row(column)
    kept = np.array([*(store.is_stored() for store in stores), False])
    kept &= np.bincount(store_of_row, minlength=len(kept)) > 0
    sizes = np.array([*map(len, stores), 0])
    rows = column.blob_indices() - np.cumsum(sizes * ~kept)[store_of_row]
    held = np.flatnonzero(~kept[store_of_row])
    _, first, again = np.unique(column.blob_indices()[held], return_index=True, return_inverse=True)
    rows[held] = sizes[kept].sum() + again
    described = [(stores[n].description(), storage_of(stores[n], storages)) for n in np.flatnonzero(kept)]
    return described, column.take(held[first]).values(), rows
