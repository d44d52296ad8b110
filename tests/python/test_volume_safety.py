"""Volumes under killed and racing writers, full and hung nodes, and on real S3 servers."""

import concurrent.futures
import contextlib
import fcntl
import itertools
import os
import random
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
import volume_reference
from fault_proxy import RESET, FaultProxy, Reply
from s3_server import running_s3
from videos import read_numbers
from volume_tools import Volume, flipped, noise, stoker

import stoker as sk
from stoker._storage import native_storage


def numbered_content(number):
    return number.to_bytes(4, "little") + noise([100, 5000, 300_000][number % 3], number)


def write_until_killed(volume, first, pipe):
    try:
        for number in itertools.count(first):
            volume.write("a", numbered_content(number))
            os.write(pipe, b".")
    finally:
        os._exit(1)


def assert_kills_tear_nothing(volume, kills, read):
    rng, number = random.Random(0), 0
    start = time.monotonic()
    volume.write("a", numbered_content(0))
    seconds = time.monotonic() - start
    for _ in range(kills):
        reader, writer = os.pipe()
        if (child := os.fork()) == 0:
            write_until_killed(volume, number + 2, writer)
        os.close(writer)
        assert os.read(reader, 1)
        time.sleep(rng.uniform(0, 3 * seconds))
        os.kill(child, signal.SIGKILL)
        assert os.waitpid(child, 0)[1] == signal.SIGKILL
        committed = number + 2 + len(os.read(reader, 1 << 16))
        os.close(reader)
        found = volume.read("a")
        number = int.from_bytes(found[:4], "little")
        assert number in (committed, committed + 1) and found == numbered_content(number)
        assert read("a") in (found, numbered_content(committed + 1))
    assert volume.run("repair")[0] == volume.run("gc", "--older-than", "0")[0] == volume.run("scrub")[0] == 0
    assert read("a") == volume.read("a")


def test_killed_writers_tear_nothing_and_lose_nothing(tmp_path):
    volume = Volume(tmp_path)
    assert_kills_tear_nothing(volume, 30, volume.reference.get)
    assert len(volume.stored("parts")) == (6 if len(volume.read("a")) > 2048 else 0)


@pytest.mark.parametrize("ballot", [0, 1 << 40])
def test_a_writer_may_die_between_any_two_nodes(tmp_path, ballot):
    volume = Volume(tmp_path)
    reference, data = volume.reference, noise(5000)
    for accepted, marked in [(1, 0), (5, 0), (6, 0), (6, 1), (6, 5)]:
        name = f"{accepted}-{marked}"
        state = reference.store_parts(name, data)
        for node in range(accepted):
            reference.store_record(node, name, volume_reference.State(), ballot, state)
        for node in range(marked):
            reference.store_record(node, name, state)
        with volume.unmounted(0):
            version = volume.write(name, b"second", if_version="")
        # What may have been decided is seen through. What no quorum can have seen gives way.
        assert (version is None) == (accepted > 1)
        assert volume.run("gc", "--older-than", "0")[0] == 0
        assert volume.read(name) == (b"second" if version else data)


def assert_one_writer_wins(volume, rounds):
    contents = [noise(150_000, seed) for seed in range(3)]
    together = threading.Barrier(3)

    def race(name, data, if_version):
        sink = volume.begin(name, data, if_version)
        together.wait()
        return sink.commit()

    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        for name in map(str, range(rounds)):
            versions = list(pool.map(race, [name] * 3, contents, [""] * 3))
            (winner,) = [number for number, version in enumerate(versions) if version]
            assert volume.read(name) == contents[winner]
            versions = list(pool.map(race, [name] * 3, contents, [None] * 3))
            source = volume.storage.open(f"{volume.url}/{name}")
            assert source.read() == contents[versions.index(source.version)]


