"""What volumes and mounts achieve: scaling, training through a loss, memory, and speed as files.

Each node is a real MinIO. All run on the loopback of a network namespace of their own, where the kernel holds
each to 50 MB/s. It needs what `./run test` installs, `unshare`, `ip`, `tc`, `s3fs` and `rclone`.
"""

import argparse
import concurrent.futures
import contextlib
import itertools
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

import stoker as sk
from stoker._storage import native_storage
from stores import BATCH_SIZE, FIELDS, apart, copies, memory, spread

sys.path.append(str(Path(__file__).parents[1] / "tests/python"))
from fault_proxy import FaultProxy
from mounts import STOKER, is_mounted, unmount, wait_until
from s3_server import S3Server, running_s3

NODE_BYTES_PER_SECOND = 50_000_000
MIB = 1 << 20
BLOCK = np.random.default_rng(0).integers(0, 256, 64 * MIB, np.uint8)  # Large files repeat it.
IN_NAMESPACE = "STOKER_BENCHMARK_NAMESPACE"


class Cluster:
    """Servers that start when they are first needed, each with a profile of its own."""

    def __init__(self, scratch: Path, stack: contextlib.ExitStack) -> None:
        self.scratch = scratch
        self.servers: list[S3Server] = []
        self._stack = stack
        os.environ["AWS_SHARED_CREDENTIALS_FILE"] = str(scratch / "credentials")

    def server(self, number: int) -> S3Server:
        while number >= len(self.servers):
            server = self._stack.enter_context(running_s3(tempfile.mkdtemp(dir=self.scratch)))
            with (self.scratch / "credentials").open("a") as file:
                keys = f"aws_access_key_id={server.access_key}\naws_secret_access_key={server.secret_key}"
                print(f"[{server.port}]\n{keys}", file=file)
            self.servers.append(server)
        return self.servers[number]

    def volume(self, data: int, parity: int) -> str:
        servers = [self.server(number) for number in range(data + parity)]
        nodes = [f"{s3.bucket()}?endpoint={s3.endpoint}&profile={s3.port}" for s3 in servers]
        path = Path(tempfile.mkdtemp(dir=self.scratch), "volume.json")
        run(*STOKER, "volume", "create", path, "--parity", parity, *nodes)
        return f"volume://{path}"

    @contextlib.contextmanager
    def limited(self) -> Iterator[None]:
        """Holds what each server sends to its rate, headers included."""
        rules = ["qdisc add dev lo root handle 1: htb"]
        for number, server in enumerate(self.servers, 1):
            rate = f"rate {NODE_BYTES_PER_SECOND}bps burst 256k cburst 256k quantum 65536"
            rules.append(f"class add dev lo parent 1: classid 1:{number} htb {rate}")
            match = f"u32 match ip sport {server.port} 0xffff"
            rules.append(f"filter add dev lo parent 1: protocol ip prio 1 {match} flowid 1:{number}")
        subprocess.run(["tc", "-batch", "-"], input="\n".join(rules) + "\n", text=True, check=True)
        try:
            yield
        finally:
            run("tc", "qdisc", "del", "dev", "lo", "root")


def run(*command: object) -> None:
    subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL)


def write_blocks(url: str, blocks: int, storage: dict[str, str] | None = None) -> str:
    sink = native_storage(storage).create(url)
    for _ in range(blocks):
        sink.write(BLOCK)
    sink.commit()
    return url


def check(buffers: np.ndarray) -> None:
    """Compares a little at a time, which takes no memory to speak of, and clears them."""
    for own, right in zip(buffers.reshape(-1, MIB), itertools.cycle(BLOCK.reshape(-1, MIB))):
        if not np.array_equal(own, right):
            sys.exit("the bytes are wrong")
    buffers.fill(1)


