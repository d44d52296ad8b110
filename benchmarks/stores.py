"""What reading from a store costs: bytes fetched, speed through a bad network, speed of the disk, and memory.

S3 is a real MinIO on loopback, behind the tests' proxy. It needs what `./run test` installs, and `fio`.
"""

import argparse
import concurrent.futures
import contextlib
import json
import multiprocessing
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import stoker as sk
from racing.workloads import TRAINING_CLIP
from stoker._storage import native_storage

sys.path.append(str(Path(__file__).parents[1] / "tests/python"))
from fault_proxy import RESET, FaultProxy, Request, s3_error
from s3_server import S3Server, running_s3

FIELDS = {"video": TRAINING_CLIP}
BATCH_SIZE = 8


def apart(function: Callable[..., Any], *arguments: Any) -> Any:
    """Runs it in a new process, which shares no interpreter with the proxy, and has no index in memory."""
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def spread(values: list[float]) -> str:
    return f"{statistics.median(values):.2f} ({min(values):.2f} to {max(values):.2f})"


def copies(options: argparse.Namespace, folder: Path, count: int) -> list[str]:
    originals = sorted(options.videos.glob("*.mp4"))
    if not originals:
        sys.exit(f"{options.videos}: no .mp4 files here; benchmarks/make_workloads.sh makes them")
    folder.mkdir()
    return [
        shutil.copyfile(originals[row % len(originals)], folder / f"{row}.mp4").name for row in range(count)
    ]


@contextlib.contextmanager
def proxied(s3: S3Server, bad: bool = False) -> Iterator[tuple[FaultProxy, dict[str, str]]]:
    chance = random.Random(0)

    def bad_network(request: Request) -> Any:
        draw = chance.random()
        proxy.stall(5.05 if draw > 0.99 else 0.05)
        return s3_error(503, "SlowDown") if draw < 0.01 else RESET if draw < 0.02 else request.forward()

    with FaultProxy(s3.port) as proxy:
        if bad:
            proxy.rule = bad_network
        yield proxy, {**s3.storage, "endpoint": proxy.endpoint}


def epoch(locations: list[str], storage: Any, seed: int, cache: Path | None = None) -> dict[str, Any]:
    data = sk.open(locations, storage=storage)
    sums, times = [], [time.perf_counter()]
    cpu = time.process_time()
    kept = sk.Cache(cache, "10GB") if cache else None
    with sk.Loader(data, FIELDS, batch_size=BATCH_SIZE, shuffle=True, seed=seed, cache=kept) as loader:
        for batch in loader:
            times.append(time.perf_counter())
            sums.append(batch["video"].view(np.uint64).reshape(len(batch["video"]), -1).sum(1).tolist())
    return {
        "sums": sums,
        "first": times[1] - times[0],
        "rate": (len(times) - 2) * BATCH_SIZE / (times[-1] - times[1]),
        "cpu": (time.process_time() - cpu) / len(locations),
        "peak": memory("VmHWM"),
    }


def memory(measure: str) -> float:
    """In MB."""
    return int(Path("/proc/self/status").read_text().partition(f"{measure}:")[2].split()[0]) * 1024 / 1e6


def network(options: argparse.Namespace, s3: S3Server, scratch: Path) -> None:
    names = copies(options, scratch / "set", options.samples)
    url = s3.upload(scratch / "set")
    places = {
        "local": [str(scratch / "set" / name) for name in names],
        "remote": [f"{url}/{n}" for n in names],
    }
    rounds = []
    with proxied(s3, bad=True) as (proxy, storage):
        for number in range(options.rounds + 1):  # The first finds no index.
            runs = {
                kind: apart(epoch, places[kind], storage, number)
                for kind in sorted(places)[:: (-1) ** number]
            }
            if runs["local"]["sums"] != runs["remote"]["sums"]:
                sys.exit("the remote batches differ from the local ones")
            rounds.append(runs)
            print(f"{'warm' if number else 'cold'} index, {len(proxy.requests)} requests")
            for kind, run in sorted(runs.items()):
                speed = f"{run['rate']:.1f} samples/s, first batch in {run['first']:.2f} s"
                print(f"  {kind}: {speed}, {run['cpu'] * 1000:.1f} CPU ms each, peak {run['peak']:.0f} MB")
            proxy.requests.clear()
    ratios = [runs["remote"]["rate"] / runs["local"]["rate"] for runs in rounds]
    print(f"remote over local, with the same checksums: cold {ratios[0]:.2f}, warm {spread(ratios[1:])}")


def one_clip(url: str, storage: Any, seed: int) -> None:
    TRAINING_CLIP.read(url, seed=seed, storage=storage)


def fetched(options: argparse.Namespace, s3: S3Server, scratch: Path) -> None:
    names = copies(options, scratch / "few", 24)
    ffmpeg = ["ffmpeg", "-nostdin", "-v", "error"]
    keys = ["-force_key_frames", "expr:gte(t,n_forced)", "-sc_threshold", "0", "-crf", "21"]
    subprocess.run(
        [*ffmpeg, "-i", scratch / "few/1.mp4", "-t", "4", *keys, scratch / "short.mp4"], check=True
    )
    loop = ["-stream_loop", "-1", "-i", scratch / "short.mp4", "-t", "600", "-c", "copy"]
    subprocess.run([*ffmpeg, *loop, scratch / "long.mp4"], check=True)
    content = (scratch / "long.mp4").read_bytes()
    long = s3.put(f"{s3.bucket()}/long.mp4", content)
    folder = s3.upload(scratch / "few")
    with proxied(s3) as (proxy, storage):
        for seed in range(4):
            apart(one_clip, long, storage, seed)
            share = f"{proxy.bytes_sent() / len(content):.2%} of {len(content) / 1e6:.1f} MB"
            print(f"a clip, {'warm' if seed else 'cold'} index: {share}, in {len(proxy.requests)} requests")
            proxy.requests.clear()
        for seed in range(2):
            apart(epoch, [f"{folder}/{name}" for name in names], storage, seed, scratch / "blocks")
            print(f"epoch {seed + 1} with a cache, in a new process: {proxy.bytes_sent():,} bytes")
            proxy.requests.clear()


