"""Where a loader's CPU time goes on each workload, by `perf`: shares by library, and the top functions."""

import argparse
import collections
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import stoker as sk
from racing.workloads import WORKLOADS, Files

PARTS = {
    "codec": r"libav|libdav1d|libjpeg",
    "transform": r"stoker::N_|Taps|taps|AxisFilter|fixed_point",
    "kernel": r"\[kernel",
    "libc": r"/libc\.so",
    "Python": r"python3[^/]*\)$|numpy",
}


def load(name: str, paths: list[str], seconds: float) -> None:
    """Prints when the warm-up ended, on perf's clock."""
    workload = WORKLOADS[name]
    options = {"batch_size": workload.round_batch_size, "threads": 1, "memory": 0}
    with sk.Loader(sk.open(paths), {"video": workload.field}, **options) as loader:
        for _ in range(2):
            collections.deque(loader, 3)  # Holding several makes it touch every buffer that it may need.
        print(time.monotonic())
        end = time.process_time() + seconds
        while time.process_time() < end:
            for _ in loader:
                if time.process_time() >= end:
                    break


def profile(name: str, paths: list[str], seconds: float, scratch: str) -> list[str]:
    """For each sample of the steady state, its function and library."""
    data = f"{scratch}/perf.data"
    record = ["perf", "record", "-q", "-e", "cpu-clock", "-F", "2000", "-k", "monotonic", "-o", data]
    command = [*record, sys.executable, __file__, "load", name, str(seconds), *paths]
    start = float(subprocess.check_output(command, text=True))
    script = subprocess.check_output(["perf", "script", "-i", data, "-F", "time,ip,sym,dso"], text=True)
    samples = [line.split(None, 2) for line in script.splitlines()]
    steady = [place for at, _, place in samples if float(at.rstrip(":")) >= start]
    return steady[: int(2000 * seconds)]


def main() -> None:
    if sys.argv[1:2] == ["load"]:
        return load(sys.argv[2], sys.argv[4:], float(sys.argv[3]))
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--sets", type=Path, default=Path(__file__).parents[1] / "build/workloads", help="as in race.py")
    add("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS)[:9])
    add("--seconds", type=float, default=4, help="of CPU time, for each")
    add("--functions", type=int, default=0, help="also list so many outside the codec")
    arguments = parser.parse_args()
    print("| Workload |", " | ".join([*PARTS, "the rest"]), "|")
    with tempfile.TemporaryDirectory(prefix="stoker-profiles-") as scratch:
        for name in arguments.workloads:
            files = Files(WORKLOADS[name], arguments.sets, Path(scratch))
            paths = files.stokers_rows(WORKLOADS[name].round_samples)
            samples = profile(name, paths, arguments.seconds, scratch)
            parts = [next((part for part in PARTS if re.search(PARTS[part], one)), None) for one in samples]
            shares = [f"{parts.count(part) / len(parts):.1%}" for part in [*PARTS, None]]
            print(f"| `{name}` |", " | ".join(shares), "|", flush=True)
            others = (one for one, part in zip(samples, parts, strict=True) if part != "codec")
            for place, count in collections.Counter(others).most_common(arguments.functions):
                print(f"    {count / len(samples):5.1%} {re.sub(r'[(]/.*/', '(', place)[-110:]}")


if __name__ == "__main__":
    main()