def rate_of(read_into: Callable[[int, np.ndarray], object], size: int) -> float:
    """In MB/s, for one thread that reads a block at a time. The bytes are checked afterwards."""
    buffers = np.ones((size // len(BLOCK), len(BLOCK)), np.uint8)
    start = time.perf_counter()
    for number, buffer in enumerate(buffers):
        read_into(number * len(BLOCK), buffer)
    seconds = time.perf_counter() - start
    check(buffers)
    return size / seconds / 1e6


def rate_of_url(url: str, storage: dict[str, str] | None = None) -> float:
    source = native_storage(storage).open(url)
    return rate_of(source.read_into, source.size)


def rate_of_file(path: Path) -> float:
    with path.open("rb") as file:
        return rate_of(lambda _, buffer: file.readinto(buffer), path.stat().st_size)


@contextlib.contextmanager
def mounted_by(command: list[object], folder: Path, environment: dict[str, str]) -> Iterator[None]:
    folder.mkdir(exist_ok=True)
    log = folder.with_suffix(".log")
    with log.open("wb") as output:
        words = list(map(str, command))
        process = subprocess.Popen(words, env={**os.environ, **environment}, stdout=output, stderr=output)
    with process:
        try:
            wait_until(lambda: is_mounted(folder) or process.poll() is not None)
            if process.poll() is not None:
                sys.exit(log.read_text())
            folder.stat()
            yield
        finally:
            unmount(folder)
            process.kill()


def scaling(options: argparse.Namespace, cluster: Cluster) -> None:
    s3, folder = cluster.server(0), cluster.scratch / "mount"
    single = write_blocks(f"{s3.bucket()}/large", 2, s3.storage)
    # Without parity, since stripes rotate over all nodes, and so parity nodes would add to the speed.
    urls = {
        f"{data}+{parity}": write_blocks(f"{cluster.volume(data, parity)}/large", data)
        for data, parity in [(4, 0), (8, 0), (4, 2)]
    }

    def through_a_mount() -> float:
        with mounted_by([*STOKER, "mount", urls["8+0"].removesuffix("/large"), folder], folder, {}):
            return rate_of_file(folder / "large")

    readers = {
        "one node": lambda: rate_of_url(single, s3.storage),
        **{name: lambda url=url: rate_of_url(url) for name, url in urls.items()},
        "8+0 through a mount": through_a_mount,
    }
    with cluster.limited():
        rounds = [{name: read() for name, read in readers.items()} for _ in range(options.rounds)]
    for name in readers:
        rates, ratios = zip(*((own[name], own[name] / own["one node"]) for own in rounds), strict=True)
        limits = [rate * 1e6 / NODE_BYTES_PER_SECOND for rate in rates]
        print(
            f"{name}: {spread(rates)} MB/s, {spread(ratios)} times one node, {spread(limits)} times its limit"
        )


def train(locations: list[str], victim: int = 0, sign: int = 0) -> tuple[list[int], float, float, int]:
    """The checksums; the longest wait, and the samples a second, after the second; and the retries."""
    sums, times = [], []
    with sk.Loader(sk.open(locations), FIELDS, batch_size=BATCH_SIZE, shuffle=True) as loader:
        for batch in loader:
            times.append(time.perf_counter())
            sums.append(int(batch["video"].view(np.uint64).sum()))
            if len(sums) == 2 and sign:
                os.kill(victim, sign)
        retries = loader.stats()["retries"]
    waits = np.diff(times[1:])
    return sums, waits.max(), len(waits) * BATCH_SIZE / waits.sum(), retries


def losses(options: argparse.Namespace, cluster: Cluster) -> None:
    names = copies(options, cluster.scratch / "set", options.samples)
    url = cluster.volume(4, 2)
    run(*STOKER, "cp", cluster.scratch / "set", url)
    urls = [f"{url}/{name}" for name in names]
    expected, *_ = apart(train, [str(cluster.scratch / "set" / name) for name in names])
    apart(train, urls)  # For the indexes.
    with cluster.limited():
        for fault, sign in [
            ("no fault", 0),
            ("a node frozen", signal.SIGSTOP),
            ("a node killed", signal.SIGKILL),
        ]:
            victim = cluster.servers[1].process.pid
            sums, wait, rate, retries = apart(train, urls, victim, sign)
            os.kill(victim, signal.SIGCONT)
            lost = len(expected) - sum(own == right for own, right in zip(sums, expected, strict=False))
            print(f"{fault}: {lost} of {len(expected)} batches lost or changed,", end=" ")
            print(f"longest wait {wait:.2f} s, {rate:.0f} samples/s, {retries} retries")
    del cluster.servers[1]


def busy_then_idle(url: str, victim: int) -> str:
    buffers = np.ones((64, 4 * MIB), np.uint8)
    before = memory("VmRSS")

    def read_at_once() -> str:
        source = native_storage(None).open(f"{url}/large")
        with concurrent.futures.ThreadPoolExecutor(len(buffers)) as pool:
            list(pool.map(lambda n: source.read_into(n * buffers.shape[1], buffers[n]), range(len(buffers))))
        check(buffers)
        return f"{memory('VmHWM') - before:.0f} MB"

    write_blocks(f"{url}/large", buffers.size // len(BLOCK))
    lines = [f"the most memory beside the buffers, after writing: {memory('VmHWM') - before:.0f} MB"]
    lines.append(f"and after 64 threads have read at once: {read_at_once()}")
    os.kill(victim, signal.SIGSTOP)
    lines.append(f"and after the same with a node frozen: {read_at_once()}")
    os.kill(victim, signal.SIGCONT)
    time.sleep(7)  # Idle threads end.
    start = time.process_time()
    time.sleep(4)
    return "\n".join([*lines, f"idle: {(time.process_time() - start) * 1000:.2f} ms of CPU in 4 s"])


def client(_: argparse.Namespace, cluster: Cluster) -> None:
    url = cluster.volume(4, 2)
    with cluster.limited():
        print(apart(busy_then_idle, url, cluster.servers[0].process.pid))


def mount(options: argparse.Namespace, cluster: Cluster) -> None:
    s3, folder = cluster.server(0), cluster.scratch / "mount"
    url = s3.bucket()
    bucket = url.removeprefix("s3://")
    write_blocks(f"{url}/large", 8, s3.storage)
    small = BLOCK[:100_000].tobytes()
    for number in range(256):
        s3.put(f"{url}/small/{number}", small)

    def commands(endpoint: str) -> dict[str, list[object]]:
        remote = f":s3,provider=Minio,env_auth=true,endpoint='{endpoint}':{bucket}"
        return {
            "Stoker": [*STOKER, "mount", url, folder, "--option", f"endpoint={endpoint}"],
            "s3fs": [
                "s3fs",
                bucket,
                folder,
                "-f",
                "-o",
                f"ro,use_path_request_style,url={endpoint}",
            ],
            "rclone": ["rclone", "mount", remote, folder, "--read-only", "--config", ""],
        }

    def per_second(is_right: Callable[[int], bool], items: list[int]) -> float:
        start = time.perf_counter()
        with concurrent.futures.ThreadPoolExecutor(16) as pool:
            if not all(pool.map(is_right, items)):
                sys.exit("the bytes are wrong")
        return len(items) / (time.perf_counter() - start)

    def small_files() -> float:
        return per_second(lambda number: (folder / f"small/{number}").read_bytes() == small, list(range(256)))

    def random_reads() -> float:
        with (folder / "large").open("rb") as file:
            return per_second(
                lambda at: os.pread(file.fileno(), 4096, at) == BLOCK[at % len(BLOCK) :][:4096].tobytes(),
                random.Random(0).sample(range(0, 8 * len(BLOCK), 4096), 64),
            )

    with FaultProxy(s3.port) as far:
        far.rule = lambda request: far.stall(0.02) or request.forward()
        for title, endpoint, measure in [
            ("a file of 512 MiB, in MB/s", s3.endpoint, lambda: rate_of_file(folder / "large")),
            ("files of 100 kB a second, 20 ms away", far.endpoint, small_files),
            ("random reads of 4 KiB a second", s3.endpoint, random_reads),
        ]:
            rates: dict[str, list[float]] = {}
            for number in range(options.rounds):
                for name, command in list(commands(endpoint).items())[:: (-1) ** number]:
                    with mounted_by(command, folder, s3.environment):
                        rates.setdefault(name, []).append(measure())
            print(title)
            for name, own in rates.items():
                ratios = [ours / theirs for ours, theirs in zip(rates["Stoker"], own, strict=True)]
                print(f"  {name}: {spread(own)}; Stoker over it: {spread(ratios)}", flush=True)


def main() -> None:
    parts = {part.__name__: part for part in (scaling, client, losses, mount)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--videos", type=Path, default="build/workloads/short-gop", help="the short-gop set")
    parser.add_argument("--samples", type=int, default=240, help="in each epoch of `losses`")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if IN_NAMESPACE not in os.environ:
        unshare = ["unshare", "--net", "--mount", *(["--map-root-user"] if os.geteuid() else [])]
        os.execvpe("unshare", [*unshare, sys.executable, *sys.argv], {**os.environ, IN_NAMESPACE: "1"})
    run("ip", "link", "set", "lo", "up")
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        del os.environ[name]
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as stack:
        os.environ.update(
            STOKER_CACHE_DIR=f"{scratch}/cache", AWS_EC2_METADATA_DISABLED="true", no_proxy="127.0.0.1"
        )
        cluster = Cluster(Path(scratch), stack)
        for name in options.parts:
            print(f"== {name}", flush=True)
            parts[name](options, cluster)


if __name__ == "__main__":
    main()
