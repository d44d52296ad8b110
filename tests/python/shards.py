"""Shards and tables for the tests, written by other programs than Stoker."""

import io
import json
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import stoker as sk


def plain(cell):
    if isinstance(cell, list | np.ndarray):
        return [plain(item) for item in (cell if isinstance(cell, list) else cell.tolist())]
    return bytes(cell) if isinstance(cell, sk.StoredBytes) else cell


def table_of(data):
    return {name: plain(data[name]) for name in data.columns}


def write_tar(path, members, format=tarfile.PAX_FORMAT, mode="w"):
    """`members` are pairs of a name and its bytes or text."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, mode, format=format) as archive:
        for name, content in members.items() if isinstance(members, dict) else members:
            content = content.encode() if isinstance(content, str) else content
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return path


def write_parquet(path, columns, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path, **options)
    return path


def new_iceberg(folder, schema, **options):
    from pyiceberg.catalog.sql import SqlCatalog

    folder.mkdir(parents=True, exist_ok=True)
    catalog = SqlCatalog("test", uri="sqlite:///:memory:", warehouse=folder.as_uri())
    catalog.create_namespace("space")
    return catalog.create_table("space.table", schema, location=folder.as_uri(), **options)


def commit_to_hudi(folder, instant, rows, file_id):
    """Writes one file group of a copy-on-write table, as Hudi's table version 6 lays it out.

    Only Spark and Flink write Hudi, so this follows its specification.
    """
    types = {pa.int64(): "long", pa.string(): "string", pa.binary(): "bytes"}
    fields = [
        {"name": field.name, "type": ["null", types[field.type]], "default": None} for field in rows.schema
    ]
    (folder / ".hoodie").mkdir(parents=True, exist_ok=True)
    settings = {"name": "clips", "type": "COPY_ON_WRITE", "version": 6, "base.file.format": "PARQUET"}
    lines = [f"hoodie.table.{name}={value}" for name, value in settings.items()]
    (folder / ".hoodie/hoodie.properties").write_text(
        "\n".join([*lines, "hoodie.timeline.layout.version=1\n"])
    )
    name = f"{file_id}-0_0-1-1_{instant}.parquet"
    for column in ("file_name", "partition_path", "record_key", "commit_seqno", "commit_time"):
        rows = rows.add_column(0, f"_hoodie_{column}", pa.repeat(str(instant), len(rows)))
    pq.write_table(rows, folder / name, compression="gzip")
    commit = {
        "partitionToWriteStats": {"": [{"fileId": f"{file_id}-0", "path": name, "numWrites": len(rows)}]},
        "extraMetadata": {"schema": json.dumps({"type": "record", "name": "clip", "fields": fields})},
        "operationType": "UPSERT",
    }
    (folder / f".hoodie/{instant}.commit").write_text(json.dumps(commit))
