"""Delta and Iceberg tables as their libraries write them, and Hudi tables laid out by its specification."""

import datetime as dt
import json
import pickle
import shutil
import struct
import subprocess
import sys
import zlib
from math import nan

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.table import DataScan
from pyiceberg.typedef import Record
from pyiceberg.types import StringType
from shards import commit_to_hudi, new_iceberg, table_of, write_parquet

import stoker as sk

FIRST = {"n": [1, 2, 3], "clip": [b"a", b"b", b"c"], "kind": ["x y%", "x y%", "x y%"]}
SECOND = {"n": [4], "clip": [b"d"], "kind": ["z"]}
BOTH = {name: FIRST[name] + SECOND[name] for name in FIRST}


def appender(format, folder):
    """A function that appends rows and returns the new version."""
    if format == "delta":
        return lambda rows: (
            write_deltalake(folder, rows, mode="append", partition_by=["kind"])
            or DeltaTable(folder).version()
        )
    if format == "iceberg":
        table = new_iceberg(folder, pa.table(FIRST).schema)
        return lambda rows: table.append(rows) or table.current_snapshot().snapshot_id
    instants = iter([20250101000000000, 20250102000000000])
    return lambda rows: commit_to_hudi(folder, instant := next(instants), rows, instant) or instant


@pytest.mark.parametrize("format", ["delta", "iceberg", "hudi"])
def test_a_pinned_version_is_unchanged_by_an_append(tmp_path, s3, format):
    folder = tmp_path / "table"
    append = appender(format, folder)
    first = append(pa.table(FIRST))
    before = sk.open(folder)
    second = append(pa.table(SECOND))
    url = s3.upload(folder, f"{s3.bucket()}/a+b=c")
    copy = shutil.copytree(folder, tmp_path / "a copy 100%")
    assert (table_of(before), before.version) == (FIRST, first)
    shutil.rmtree(folder)

    for source in (copy, url):
        latest, pinned = (sk.open(source, version=version, storage=s3.storage) for version in (None, first))
        assert (table_of(latest), latest.version) == (BOTH, second)
        assert (table_of(pinned), pinned.version, pinned.fingerprint) == (FIRST, first, before.fingerprint)
        assert f"3 rows at version {first}" in repr(pinned)
        with pytest.raises(sk.DataError, match="77"):
            sk.open(source, version=77, storage=s3.storage)
    joined = pickle.loads(pickle.dumps(sk.concat([pinned.take([2]), latest.take([3]), sk.open({"n": [0]})])))
    assert (table_of(joined)["clip"], joined.version, joined.versions) == (
        [b"c", b"d", b""],
        None,
        [first, second, None],
    )


def test_delta_after_a_delete_and_a_new_column(tmp_path):
    day = dt.date(2025, 1, 2)
    write_deltalake(tmp_path, pa.table(FIRST | {"day": [day] * 3}), partition_by=["day"])
    DeltaTable(tmp_path).delete("n = 2")
    write_deltalake(
        tmp_path,
        pa.table(SECOND | {"day": pa.nulls(1, pa.date32()), "late": [0.5]}),
        mode="append",
        schema_mode="merge",
    )
    DeltaTable(tmp_path).create_checkpoint()
    data = sk.open(tmp_path, columns=["clip", "day", "late"])
    assert repr(table_of(data)) == repr(
        {"clip": [b"a", b"c", b"d"], "day": [str(day), str(day), ""], "late": [nan, nan, 0.5]}
    )
    DeltaTable(tmp_path).delete()
    assert table_of(sk.open(tmp_path)) == {name: [] for name in ["n", "clip", "kind", "day", "late"]}
    with pytest.raises(ValueError, match="a number from 0"):
        sk.open(tmp_path, version="latest")


def test_delta_with_mapped_columns(tmp_path):
    columns = {
        "a video": [{"bytes": b"v", "path": "v.mp4"}],
        "about": [{"by": [{"name": "x"}]}],
        "kind": ["k"],
    }
    write_deltalake(
        tmp_path, pa.table(columns), partition_by=["kind"], configuration={"delta.columnMapping.mode": "name"}
    )
    assert table_of(sk.open(tmp_path)) == {
        "a video": [b"v"],
        "about": ['{"by":[{"name":"x"}]}'],
        "kind": ["k"],
    }


