"""Volumes on folders: lost and corrupt nodes, the stored format, and the commands."""

import itertools
import os
import pickle
import re
import shutil
from pathlib import Path

import pytest
import volume_reference
from packs import folder_of, make_pack, videos_shown
from shards import write_tar
from videos import read_numbers
from volume_tools import Volume, flipped, noise, stoker

import stoker as sk
from stoker._storage import native_storage

FILES = {"empty": b"", "tiny": noise(2048), "a/small": noise(2049, 1), "a/b/large": noise(700_001, 2)}
KEPT = Path(__file__).parent / "volume_version_1"


@pytest.fixture
def volume(tmp_path):
    made = Volume(tmp_path)
    for name, data in FILES.items():
        made.write(name, data)
    return made


def assert_all_there(volume):
    assert volume.files() == {name: len(data) for name, data in FILES.items()}
    for name, data in FILES.items():
        assert volume.read(name) == data
    ranges = [(5, 10), (32760, 20), (16384, 16384), (100_000, 400_000), (699_990, 100)]
    large = FILES["a/b/large"]
    assert volume.storage.open(f"{volume.url}/a/b/large").read_many(ranges) == [
        large[offset : offset + size] for offset, size in ranges
    ]


def assert_any_two_may_go(volume):
    for pair in itertools.combinations(range(6), 2):
        with volume.unmounted(*pair):
            assert_all_there(volume)


def test_any_two_nodes_may_be_lost(volume):
    assert_any_two_may_go(volume)


def test_any_two_nodes_may_be_corrupt_and_are_repaired_to_the_byte(volume):
    sound = {path: path.read_bytes() for path in volume.stored("")}
    for pair in itertools.combinations(range(6), 2):
        for number in pair:
            volume.corrupt(number)
        assert_all_there(volume)
        status, facts = volume.run("scrub")
        assert (status, facts["degraded"], facts["lost"]) == (1, 4, [])
        assert [node["faults"] for node in facts["nodes"]] == [4 * (number in pair) for number in range(6)]
        status, facts = volume.run("repair")
        assert (status, facts["repaired"], facts["degraded"]) == (0, 4, 0)
        assert {path: path.read_bytes() for path in volume.stored("")} == sound


def test_three_losses_are_an_error_and_no_file(volume, tmp_path):
    for three in itertools.combinations(range(6), 3):
        with volume.unmounted(*three):
            status, words = stoker("cp", f"{volume.url}/a/b/large", tmp_path / "out")
            assert status == 1 and re.findall(r"node (\d) \(", words) == list(map(str, three))
    for number in (0, 2, 5):
        volume.corrupt(number, ["parts"])
    with pytest.raises(sk.StorageError, match=r"takes 4 of the 6 nodes.*fails its checksum"):
        volume.read("a/b/large")
    for action in ("scrub", "repair"):
        status, facts = volume.run(action)
        assert (status, [loss["name"] for loss in facts["lost"]]) == (1, ["a/b/large", "a/small"])
    assert not (tmp_path / "out").exists()


def test_with_every_node_away_a_file_is_not_said_to_be_missing(volume):
    with volume.unmounted(*range(6)):
        for call in (lambda: volume.read("tiny"), volume.files, lambda: volume.remove("tiny")):
            with pytest.raises(sk.StorageError, match="not mounted"):
                call()


def test_faults_on_every_node_are_mended_if_they_lie_in_different_blocks(tmp_path):
    volume, data = Volume(tmp_path, chunk="128KiB"), noise(512 << 10)
    volume.write("a", data)
    for number, path in enumerate(volume.stored("parts")):
        stored = bytearray(path.read_bytes())
        stored[number * 16388 + 7] ^= 0x10
        path.write_bytes(stored)
    assert volume.read("a") == data
    assert volume.run("repair")[0] == volume.run("scrub")[0] == 0


