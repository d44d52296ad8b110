"""One suite for every store. Objects are put there and looked at by other means than Stoker's."""

import concurrent.futures
import json
import os
import pickle
import random
import uuid
from pathlib import Path

import fsspec
import numpy as np
import pytest
import volume_tools

import stoker as sk
from stoker._core import join_location
from stoker._storage import native_storage

AWKWARD = ["a b.bin", "a+b.bin", "k=v&x.bin", "100%.bin", "%20.bin", "é/naïve 日本.bin", "q?#;'<>.bin"]
BIG = random.Random(0).randbytes(9 * 2**20 + 12345)


class Local:
    def __init__(self, folder, local="buffered", url=False):
        self.folder = folder
        self.root = folder.as_uri() if url else str(folder)
        self.storage = native_storage({"local": local})

    def put(self, name, data):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_bytes(data)

    def get(self, name):
        return (self.folder / name).read_bytes() if (self.folder / name).exists() else None


class S3:
    def __init__(self, server, **options):
        self.server = server
        self.bucket = server.bucket()
        self.root = f"{self.bucket}/top"
        self.storage = native_storage({**server.storage, **options})

    def put(self, name, data):
        self.server.put(f"{self.bucket}/top/{name}", data)

    def get(self, name):
        try:
            return self.server.get(f"{self.bucket}/top/{name}")
        except self.server.client.exceptions.NoSuchKey:
            return None


class Web(S3):
    def __init__(self, server):
        super().__init__(server)
        name = self.bucket.removeprefix("s3://")
        rule = {
            "Effect": "Allow",
            "Principal": "*",
            "Action": "s3:GetObject",
            "Resource": f"arn:aws:s3:::{name}/*",
        }
        server.client.put_bucket_policy(
            Bucket=name, Policy=json.dumps({"Version": "2012-10-17", "Statement": [rule]})
        )
        self.root = f"{server.endpoint}/{name}/top"
        self.storage = native_storage(None)


class Fsspec:
    def __init__(self):
        self.files = fsspec.filesystem("memory")
        self.root = f"memory://{uuid.uuid4().hex}"
        self.storage = native_storage(None)

    def put(self, name, data):
        self.files.pipe_file(f"{self.root}/{name}", data)

    def get(self, name):
        return (
            self.files.cat_file(f"{self.root}/{name}") if self.files.exists(f"{self.root}/{name}") else None
        )


class Volume:
    def __init__(self, folder):
        volume = volume_tools.Volume(folder, chunk="1MiB")
        self.root, self.storage = f"{volume.url}/top", volume.storage
        self.reference = volume.reference

    def put(self, name, data):
        self.reference.put(f"top/{name}", data)

    def get(self, name):
        return self.reference.get(f"top/{name}")


LISTED = ["local", "file-url", "s3", "s3-virtual-host", "fsspec", "volume"]
ALL = [*LISTED, "direct", "mmap", "bulk", "http", "cached"]


@pytest.fixture
def store(request, tmp_path):
    kind = request.param
    if kind in ("local", "file-url", "direct", "mmap", "bulk"):
        made = Local(
            tmp_path, kind if kind in ("direct", "mmap", "bulk") else "buffered", url=kind == "file-url"
        )
    elif kind == "fsspec":
        made = Fsspec()
    elif kind == "volume":
        made = Volume(tmp_path)
    else:
        server = request.getfixturevalue("s3")
        # libcurl takes every name under localhost for loopback, and asks no resolver.
        virtual = {"endpoint": f"http://localhost:{server.port}", "addressing": "virtual"}
        made = Web(server) if kind == "http" else S3(server, **(virtual if kind == "s3-virtual-host" else {}))
        if kind == "cached":
            made.storage = made.storage.cached(sk.Cache(tmp_path, "1GB")._native())
    made.kind = kind
    made.at = lambda name: join_location(made.root, name)
    return made


def on(kinds):
    return pytest.mark.parametrize("store", kinds, indirect=True)


def write(store, name, data, if_version=None):
    sink = store.storage.create(store.at(name), if_version)
    for start in range(0, len(data), 3_000_001):
        sink.write(memoryview(data)[start : start + 3_000_001])
    return sink.commit()


def walk(store, folder):
    found = []
    return sorted(found) if store.storage.walk(folder, lambda *entry: found.append(entry)) else None