@pytest.mark.parametrize("away", [(), (2,)])
def test_of_racing_writers_one_wins_whole(tmp_path, away):
    volume = Volume(tmp_path)
    with volume.unmounted(*away):
        assert_one_writer_wins(volume, 6)
    assert len(volume.stored("parts")) == 6 * (6 - len(away))


def test_gc_spares_a_running_writer_or_makes_it_fail(tmp_path):
    volume = Volume(tmp_path)
    volume.write("old", noise(5000))
    sinks = {name: volume.begin(name, noise(131072)) for name in ("spared", "old", "new" * 80)}
    while sum(path.stat().st_size == 32776 for path in volume.stored("parts")) < 18:
        time.sleep(0.01)
    facts = volume.run("gc")[1]
    assert (facts["writes"], facts["recent_writes"]) == (0, 3)
    assert volume.run("gc", "--older-than", "0", "--dry-run")[1]["bytes"] == 18 * 32776
    assert sinks.pop("spared").commit()
    assert volume.run("gc", "--older-than", "0")[1]["bytes"] == 12 * 32776
    for sink in sinks.values():
        sink.write(noise(200_000))
        with pytest.raises(sk.StorageError, match="gc` took the write for abandoned"):
            sink.commit()
    assert volume.files() == {"old": 5000, "spared": 131072} and len(volume.stored("parts")) == 12
    assert volume.read("old") == noise(5000) and volume.read("spared") == noise(131072)
    assert volume.write("old", noise(6000))


def is_open_twice(path):
    return sum(os.path.realpath(link) == str(path) for link in Path("/proc/self/fd").iterdir()) > 1


def test_gc_keeps_a_file_whose_successor_only_one_node_knows(tmp_path):
    volume = Volume(tmp_path)
    volume.write("a", noise(5000, 1))
    with volume.unmounted(0):
        volume.write("a", noise(5000, 2))
    reference, locks = volume.reference, volume.nodes[0] / "locks"
    with concurrent.futures.ThreadPoolExecutor(1) as pool, locks.open("w") as lock:
        fcntl.lockf(lock, fcntl.LOCK_EX)
        collecting = pool.submit(volume.run, "gc")
        while not is_open_twice(locks):
            assert not collecting.done()
        # While gc waits to bring node 0 up to date, a writer commits there and is killed.
        second, third = reference.state("a"), reference.store_parts("a", noise(5000, 3))
        for node in range(1, 6):
            reference.store_record(node, "a", second, 1 << 40, third)
        reference.store_record(0, "a", third)
    assert collecting.result()[0] == 0
    with volume.unmounted(0):
        assert volume.read("a") == noise(5000, 2)


def test_upkeep_beside_a_writer_harms_nothing(tmp_path):
    volume = Volume(tmp_path)

    def write():
        for number in range(40):
            try:
                volume.write("a", numbered_content(number))
            except sk.StorageError as error:
                assert "abandoned" in str(error)
            else:
                assert volume.read("a") == numbered_content(number)

    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        writing = pool.submit(write)
        while not writing.done():
            volume.run("gc", "--older-than", "0.02s")
            assert volume.run("repair")[1]["lost"] == []
        writing.result()


ON_SMALL_DRIVES = """
import pathlib, subprocess, sys
import pytest
from volume_tools import Volume, noise
import stoker as sk

folder = pathlib.Path(sys.argv[1])
for number, size in enumerate(["1m", "2m", "2m", "8m", "8m", "8m"]):
    (folder / f"node{number}").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", f"-osize={size}", "none", folder / f"node{number}"], check=True)
volume = Volume(folder)
volume.write("a", noise(1_000_000))
with pytest.raises(sk.StorageError, match="No space left"):
    volume.write("a", noise(12_000_000))
assert volume.read("a") == noise(1_000_000) and len(volume.stored("parts")) == 6

with pytest.raises(OSError, match="No space left"):  # Another program takes the last byte of one node.
    (folder / "node0/filler").write_bytes(bytes(2_000_000))
volume.write("b", noise(4_000_000))
assert volume.read("b") == noise(4_000_000) and volume.run("status")[1]["nodes"][0]["missed_writes"]
status, facts = volume.run("repair")
assert status == 1 and "No space left" in facts["nodes"][0]["problem"]

with pytest.raises(sk.StorageError, match="No space left"):
    for number in range(1000):
        volume.write(f"small/{number}", noise(40_000, number))
assert all(volume.read(f"small/{n}") == noise(40_000, n) for n in range(number))
for name in volume.files().keys() - {"a"}:
    volume.remove(name)
(folder / "node0/filler").unlink()
assert volume.run("repair")[0] == volume.run("status")[0] == 0
assert volume.read("a") == noise(1_000_000)
"""


