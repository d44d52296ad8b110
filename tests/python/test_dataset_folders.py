"""Folders as datasets, and finding the files that a manifest from another system names."""

import os
import re
import subprocess
import sys
import unicodedata

import pytest

import stoker as sk


@pytest.fixture
def make(tmp_path):
    def make(*names, **contents):
        for name, content in (dict.fromkeys(names, b"") | contents).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path

    return make


def table_of(data):
    return {name: data[name].tolist() for name in data.columns}


def nfd(text):
    return unicodedata.normalize("NFD", text)


def test_sub_folders_are_classes_in_sorted_order(make):
    paths = ["cat/10.MP4", "cat/2.mkv", "cat/day 2/x.gif", "cat nap/a.mov", "dog/a.webm"]
    litter = ["cat/._2.mkv", ".DS_Store", "__MACOSX/cat/b.mp4", ".cache/c.mp4", "dog/a.jpg", "notes/x.md"]
    folder = make(*reversed(paths), *litter)
    data = sk.open(folder)
    assert table_of(data) == {
        "path": paths,
        "label": [0, 0, 0, 1, 2],
        "class": ["cat", "cat", "cat", "cat nap", "dog"],
    }
    assert data.root == str(folder)
    assert data.locate(-1) == str(folder / "dog/a.webm")


def test_a_file_outside_the_class_folders_means_no_labels(make):
    folder = make("a.mp4", "more/b.mp4")
    assert table_of(sk.open(folder)) == {"path": ["a.mp4", "more/b.mp4"]}
    with pytest.raises(sk.DataError, match=r"a\.mp4: is in no class"):
        sk.open(folder, classes=["more"])


def test_splits_are_not_classes(make):
    folder = make("train/cat/a.mp4", "train/dog/b.mp4", "val/dog/c.mp4")
    data = sk.open(folder)
    assert data["label"].tolist() == [0, 1, 1]
    assert data.filter(data["split"] == "val")["path"].tolist() == ["val/dog/c.mp4"]
    assert sk.open(folder / "val")["label"].tolist() == [0]
    assert sk.open(folder / "val", classes=["cat", "dog"])["label"].tolist() == [1]
    with pytest.raises(sk.DataError, match="'dog' is not among"):
        sk.open(folder / "val", classes=["cat"])


def test_images_make_rows_where_there_are_no_videos(make):
    assert sk.open(make("a.JPEG", "b.gif", "c.png", "d.wav"))["path"].tolist() == ["a.JPEG", "b.gif", "c.png"]


def test_labels_do_not_depend_on_how_accents_are_stored(make):
    folder = make("1/été/a.mp4", "1/fall/a.mp4", nfd("2/été/a.mp4"), "2/fall/a.mp4")
    for copy in "12":
        data = sk.open(folder / copy)
        assert data.filter(data["class"] == "fall")["label"].tolist() == [0]
        data = sk.open(folder / copy, classes=["été", "fall"])
        assert data.filter(data["class"] == "été")["label"].tolist() == [0]


def test_links_are_followed_but_not_in_circles(make):
    folder = make("store/a.mp4", "data/cat/b.mp4") / "data"
    (folder / "dog").symlink_to("../store")
    (folder / "cat/c.mp4").symlink_to("../../store/a.mp4")
    (folder / "cat/gone.mp4").symlink_to("nowhere")
    (folder / "cat/up").symlink_to("..")
    assert sk.open(folder)["path"].tolist() == ["cat/b.mp4", "cat/c.mp4", "cat/gone.mp4", "dog/a.mp4"]


def test_names_that_are_not_utf8_survive(make):
    name = os.fsdecode(b"caf\xe9.mp4")
    folder = make(name, **{"list.txt": b"caf\xe9.mp4 0\n"})
    assert sk.open(folder)["path"].tolist() == [name]
    assert sk.open(folder).locate(0) == sk.open(folder / "list.txt").locate(0) == str(folder / name)


def test_captions_come_from_text_files_of_the_same_stem(make):
    captions = {"a.txt": "A café\r\nat night\r\n".encode("utf-16"), "b.v2.TXT": "2024", "stray.txt": "x"}
    folder = make("a.mp4", "b.v2.mp4", "c.mp4", **captions)
    assert sk.open(folder)["caption"].tolist() == ["A café\nat night", "2024", ""]


@pytest.mark.parametrize(
    "metadata",
    [{"metadata.csv": "file_name,n\nb.mp4,2\n"}, {"metadata.jsonl": '{"file_name": "b.mp4", "n": 2}\n'}],
)
def test_a_metadata_file_gives_the_rows(make, metadata):
    folder = make("a.mp4", "b.mp4", **metadata)
    assert table_of(sk.open(folder)) == {"path": ["b.mp4"], "file_name": ["b.mp4"], "n": [2]}
    assert table_of(sk.open(folder, format="files")) == {"path": ["a.mp4", "b.mp4"]}