@on(ALL)
def test_ranges_are_exact_and_stop_at_the_end(store):
    store.put("big", BIG)
    store.put("empty", b"")
    source = store.storage.open(store.at("big"))
    assert source.size == len(BIG)
    assert source.read() == BIG
    rng = random.Random(1)
    edges = [(0, 0), (0, 1), (4095, 2), (4096, 4096), (len(BIG) - 3, 10), (len(BIG), 1), (2**64 - 1, 9)]
    ranges = edges + [(rng.randrange(len(BIG)), rng.choice([1, 5000, 300_000, 2**21])) for _ in range(40)]
    assert source.read_many(ranges) == [BIG[offset : offset + size] for offset, size in ranges]
    assert [source.read(*edge) for edge in edges] == [BIG[offset : offset + size] for offset, size in edges]

    memory = np.full(3 * 2**20, 7, np.uint8)
    page = -memory.ctypes.data % 4096 + 4096
    for start, offset in [(page, 8192), (page + 100, 100), (page + 1, 4096)]:
        memory[:] = 7
        out = memory[start : start + 2**21 + 99]
        assert source.read_into(offset, out) == len(out)
        assert out.tobytes() == BIG[offset : offset + len(out)]
        assert (memory[:start] == 7).all() and (memory[start + len(out) :] == 7).all()

    empty = store.storage.open(store.at("empty"))
    assert (empty.size, empty.read()) == (0, b"")


@on(ALL)
def test_awkward_names_are_read(store):
    for name in AWKWARD:
        store.put(name, name.encode())
    assert [store.storage.open(store.at(name)).read().decode() for name in AWKWARD] == AWKWARD


@on(ALL)
def test_a_missing_object_is_a_data_error(store):
    store.put("folder/there", b"1")
    with pytest.raises(sk.DataError, match=r"absent.*no such file"):
        store.storage.open(store.at("folder/absent"))
    with pytest.raises(sk.DataError, match="folder"):
        store.storage.open(store.at("folder"))


@on(["s3", "http", "fsspec", "cached", "volume"])
def test_a_replaced_object_is_noticed_and_never_mixed(store):
    store.put("a", b"1" * 3_000_000)
    old = store.storage.open(store.at("a"))
    assert old.read(0, 3) == b"111"
    store.put("a", b"2" * 3_000_000)
    with pytest.raises(sk.DataError, match="changed while it was being read"):
        old.read(2_500_000, 3)
    new = store.storage.open(store.at("a"))
    assert new.read(0, 3) == b"222"
    assert new.version != old.version


@on(["local", "direct", "mmap", "bulk", "s3", "http", "fsspec"])
def test_an_object_that_shrinks_is_an_error_and_no_crash(store):
    store.put("a", bytes(3_000_000))
    source = store.storage.open(store.at("a"))
    store.put("a", bytes(10))
    for ranges in ([(2_000_000, 10)], [(0, 100)], [(0, 3_000_000)]):
        with pytest.raises(sk.DataError, match="changed while it was being read"):
            source.read_many(ranges)


@on(ALL)
def test_threads_and_forks_share_a_source(store):
    store.put("a", BIG[: 2**21])
    source = store.storage.open(store.at("a"))

    def is_right(offset):
        return source.read_many([(offset, 9), (0, 99)]) == [BIG[offset : offset + 9], BIG[:99]]

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        assert all(pool.map(is_right, range(0, 2**21, 2**16)))
    if (child := os.fork()) == 0:
        try:
            os._exit(0 if is_right(5) else 1)
        finally:
            os._exit(2)
    assert is_right(7)
    assert os.waitpid(child, 0)[1] == 0


@on(LISTED)
def test_listing(store):
    for name in AWKWARD:
        store.put(f"in side+/{name}", name.encode())
    store.put("in side+more/other", b"")
    folder = store.at("in side+")
    expected = sorted((name.partition("/")[0], "/" in name) for name in AWKWARD)
    assert sorted(store.storage.list(folder)) == sorted(store.storage.list(folder + "/")) == expected
    versions = {name: store.storage.open(join_location(folder, name)).version for name in AWKWARD}
    assert walk(store, folder) == sorted((name, len(name.encode()), versions[name]) for name in AWKWARD)
    for no_folder in (store.at("absent"), store.at("in side+more/other")):
        assert store.storage.list(no_folder) is None
        assert walk(store, no_folder) is None