def run_python(code, *arguments, before=()):
    path = os.pathsep.join([os.path.dirname(__file__), os.environ.get("PYTHONPATH", "")])
    command = [*before, sys.executable, "-c", code, *map(str, arguments)]
    done = subprocess.run(
        command, env={**os.environ, "PYTHONPATH": path}, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_full_nodes_lose_nothing_and_can_be_emptied(tmp_path):
    run_python(ON_SMALL_DRIVES, tmp_path, before=["unshare", "--mount", "--map-root-user"])


# A lease makes the kernel hold up every open() of a file, as a hung mount would.
WITH_A_HUNG_NODE = """
import fcntl, os, pathlib, signal, sys
from volume_tools import Volume, noise

signal.signal(signal.SIGIO, signal.SIG_IGN)
volume = Volume(pathlib.Path(sys.argv[1]), storage={"timeout": 3})
volume.write("a", noise(2_000_000))
for path in volume.stored("", [1]):
    fcntl.fcntl(os.open(path, os.O_WRONLY), fcntl.F_SETLEASE, fcntl.F_WRLCK)
for _ in range(30):
    assert volume.read("a") == noise(2_000_000) and list(volume.files()) == ["a"]
volume.write("b", noise(500_000))
assert volume.read("b") == noise(500_000)
assert volume.run("status", "--option", "timeout=3")[1]["nodes"][1]["problem"] == "no answer for 3 s"
assert len(os.listdir("/proc/self/task")) < 6 * 16 + 8
"""


def test_a_hung_folder_holds_up_neither_reads_nor_writes_nor_the_exit(tmp_path):
    run_python(WITH_A_HUNG_NODE, tmp_path)


WITH_A_BLANK_AND_A_SLOW_NODE = """
import fcntl, os, pathlib, shutil, signal, sys, threading
from volume_tools import Volume

signal.signal(signal.SIGIO, signal.SIG_IGN)
volume = Volume(pathlib.Path(sys.argv[1]), 1, 1)
volume.write("a", b"here")
shutil.rmtree(volume.nodes[0] / "names")
for ask, answer in [(lambda: volume.read("a"), b"here"), (volume.files, {"a": 4})]:
    [record] = volume.stored("names")
    for file in [os.open(path, os.O_WRONLY) for path in (volume.nodes[1] / "stoker-node.json", record)]:
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        threading.Timer(0.4, os.close, [file]).start()
    assert ask() == answer
    for thread in threading.enumerate()[1:]:
        thread.join()
"""


def test_a_mirror_waits_for_the_only_node_that_knows_a_file(tmp_path):
    run_python(WITH_A_BLANK_AND_A_SLOW_NODE, tmp_path)


# A lease for reading holds up only those who write, as a frozen file system would.
WITH_A_NODE_THAT_ONLY_READS = """
import contextlib, fcntl, os, pathlib, signal, sys, threading, time
from volume_tools import Volume
import stoker as sk

def keep_asking():
    while not done.wait(0.01):
        with contextlib.suppress(sk.DataError):
            volume.read("absent")

signal.signal(signal.SIGIO, signal.SIG_IGN)
volume, done = Volume(pathlib.Path(sys.argv[1]), chunk="1MiB", storage={"timeout": 3}), threading.Event()
stuck = volume.begin("stuck", bytes(4 << 20))
while True:
    with contextlib.suppress(BlockingIOError, IndexError):
        fcntl.fcntl(os.open(volume.stored("parts", [1])[0], os.O_RDONLY), fcntl.F_SETLEASE, fcntl.F_RDLCK)
        break
    time.sleep(0.01)
stuck.write(bytes(12 << 20))
threading.Thread(target=keep_asking, daemon=True).start()
volume.write("a", bytes(4 << 20))
done.set()
assert volume.read("a") == bytes(4 << 20) and len(volume.stored("parts", [1])) == 1
os._exit(0)
"""


@pytest.mark.slow
def test_a_node_that_answers_reads_but_no_writes_holds_up_no_writer(tmp_path):
    run_python(WITH_A_NODE_THAT_ONLY_READS, tmp_path)


MEMORY_AND_THREADS = """
import concurrent.futures, os, pathlib, sys, time
import numpy as np
from volume_tools import Volume

def status(name):
    return int(pathlib.Path("/proc/self/status").read_text().partition(name + ":")[2].split()[0])

volume = Volume(pathlib.Path(sys.argv[1]), 8, 2, chunk="1MiB")
data = np.ones(160 << 20, np.uint8)
before = status("VmHWM")
volume.write("a", data)
source = volume.storage.open(volume.url + "/a")
with volume.unmounted(0, 1), concurrent.futures.ThreadPoolExecutor(8) as pool:
    list(pool.map(source.read_into, range(0, data.size, 20 << 20), data.reshape(8, -1)))
print(status("VmHWM") - before)
assert data.min() == data.max() == 1
while any(path.read_text() == "stoker-node\\n" for path in pathlib.Path("/proc/self/task").glob("*/comm")):
    time.sleep(3)
"""


@pytest.mark.slow
def test_memory_is_bounded_and_an_idle_volume_has_no_threads(tmp_path):
    assert int(run_python(MEMORY_AND_THREADS, tmp_path)) < 100e6 / 1024


class Buckets:
    """A 4+2 volume with a proxy before each node's server."""

    def __init__(self, folder, servers, proxies):
        self.servers, self.proxies = servers, proxies
        self.buckets = [server.bucket() for server in servers]
        nodes = [f"{self.buckets[n]}/v?endpoint={proxies[n].endpoint}&profile=node{n}" for n in range(6)]
        self.volume = Volume(folder, nodes=nodes)
        self.reference = volume_reference.Volume(self.volume.path, self._fetch)

    def _fetch(self, url):
        server = self.servers[int(url[-1])]
        with contextlib.suppress(server.client.exceptions.NoSuchKey):
            return server.get(url.partition("?")[0])

    def objects(self, number, top):
        bucket = self.buckets[number]
        listing = self.servers[number].client.list_objects_v2(Bucket=bucket[5:], Prefix=f"v/{top}")
        return [f"{bucket}/{item['Key']}" for item in listing.get("Contents", [])]

    def corrupt(self, number):
        for url in self.objects(number, "names") + self.objects(number, "parts"):
            self.servers[number].put(url, flipped(self.servers[number].get(url)))

    @contextlib.contextmanager
    def down(self, *numbers):
        for number in numbers:
            self.proxies[number].rule = lambda request: RESET
        yield
        for number in numbers:
            self.proxies[number].rule = lambda request: request.forward()


@pytest.fixture(params=["one server", pytest.param("six servers", marks=pytest.mark.slow)])
def buckets(request, s3, tmp_path, monkeypatch):
    with contextlib.ExitStack() as stack:
        servers = [s3] * 6
        for number in range(6 if request.param == "six servers" else 0):
            (tmp_path / str(number)).mkdir()
            servers[number] = stack.enter_context(running_s3(tmp_path / str(number)))
        (tmp_path / "keys").write_text(
            "".join(
                f"[node{n}]\naws_access_key_id={server.access_key}\naws_secret_access_key={server.secret_key}\n"
                for n, server in enumerate(servers)
            )
        )
        monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "keys"))
        yield Buckets(tmp_path, servers, [stack.enter_context(FaultProxy(each.port)) for each in servers])


