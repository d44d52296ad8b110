"""Columns of bytes and of lists."""

import json
import math
import pickle
from pathlib import Path

import numpy as np
import pytest

import stoker as sk

TABLE = {
    "clip": [b"\0one", b"", b"three"],
    "either": ["a.mp4", b"held", "c.mp4"],
    "videos": [["a.mp4", "b.mp4"], [], ["c.mp4"]],
    "blobs": [[b"x"], [b"y", b"z"], []],
    "times": [[0.5], [1.0, 2.0], []],
    "action": [[1, 2], [3, 4], [5, 6]],
    "mask": [[True], [], [False, True]],
}


def table_of(data):
    return {
        name: [c.tolist() if isinstance(c, np.ndarray) else c for c in data[name]] for name in data.columns
    }


def jsonl(tmp_path, *values):
    path = tmp_path / "rows.jsonl"
    path.write_text("".join(json.dumps({"path": "a.mp4", "x": value}) + "\n" for value in values))
    return sk.open(path)


def test_cells_survive_take_filter_concat_and_pickling():
    data = sk.open(TABLE, root="/data")
    assert repr(table_of(data)) == repr(TABLE)
    assert repr({name: [data._native.column(name).cell(r) for r in range(3)] for name in TABLE}) == repr(
        TABLE
    )
    assert table_of(data.take([2, 2, 1])) == {name: [c[2], c[2], c[1]] for name, c in TABLE.items()}
    assert data.filter(lambda row: len(row["videos"]) == 1)["clip"].tolist() == [b"three"]
    rejoined = sk.concat([data.take([0]), data.take([]), data.take([1]), data.take([2])])
    for same in (rejoined, pickle.loads(pickle.dumps(data)), pickle.loads(pickle.dumps(rejoined))):
        assert (repr(table_of(same)), same.fingerprint) == (repr(TABLE), data.fingerprint)
    assert len(pickle.loads(pickle.dumps(data.take([])))) == 0


def test_a_matrix_is_a_column_of_lists():
    actions = np.arange(12, dtype=np.float32).reshape(4, 3)
    for given in (actions, list(actions), np.asfortranarray(actions)):
        column = sk.open({"action": given}).take([3, 0])["action"]
        assert (column.dtype, column.tolist()) == (np.float64, actions[[3, 0]].tolist())
        assert not column.flags.writeable


def test_single_values_among_lists_are_lists_of_one():
    expected = [["a.mp4"], [], ["b.mp4", "c.mp4"]]
    assert sk.open({"x": [Path("a.mp4"), None, ("b.mp4", "c.mp4")]})["x"].tolist() == expected
    parts = [{"x": ["a.mp4"]}, {"y": [1]}, {"x": expected[2:]}]
    assert sk.concat([sk.open(part) for part in parts])["x"].tolist() == expected
    with pytest.raises(ValueError, match="bytes in one dataset and numbers"):
        sk.concat([sk.open({"x": [[b"a"]]}), sk.open({"x": [1]})])


def test_every_change_of_a_cell_changes_the_fingerprint():
    changes = [
        {},
        {"clip": [b"\0on", b"e", b"three"]},
        {"either": [b"a.mp4", b"held", "c.mp4"]},
        {"videos": [["a.mp4"], ["b.mp4"], ["c.mp4"]]},
        {"blobs": [[b"x"], [b"z", b"y"], []]},
        {"action": [[1, 2], [3, 4], [5, 7]]},
    ]
    assert len({sk.open(TABLE | change).fingerprint for change in changes}) == len(changes)


def test_media_is_located_item_by_item():
    data = sk.open(TABLE, root="/data")
    assert data.locate(0, "videos", 1) == "/data/b.mp4"
    assert [data.locate(row, "either") for row in (0, 1)] == ["/data/a.mp4", "<column 'either', row 1>"]
    assert data.locate(1, "blobs", -1) == "<column 'blobs', row 1, item 1>"
    with pytest.raises(IndexError, match="no item 0 among the 0 of row 1"):
        data.locate(1, "videos")


def test_probe_reads_bytes_and_lists(numbered):
    held = numbered[1].read_bytes()
    data = sk.open({"one": [held, None, b"junk" * 9], "many": [[numbered[0], held], [], ["gone.mp4", held]]})
    assert data.probe("one")["frames"].tolist() == [41, 0, 0]
    assert "empty" in data.probe("one")["error"][1]
    probed = table_of(data.probe("many"))
    assert probed["frames"] == [[40, 41], [], [0, 41]]
    assert [bool(error) for error in probed["error"]] == [False, False, True]


def test_classes_number_several_labels_a_row():
    data = sk.open({"label": [["dog", "ant"], []]}, classes=["ant", "dog"])
    assert table_of(data) == {"label": [[1, 0], []], "class": [["dog", "ant"], []]}


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([["a.mp4", 'b"é.mp4'], "c.mp4", None, []], [["a.mp4", 'b"é.mp4'], ["c.mp4"], [], []]),
        ([[1, 2], 3], [[1, 2], [3]]),
        ([[1, None], [-math.inf, 2.5]], [[1.0, math.nan], [-math.inf, 2.5]]),
        ([[True], []], [[True], []]),
        ([["007", "8"]], [["007", "8"]]),
        ([["0.5", 1, "n/a"]], [[0.5, 1.0, math.nan]]),
        (["[1]", ["x"]], [["[1]"], ["x"]]),
        ([[1, "a"]], ['[1,"a"]']),
        ([[1], "a"], ["[1]", "a"]),
        ([[1], [[2]]], ["[1]", "[[2]]"]),
        ([["a"], {"b": "c"}], ['["a"]', '{"b":"c"}']),
    ],
)
def test_flat_json_arrays_are_lists_and_the_rest_is_json_text(tmp_path, values, expected):
    assert repr(table_of(jsonl(tmp_path, *values))["x"]) == repr(expected)


def test_json_lists_are_fingerprinted_by_their_text(tmp_path):
    data = jsonl(tmp_path, [1, 2.5], None, 3)
    as_text = sk.open({"path": ["a.mp4"] * 3, "x": ["[1,2.5]", "", "3"]})
    copy = pickle.loads(pickle.dumps(sk.concat([data.take([0]), data.take([1, 2])])))
    assert data.fingerprint == copy.fingerprint == as_text.fingerprint
