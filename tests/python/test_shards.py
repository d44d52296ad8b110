"""WebDataset shards, written by Python's tarfile and by GNU tar."""

import os
import pickle
import subprocess
import tarfile
from pathlib import Path

import pyarrow as pa
import pytest
from shards import table_of, write_tar

import stoker as sk


def read_bytes():
    return int(Path("/proc/self/io").read_text().split()[1])


def test_members_that_share_a_key_form_a_row(tmp_path):
    members = {
        "./a/0.mp4": b"zero",
        "./a/0.cls": "7\n",
        "./a/0.TXT": "\ufeffa café\r\n",
        "./a/._0.mp4": b"litter",
        "README.md": "about",
        "__meta__/x.json": "{}",
        "v1.0/1.cls": "-1",
        "./a/0.left.npy": b"\0",
        "./a/0.json": '{"n": 1}',
        "v1.0/1.left.npy": b"",
        "v1.0/1.mp4": b"one" * 999,
    }
    data = sk.open(write_tar(tmp_path / "shard.tar", members))
    assert table_of(data) == {
        "__key__": ["a/0", "v1.0/1"],
        "mp4": [b"zero", b"one" * 999],
        "cls": [7, -1],
        "txt": ["a café", ""],
        "left.npy": [b"\0", b""],
        "json": ['{"n": 1}', ""],
    }
    assert data.locate(1, "mp4") == data["mp4"][1].location == f"{tmp_path}/shard.tar#v1.0/1.mp4"
    chosen = sk.open(tmp_path / "shard.tar", columns=["txt", "MP4"])
    assert table_of(chosen) == {name: table_of(data)[name] for name in ("txt", "mp4")}


@pytest.mark.parametrize("format", ["gnu", "oldgnu", "ustar", "pax", "v7"])
def test_long_names_and_links_as_gnu_tar_writes_them(tmp_path, format):
    key = "é" * 9 if format == "v7" else f"{'d' * 90}/{'é' * (30 if format == 'ustar' else 100)}"
    folder = tmp_path / "in"
    (folder / key).parent.mkdir(parents=True)
    (folder / "b.mp4").write_bytes(b"b" * 513)
    (folder / f"{key}.mp4").write_bytes(b"long")
    (folder / "a.mp4").symlink_to("b.mp4")
    os.link(folder / "b.mp4", folder / "c.mp4")
    subprocess.run(
        ["tar", f"--format={format}", "--sort=name", "-cf", "../s.tar", "."], cwd=folder, check=True
    )
    expected = {"__key__": ["a", "b", "c", key], "mp4": [b"b" * 513] * 3 + [b"long"]}
    assert table_of(sk.open(tmp_path / "s.tar")) == expected