def test_any_two_buckets_may_be_lost_or_corrupt(buckets, tmp_path):
    volume, data = buckets.volume, noise(200_001)
    volume.write("a/b", data)
    assert buckets.reference.get("a/b", without=(1, 2)) == data
    impatient = native_storage({"retries": 0})
    for pair in itertools.combinations(range(6), 2):
        with buckets.down(*pair):
            assert impatient.open(f"{volume.url}/a/b").read() == data
        if len(set(buckets.servers)) == 1 and sum(pair) != 5:
            continue  # The slow variant corrupts every pair.
        for number in pair:
            buckets.corrupt(number)
        assert volume.read("a/b") == data and volume.files() == {"a/b": len(data)}
        assert volume.run("repair")[1]["repaired"] == 1
    with buckets.down(0, 1, 4):
        assert stoker("cp", f"{volume.url}/a/b", tmp_path / "out", "--source-option", "retries=0")[0] == 1
    with buckets.down(3):
        volume.remove("a/b")
    assert volume.files() == {} and volume.run("gc")[1]["writes"] == 1
    assert not any(buckets.objects(number, "parts") for number in range(6))


def test_writers_on_buckets_race_and_are_killed(buckets):
    assert_one_writer_wins(buckets.volume, 2)
    assert_kills_tear_nothing(buckets.volume, 3, buckets.reference.get)


