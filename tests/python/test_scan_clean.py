"""`stoker scan --clean`."""

import csv
import json
import os
import shutil
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake
from PIL import Image
from scans import AWKWARD_NAMES, assert_refused, run, scan, scene, write_video

import stoker as sk

CAPTIONS = [
    "=1+1",
    '+cmd|"/C calc"!A0',
    "-2 degrees, and\na second line",
    "@SUM(A1)",
    "",
    "naïve \\ 猫",
    "'quoted",
]


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clean")
    return [write_video(folder / f"{seed}.mp4", scene(seed, 16, 32, 32)) for seed in range(8)]


@pytest.fixture
def home(tmp_path, videos):
    shutil.copytree(videos[0].parent, tmp_path / "set" / "clips")
    (tmp_path / "set" / "clips" / "3.mp4").write_bytes(b"")
    (tmp_path / "out").mkdir()
    return tmp_path


def files_of(data, column="path"):
    return [os.path.realpath(data.locate(row, column)) for row in range(len(data))]


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
@pytest.mark.parametrize("folder", ["set", "out"])
def test_it_reads_back_as_the_good_rows(home, suffix, folder):
    columns = {
        "path": [f"clips/{i}.mp4" for i in range(6)] + ["clips\\6.mp4", str(home / "set/clips/7.mp4")],
        "label": [-1, 0, 1, 2, 3, 4, 5, 2**60],
        "caption": [*CAPTIONS[:3], "of the bad row", *CAPTIONS[3:]],
        "=weight": [0.1, 1.25, np.nan, 0, 1e-30, -3.5, 1.234, 2],
        "keep": [True, False] * 4,
        "id": [f"{i:03}" for i in range(8)],
        "other_view": [f"clips/{7 - i}.mp4" for i in range(8)],
    }
    pq.write_table(pa.table(columns), home / "set" / "all.parquet")
    target = home / folder / f"good.{suffix}"
    report = scan(home / "set" / "all.parquet", "--clean", target)
    notes = ["The column 'other_view' names files too, so its paths are spelled anew."] * (folder == "out")
    assert report["clean"] == {"path": str(target), "rows": 7, "notes": notes, "error": None}

    good, back = sk.open(home / "set" / "all.parquet").take([0, 1, 2, 4, 5, 6, 7]), sk.open(target)
    assert back.columns == good.columns
    for name in ("label", "caption", "=weight", "keep", "id"):
        assert back[name].dtype == good[name].dtype
        np.testing.assert_array_equal(back[name], good[name])
    for name in ("path", "other_view"):
        assert files_of(back, name) == files_of(good, name)
    assert back["path"][0] == {"set": "clips/0.mp4", "out": "../set/clips/0.mp4"}[folder]
    assert folder == "out" or back.fingerprint == good.fingerprint
    assert scan(target)["problems"] == {}


def test_no_cell_of_csv_is_a_formula(home, videos):
    folder = home / "awkward"
    folder.mkdir()
    for name, caption, video in zip(AWKWARD_NAMES, CAPTIONS, videos, strict=False):
        shutil.copy(video, folder / f"{name}.mp4")
        (folder / f"{name}.txt").write_text(caption)
    (folder / "@bad.mp4").write_bytes(b"")
    scan(folder, "--clean", folder / "good.csv", "--problems", home / "bad.csv")

    with (folder / "good.csv").open(newline="") as good, (home / "bad.csv").open(newline="") as bad:
        cells = [cell for file in (good, bad) for row in csv.reader(file) for cell in row]
    assert not [cell for cell in cells if cell.startswith(("=", "+", "-", "@"))]
    assert {"\t=HYPERLINK(1).mp4", "\t=1+1", "\t@bad.mp4"} <= set(cells)
    data, back = sk.open(folder), sk.open(folder / "good.csv")
    data = data.filter(data["path"] != "@bad.mp4")
    assert files_of(back) == files_of(data)
    assert back["caption"].tolist() == data["caption"].tolist()
    assert sk.open(home / "bad.csv")["path"].tolist() == ["@bad.mp4"]


