"""A pipeline file's filter, balance and pack settings, judged by rows whose answers are known."""

import collections
import itertools
import json
import pickle
import shutil

import jsonschema
import numpy as np
import pytest
import yaml
from growing import Growing
from videos import encode

import stoker as sk
from stoker._pipeline.file import PipelineFile
from stoker._pipeline.filters import sift
from stoker.cli import main

VALIDATOR = jsonschema.Draft202012Validator(sk.pipeline_schema())
BIG = 2**60
ROWS = [
    {"path": "short.mp4", "class": "no", "score": 0.5, "tags": ["a", "b"], "marks": [1, 2], "ok": True},
    {"path": "two.mp4", "class": "yes", "score": 1.0, "tags": ["b"], "marks": [2, 9], "ok": False},
    {"path": "tall [1].mp4", "class": "7", "score": None, "tags": [], "marks": [], "ok": True},
    {"path": "broken.mp4", "class": "", "score": -1.0, "tags": ["c"], "marks": [3], "ok": True},
    {"path": "absent.mp4", "class": "no", "score": 2.0, "tags": ["a"], "marks": [2], "ok": False},
]
HEAD = """\
version: 1
data: rows.jsonl
fields:
  n: n
  video: {type: Video, column: path, frames: {type: Clip, n: 2}, ops: [{type: Resize, size: [8, 8]}]}
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("filters")
    encode(folder / "short.mp4", np.zeros((49, 32, 48, 3), np.uint8))
    encode(folder / "two.mp4", np.zeros((50, 32, 48, 3), np.uint8))
    encode(folder / "tall [1].mp4", np.zeros((90, 64, 40, 3), np.uint8), fps="30000/1001")
    (folder / "broken.mp4").write_bytes(b"not a video")
    rows = [row | {"n": n, "id": BIG + n, "pair": [row["path"], "two.mp4"]} for n, row in enumerate(ROWS)]
    (folder / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return folder


def file_with(folder, text, head=HEAD):
    return PipelineFile((head + text).encode(), folder / "pipeline.yaml")


@pytest.mark.parametrize(
    ("conditions", "kept"),
    [
        ("", [0, 1, 2, 3, 4]),
        ("{column: class, is: no}", [0, 4]),
        ("{column: CLASS, is: [yes, '7']}", [1, 2]),
        ("{column: class, is_not: [no, yes]}", [2, 3]),
        ("{column: class, missing: true}", [3]),
        ("{column: score, missing: false}", [0, 1, 3, 4]),
        ("{column: score, min: 0.5, max: 1}", [0, 1]),
        ("{column: score, above: 0.5, below: 2}", [1]),
        ("{column: score, min: 1, max: 1}", [1]),
        ("{column: score, is_not: 1}", [0, 2, 3, 4]),
        (f"{{column: id, is: [{BIG + 1}, 0.5, {2**70}, .inf]}}", [1]),
        (f"{{column: id, above: {BIG + 2}}}", [3, 4]),
        ("{column: ok, is: false}", [1, 4]),
        ("{column: path, matches: ['t??.*', '*[1]*']}", [1, 2]),
        ("{column: path, matches_not: ['*o*', absent, 'A*']}", [2, 4]),
        ("{column: tags, is: a}", [0, 4]),
        ("{column: tags, is_not: b}", [2, 3, 4]),
        ("{column: tags, missing: true}", [2]),
        ("{column: marks, min: 2}", [1, 3, 4]),
        ("{probe: readable}", [0, 1, 2]),
        ("{probe: duration, min: 2}", [1, 2]),
        ("{probe: duration, below: 2}", [0]),
        ("{probe: fps, is: 29.97}", [2]),
        ("{probe: frames, max: 50}", [0, 1]),
        ("{probe: height, is: 64}", [2]),
        ("{probe: width, is_not: 40}", [0, 1]),
        ("{probe: short_side, is: 40}", [2]),
        ("{probe: long_side, is: 48}", [0, 1]),
        ("{probe: duration, column: pair, min: 2}", [1, 2]),
        ("{probe: duration, min: 2}, {column: ok, is: true}", [2]),
    ],
)
def test_a_filter_keeps_these_rows(folder, conditions, kept):
    text = f"filter: [{conditions}]"
    VALIDATOR.validate(yaml.safe_load(HEAD + text))
    data, whole = file_with(folder, text).data(), sk.open(folder / "rows.jsonl")
    assert data["n"].tolist() == kept
    assert data.fingerprint == whole.take(kept).fingerprint


def test_a_loader_gets_the_filtered_rows_unless_it_is_given_others(folder):
    file = file_with(folder, "filter: [{probe: duration, min: 2}]")
    assert [int(batch["n"][0]) for batch in file.loader()] == [1, 2]
    assert len(file.loader(data=file.unfiltered_data())) == 5


def test_sifting_counts_each_row_once_and_opens_only_what_the_columns_leave(folder):
    text = "filter: [{probe: duration, min: 2}, {column: score, is_not: 2}, {probe: frames, is: 90}]"
    file = file_with(folder, text)
    data, conditions = pickle.loads(pickle.dumps((file.unfiltered_data(), file.filter)))
    sifting = sift(data, conditions)
    assert (np.flatnonzero(sifting.kept).tolist(), sifting.dropped) == ([2], [1, 1, 1])
    assert [(error.row, error.path) for error in sifting.unreadable] == [(3, str(folder / "broken.mp4"))]
    assert [sift(data.take([row]), conditions).kept[0] for row in range(5)] == sifting.kept.tolist()
    assert list(map(str, conditions)) == [
        "the duration is at least 2 s",
        "score is not 2",
        "the number of frames is 90",
    ]


def test_a_store_that_fails_drops_no_row(folder):
    data = "data: {source: [s3://bucket/a.mp4], storage: {retries: 0, anonymous: true}}"
    with pytest.raises(sk.StorageError):
        file_with(folder, "filter: [{probe: readable}]", HEAD.replace("data: rows.jsonl", data)).data()


@pytest.mark.parametrize(
    ("condition", "words"),
    [
        ("{min: 2}", "needs a column, or a probe"),
        ("{column: score}", "tests nothing"),
        ("{column: score, is: []}", "a list of 1 or more"),
        ("{column: score, mni: 2}", "did you mean 'min'?"),
        ("{column: score, min: 2, below: 2}", "which no number meets"),
        ("{column: score, min: .nan}", "write missing"),
        ("{column: scor, min: 2}", "did you mean 'score'?"),
        ("{column: duration, min: 2}", "write probe: duration"),
        ("{column: class, is: 7}", "holds text; put it in quotes"),
        ("{column: class, min: 7}", "min is for numbers"),
        ("{column: score, is: high}", "holds numbers"),
        ("{column: score, matches: '1*'}", "matches is for text"),
        ("{column: ok, is: 1}", "holds booleans"),
        ("{probe: durations, min: 2}", "did you mean 'duration'?"),
        ("{probe: duration, min: 2s}", "must be a number"),
        ("{probe: fps, is: fast}", "holds numbers"),
        ("{probe: readable, is: false}", "does not go with"),
        ("{probe: readable, column: score}", "no paths or bytes"),
        ("{probe: duration, min: 9}", "3 fail 'the duration is at least 9 s'; 2 cannot be read, such as"),
        ("duration > 2", "must be a mapping"),
    ],
)
def test_a_mistake_in_a_filter_names_its_line(folder, condition, words):
    with pytest.raises(sk.PipelineError) as caught:
        file_with(folder, f"filter:\n  - {{column: n, min: 0}}\n  - {condition}\n").data()
    assert caught.value.line == 8
    assert caught.value.reason.startswith("filter[1]") and words in caught.value.reason


def test_a_probe_needs_a_column_where_no_field_reads_media(folder):
    with pytest.raises(sk.PipelineError, match=r":5: .*say which column"):
        file_with(folder, "filter: [{probe: readable}]", HEAD.partition("  video")[0])


def test_each_version_is_filtered_and_balanced_afresh(tmp_path):
    pack = Growing(tmp_path / "pack", 4, "pack")
    head = "version: 1\ndata: {source: pack, follow: true}\nfields: {n: n, kind: kind}\nbatch_size: 99\n"
    text = "filter: [{column: n, min: 2}]\norder: {type: Shuffle, balance: kind}"
    loader = file_with(tmp_path, text, head).loader()
    assert [sorted(batch["n"]) for batch in loader] == [[2, 3]]
    pack.append(10, kind=1)
    (batch,) = loader
    assert len(batch["n"]) == 12 and 5 <= batch["n"].tolist().count(2) <= 7


@pytest.mark.parametrize("classes", [("a", "b", ""), (3, 1, 2), (0.5, 1.5, np.nan)])
def test_balance_draws_each_class_equally_often(classes):
    kinds = np.repeat([0, 1, 2], [270, 24, 6])
    data = sk.open({"class": [classes[kind] for kind in kinds], "kind": kinds})
    (batch,) = sk.Loader(data, {"kind": "kind"}, batch_size=300, order=sk.Shuffle(balance="class"))
    counts = collections.Counter(batch["kind"].tolist())
    assert len(counts) == 3 and all(90 <= count <= 110 for count in counts.values())


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("balance: clas", "did you mean 'class'?"),
        ("balance: tags", "one number or text in each row"),
        ("balance: class, weights: score", "no weights or block"),
        ("balance: class, block: 2", "no weights or block"),
        ("balance: true", "must be text"),
    ],
)
def test_a_mistake_in_balance_names_its_line(folder, options, words):
    with pytest.raises(sk.PipelineError) as caught:
        file_with(folder, f"order: {{type: Shuffle, {options}}}").loader()
    assert caught.value.line == 6 and words in caught.value.reason


def test_pack_settings_are_refused_just_where_packing_refuses_them(folder, tmp_path):
    edges = {
        "short_side": [15, 16, 16384, 16385],
        "stride": [0, 1, 2, 64, 65],
        "quality": [29.9, 30, 39, 60, 60.1],
        "max_errors": [-0.1, 0, 1, 1.1],
        "shard_size": ["1GB", "large"],
    }
    cases = [(form, name, x) for form, name in itertools.product(sk._core.PackAs, edges) for x in edges[name]]
    for form, name, value in cases:
        settings = {"as_": form.name, name: value}
        with pytest.raises(ValueError) as caught:
            sk.pack({"path": []}, tmp_path / "pack", **settings)
        text = f"pack:\n  as: {form.name}\n  {name}: {value}"
        if "no rows" in str(caught.value):
            assert file_with(folder, text).pack == settings
        else:
            with pytest.raises(sk.PipelineError, match=f":8: pack: {name} "):
                file_with(folder, text)


def test_the_command_packs_what_the_file_says(folder, tmp_path, capsys):
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    path = tmp_path / "train.yaml"
    path.write_text(
        HEAD + "filter: [{probe: duration, min: 2}]\npack: {as: frames, short_side: 24, quality: 35}"
    )
    assert main(["pack", str(path), str(tmp_path / "pack"), "--short-side", "16", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["as"], report["quality"]) == ("frames", 35)
    packed = sk.open(tmp_path / "pack").probe()
    assert (packed["n"].tolist(), packed["height"][0]) == ([1, 2], 16)
    assert main(["pack", str(path), str(tmp_path / "other"), "--root", "elsewhere"]) == 2
    path.write_text(HEAD + "pack: {dest: elsewhere}")
    assert main(["pack", str(path), str(tmp_path / "other")]) == 1
    assert "train.yaml:6: pack has no 'dest'" in capsys.readouterr().err