def busy_then_idle(urls: list[str], storage: Any) -> str:
    buffers = np.ones((256, 2**18), np.uint8)
    before = memory("VmRSS")
    stores = native_storage(storage)

    def read(thread: int) -> None:
        for turn in range(8):
            stores.open(urls[(thread + turn) % len(urls)]).read_into(0, buffers[thread])

    with concurrent.futures.ThreadPoolExecutor(256) as pool:
        list(pool.map(read, range(256)))
    beside_buffers = memory("VmHWM") - before
    with sk.Loader(sk.open(urls, storage=storage), FIELDS, batch_size=BATCH_SIZE) as loader:
        next(iter(loader))
        idle = []
        for _ in range(3):  # The first is spent filling the window.
            start = time.process_time()
            time.sleep(4)
            idle.append(time.process_time() - start)
    return (
        f"256 threads reading at once: {beside_buffers:.0f} MB beside their buffers\n"
        f"a loader that is not asked for batches: {idle[-1] * 1000:.2f} ms of CPU in 4 s"
    )


def client(options: argparse.Namespace, s3: S3Server, scratch: Path) -> None:
    names = copies(options, scratch / "some", 24)
    url = s3.upload(scratch / "some")
    with proxied(s3, bad=True) as (_, storage):
        print(apart(busy_then_idle, [f"{url}/{name}" for name in names], storage))


def make_cold(path: Path) -> None:
    with path.open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def fio(path: Path, engine: str, direct: int) -> float:
    job = f"--name=read --rw=read --bs=1M --iodepth=16 --ioengine={engine} --direct={direct} --readonly"
    # NumPy's buffers have huge pages, which make for larger requests. This gives fio's the same.
    huge = {**os.environ, "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
    command = ["fio", *job.split(), "--output-format=json", f"--filename={path}"]
    printed = subprocess.check_output(command, env=huge)
    return json.loads(printed[printed.index(b"{") :])["jobs"][0]["read"]["bw_bytes"]


def disk(options: argparse.Namespace, _: S3Server, scratch: Path) -> None:
    path, size = scratch / "large", options.gigabytes << 30
    block = os.urandom(1 << 26)
    with path.open("wb") as file:
        for _ in range(size // len(block)):
            file.write(block)
        os.fsync(file.fileno())
    room = np.ones(len(block) + 4096, np.uint8)
    buffer = room[-room.ctypes.data % 4096 :][: len(block)]

    def stoker(local: str) -> float:
        start = time.perf_counter()
        source = native_storage({"local": local}).open(str(path))
        for offset in range(0, size, len(buffer)):
            source.read_into(offset, buffer)
        rate = size / (time.perf_counter() - start)
        if buffer.tobytes() != block:
            sys.exit(f"local={local!r} gave wrong bytes")
        return rate

    readers = {
        "fio, O_DIRECT": lambda: fio(path, "io_uring", 1),
        "fio, page cache, io_uring": lambda: fio(path, "io_uring", 0),
        "fio, page cache, pread": lambda: fio(path, "psync", 0),
        **{f"Stoker, {local}": lambda local=local: stoker(local) for local in ("direct", "buffered", "mmap")},
    }
    rates: dict[str, list[float]] = {name: [] for name in readers}
    for number in range(options.rounds):
        for name in list(readers)[:: (-1) ** number]:
            make_cold(path)
            rates[name].append(readers[name]() / 1e9)
    for name, values in rates.items():
        print(f"{name}: {spread(values)} GB/s")
    for name, peers in [("direct", "O_DIRECT"), ("buffered", "page cache"), ("mmap", "page cache")]:
        best = max((rates[peer] for peer in rates if peer.startswith(f"fio, {peers}")), key=statistics.median)
        ratios = [own / theirs for own, theirs in zip(rates[f"Stoker, {name}"], best, strict=True)]
        print(f"{name} over the best fio with {peers}: {spread(ratios)}")


def main() -> None:
    parts = {part.__name__: part for part in (fetched, network, disk, client)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--videos", type=Path, default="build/workloads/320p", help="the 320p set")
    parser.add_argument("--samples", type=int, default=192, help="in each epoch of `network`")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--gigabytes", type=int, default=2, help="of the file for `disk`")
    parser.add_argument("--scratch", type=Path, help="a folder on the disk to measure")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.scratch) as scratch:
        os.environ.update(
            STOKER_CACHE_DIR=f"{scratch}/cache", AWS_EC2_METADATA_DISABLED="true", no_proxy="127.0.0.1"
        )
        with running_s3(scratch) as s3:
            for name in options.parts:
                print(f"== {name}", flush=True)
                parts[name](options, s3, Path(scratch))


if __name__ == "__main__":
    main()