def test_delta_with_a_deletion_vector(tmp_path):
    write_deltalake(tmp_path, pa.table(BOTH), configuration={"delta.enableDeletionVectors": "true"})
    # deltalake reads these but does not write them. This is the protocol's bitmap of row 1 alone.
    bitmap = struct.pack("<IQI", 1681511377, 1, 0) + struct.pack("<IIHHIH", 12346, 1, 0, 0, 16, 1)
    (tmp_path / "dv.bin").write_bytes(
        b"\1" + struct.pack(">I", len(bitmap)) + bitmap + struct.pack(">I", zlib.crc32(bitmap))
    )
    vector = {
        "storageType": "p",
        "pathOrInlineDv": (tmp_path / "dv.bin").as_uri(),
        "offset": 1,
        "sizeInBytes": len(bitmap),
        "cardinality": 1,
    }
    actions = map(json.loads, (tmp_path / f"_delta_log/{0:020}.json").read_text().splitlines())
    add = next(action["add"] for action in actions if "add" in action)
    commit = [
        {"remove": {"path": add["path"], "dataChange": True}},
        {"add": add | {"deletionVector": vector}},
    ]
    (tmp_path / f"_delta_log/{1:020}.json").write_text("\n".join(map(json.dumps, commit)))
    assert pa.table(DeltaTable(tmp_path).scan())["n"].to_pylist() == [1, 3, 4]
    assert table_of(sk.open(tmp_path, columns=["n", "clip"])) == {"n": [1, 3, 4], "clip": [b"a", b"c", b"d"]}


def test_iceberg_follows_columns_through_renames(tmp_path):
    rows = pa.table(FIRST | {"about": [{"by": "x"}] * 3})
    table = new_iceberg(tmp_path, rows.schema)
    assert (len(sk.open(tmp_path)), sk.open(tmp_path).version) == (0, None)
    table.append(rows)
    table.manage_snapshots().create_tag(table.current_snapshot().snapshot_id, "v1").commit()
    table.update_schema().rename_column("clip", "video").delete_column("kind").commit()
    table.update_schema().add_column("kind", StringType()).commit()
    expected = {"n": FIRST["n"], "video": FIRST["clip"], "about": ['{"by":"x"}'] * 3, "kind": [""] * 3}
    assert table_of(sk.open(tmp_path)) == table_of(sk.open(table.metadata_location)) == expected
    assert isinstance(sk.open(tmp_path)["video"][0], sk.StoredBytes)
    assert table_of(sk.open(tmp_path, version="v1")) == FIRST | {"about": expected["about"]}
    table.update_schema().rename_column("about.by", "author").commit()
    assert table_of(sk.open(tmp_path)) == expected | {"about": ['{"author":"x"}'] * 3}

    latest = tmp_path / "metadata" / table.metadata_location.rpartition("/")[2]
    shutil.copy(latest, latest.with_name(f"{latest.name[:5]}-rival.metadata.json"))
    with pytest.raises(sk.DataError, match="only its catalog knows"):
        sk.open(tmp_path)


def test_iceberg_with_imported_files_and_deleted_rows(tmp_path, monkeypatch):
    table = new_iceberg(tmp_path / "t", pa.table(FIRST).schema)
    table.append(pa.table(FIRST))
    table.add_files([str(write_parquet(tmp_path / "outside.parquet", SECOND))])
    assert table_of(sk.open(tmp_path / "t")) == BOTH

    # pyiceberg applies files of deleted positions but does not commit them, so one is added to its plan.
    plan = DataScan.plan_files
    (target,) = (task.file.file_path for task in plan(table.scan()) if task.file.record_count == 3)
    path = write_parquet(tmp_path / "t/data/deletes.parquet", {"file_path": [target], "pos": [1]})
    deletes = DataFile.from_args(
        content=DataFileContent.POSITION_DELETES,
        file_path=path.as_uri(),
        file_format=FileFormat.PARQUET,
        partition=Record(),
    )

    def with_deletes(scan):
        for task in plan(scan):
            task.delete_files = {deletes}
            yield task

    monkeypatch.setattr(DataScan, "plan_files", with_deletes)
    assert table_of(sk.open(tmp_path / "t"))["clip"] == [b"a", b"c", b"d"]