@pytest.mark.parametrize("format", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_a_member_beyond_eight_gibibytes(tmp_path, format):
    huge = tarfile.TarInfo("a.bin")
    huge.size = 9 << 30
    with (tmp_path / "s.tar").open("wb") as file:
        file.write(huge.tobuf(format))
        file.seek(huge.size, os.SEEK_CUR)
        file.write(write_tar(tmp_path / "rest.tar", {"b.bin": b"after"}).read_bytes())
    assert bytes(sk.open(tmp_path / "s.tar")["bin"][1]) == b"after"


def test_appended_archives(tmp_path):
    first, second = (write_tar(tmp_path / f"{key}.tar", {f"{key}.cls": "1"}).read_bytes() for key in "ab")
    (tmp_path / "both.tar").write_bytes(first + second[:2048])
    assert sk.open(tmp_path / "both.tar")["__key__"].tolist() == ["a", "b"]


def test_ways_to_name_several_shards(tmp_path, monkeypatch):
    for n in (8, 9, 10):
        write_tar(tmp_path / f"set/s-{n:03}.tar", {f"{n}.jpg": b"x", f"{n}.cls": str(n)})
    (tmp_path / "set/s-008.parquet").touch()
    monkeypatch.chdir(tmp_path)
    sources = ["set", "set/*.tar", "**/s-0[01]?.tar", "set/s-{008..010}.tar", "set/s-0{08,09,10}.tar"]
    sources += [["set/s-008.tar", tmp_path / "set/s-{009..010}.tar"], (tmp_path / "set").as_uri()]
    opened = [sk.open(source) for source in sources]
    monkeypatch.chdir("/")
    assert [table_of(data) for data in opened] == [
        {"__key__": ["8", "9", "10"], "jpg": [b"x"] * 3, "cls": [8, 9, 10]}
    ] * 7
    assert len({data.fingerprint for data in opened}) == 1
    with pytest.raises(sk.DataError, match=r"s-011\.tar: no such file"):
        sk.open(tmp_path / "set/s-{008..011}.tar")
    with pytest.raises(sk.DataError, match="no file matches"):
        sk.open(tmp_path / "set/*.tgz")
    with pytest.raises(sk.DataError, match=r"s-008\.tar: cannot be one of several"):
        sk.open(tmp_path / "set/*")
    with pytest.raises(ValueError, match="more than"):
        sk.open(tmp_path / "{0..99999999}.tar")
    with pytest.raises(ValueError, match="version= is for"):
        sk.open(tmp_path / "set", version=1)


def test_shards_of_several_splits_are_told_apart(tmp_path):
    for name in ("train/0", "train/1", "val-0"):
        write_tar(tmp_path / f"{name}.tar", {"k.cls": "1"})
    assert sk.open(tmp_path)["split"].tolist() == ["train", "train", "val"]
    assert sk.open(tmp_path / "train", classes=["no", "yes"])["class"].tolist() == ["yes", "yes"]


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ([("a.mp4", ""), ("b.mp4", ""), ("a.MP4", "")], r"members 'a\.mp4' and 'a\.MP4' claim the same"),
        (
            {"a.cls": "1", "b.v2.cls": "1", "b.v2.mp4": ""},
            r"no member 'b\.cls' beside 'b\.v2\.cls', 'b\.v2\.mp4'.*first dot",
        ),
        ({f"{n}.{n}.mp4": "" for n in range(2500)}, r"too few extensions.*\.mp4'.*first dot"),
        ({"a.cls": "1", "b.cls": "\n"}, r"member 'b\.cls' is empty"),
        ({"a.txt": "Привет, мир".encode("cp1251")}, r"#a\.txt: line 1: the text is not UTF-8"),
    ],
)
def test_members_that_form_no_table_are_named(tmp_path, members, message):
    with pytest.raises(sk.DataError, match=rf"s\.tar.*{message}"):
        sk.open(write_tar(tmp_path / "s.tar", members))