@pytest.mark.parametrize("source", ["another node", "another stripe", "another file", "an older write"])
def test_sound_blocks_in_the_wrong_place_are_refused(tmp_path, source):
    volume = Volume(tmp_path, data=2, parity=0)
    volume.write("a", noise(131072, 1))
    older = volume.stored("parts")[0].read_bytes()
    volume.write("a", noise(131072, 2))
    volume.write("b", noise(131072, 3))
    own, others, neighbours, _ = volume.stored("parts")
    stored = own.read_bytes()
    wrong = {
        "another node": neighbours.read_bytes(),
        "another stripe": stored[32776:] + stored[:32776],
        "another file": others.read_bytes(),
        "an older write": older,
    }
    own.write_bytes(wrong[source])
    with pytest.raises(sk.StorageError, match="fails its checksum"):
        volume.read("a")


def test_nodes_that_lost_their_files_or_their_ends_are_repaired(volume):
    for top in ("names", "parts"):
        shutil.rmtree(volume.nodes[1] / top)
    for path in volume.stored("names", [3]) + volume.stored("parts", [3]):
        os.truncate(path, path.stat().st_size // 2)
    assert_all_there(volume)
    assert volume.run("repair")[0] == 0
    assert_any_two_may_go(volume)


def test_replacing_nodes(volume, tmp_path):
    shutil.copytree(volume.nodes[0], tmp_path / "old drive")
    volume.empty(0)
    volume.empty(4)
    assert volume.run("repair")[0] == 1
    assert not any(volume.nodes[0].iterdir())  # It may be a mount point.
    assert volume.run("replace", 0)[0] == 0
    assert volume.run("replace", volume.nodes[4], tmp_path / "new")[1]["replaced"] == 4
    volume.nodes[4] = tmp_path / "new"
    assert volume.run("status")[0] == volume.run("scrub")[0] == 0
    assert_any_two_may_go(volume)

    shutil.rmtree(volume.nodes[0])
    (tmp_path / "old drive").rename(volume.nodes[0])
    assert "before a replacement" in volume.run("status")[1]["nodes"][0]["problem"]
    (volume.nodes[1] / "stoker-node.json").write_text("{")
    assert volume.run("replace", 0)[0] == volume.run("replace", 1)[0] == volume.run("scrub")[0] == 0


def test_replacing_destroys_nothing(tmp_path):
    volume = Volume(tmp_path, data=2, parity=0)
    volume.write("a", noise(100_000))
    before = volume.path.read_text()
    folder_of([volume.path], tmp_path / "used")
    for new, expected, words in [
        (volume.nodes[0], 1, "that very node"),
        (volume.nodes[1], 2, "are the same"),
        (tmp_path / "used", 1, "is not empty"),
        (tmp_path / "new", 1, "takes 2 other nodes"),
    ]:
        status, complaint = volume.run("replace", 0, new)
        assert status == expected and words in complaint
    assert volume.run("replace", 2)[0] == 2
    assert "use a copy" in stoker("volume", "replace", volume.nodes[1] / "stoker-node.json", 0)[1]
    assert volume.path.read_text() == before and volume.read("a") == noise(100_000)


@pytest.mark.parametrize(
    ("data", "parity", "away"), [(1, 0, ()), (1, 1, (1,)), (1, 1, (0, 1)), (2, 2, (1, 2)), (4, 2, (0, 1, 2))]
)
def test_a_node_is_not_replaced_while_too_few_can_rebuild_it(tmp_path, data, parity, away):
    volume = Volume(tmp_path, data, parity)
    volume.write("a", noise(100_000))
    before = volume.path.read_text()
    with volume.unmounted(*away):
        status, complaint = volume.run("replace", 0, tmp_path / "new")
    assert status == 1 and f"takes {data} other node" in complaint
    assert volume.path.read_text() == before and not (tmp_path / "new").exists()
    assert volume.run("scrub")[0] == 0 and volume.read("a") == noise(100_000)


@pytest.mark.parametrize("fault", ["names", "parts", "blank"])
def test_the_only_sound_copy_is_not_lost_with_its_node(tmp_path, fault):
    volume = Volume(tmp_path, data=1, parity=1)
    volume.write("a", noise(100_000))
    volume.corrupt(1, [fault])
    if fault == "blank":
        shutil.rmtree(volume.nodes[1] / "names")
    if fault == "parts":
        status, complaint = volume.run("replace", 0, tmp_path / "new")
        assert status == 1 and "cannot rebuild 'a'" in complaint
        assert volume.run("repair")[0] == 0
    assert volume.run("replace", 0, tmp_path / "new")[0] == volume.run("scrub")[0] == 0
    assert volume.read("a") == noise(100_000)


def test_a_new_node_does_not_vouch_that_a_file_never_was(tmp_path):
    volume = Volume(tmp_path, data=1, parity=1)
    volume.write("a", b"tiny")
    volume.empty(0)
    volume.corrupt(1)
    status, facts = volume.run("replace", 0)
    assert (status, [loss["name"] for loss in facts["lost"]]) == (1, ["a"])


def test_without_parity_a_dead_node_is_replaced_and_the_losses_are_named(tmp_path):
    volume = Volume(tmp_path, data=2, parity=0)
    volume.write("large", noise(100_000))
    volume.write("tiny", b"kept")
    volume.empty(0)
    status, facts = volume.run("replace", 0)
    assert (status, [loss["name"] for loss in facts["lost"]]) == (1, ["large"])
    volume.remove("large")
    assert volume.run("scrub")[0] == 0 and volume.read("tiny") == b"kept"


def test_swapped_and_foreign_nodes_are_recognised(volume, tmp_path):
    first, second = volume.nodes[1:3]
    first.rename(tmp_path / "aside")
    second.rename(first)
    (tmp_path / "aside").rename(second)
    status, facts = volume.run("status")
    assert [node["problem"] for node in facts["nodes"][:3]] == [
        None,
        "is swapped: it holds node 2",
        "is swapped: it holds node 1",
    ]
    assert (status, facts["readable"], facts["writable"]) == (1, True, False)
    assert_all_there(volume)
    with pytest.raises(sk.StorageError, match=r"takes 5 of the 6 nodes.*swapped"):
        volume.write("new", noise(200_000))

    other = Volume(tmp_path / "other")
    shutil.rmtree(first)
    other.nodes[1].rename(first)
    assert volume.run("status")[1]["nodes"][1]["problem"] == "belongs to another volume"
    assert "belongs to another volume" in volume.run("replace", 1)[1]


@pytest.mark.parametrize(("data", "parity"), [(4, 2), (3, 3)])
def test_a_node_that_was_away_brings_nothing_back(tmp_path, data, parity):
    volume = Volume(tmp_path, data, parity)
    for name in ("replaced", "old/removed"):
        volume.write(name, noise(200_000, 1))
    stale = range(parity - 1)
    with volume.unmounted(*stale):
        volume.write("replaced", noise(200_000, 2))
        volume.remove("old/removed")
        volume.write("added", b"new", if_version="")
    for other in range(parity - 1, 6):
        with volume.unmounted(other):
            assert volume.read("replaced") == noise(200_000, 2)
            assert volume.files() == {"replaced": 200_000, "added": 3}
            assert sorted(volume.storage.list(volume.url)) == [("added", False), ("replaced", False)]
            assert volume.write("added", b"late", if_version="") is None
    with volume.unmounted(*range(data, 6)):
        with pytest.raises(sk.StorageError, match="cannot be read"):
            volume.read("replaced")
        with pytest.raises(sk.DataError, match="no such file"):
            volume.read("old/removed")

    status, facts = volume.run("status")
    assert status == 1 and [node["missed_writes"] for node in facts["nodes"]] == [
        n in stale for n in range(6)
    ]
    assert volume.run("repair")[0] == volume.run("status")[0] == volume.run("gc")[0] == 0
    assert len(volume.stored("parts")) == 6
    with volume.unmounted(*range(data, 6)):
        assert volume.read("replaced") == noise(200_000, 2)


@pytest.mark.parametrize(("data", "parity"), [(1, 0), (3, 0), (1, 2), (4, 2), (10, 4)])
def test_another_reader_finds_the_same_bytes(tmp_path, data, parity):
    volume, stripe = Volume(tmp_path, data, parity), data * 32768
    names = ["n" * 253, "x" + "日" * 70, "f.d/f.f", "f", "f/g", "q?a=b"]
    files = dict(
        zip(names, map(noise, [2049, stripe - 1, stripe, stripe + 1, 3 * stripe + 16385, 9]), strict=True)
    )
    for name, content in files.items():
        volume.write(name, content)
    assert volume.files() == {name: len(content) for name, content in files.items()}
    assert volume.run("gc", "--older-than", "0")[1]["writes"] == 0
    with volume.unmounted(*range(parity)):
        for name, content in files.items():
            assert volume.reference.get(name) == volume.read(name) == content


def test_little_is_stored_beside_the_parity(tmp_path):
    volume = Volume(tmp_path, chunk="1MiB")
    for size in (20_000, 1_000_000, 9_000_001):
        volume.write("a", bytes(size))
        stored = sum(path.stat().st_size for path in volume.stored("names") + volume.stored("parts"))
        assert 1.5 < stored / size < (1.53 if size < 100_000 else 1.51)


def test_a_read_touches_only_the_nodes_that_hold_its_range(volume):
    source, state = volume.storage.open(f"{volume.url}/a/b/large"), volume.reference.state("a/b/large")
    holder = volume.reference.node_of(state, stripe=1, part=2)
    with volume.unmounted(*set(range(6)) - {holder}):
        assert source.read(6 * 32768 + 5, 30_000) == FILES["a/b/large"][6 * 32768 + 5 :][:30_000]


def test_the_kept_volume_of_format_1_is_read(tmp_path):
    shutil.copytree(KEPT, tmp_path / "kept")
    path = tmp_path / "kept/volume.json"
    expected = {"hello.txt": b"hello\n", "clips/a.bin": noise(40_000, 1), "clips/b.bin": noise(9000, 3)}
    assert stoker("volume", "scrub", path)[0] == 0
    shutil.rmtree(tmp_path / "kept/node1")
    assert stoker("cp", f"volume://{path}", tmp_path / "out")[1]["copied"] == 3
    for name, data in expected.items():
        assert (tmp_path / "out" / name).read_bytes() == volume_reference.Volume(path).get(name) == data
    page = (KEPT.parents[2] / "docs/volume-format.md").read_text()
    shown = re.findall(r"^((?:[0-9a-f]{2} )*[0-9a-f]{2})  ", page, re.MULTILINE)
    assert bytes.fromhex(" ".join(shown)) == (KEPT / "node0/names/hello.txt.f").read_bytes()


def test_a_volume_works_wherever_a_url_does(tmp_path, numbered):
    volume, videos = Volume(tmp_path, chunk="4KiB"), numbered[:3]
    folder = folder_of(videos, tmp_path / "data/videos", ["a/0.mp4", "a/1?x=y.mp4", "b/2.mp4"]).parent
    (folder / "list.csv").write_text("path,label\nvideos/b/2.mp4,7\n./videos/a/0.mp4,8\n")
    write_tar(folder / "shard-0.tar", {f"{path.stem}.mp4": path.read_bytes() for path in videos})
    url = f"{volume.url}/data"
    assert stoker("cp", folder, url)[1]["copied"] == stoker("cp", folder, url)[1]["skipped"] == 5
    make_pack(f"{url}/videos", f"{url}/pack")

    with volume.unmounted(0, 3):
        data = sk.open(f"{url}/videos")
        assert list(data["class"]) == ["a", "a", "b"]
        assert videos_shown(pickle.loads(pickle.dumps(data))) == [0, 1, 2]
        assert videos_shown(sk.open(f"{url}/list.csv")) == [2, 0]
        assert videos_shown(sk.open(f"{url}/shard-*.tar"), "mp4") == [0, 1, 2]
        assert videos_shown(sk.open(f"{url}/pack")) == [0, 1, 2]
        reader = pickle.loads(pickle.dumps(sk.VideoReader(f"{url}/videos/b/2.mp4")))
        assert read_numbers(reader.read([41]))[1].tolist() == [41]
        cache, stats = sk.Cache(tmp_path / "cache", "1GB"), []
        for _ in range(2):
            with sk.Loader(data, {"video": sk.Video("path", sk.Clip(2))}, cache=cache) as loader:
                assert [read_numbers(batch["video"][0])[0][0] for batch in loader] == [0, 1, 2]
                stats.append(loader.stats())
        assert stats[0]["requests"] > 0 and stats[1]["cache_hit_bytes"] > 0
        scanned = stoker("scan", f"{url}/videos")[1]
        assert (scanned["files"], scanned["bad_rows"]) == (3, 0)
    assert stoker("volume", "scrub", volume.url)[0] == 0


def test_the_volume_files_path_is_no_pattern(tmp_path, numbered):
    volume = Volume(tmp_path / "what? [1] {a,b}*")
    for number in range(2):
        volume.write(f"videos/{number}.mp4", numbered[number].read_bytes())
    for name in ("", "/videos", "/*/?.mp4", "/videos/{0..1}.mp4"):
        assert videos_shown(sk.open(volume.url + name)) == [0, 1]


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ("new.json --parity 2 a b", 2, "from 0 to 1"),
        ("new.json --parity -1 a b", 2, "not a number of nodes"),
        ("new.json a b", 2, "--parity"),
        ("new.json --parity 1 a a/", 2, "are the same"),
        ("new.json --parity 1 a a/b", 2, "lies within"),
        ("new.json --parity 1 real link", 1, "same place"),
        ("new.json --parity 1 a used", 1, "holds 'file'"),
        ("new.json --parity 1 a http://127.0.0.1/b", 2, "a folder or an s3:// URL"),
        ("new.json --parity 1 a s3://b?secret_key=s3cret", 2, "keys belong in a profile"),
        ("new.json --parity 1 --chunk-size 5000 a b", 2, "power of two"),
        ("used/file --parity 1 a b", 1, "never written over"),
    ],
)
def test_what_cannot_be_made_leaves_no_mark(tmp_path, monkeypatch, arguments, status, words):
    monkeypatch.chdir(tmp_path)
    folder_of([Path(__file__)], tmp_path / "used", ["file"])
    Path("real").mkdir()
    Path("link").symlink_to("real")
    result = stoker("volume", "create", *arguments.split())
    assert result[0] == status and words in result[1] and "s3cret" not in result[1]
    assert not list(tmp_path.rglob("*.json"))


