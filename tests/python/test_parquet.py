"""Parquet files as pyarrow writes them. The cells that it was given are the judge."""

import datetime as dt
import os
import pickle
import random
from pathlib import Path

import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest
from shards import table_of, write_parquet

import stoker as sk
from stoker._tables.parquet import StoredColumn


def read_bytes():
    return int(Path("/proc/self/io").read_text().split()[1])


def cells(count, longest):
    """Noise, repeats and text, so that a compressor uses every means that it has."""
    rng = random.Random(count)
    pieces = [
        rng.randbytes(longest // 3),
        b"ab" * (longest // 6),
        bytes(rng.choices(b"abc ", k=longest // 3)),
    ]
    made = [
        b"".join(piece[rng.randrange(len(piece)) :] for piece in rng.sample(pieces, 3)) for _ in range(count)
    ]
    return [rng.choice([cell, cell, cell, made[0], None, b""]) for cell in made]


@pytest.fixture
def whole_reads(monkeypatch):
    """The row groups that pyarrow has had to decode."""
    groups, real = [], StoredColumn.read_chunk
    monkeypatch.setattr(StoredColumn, "read_chunk", lambda *given: groups.append(given[3]) or real(*given))
    return groups


@pytest.mark.parametrize("compression", ["none", "snappy", "zstd"])
@pytest.mark.parametrize("pages", ["1.0", "2.0"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"use_dictionary": False},
        {"write_batch_size": 3, "data_page_size": 1, "dictionary_pagesize_limit": 9999},
    ],
    ids=["dictionary", "plain", "small pages"],
)
def test_cells_of_bytes(tmp_path, whole_reads, compression, pages, options):
    large, small = cells(40, 200_000), cells(40, 30)
    lists = [None if n % 7 == 0 else small[n : n + n % 4] for n in range(40)]
    required = pa.field("item", pa.binary(), nullable=False)
    columns = {
        "large": pa.array(large),
        "required": pa.array([cell or b"" for cell in small]),
        "lists": pa.array(lists),
        "full": pa.array([[cell or b"" for cell in row or []] for row in lists], pa.list_(required)),
        "struct": pa.array([{"path": None, "bytes": cell} if cell else None for cell in small]),
        "structs": pa.array([row and [{"bytes": cell, "path": ""} for cell in row] for row in lists]),
    }
    schema = pa.schema(
        [pa.field(name, v.type, name not in ("required", "full")) for name, v in columns.items()]
    )
    path = write_parquet(
        tmp_path / "t.parquet",
        pa.table(columns, schema),
        row_group_size=25,
        compression=compression,
        data_page_version=pages,
        **options,
    )
    whole = [[cell or b"" for cell in row or []] for row in lists]
    expected = {"large": [cell or b"" for cell in large], "lists": whole, "full": whole, "structs": whole}
    expected["required"] = expected["struct"] = [cell or b"" for cell in small]
    assert table_of(sk.open(path)) == expected
    assert len(whole_reads) == (12 if compression == "zstd" else 0)


@pytest.mark.parametrize("encoding", ["DELTA_LENGTH_BYTE_ARRAY", "DELTA_BYTE_ARRAY"])
def test_other_encodings_are_left_to_pyarrow(tmp_path, encoding):
    path = write_parquet(
        tmp_path / "t.parquet", {"x": [b"a", b"ab"]}, use_dictionary=False, column_encoding=encoding
    )
    assert table_of(sk.open(path)) == {"x": [b"a", b"ab"]}


@pytest.mark.parametrize("compression", ["none", "snappy", "zstd"])
def test_a_cell_is_read_without_its_column(tmp_path, whole_reads, compression):
    blobs = [random.Random(n).randbytes(200_000) for n in range(50)]
    path = write_parquet(tmp_path / "t.parquet", {"x": blobs, "n": range(50)}, compression=compression)
    before = read_bytes()
    data = sk.open(path)
    assert read_bytes() - before < 200_000
    assert bytes(data["x"][0]) == blobs[0]
    # A child has nothing of the parent's in memory, so it must find what it needs in the cache folder.
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        before, decoded = read_bytes(), len(whole_reads)
        same = bytes(pickle.loads(pickle.dumps(data))["x"][37]) == blobs[37]
        os.write(writer, pickle.dumps((same, read_bytes() - before, len(whole_reads) - decoded)))
        os._exit(0)
    os.close(writer)
    os.waitpid(child, 0)
    same, cost, decoded = pickle.loads(os.read(reader, 999))
    os.close(reader)
    assert (same, decoded) == (True, 0) and cost < 400_000


def test_hugging_faces_cells_hold_bytes_or_name_a_file(tmp_path, numbered):
    held = {"bytes": numbered[2].read_bytes(), "path": "02.mp4"}
    named = {"bytes": None, "path": "01.mp4"}
    kind = pa.array([held]).type
    for statistics in (True, False):
        columns = {"mixed": [held, named], "named": pa.array([named] * 2, kind)}
        path = write_parquet(tmp_path / f"{statistics}.parquet", columns, write_statistics=statistics)
        data = pickle.loads(pickle.dumps(sk.open(path, root=numbered[0].parent)))
        assert data.probe("mixed")["frames"].tolist() == [42, 41]
        assert data.probe("named")["frames"].tolist() == [41, 41]
    assert sk.open(tmp_path / "True.parquet")["named"].tolist() == ["01.mp4"] * 2


def test_a_folder_of_parquet_files_is_one_table(tmp_path):
    write_parquet(tmp_path / "year=2024/kind=a%2Fb/part-0.parquet", {"id": [2**60 + 1], "clip": [b"x"]})
    write_parquet(
        tmp_path / "year=2025/kind=007/part-0.parquet",
        {"id": [1, None], "late": pa.array(["p", "q"]).dictionary_encode()},
    )
    write_parquet(tmp_path / "year=2025/kind=007/part-1.parquet", {"clip": pa.array([], "binary")})
    write_parquet(tmp_path / "_temporary/0/part-9.parquet", {"id": [9]})
    (tmp_path / "_SUCCESS").touch()
    assert table_of(sk.open(tmp_path)) == {
        "id": [str(2**60 + 1), "1", ""],
        "clip": [b"x", b"", b""],
        "year": [2024, 2025, 2025],
        "kind": ["a/b", "007", "007"],
        "late": ["", "p", "q"],
    }
    assert table_of(sk.open(tmp_path, columns=["LATE"])) == {"late": ["", "p", "q"]}
    with pytest.raises(ValueError, match="names 'absent'"):
        sk.open(tmp_path, columns=["id", "absent"])
    write_parquet(tmp_path / "other.parquet", {"id": ["text"]})
    with pytest.raises(sk.DataError, match="its column 'id' cannot be read"):
        sk.open(tmp_path)


def test_a_parquet_manifest_is_like_any_other(tmp_path):
    (tmp_path / "m.csv").write_text("path,text,frames,fps\na.mp4,hi,9,29.97\n")
    path = write_parquet(
        tmp_path / "m.data", {"path": ["a.mp4"], "text": ["hi"], "frames": [9], "fps": [29.97]}
    )
    assert sk.open(path).fingerprint == sk.open(tmp_path / "m.csv").fingerprint
    assert (sk.open(path).locate(0), sk.open(path).version) == (str(tmp_path / "a.mp4"), None)


def test_metadata_parquet_gives_the_rows_of_its_folder(tmp_path):
    for split in ("test", "train"):
        write_parquet(tmp_path / split / "metadata.parquet", {"file_name": ["a.mp4"], "tags": [[split]]})
        (tmp_path / split / "a.mp4").touch()
    assert table_of(sk.open(tmp_path, columns=["path", "tags", "split"])) == {
        "path": ["test/a.mp4", "train/a.mp4"],
        "tags": [["test"], ["train"]],
        "split": ["test", "train"],
    }


@pytest.mark.parametrize("compression", ["snappy", "zstd"])
def test_damage_is_a_data_error_that_names_the_file(tmp_path, numbered, compression):
    path = write_parquet(
        tmp_path / "t.parquet",
        {"x": [numbered[0].read_bytes()] * 2},
        row_group_size=1,
        compression=compression,
    )
    sound = path.read_bytes()
    page = pq.read_metadata(path).row_group(1).column(0).dictionary_page_offset
    path.write_bytes(sound[:page] + b"\xff" * 40 + sound[page + 40 :])
    probed = sk.open(path).probe("x")
    assert probed["frames"].tolist() == [40, 0]
    assert "cannot be read as Parquet" in probed["error"][1]
    for spoiled in (b"", sound[:-9]):
        path.write_bytes(spoiled)
        with pytest.raises(sk.DataError, match=r"t\.parquet: cannot be read as Parquet"):
            sk.open(path)


def test_relative_paths_resolve_beside_each_file(tmp_path):
    for name in "ab":
        columns = {
            "path": ["x", "/abs/x"],
            "views": [["v.MP4"], ["s3://b/v.mp4"]],
            "cell": pa.array([{"bytes": None, "path": "x.png"}, {"bytes": b"held", "path": None}]),
            "caption": ["see x.png", "a cat"],
        }
        write_parquet(tmp_path / name / "k=1/t.parquet", columns)
        (tmp_path / name / "x.png").write_text(name)
    for source in (tmp_path / "*/*/t.parquet", [tmp_path / "a", tmp_path / "b"]):
        data = sk.open(source, format="parquet")
        assert [data.locate(row) for row in range(3)] == [f"{tmp_path}/a/x", "/abs/x", f"{tmp_path}/b/x"]
        assert [data.locate(row, "views") for row in (1, 2)] == ["s3://b/v.mp4", f"{tmp_path}/b/v.MP4"]
        assert table_of(data)["cell"] == [b"a", b"held", b"b", b"held"]
        assert data["caption"].tolist() == columns["caption"] * 2
    assert sk.open(source, format="parquet", root="/data").locate(2) == "/data/x"
    one = sk.open(tmp_path / "a*/*/t.parquet")
    assert (one["path"][0], one.root) == ("x", f"{tmp_path}/a")


def test_files_as_hive_and_spark_write_them(tmp_path):
    late = pa.array([dt.datetime(9999, 12, 31)], pa.timestamp("us"))
    options = {"use_deprecated_int96_timestamps": True, "store_schema": False}
    write_parquet(tmp_path / "000000_0", {"Label": [1], "until": late}, **options)
    write_parquet(tmp_path / "000001_0.parquet", {"label": [2], "until": late})
    for name in ("_SUCCESS", "README"):
        (tmp_path / name).touch()
    data = sk.open(tmp_path, format="parquet")
    assert (data.columns, data["label"].tolist()) == (["Label", "until"], [1, 2])
    assert [text[:10] for text in data["until"]] == ["9999-12-31"] * 2


def test_errors_name_the_columns_the_files_and_the_remedy(tmp_path):
    first = write_parquet(tmp_path / "0.parquet", {"id": [1], "class": ["b"]})
    assert table_of(sk.open(first, columns=["id", "label"], classes=["a", "b"]))["label"] == [1]
    for columns in (["idd"], ["id", "klass"]):
        with pytest.raises(ValueError, match=r"its columns are 'id', 'class'$"):
            sk.open(first, columns=columns)
    with pytest.raises(TypeError, match=r"dataset\.files"):
        sk.open(pyarrow.dataset.dataset(first))
    write_parquet(tmp_path / "1.parquet", {"id": ["a"]})
    with pytest.raises(sk.DataError, match=r"int64 in .*0\.parquet and string in .*1\.parquet"):
        sk.open(tmp_path)


def test_hugging_faces_caches_are_no_rows(tmp_path):
    rows = pa.table({"id": [1, 2]})
    for name in ("data-00000-of-00001", "cache-1a2b3c4d5e6f7a8b"):
        with pa.ipc.new_stream(tmp_path / f"{name}.arrow", rows.schema) as file:
            file.write_table(rows)
    assert table_of(sk.open(tmp_path)) == {"id": [1, 2]}


def test_parts_with_cells_of_one_size_have_different_fingerprints(tmp_path):
    a, b = (write_parquet(tmp_path / f"{name}.parquet", {"x": [name.encode()]}) for name in "ab")
    assert sk.open([a, b]).fingerprint != sk.open([b, a]).fingerprint


def test_a_list_of_folders_is_one_table(tmp_path):
    for n in range(2):
        write_parquet(tmp_path / f"{n}/part-0.parquet", {"n": [n]})
    assert table_of(sk.open([tmp_path / "1", tmp_path / "0"])) == {"n": [1, 0]}
