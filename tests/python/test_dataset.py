"""Datasets from Python's values, and what can be done with one."""

import math
import pickle
from pathlib import Path

import numpy as np
import pytest

import stoker as sk

TABLE = {
    "path": ["a.mp4", "b.mp4", "/abs/c.mp4"],
    "label": [2, 0, 1],
    "start": [0.5, 1.0, 2.0],
    "good": [True, False, True],
}


def table_of(data):
    return {name: data[name].tolist() for name in data.columns}


def test_a_dict_keeps_its_values_and_types():
    data = sk.open(TABLE, root="/data")
    assert len(data) == 3
    assert repr(table_of(data)) == repr(TABLE)
    assert [data[name].dtype for name in data.columns] == [object, np.int64, np.float64, bool]
    assert [data.locate(row) for row in range(3)] == ["/data/a.mp4", "/data/b.mp4", "/abs/c.mp4"]
    for name in data.columns:
        with pytest.raises(ValueError, match="read-only"):
            data[name][0] = 1


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["1", "2"], ["1", "2"]),
        ([Path("a"), None, math.nan], ["a", "", ""]),
        (np.array(["a", "bc"]), ["a", "bc"]),
        (np.arange(6, dtype=np.uint8)[::2], [0, 2, 4]),
        (np.array([0.5], np.float16), [0.5]),
        (range(2), [0, 1]),
        ([np.int32(1), 2**62 + 1], [1, 2**62 + 1]),
        ([1, None], [1.0, math.nan]),
        ([], []),
    ],
)
def test_kinds_of_column(values, expected):
    assert repr(sk.open({"x": values})["x"].tolist()) == repr(expected)


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        ({"a": [1], "b": [1, 2]}, ValueError, "'b' has 2 rows"),
        ({"a": "text"}, TypeError, "must be a list"),
        ({"a": ["x", 1]}, TypeError, "row 1 holds int"),
        ({"a": [{"b": 1}]}, TypeError, "holds dict"),
        ({"a": [b"x", 1]}, TypeError, "holds bytes, but row 1 holds int"),
        ({"a": [[[1]]]}, ValueError, "lists of lists"),
        ({"a": np.zeros((2, 2, 2))}, ValueError, "one or two dimensions"),
        ({"a": [2**63]}, ValueError, "64 bits"),
        ({"a": np.array([2**63], np.uint64)}, ValueError, "64 bits"),
        ({"a.mp4", "b.mp4"}, TypeError, "not set"),
        ([1, 2], TypeError, "paths"),
        (None, TypeError, "not NoneType"),
    ],
)
def test_wrong_sources(source, error, message):
    with pytest.raises(error, match=message):
        sk.open(source)


def test_wrong_uses():
    data = sk.open(TABLE)
    with pytest.raises(ValueError, match="no column 'lable'; the columns are 'path', 'label'"):
        data["lable"]
    with pytest.raises(TypeError, match="take"):
        data[0]
    with pytest.raises(IndexError, match="no row -4 in 3"):
        data.take([0, -4])
    with pytest.raises(TypeError, match="filter"):
        data.take([True, False, True])
    with pytest.raises(TypeError, match="take"):
        data.filter([0, 1, 2])
    with pytest.raises(ValueError, match="2 booleans for 3 rows"):
        data.filter([True, False])
    with pytest.raises(ValueError, match="header="):
        sk.open(TABLE, header=True)
    with pytest.raises(TypeError, match="list of Datasets"):
        sk.concat(data)


def test_take_and_filter():
    data = sk.open(TABLE, root="/data")
    for rows in ([2, 0, -1], [], np.array([1], np.uint8)):
        assert table_of(data.take(rows)) == {name: [TABLE[name][row] for row in rows] for name in TABLE}
    assert data.take(slice(None, None, -2))["label"].tolist() == [1, 2]
    assert data.filter(data["label"] < 2).locate(0) == "/data/b.mp4"
    assert data.filter(lambda row: row["good"] and row["start"] > 1)["path"].tolist() == ["/abs/c.mp4"]


@pytest.mark.parametrize(
    ("table", "classes"),
    [
        ({"label": ["dog", "ant"]}, ["ant", "cat", "dog"]),
        ({"label": [2, 0]}, ["ant", "cat", "dog"]),
        ({"label": [1, 0], "class": ["dog", "ant"]}, ["ant", "cat", "dog"]),
        ({"label": [2, 1]}, ["1", "10", "2"]),
    ],
)
def test_classes_fix_the_label_numbers(table, classes):
    assert table_of(sk.open(table, classes=classes)) == {"label": [2, 0], "class": [classes[2], classes[0]]}


def test_wrong_classes():
    with pytest.raises(sk.DataError, match=r"row 1.*'5' is not among the 2"):
        sk.open({"label": [0, 5]}, classes=["a", "b"])
    with pytest.raises(ValueError, match="'a' twice"):
        sk.open({"label": ["a"]}, classes=["a", "a"])
    with pytest.raises(ValueError, match="needs a column"):
        sk.open(["a.mp4"], classes=["a"])


def test_concat_keeps_each_row_with_its_source():
    first = sk.open({"path": ["a.mp4", "b.mp4"], "label": [0, 1], "n": [1, 2]}, root="/one")
    second = sk.open({"Label": [7], "path": ["a.mp4"], "caption": ["x"]}, root="/two")
    data = sk.concat([sk.concat([first, second]), first.take([]), first.take([1])])
    assert repr(table_of(data)) == repr(
        {
            "path": ["a.mp4", "b.mp4", "a.mp4", "b.mp4"],
            "label": [0, 1, 7, 1],
            "n": [1.0, 2.0, math.nan, 2.0],
            "caption": ["", "", "x", ""],
        }
    )
    assert (data.root, data.roots) == (None, ["/one", "/two", "/one", "/one"])
    assert (data.sources.tolist(), first.sources.tolist()) == ([0, 0, 1, 3], [0, 0])
    assert [data.take([2, 0]).locate(row) for row in (0, 1)] == ["/two/a.mp4", "/one/a.mp4"]
    with pytest.raises(ValueError, match="'label' holds text in one dataset and numbers in another"):
        sk.concat([first, sk.open({"label": ["cat"]})])


def test_the_fingerprint_follows_the_rows_alone():
    fingerprint = sk.open(TABLE).fingerprint
    data = sk.open(dict(reversed(TABLE.items())), root="/elsewhere")
    assert sk.concat([data.take([0]), data.take([1, 2])]).fingerprint == fingerprint
    changed = [
        data.take([1, 0, 2]),
        data.take([0, 1]),
        sk.open(TABLE | {"label": [2, 0, 3]}),
        sk.open(TABLE | {"start": [0.5, 1.0, 2.5]}),
        sk.open(TABLE | {"good": [True] * 3}),
        sk.open(TABLE | {"path": ["a.mp4b", ".mp4", "/abs/c.mp4"]}),
    ]
    assert len({fingerprint, *(other.fingerprint for other in changed)}) == 1 + len(changed)


@pytest.mark.parametrize("protocol", [2, pickle.HIGHEST_PROTOCOL])
def test_pickling(protocol):
    with_text = sk.open(TABLE | {"text": ["é", "", "\udce9"]}, root="/two")
    joined = sk.concat([sk.open(TABLE, root="/one"), with_text])
    for data in (joined, joined.take([]), with_text):
        copy = pickle.loads(pickle.dumps(data, protocol))
        assert (table_of(copy), copy.fingerprint) == (table_of(data), data.fingerprint)
        assert list(map(copy.locate, range(len(data)))) == list(map(data.locate, range(len(data))))