def test_a_server_that_ignores_conditions_is_refused(proxy, s3, tmp_path, monkeypatch):
    def rule(request):
        if request.method != "PUT":
            return request.forward()
        s3.put(f"s3:/{request.path}", request.body)
        return Reply(200, {"etag": '"1"'})

    proxy.rule = rule
    for name, value in s3.environment.items():
        monkeypatch.setenv(name, value)
    node = f"{s3.bucket()}?endpoint={proxy.endpoint}"
    status, words = stoker("volume", "create", tmp_path / "v.json", "--parity", 0, node)
    assert status == 1 and "ignores If-None-Match" in words


def test_a_killed_and_a_frozen_server_cost_no_batch(s3, tmp_path, numbered, monkeypatch):
    for name, value in s3.environment.items():
        monkeypatch.setenv(name, value)
    with running_s3(tmp_path) as frozen, FaultProxy(s3.port) as killed:
        (tmp_path / "keys").write_text(
            f"[other]\naws_access_key_id={frozen.access_key}\naws_secret_access_key={frozen.secret_key}\n"
        )
        monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "keys"))
        nodes = [tmp_path / f"node{number}" for number in range(4)]
        nodes += [f"{frozen.bucket()}?endpoint={frozen.endpoint}&profile=other"]
        volume = Volume(tmp_path, chunk="4KiB", nodes=[*nodes, f"{s3.bucket()}?endpoint={killed.endpoint}"])
        assert stoker("cp", numbered[0].parent, volume.url)[0] == 0
        # Waiting for the frozen server would outlast the loader's timeout.
        data = sk.open(volume.url, storage={"timeout": 600})
        fields = {"video": sk.Video("path", sk.Clip(4))}
        with sk.Loader(data, fields, batch_size=2, timeout=30, memory="1MiB") as loader:
            for epoch in range(8):
                seen = []
                for step, batch in enumerate(loader):
                    if (epoch, step) == (1, 2):
                        frozen.process.send_signal(signal.SIGSTOP)
                    if (epoch, step) == (3, 2):
                        killed.rule = lambda request: RESET
                    for clip, frames in zip(batch["video"], batch.info["video"].frames, strict=True):
                        videos, shown = read_numbers(clip)
                        assert shown.tolist() == list(frames)
                        seen.append(videos[0])
                assert seen == list(range(12))
            assert loader.stats()["retries"] > 0