@on(["local", "s3", "fsspec", "volume"])
def test_listing_goes_past_one_page(store):
    names = sorted(f"{i:04} +=%é" for i in range(1030))
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda name: store.put(name, b"x"), names))
    assert [name for name, *_ in walk(store, store.root)] == names
    assert sorted(name for name, _ in store.storage.list(store.root)) == names


@on(LISTED)
def test_writes_appear_whole_or_not_at_all(store):
    for name, data in [*((name, name.encode()) for name in AWKWARD), ("empty", b""), ("deep/er/big", BIG)]:
        assert write(store, name, data) == store.storage.open(store.at(name)).version
        assert store.get(name) == data
    before = walk(store, store.root)
    for name, old in [("new", None), ("empty", b"")]:
        sink = store.storage.create(store.at(name))
        sink.write(BIG)
        assert store.get(name) == old
        sink.close()
    assert walk(store, store.root) == before
    if isinstance(store, S3):
        assert "Uploads" not in store.server.client.list_multipart_uploads(Bucket=store.bucket[5:])

    write(store, "empty", b"replaced")
    assert store.get("empty") == b"replaced"
    for _ in range(2):
        store.storage.remove(store.at("empty"))
        assert store.get("empty") is None


@on(["local", "s3", "fsspec", "volume"])
@pytest.mark.parametrize("size", [10, len(BIG)])
def test_conditional_writes(store, size):
    first = write(store, "a", BIG[:size], if_version="")
    assert write(store, "a", bytes(size), if_version="") is None
    assert store.get("a") == BIG[:size]
    if store.kind == "fsspec":
        with pytest.raises(sk.StorageError, match="on condition"):
            write(store, "a", b"", if_version=first)
        return
    assert write(store, "a", bytes(size), if_version=first) not in (None, first)
    assert write(store, "a", b"late", if_version=first) is None
    assert store.get("a") == bytes(size)
    assert write(store, "absent", b"1", if_version=first) is None


@on(["local", "s3", "volume"])
def test_racing_writers_lose_no_update(store):
    def count_up(_):
        while True:
            try:
                source = store.storage.open(store.at("counter"))
                if write(store, "counter", b"%03d" % (int(source.read()) + 1), source.version):
                    return
            except sk.DataError as error:
                assert "changed" in error.reason

    store.put("counter", b"000")
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(count_up, range(24)))
    assert store.get("counter") == b"024"


@on(["http"])
def test_the_web_is_read_only(store):
    assert store.storage.list(store.root) is None
    with pytest.raises(sk.StorageError, match="cannot be written"):
        store.storage.create(store.at("a"))


@on(["s3", "volume"])
def test_a_storage_pickles(store):
    store.put("a", b"1")
    assert pickle.loads(pickle.dumps(store.storage)).open(store.at("a")).read() == b"1"


def test_a_local_walk_follows_links_but_not_in_circles(tmp_path):
    store = Local(tmp_path)
    store.put("real/a", b"1")
    Path(tmp_path, "link").symlink_to("real")
    Path(tmp_path, "real/up").symlink_to("..")
    assert [name for name, *_ in walk(store, store.root)] == ["link/a", "real/a"]


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ("s3cret-text", TypeError, "must be a dict"),
        ({"endpoint_url": "x"}, ValueError, "no option 'endpoint_url'; it takes endpoint"),
        ({"secret_key": "s3cret"}, ValueError, "both access_key and secret_key"),
        ({"access_key": "a", "secret_key": b"s3cret"}, TypeError, "must be text"),
        ({"access_key": "a", "secret_key": "s3cret", "anonymous": True}, ValueError, "only one of"),
        ({"headers": {"a": "s3cret\r\nb: c"}}, ValueError, "one line"),
        ({"local": "fast"}, ValueError, "'buffered', 'direct', 'mmap'"),
        ({"timeout": 0}, ValueError, "positive"),
        ({"fsspec": {"token": "s3cret"}}, TypeError, "for each scheme"),
    ],
)
def test_wrong_options_are_named_without_their_values(options, error, words):
    with pytest.raises(error, match=words) as caught:
        native_storage(options)
    assert "s3cret" not in str(caught.value)


def test_a_scheme_without_a_file_system_says_what_is_needed():
    with pytest.raises(sk.DataError, match="neither Stoker nor fsspec knows nonesuch://"):
        native_storage(None).open("nonesuch://a/b")
