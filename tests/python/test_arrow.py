"""Arrow streams in and out, judged by pyarrow."""

import datetime as dt
import gc
import json
import re
import subprocess
import sys
from decimal import Decimal
from math import inf, nan
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from shards import table_of, write_tar

import stoker as sk

LONG = "longer than twelve bytes"
MEDIA = [{"bytes": b"x", "path": "x.jpg"}, {"bytes": None, "path": "a.jpg"}, None]
TALK = [{"from": 'é"\n\x01', "n": [1, None], "t": 2.0}]
CASES = [
    *((pa.array([-3, 4], f"int{bits}"), [-3, 4]) for bits in (8, 16, 32, 64)),
    *((pa.array([2**bits - 1], f"uint{bits}"), [2**bits - 1]) for bits in (8, 16, 32)),
    (pa.array([2**64 - 1, 1], "uint64"), [str(2**64 - 1), "1"]),
    (pa.array([1, None]), [1.0, nan]),
    (pa.array([2**60 + 1, None]), [str(2**60 + 1), ""]),
    (pa.array([True, False] * 5), [True, False] * 5),
    (pa.array([True, None]), [1.0, nan]),
    (pa.array(np.array([-0.5, 6e-8, inf], np.float16)), [-0.5, 2.0**-24, inf]),
    (pa.array([0.25, None], "float32"), [0.25, nan]),
    (pa.array([Decimal("-1.25")]), [-1.25]),
    (pa.array([Decimal(-7)], pa.decimal64(9, 0)), [-7]),
    (pa.nulls(2), ["", ""]),
    *(
        (pa.array(["é", None, LONG], kind), ["é", "", LONG])
        for kind in ("string", "large_string", pa.string_view())
    ),
    *(
        (pa.array([b"\0", None, LONG], kind), [b"\0", b"", LONG.encode()])
        for kind in ("binary", "large_binary", pa.binary_view())
    ),
    (pa.array([b"ab", b"cd"], pa.binary(2)), [b"ab", b"cd"]),
    (pa.array(["b", None, "a", "b"]).dictionary_encode(), ["b", "", "a", "b"]),
    (pa.RunEndEncodedArray.from_arrays([2, 3], [7, 8]), [7, 7, 8]),
    *((pa.array([dt.date(1969, 12, 31)], kind), ["1969-12-31"]) for kind in ("date32", "date64")),
    (pa.array([-1, 86_400_000], pa.timestamp("ms")), ["1969-12-31T23:59:59.999", "1970-01-02T00:00:00"]),
    (pa.array([1], pa.timestamp("ns", "Asia/Tokyo")), ["1970-01-01T00:00:00.000000001Z"]),
    (pa.array([dt.timedelta(seconds=1.5)]), [1.5]),
    (pa.array([dt.time(0, 1, 2)]), [62.0]),
    *(
        (pa.array([[1, 2], None, [3]], of(pa.int8())), [[1, 2], [], [3]])
        for of in (pa.list_, pa.large_list, pa.list_view)
    ),
    (pa.array([[0.5, 1], [2, 3]], pa.list_(pa.float32(), 2)), [[0.5, 1.0], [2.0, 3.0]]),
    (pa.array([["a"], []]), [["a"], []]),
    (pa.array(MEDIA), [b"x", "a.jpg", b""]),
    (pa.array(MEDIA[1:]), ["a.jpg", ""]),
    (pa.array([MEDIA, []]), [[b"x", "a.jpg", b""], []]),
    (pa.array([TALK, None]), [json.dumps(TALK, ensure_ascii=False, separators=(",", ":")), ""]),
    (pa.array([[[1], [2]]]), ["[[1],[2]]"]),
    (pa.array([[(1, b"\xff")]], pa.map_(pa.int8(), pa.binary())), ['{"1":"ff"}']),
]


@pytest.mark.parametrize(("values", "expected"), CASES, ids=[str(values.type) for values, _ in CASES])
def test_arrow_types(values, expected):
    # The second batch starts within its buffers.
    table = pa.table({"x": pa.chunked_array([values, values.slice(1)])})
    assert repr(table_of(sk.open(table))["x"]) == repr(expected + expected[1:])
    assert len(sk.open(table.slice(0, 0))) == 0


def test_what_cannot_be_read_is_named():
    with pytest.raises(ValueError, match="'when' has the Arrow type 'tin'"):
        sk.open(pa.table({"when": pa.nulls(1, pa.month_day_nano_interval())}))

    def batches():
        yield pa.record_batch({"n": [1]})
        raise OSError("the query failed")

    with pytest.raises(sk.DataError, match="the query failed"):
        sk.open(pa.RecordBatchReader.from_batches(pa.schema({"n": "int64"}), batches()))


