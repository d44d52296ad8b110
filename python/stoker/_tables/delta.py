"""Delta tables. deltalake replays the log, and says which rows of which files make up a version."""

import urllib.parse
from typing import Any

import numpy as np
import pyarrow as pa
from deltalake import DeltaTable

from stoker import _core
from stoker._errors import DataError
from stoker._locations import is_url
from stoker._tables import Table, object_store_options, reading
from stoker._tables.parquet import ParquetFile, renamed
from stoker._tables.rows import Rows, join, read_files

_PHYSICAL_NAME = b"delta.columnMapping.physicalName"
# What a table may require of a reader, and this one does. Stoker widens every number anyway.
_KNOWN_FEATURES = {
    *("columnMapping", "deletionVectors", "timestampNtz", "v2Checkpoint", "vacuumProtocolCheck"),
    *("typeWidening", "typeWidening-preview", "variantType", "variantType-preview"),
}


def read(table: Table) -> _core.Dataset:
    if table.version is not None and not (table.version.isascii() and table.version.isdigit()):
        raise ValueError(f"the version of a Delta table is a number from 0, not {table.version!r}")
    options, secrets = object_store_options(table)
    with reading(
        table.folder, "a Delta table" + (f" at version {table.version}" if table.version else ""), secrets
    ):
        delta = DeltaTable(
            _url_of(table), None if table.version is None else int(table.version), options or None
        )
        if unknown := set(delta.protocol().reader_features or ()) - _KNOWN_FEATURES:
            raise DataError(table.name, f"uses {', '.join(sorted(unknown))}, which Stoker cannot read")
        schema = pa.schema(delta.schema().to_arrow())
        is_mapped = delta.metadata().configuration.get("delta.columnMapping.mode", "none") != "none"
        # The oldest first, so that an append leaves the earlier rows where they were.
        files = pa.table(delta.get_add_actions()).sort_by(
            [("modification_time", "ascending"), ("path", "ascending")]
        )
        masks = _masks_by_name(delta) if "deletion_vector" in files.column_names else {}

    def read_file(number: int) -> Rows:
        path = files["path"][number].as_py()
        relative = urllib.parse.unquote(path)
        location = relative if is_url(path) else _core.join_location(table.folder, relative)
        rows = ParquetFile(table, location).read(lambda field: _logical(field, list(schema), is_mapped))
        if "partition" in files.column_names:
            for name in delta.metadata().partition_columns:
                rows.put_constant(name, files["partition"][number][name])
        if "deletion_vector" in files.column_names and files["deletion_vector"][number].is_valid:
            deleted = np.flatnonzero(~masks[relative.rpartition("/")[2]])
            rows = rows.take(np.setdiff1d(np.arange(len(rows.arrow)), deleted))
        return rows

    return join(table, read_files(range(len(files)), read_file), schema, str(delta.version()))


def newest_version(table: Table) -> str:
    options, secrets = object_store_options(table)
    with reading(table.folder, "a Delta table", secrets):
        return str(DeltaTable(_url_of(table), None, options or None).version())


def _url_of(table: Table) -> str:
    return f"file://{urllib.parse.quote(table.folder)}" if table.folder.startswith("/") else table.folder


def _masks_by_name(delta: DeltaTable) -> dict[str, Any]:
    """Which rows are kept, for each file that has lost some."""
    vectors = pa.table(delta.deletion_vectors())
    names = [urllib.parse.unquote(path).rpartition("/")[2] for path in vectors["filepath"].to_pylist()]
    if len(set(names)) < len(names):
        raise ValueError("two of its files with deleted rows have the same name")
    masks = (mask.values.to_numpy(zero_copy_only=False) for mask in vectors["selection_vector"])
    return dict(zip(names, masks, strict=True))


def _logical(field: pa.Field, siblings: list[pa.Field], is_mapped: bool) -> pa.Field | None:
    """A file's field under the names that the table now gives it; None if it has been dropped."""
    for sibling in siblings:
        stored_name = (sibling.metadata or {}).get(_PHYSICAL_NAME, b"").decode() if is_mapped else ""
        if (stored_name or sibling.name).casefold() == field.name.casefold():
            return _like(field, sibling) if is_mapped else field.with_name(sibling.name)
    return None


def _like(field: pa.Field, logical: pa.Field) -> pa.Field:
    own = [field.type.field(n) for n in range(field.type.num_fields)]
    others = [logical.type.field(n) for n in range(logical.type.num_fields)]
    if pa.types.is_struct(field.type):
        children = [_logical(child, others, is_mapped=True) or child for child in own]
    else:
        children = list(map(_like, own, others))
    return renamed(field, logical.name, children)
