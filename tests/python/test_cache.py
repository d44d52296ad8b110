import contextlib
import os
import pickle
import random
import resource
import shutil
import signal
import time

import pytest
from fault_proxy import FaultProxy
from forks import in_child

import stoker as sk
from stoker._storage import native_storage

SIZE = 200_000
COUNT = 30


class Objects:
    """Reads objects through a cache, checks their bytes, and tells which had to be fetched."""

    def __init__(self, s3, proxy, contents):
        self._storage = native_storage({**s3.storage, "endpoint": proxy.endpoint})
        self._proxy = proxy
        self.contents = contents
        self.urls = list(contents)

    def fetched(self, cache, urls=None):
        self._proxy.requests.clear()
        storage = self._storage.cached(cache._native())
        for url in urls or self.urls:
            assert storage.open(url).read() == self.contents[url]
        return len({request.path for request in self._proxy.requests if request.method == "GET"})


@pytest.fixture(scope="module")
def contents(s3):
    bucket = s3.bucket()
    made = {f"{bucket}/{number}": random.Random(number).randbytes(SIZE) for number in range(COUNT)}
    return {s3.put(url, data): data for url, data in made.items()}


@pytest.fixture
def objects(s3, contents):
    with FaultProxy(s3.port) as proxy:
        yield Objects(s3, proxy, contents)


def blocks(folder):
    return sorted(folder.glob("*/??/*"))


def used(folder):
    total = 0
    for path in blocks(folder):
        with contextlib.suppress(FileNotFoundError):
            total += path.stat().st_size
    return total


def test_a_full_cache_hits_its_whole_share_of_every_shuffled_epoch(objects, tmp_path):
    cache = sk.Cache(tmp_path, 15 * 205_000)
    assert objects.fetched(cache) == COUNT
    for epoch in range(2):
        assert objects.fetched(cache, random.Random(epoch).sample(objects.urls, COUNT)) == 15
        assert used(tmp_path) <= cache.size


def test_what_an_earlier_run_left_makes_way_and_what_this_one_uses_does_not(objects, tmp_path):
    old, kept, new = objects.urls[:5], objects.urls[5:10], objects.urls[10:]
    objects.fetched(sk.Cache(tmp_path, 10 * 205_000), old + kept)
    cache = pickle.loads(pickle.dumps(sk.Cache(tmp_path, 10 * 205_000)))
    assert objects.fetched(cache, kept + new) == len(new)
    assert objects.fetched(cache, kept + new[:5]) == 0
    assert objects.fetched(smaller := sk.Cache(tmp_path, "1MB"), old) == 5
    assert used(tmp_path) <= smaller.size


def test_damage_is_never_served_and_heals(objects, tmp_path):
    cache, urls = sk.Cache(tmp_path / "c", "1GB"), objects.urls[:6]
    objects.fetched(cache, urls)
    flipped, cut, emptied, swapped, *others = blocks(tmp_path / "c")
    data = bytearray(flipped.read_bytes())
    data[150_000] ^= 1
    flipped.write_bytes(data)
    os.truncate(cut, 70_000)
    os.truncate(emptied, 0)
    shutil.copy(others[0], swapped)
    next(tmp_path.glob("c/*/ledger")).write_bytes(b"rubbish")
    assert [objects.fetched(cache, urls) for _ in range(2)] == [4, 0]
    shutil.rmtree(tmp_path / "c")
    assert [objects.fetched(cache, urls) for _ in range(2)] == [6, 0]


def test_ranks_share_it_and_kills_leave_it_sound_and_bounded(objects, tmp_path):
    size = 12 * 205_000

    def churn():  # Each new Cache is a new run, which evicts.
        while True:
            objects.fetched(sk.Cache(tmp_path, size), random.SystemRandom().sample(objects.urls, 4))

    for _ in range(4):
        children = [in_child(churn) for _ in range(3)]
        time.sleep(0.15 + random.random() / 10)
        for child in children:
            os.kill(child, signal.SIGKILL)
        assert [os.waitpid(child, 0)[1] for child in children] == [signal.SIGKILL] * 3
        assert used(tmp_path) <= size
    cache, urls = sk.Cache(tmp_path, size), objects.urls[:12]
    assert os.waitpid(in_child(lambda: objects.fetched(cache, urls)), 0)[1] == 0
    assert objects.fetched(cache, urls) == 0


def test_a_disk_that_takes_no_more_costs_only_hits(objects, tmp_path):
    cache, urls = sk.Cache(tmp_path, "1GB"), objects.urls[:4]

    def with_no_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        objects.fetched(cache, urls * 2)

    assert os.waitpid(in_child(with_no_room), 0)[1] == 0
    assert [objects.fetched(cache, urls) for _ in range(2)] == [4, 0]


def test_a_url_that_is_signed_again_is_the_same_object(s3, contents, tmp_path):
    url, data = next(iter(contents.items()))
    storage = native_storage(None).cached(sk.Cache(tmp_path, "1GB")._native())
    for seconds in (100, 200):
        signed = s3.client.generate_presigned_url("get_object", s3.place(url), ExpiresIn=seconds)
        assert storage.open(signed).read() == data
    assert len(blocks(tmp_path)) == 1


def test_wrong_arguments(tmp_path):
    for arguments, error in [
        (("s3://b/c", 1), ValueError),
        ((tmp_path, "lots"), ValueError),
        ((7, 1), TypeError),
    ]:
        with pytest.raises(error):
            sk.Cache(*arguments)
    (tmp_path / "file").touch()
    with pytest.raises(sk.StorageError, match="cannot hold a cache"):
        sk.Loader(sk.open({"a": [1]}), {"a": "a"}, cache=sk.Cache(tmp_path / "file", 1))
    with pytest.raises(TypeError, match=r"stoker\.Cache"):
        sk.Loader(sk.open({"a": [1]}), {"a": "a"}, cache=tmp_path)