def test_hudi_reads_the_latest_slice_of_each_file_group(tmp_path):
    commit_to_hudi(tmp_path, 20250101000000000, pa.table({"n": [1, 2]}), "a")
    commit_to_hudi(tmp_path, 20250102000000000, pa.table({"n": [2, 3], "late": ["p", "q"]}), "a")
    assert table_of(sk.open(tmp_path)) == {"n": [2, 3], "late": ["p", "q"]}
    assert table_of(sk.open(tmp_path, version="20250101000000000")) == {"n": [1, 2]}


@pytest.mark.parametrize("format", ["delta", "iceberg", "hudi"])
def test_the_files_of_a_table_are_not_read_past_its_log(tmp_path, s3, format):
    appender(format, tmp_path / "lake/t")(pa.table(FIRST))
    url = s3.upload(tmp_path / "lake", f"{s3.bucket()}/lake")
    inner = next((tmp_path / "lake").rglob("*.parquet")).parent
    for source in {tmp_path / "lake", inner, inner / "*.parquet", url} - {tmp_path / "lake/t"}:
        with pytest.raises(
            sk.DataError, match=f"lake/t: is a table in the format '{format}'.*format='parquet'"
        ):
            sk.open(source, storage=s3.storage)
        assert len(sk.open(source, format="parquet", storage=s3.storage)) == 3


def test_an_iceberg_version_names_its_schema_too(tmp_path, monkeypatch):
    table = new_iceberg(tmp_path / "t", pa.table(FIRST).schema)
    table.append(pa.table(FIRST))
    before = sk.open(tmp_path / "t")
    table.update_schema().rename_column("n", "label").commit()
    after = sk.open(tmp_path / "t")
    table.update_schema().delete_column("kind").commit()
    assert (after.version, after.columns) == (f"{before.version}:1", ["label", "clip", "kind"])
    for data in (before, after):
        again = sk.open(tmp_path / "t", version=data.version)
        assert (again.version, again.fingerprint) == (data.version, data.fingerprint)
    with pytest.raises(sk.DataError, match="has no schema '9'"):
        sk.open(tmp_path / "t", version=f"{before.version}:9")
    with pytest.raises(TypeError, match=r"pass table\.metadata_location"):
        sk.open(table)

    (tmp_path / "t").rename(tmp_path / "moved")
    monkeypatch.chdir(tmp_path)
    moved = sk.open(f"moved/metadata/{table.metadata_location.rpartition('/')[2]}")
    assert table_of(moved)["clip"] == FIRST["clip"]


def test_with_columns_keeps_root_version_and_storage(tmp_path, s3):
    write_deltalake(tmp_path, pa.table(FIRST))
    url = s3.upload(tmp_path, f"{s3.bucket()}/t")
    data = sk.open(url, storage=s3.storage)
    changed = data.with_columns({"video": data["clip"], "clip": None, "kind": None, "n": data["n"] * 2})
    for same in (changed, pickle.loads(pickle.dumps(changed))):
        assert (table_of(same), same.root, same.version) == ({"n": [2, 4, 6], "video": FIRST["clip"]}, url, 0)
    with pytest.raises(ValueError, match="has 1 rows, but the dataset has 3"):
        data.with_columns({"n": [1]})
    with pytest.raises(ValueError, match="no column 'x' to remove"):
        data.with_columns({"x": None})
    with pytest.raises(TypeError, match=r"pass table\.table_uri"):
        sk.open(DeltaTable(tmp_path))


def test_delta_in_a_forked_child_says_what_to_do(tmp_path):
    write_deltalake(tmp_path, pa.table(FIRST))
    program = """
import os, sys, stoker as sk
sk.open(sys.argv[1])
if os.fork() == 0:
    try:
        sk.open(sys.argv[1])
    except sk.Error as error:
        print(error, flush=True)
    os._exit(0)
os.wait()
"""
    done = subprocess.run(
        [sys.executable, "-c", program, tmp_path], capture_output=True, text=True, timeout=60
    )
    assert "open the dataset before the fork" in done.stdout