def rows_file(home, *rows):
    (home / "set" / "all.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return home / "set" / "all.jsonl"


def test_only_paths_are_spelled_anew(home):
    (home / "set" / "mask.json").write_text("{}")
    rows = [{"path": "clips/0.mp4", "title": f"a cat {i}", "mask": "", "kind": "clips"} for i in range(300)]
    rows[0]["title"] = "clips/1.mp4"
    rows[1]["mask"], rows[2]["mask"], rows[3]["mask"] = "mask.json", "none", "clips/2.mp4"
    scan(rows_file(home, *rows), "--clean", home / "out" / "good.csv")
    back = sk.open(home / "out" / "good.csv")
    for name in ("title", "kind"):
        assert back[name].tolist() == [row[name] for row in rows]
    assert back["mask"][:4].tolist() == ["", "../set/mask.json", "none", "../set/clips/2.mp4"]


def test_a_second_column_of_folders(home):
    for name in ("rgb/v1", "flow/v1"):
        (home / "set" / name).mkdir(parents=True)
        Image.fromarray(scene(0, 1)[0]).save(home / "set" / name / "0.png")
    source = rows_file(home, {"path": "rgb/v1", "flow": "flow/v1", "kind": "rgb"})
    scan(source, "--ignore", "short", "--clean", home / "out" / "good.jsonl")
    written = json.loads((home / "out" / "good.jsonl").read_text())
    assert written == {"path": "../set/rgb/v1", "flow": "../set/flow/v1", "kind": "rgb"}


def test_the_reason_for_not_writing_keeps_secrets(home):
    source = rows_file(home, {"path": "clips/0.mp4", "origin": "https://me:hunter2@host/a "})
    error = json.loads(run(source, "--clean", home / "good.csv", "--json")[1])["clean"]["error"]
    assert "https://host/a" in error and "hunter2" not in error


def test_a_formula_after_a_semicolon_makes_the_comma_explicit(home):
    scan(rows_file(home, {"path": "clips/0.mp4", "caption": "a;=1+1;"}), "--clean", home / "good.csv")
    assert (home / "good.csv").read_text().startswith("sep=,\n")
    assert sk.open(home / "good.csv")["caption"].tolist() == ["a;=1+1;"]


def test_what_would_read_back_changed_is_not_written(home):
    source, target = rows_file(home, {"path": "clips/0.mp4", "caption": "padded "}), home / "out" / "good.csv"
    target.write_text("old")
    status, out, err = run(source, "--clean", target)
    assert status == 1
    assert "No problem found in 1 row" in out
    assert "in row 0, caption is 'padded ' and would be 'padded'; try .jsonl" in err
    assert [(path.name, path.read_text()) for path in target.parent.iterdir()] == [("good.csv", "old")]
    scan(source, "--clean", home / "good.jsonl")
    assert sk.open(home / "good.jsonl")["caption"].tolist() == ["padded "]


def test_lists(home):
    source = rows_file(
        home, *({"path": [f"clips/{i}.mp4", f"clips/{i + 1}.mp4"], "box": [i, 0.5]} for i in (0, 2, 4))
    )
    assert_refused(2, [source, "--clean", home / "good.csv"], "lists", ".jsonl")
    scan(source, "--clean", home / "good.jsonl")
    back = sk.open(home / "good.jsonl")
    assert back["path"].tolist() == [[f"set/clips/{i}.mp4", f"set/clips/{i + 1}.mp4"] for i in (0, 4)]
    assert back["box"].tolist() == [[0, 0.5], [4, 0.5]]


def test_shards_go_to_parquet(home, videos):
    with tarfile.open(home / "shard.tar", "w") as tar:
        for i in (2, 3, 4):
            tar.add(home / "set" / "clips" / f"{i}.mp4", f"clip{i}.mp4")
    assert_refused(2, [home / "shard.tar", "--clean", home / "good.csv"], "bytes", ".parquet")
    scan(home / "shard.tar", "--clean", home / "good.parquet")
    assert pq.read_table(home / "good.parquet")["mp4"].to_pylist() == [videos[i].read_bytes() for i in (2, 4)]


def test_a_pipeline_that_follows_a_table_is_cleaned_at_its_newest_version(tmp_path, numbered):
    paths = [str(numbered[0]), str(tmp_path / "lost.mp4")]
    write_deltalake(tmp_path / "table", pa.table({"path": paths}))
    (tmp_path / "p.yaml").write_text("version: 1\ndata: {source: table, follow: true}\nfields: {p: path}\n")
    scan(tmp_path / "p.yaml", "--clean", tmp_path / "clean.csv")
    assert sk.open(tmp_path / "clean.csv")["path"].tolist() == paths[:1]


def test_it_never_changes_the_source(home):
    source = rows_file(home, {"path": "clips/0.mp4"})
    before = source.read_bytes()
    (home / "link.jsonl").symlink_to(source)
    os.link(source, home / "hard.jsonl")
    for target in (
        source,
        home / "out" / ".." / "set" / "all.jsonl",
        home / "link.jsonl",
        home / "hard.jsonl",
    ):
        assert_refused(2, [source, "--clean", target], "would change")
    for url in (f"file://{source}", f"FILE://localhost{source.parent}/%61ll.jsonl"):
        assert_refused(2, [url, "--clean", source], "would change")
    assert_refused(2, [home / "set", "--against", source, "--clean", source], "would change")
    assert_refused(2, [home / "set", "--clean", home / "set" / "metadata.csv"], "would change")
    assert_refused(
        2, [home / "out" / "{0..3}.parquet", "--clean", home / "out" / "1.parquet"], "would change"
    )
    assert source.read_bytes() == before


def test_a_set_without_a_good_row(home):
    status, _, err = run(home / "set" / "clips" / "3.mp4", "--clean", home / "good.csv")
    assert (status, (home / "good.csv").exists()) == (1, False)
    assert "no row is left" in err