def test_bytes_stay_in_arrows_memory_for_as_long_as_they_are_used():
    before = pa.total_allocated_bytes()
    data = sk.open(pa.table({"clip": [b"x" * 2**20, b"y"], "text": ["t" * 2**22, ""]})).take([1])
    assert 2**20 < pa.total_allocated_bytes() - before < 2**22
    assert data["clip"].tolist() == [b"y"]
    del data
    gc.collect()
    assert pa.total_allocated_bytes() <= before


def test_a_dataset_is_an_arrow_stream(tmp_path):
    columns = {
        "n": [1, -2, 3],
        "x": [0.5, inf, 1.0],
        "ok": [True, False, True],
        "text": ["é", "", "c"],
        "lists": [[1], [], [2, 3]],
        "texts": [["a"], ["b", "c"], []],
        "clips": [[b"a", b"b"], [], [b"c"]],
    }
    data = sk.open(columns | {"either": [b"held", "a.mp4", b""], "name": ["caf\udce9", "", ""]})
    table = pa.table(data)
    table.validate(full=True)
    either = [
        {"bytes": b"held", "path": None},
        {"bytes": None, "path": "a.mp4"},
        {"bytes": b"", "path": None},
    ]
    assert table.to_pydict() == columns | {"either": either, "name": [b"caf\xe9", b"", b""]}
    assert table_of(sk.open(table.drop_columns("name"))) == columns | {"either": [b"held", "a.mp4", b""]}
    assert pa.table(data.take([])).shape == (0, 9)


def test_stored_bytes_leave_in_batches_and_a_failure_stops_the_stream(tmp_path):
    blob = bytes(24 << 20)
    data = sk.open(write_tar(tmp_path / "s.tar", {"a.bin": blob, "b.bin": b"b"})).take([0, 0, 0, 1])
    reader = pa.RecordBatchReader.from_stream(data)
    assert [
        (len(batch), batch["__key__"][-1].as_py(), len(batch["bin"][-1].as_py())) for batch in reader
    ] == [
        (3, "a", len(blob)),
        (1, "b", 1),
    ]
    (tmp_path / "s.tar").unlink()
    with pytest.raises(OSError, match=r"s\.tar: no such file"):
        pa.table(data)


@pytest.mark.parametrize("writer", [pa.ipc.new_file, pa.ipc.new_stream])
def test_arrow_files(tmp_path, writer):
    table = pa.table({"file_name": ["a.mp4"], "clip": [b"x"]})
    with writer(tmp_path / "t.arrow", table.schema) as file:
        file.write(table)
    assert table_of(sk.open(tmp_path)) == {"path": ["a.mp4"], **table.to_pydict()}


def test_opening_a_folder_of_arrow_files_leaves_their_bytes_unread(tmp_path):
    table = pa.table({"clip": [bytes(4 << 20)] * 8})
    with pa.ipc.new_stream(tmp_path / "data.arrow", table.schema) as file:
        file.write(table)

    def resident_mib():
        mappings = Path("/proc/self/smaps").read_text()
        found = re.findall(rf"{re.escape(str(tmp_path))}/data\.arrow\n.*?\nRss: +(\d+)", mappings, re.DOTALL)
        return sum(map(int, found)) / 1024

    data = sk.open(tmp_path)
    assert resident_mib() < 16
    assert len(data.fingerprint) == 32
    assert resident_mib() >= 32


def test_streams_need_no_library_and_tables_name_their_extra(tmp_path):
    for name in (
        "t.parquet",
        "delta/_delta_log/0.json",
        "iceberg/metadata/v1.metadata.json",
        "hudi/.hoodie/x",
    ):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    program = """if True:
        import sys, types
        sys.modules.update(dict.fromkeys(["pyarrow", "deltalake", "pyiceberg", "hudi"]))
        import stoker as sk
        stream = types.SimpleNamespace(__arrow_c_stream__=sk.open({"n": [[1, 2]]}).__arrow_c_stream__)
        print(sk.open(stream)["n"].tolist())
        for source in ("t.parquet", "delta", "iceberg", "hudi"):
            try:
                sk.open(source)
            except ImportError as error:
                print(error)
    """
    lines = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True).splitlines()
    assert lines[0] == "[[1, 2]]"
    for line, extra in zip(lines[1:], ["parquet", "delta", "iceberg", "hudi"], strict=True):
        assert f"its '{extra}' extra" in line and str(tmp_path) in line