def test_each_split_may_have_its_own_metadata(make):
    metadata = {"train/metadata.csv": "file_name,n\na.mp4,1\n", "test/metadata.csv": "n,file_name\n2,a.mp4\n"}
    folder = make("train/a.mp4", "test/a.mp4", "teaser.png", **metadata)
    assert table_of(sk.open(folder)) == {
        "path": ["test/a.mp4", "train/a.mp4"],
        "n": [2, 1],
        "file_name": ["a.mp4", "a.mp4"],
        "split": ["test", "train"],
    }
    with pytest.raises(sk.DataError, match=r"nothing describes val/a\.mp4"):
        sk.open(make("val/a.mp4"))


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ({"readme.md": ""}, "holds no videos"),
        ({"metadata.csv": "id,n\nx,1\n"}, "no column 'file_name'.*format='files'"),
        ({"metadata.parquet": ""}, r"metadata\.parquet: cannot be read as Parquet"),
        ({"metadata.csv": "", "metadata.jsonl": ""}, "has both"),
    ],
)
def test_a_folder_that_cannot_be_read_says_why(make, contents, message):
    with pytest.raises(sk.DataError, match=message):
        sk.open(make(**contents))


def test_one_media_file_is_one_row(make):
    path = make("a.mp4") / "a.mp4"
    assert [sk.open(source).locate(0) for source in (path, path.as_uri())] == [str(path)] * 2


def test_sources_that_are_not_there(make):
    folder = make("a.mp4")
    with pytest.raises(sk.DataError, match="no such file or folder"):
        sk.open(folder / "train.csv")
    with pytest.raises(sk.DataError, match="knows nothing://"):
        sk.open("nothing://bucket/train.csv")
    with pytest.raises(ValueError, match="delimiter= is for delimited text"):
        sk.open(folder, delimiter=",")


@pytest.mark.parametrize("pattern", ["", "*/*.mp4", "**"])
def test_a_forbidden_folder_is_not_passed_over(make, pattern):
    folder = make("cat/a.mp4", "dog/b.mp4")
    (folder / "dog").chmod(0)
    # In a user namespace of its own, even root has to heed the mode.
    command = ["unshare", "--user", sys.executable, "-c", "import sys, stoker; stoker.open(sys.argv[1])"]
    done = subprocess.run([*command, folder / pattern], capture_output=True, text=True, timeout=60)
    (folder / "dog").chmod(0o700)
    assert re.search("DataError: .*/dog/?: cannot be listed: Permission denied", done.stderr)


def test_the_root_outlives_a_change_of_directory(make, monkeypatch):
    folder = make(**{"lists/train.txt": "a.mp4 0\n"})
    monkeypatch.chdir(folder / "lists")
    opened = [sk.open("train.txt"), sk.open(["a.mp4"]), sk.open("./train.txt", root="clips/")]
    monkeypatch.chdir("/")
    expected = ["lists/a.mp4", "lists/a.mp4", "lists/clips/a.mp4"]
    assert [data.locate(0) for data in opened] == [str(folder / path) for path in expected]


@pytest.mark.parametrize(
    ("cell", "on_disk"),
    [
        ("cat\\a.mp4", "cat/a.mp4"),
        (".\\cat\\a.mp4", "cat/a.mp4"),
        ("odd\\name.mp4", "odd\\name.mp4"),
        ("take:1.mp4", "take:1.mp4"),
        ("c:1.mp4", "c:1.mp4"),
        ("été/né.mp4", nfd("été/né.mp4")),
        (nfd("été\\né.mp4"), "été/né.mp4"),
        ("été/né.mp4", "été/" + nfd("né.mp4")),
        ("D:\\sets\\pets\\cat\\a.mp4", "cat/a.mp4"),
        ("D:/sets/a.mp4", "a.mp4"),
        ("\\\\server\\share\\cat\\a.mp4", "cat/a.mp4"),
    ],
)
def test_a_path_from_another_system_finds_its_file(make, cell, on_disk):
    folder = make(on_disk, **{"train.csv": f"path,label\n{cell},0\n"})
    data = sk.open(folder / "train.csv")
    assert data["path"].tolist() == [cell]
    assert data.locate(0) == str(folder / on_disk)


def test_a_missing_file_is_never_replaced_by_a_namesake(make):
    folder = make("a.mp4", "cat/b.mp4", "é.mp4", nfd("é.mp4"))
    data = sk.open(["D:\\pets\\cat\\a.mp4", "cat\\a.mp4", "é.mp4", nfd("é.mp4")], root=folder)
    with pytest.raises(sk.DataError, match=r"Windows path.*root="):
        data.locate(0)
    assert [data.locate(row) for row in (1, 2, 3)] == [str(folder / cell) for cell in data["path"][1:]]


@pytest.mark.parametrize("names", [["a.flac", "b.wav"], ["a.npy", "b.safetensors"]])
def test_audio_and_tensors_make_rows(make, names):
    assert sk.open(make(*names, "notes.md"))["path"].tolist() == names


def test_folders_of_frames_as_rows(make):
    frames = [f"{video}/img_{n:05}.jpg" for video in ("run/v.1", "run/v2", "sit/v3") for n in (1, 2)]
    folder = make(*frames, "cover.jpg", **{"run/v.1.txt": "fast", "list.txt": "run/v.1 2 0\nsit/v3 2 1\n"})
    assert table_of(sk.open(folder, format="frames")) == {
        "path": ["run/v.1", "run/v2", "sit/v3"],
        "label": [0, 0, 1],
        "class": ["run", "run", "sit"],
        "caption": ["fast", "", ""],
    }
    listed = sk.open(folder / "list.txt", names=["path", "frames", "label"])
    assert table_of(listed) == {"path": ["run/v.1", "sit/v3"], "frames": [2, 2], "label": [0, 1]}
    with pytest.raises(sk.DataError, match="no sub-folder of pictures"):
        sk.open(folder / "run/v2", format="frames")