def test_wrong_urls_and_volume_files_are_named(volume, tmp_path):
    for url, words in [
        ("volume://volume.json/tiny", "whole path"),
        (f"volume://{tmp_path}/absent.json/tiny", "names no volume file"),
        (f"volume://{tmp_path}", "no volume file in it"),
        (f"{volume.url}/a/../tiny", "'..'"),
        (f"{volume.url}/{'n' * 254}", "longer than 253"),
    ]:
        with pytest.raises(sk.DataError, match=words):
            volume.storage.open(url)
        with pytest.raises(sk.StorageError, match=words):
            volume.storage.create(url)
    text = volume.path.read_text()
    for changed, words in [
        (text.encode("utf-16"), "UTF-8"),
        (flipped(b"," + text.encode()), "line 1"),
        (text.replace('"stoker_volume": 1', '"stoker_volume": 2').encode(), "format 2"),
        (text.replace('"parity": 2', '"parity": 2, "parity": 1').encode(), "twice"),
        (text.replace('"parity": 2', '"parity": 1').encode(), "was made as one of 6 nodes with parity 2"),
    ]:
        volume.path.write_bytes(changed)
        with pytest.raises(sk.Error, match=words):
            native_storage(None).open(f"{volume.url}/tiny")
    volume.path.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert_all_there(volume)
    shutil.copy(volume.nodes[3] / "stoker-node.json", volume.path)  # As after the volume file is lost.
    assert_all_there(volume)