def test_a_row_without_its_media_names_what_it_has(tmp_path):
    data = sk.open(write_tar(tmp_path / "s.tar", {"a.mp4": b"x", "b.v2.mp4": b"y"}))
    with pytest.raises(
        sk.DataError, match=r"no member 'b\.mp4' beside 'b\.v2\.mp4'; a key ends at the first dot"
    ):
        bytes(data["mp4"][1])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda tar: b"", "is empty"),
        (lambda tar: tar[:2100], r"cut off within member 'b\.mp4'"),
        (lambda tar: tar[:1600], r"cut off at byte 1536, after member 'a\.mp4'"),
        (lambda tar: tar[:1536] + b"c" + tar[1537:], r"damaged.* at byte 1536, after member 'a\.mp4'"),
        (lambda tar: tar[:1536], r"cut off at byte 1536, after member 'a\.mp4'.*end marker"),
        (lambda tar: tar[:1000] + bytes(102_400 - 1000), r"unfinished download.*after member 'a\.mp4'"),
        (lambda tar: tar[:1536] + bytes(9 << 20) + tar[1536:], "unfinished download"),
        (lambda tar: b"x" * 999, "not a tar archive"),
        (lambda tar: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_damaged_shards(tmp_path, spoil, message):
    path = write_tar(tmp_path / "s.tar", {"a.mp4": b"a" * 1000, "b.mp4": b"b" * 1000})
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(sk.DataError, match=rf"s\.tar: .*{message}"):
        sk.open(path)


@pytest.mark.parametrize(("name", "mode"), [("s.tar.gz", "w:gz"), ("s.tgz", "w:gz"), ("s.tar", "w:xz")])
def test_a_compressed_shard_says_what_to_do(tmp_path, name, mode):
    path = write_tar(tmp_path / name, {"a.mp4": b"a"}, mode=mode)
    for source in (path, [path], tmp_path):
        with pytest.raises(sk.DataError, match=r"is compressed.*decompress it to a plain \.tar"):
            sk.open(source)


def test_links_that_lead_outside_and_sparse_members_are_refused(tmp_path):
    (tmp_path / "link.mp4").symlink_to("/data/a.mp4")
    (tmp_path / "holes.mp4").touch()
    os.truncate(tmp_path / "holes.mp4", 1 << 20)
    for options, message in [
        ("link.mp4", "--dereference"),
        ("-S holes.mp4", "sparse"),
        ("-S -Hpax holes.mp4", "sparse"),
    ]:
        subprocess.run(["tar", "-cf", "s.tar", *options.split()], cwd=tmp_path, check=True)
        with pytest.raises(sk.DataError, match=message):
            sk.open(tmp_path / "s.tar")


def test_a_shard_is_indexed_once_and_again_when_it_or_the_cache_changes(tmp_path, monkeypatch):
    monkeypatch.setenv("STOKER_CACHE_DIR", str(tmp_path / "cache"))
    path = write_tar(tmp_path / "s.tar", {f"{n}.jpg": os.urandom(2000) for n in range(500)})

    def cost():
        before = read_bytes()
        assert len(sk.open(path)) == 500
        return read_bytes() - before

    assert cost() > 500_000 > 50_000 > cost()
    (record,) = (file for file in (tmp_path / "cache").rglob("*") if file.is_file())
    record.write_bytes(record.read_bytes().replace(b"499.jpg", b"498.jpg"))
    assert cost() > 500_000 > 50_000 > cost()

    stale = sk.open(path)
    write_tar(path, {"new.jpg": b"new"})
    assert table_of(sk.open(path)) == {"__key__": ["new"], "jpg": [b"new"]}
    with pytest.raises(sk.DataError, match="has changed since the dataset was opened"):
        bytes(stale["jpg"][0])


def test_stored_cells_are_moved_about_without_being_read(tmp_path):
    blobs = [os.urandom(100_000) for _ in range(3)]
    first = sk.open(write_tar(tmp_path / "0.tar", {f"{n}.mp4": blob for n, blob in enumerate(blobs)}))
    second = sk.open(write_tar(tmp_path / "1.tar", {"z.mp4": b"z"}))
    others = sk.open({"mp4": [b"held", "named.mp4"]})
    joined = sk.concat([others, first, second, sk.open({"n": [1]}), first])
    data = joined.filter(lambda row: True).take([5, 8, 0, 6, 1, 2, 0])
    pickled = pickle.dumps(data)
    assert len(pickled) < 10_000
    for same in (data, pickle.loads(pickled), sk.open({name: data[name] for name in data.columns})):
        assert table_of(same)["mp4"] == [b"z", blobs[1], b"held", b"", "named.mp4", blobs[0], b"held"]
        assert same.fingerprint == data.fingerprint
    assert table_of(pickle.loads(pickle.dumps(joined.take([5]))))["mp4"] == [b"z"]


def test_each_member_has_a_video_index_of_its_own(tmp_path, numbered, monkeypatch):
    monkeypatch.setenv("STOKER_CACHE_DIR", str(tmp_path / "cache"))
    data = sk.open(write_tar(tmp_path / "s.tar", {path.name: path.read_bytes() for path in numbered[:3]}))
    assert data.probe("mp4")["frames"].tolist() == [40, 41, 42]
    assert sum(file.is_file() for file in (tmp_path / "cache/index").rglob("*")) == 3


@pytest.mark.parametrize("blocks", [1, 126, 4096])
def test_the_padding_of_any_blocking_factor_is_no_damage(tmp_path, blocks):
    (tmp_path / "a.cls").write_text("1")
    subprocess.run(["tar", f"-b{blocks}", "-cf", "s.tar", "a.cls"], cwd=tmp_path, check=True)
    assert sk.open(tmp_path / "s.tar")["cls"].tolist() == [1]


def test_a_split_is_any_word_of_a_name(tmp_path):
    for name in ("imagenet1k-train-0000", "imagenet1k_validation.00"):
        write_tar(tmp_path / f"{name}.tar", {"k.cls": "1"})
    assert sk.open(tmp_path)["split"].tolist() == ["train", "validation"]
    with pytest.raises(sk.DataError, match=r"no file matches its choice .*-test-"):
        sk.open(tmp_path / "imagenet1k-{train,test}-*.tar")
    assert len(sk.open(tmp_path / "*.{tar,tgz}")) == 2


def test_shards_beside_other_files_ask_for_the_format(tmp_path):
    write_tar(tmp_path / "0.tar", {"a.cls": "1", "b.cls": "2"})
    (tmp_path / "teaser.png").touch()
    with pytest.raises(sk.DataError, match=r"0\.tar and teaser\.png.*format='tar'.*format='files'"):
        sk.open(tmp_path)
    for n in range(20):
        (tmp_path / f"{n}.png").touch()
    assert len(sk.open(tmp_path)) == 21
    (tmp_path / "metadata.csv").write_text("shard,count\n0,2\n")
    with pytest.raises(sk.DataError, match="format='tar'"):
        sk.open(tmp_path, header=True)
    assert len(sk.open(tmp_path, format="tar")) == 2


def test_litter_is_left_out_at_any_depth_and_media_never(tmp_path):
    litter = [
        "d/.ipynb_checkpoints/a.jpg",
        "d/@eaDir/a.jpg/s.jpg",
        "d/Thumbs.db",
        "LICENSE.txt",
        "__x__/a.txt",
    ]
    rows = [f"{key}.{column}" for key in ("d/license", "__background__/z") for column in ("cls", "jpg")]
    data = sk.open(write_tar(tmp_path / "s.tar", dict.fromkeys(litter + rows, "1")))
    assert table_of(data) == {"__key__": ["d/license", "__background__/z"], "cls": [1, 1], "jpg": [b"1"] * 2}


def test_strays_and_gaps(tmp_path):
    members = {"a.jpg": "A", "a.cls": "1", "info.json": "{}", "b.png": "B", "b.cls": "0"}
    path = write_tar(tmp_path / "s.tar", members)
    data = sk.open(path, columns=["jpg", "cls"])
    assert pa.table(data).to_pydict() == {"jpg": [b"A", None], "cls": [1, 0]}
    assert [(len(cell), bool(cell)) for cell in data["jpg"]] == [(1, True), (0, False)]
    assert table_of(sk.open(path, columns=["label"], classes=["no", "yes"]))["class"] == ["yes", "no"]
    with pytest.raises(ValueError, match=r"names 'jpeg'.*its columns are '__key__', 'jpg', 'cls'"):
        sk.open(path, columns=["jpeg"])


def test_shards_with_cells_of_one_size_have_different_fingerprints(tmp_path):
    a, b, moved = (write_tar(tmp_path / f"{name}.tar", {"0.npy": name[-1]}) for name in ("a", "b", "x/a"))
    assert sk.open([a, b]).fingerprint != sk.open([b, a]).fingerprint
    assert sk.open(a).fingerprint == sk.open(moved).fingerprint


def test_a_stored_cell_is_read_and_pickled_like_bytes(tmp_path, numbered):
    members = {f"{n}.mp4": numbered[n].read_bytes() for n in range(2)}
    cells = sk.open(write_tar(tmp_path / "s.tar", members))["mp4"]
    copies = pickle.loads(pickle.dumps(cells))
    assert [(bytes(cell), len(cell)) for cell in copies] == [(data, len(data)) for data in members.values()]
    assert copies[1].location == cells[1].location
    assert len(sk.VideoReader(cells[1])) == 41
    field = sk.Video("mp4", sk.Uniform(2))
    assert (field.read(cells[1]) == field.read(numbered[1])).all()
