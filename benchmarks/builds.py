"""Compares the CPU time of two installations of Stoker, such as the wheel and a source build, in turns."""

import argparse
import contextlib
import statistics
import subprocess
import sys
import time
from pathlib import Path

import stoker as sk
from racing.workloads import WORKLOADS


def serve(name: str, sets: Path) -> None:
    """Makes the same samples for each line of input, and prints the CPU seconds that one took."""
    workload = WORKLOADS[name]
    files = workload.originals(sets)
    data = sk.open([files[row % len(files)] for row in range(2 * workload.round_samples)])
    for _ in sys.stdin:
        start = time.process_time()
        with sk.Loader(
            data, {"x": workload.field}, batch_size=workload.round_batch_size, threads=1
        ) as loader:
            samples = sum(len(batch["x"]) for batch in loader)
            print((time.process_time() - start) / samples, flush=True)


def compare(name: str, pythons: list[str], sets: Path, rounds: int) -> str:
    times: list[list[float]] = [[], []]
    with contextlib.ExitStack() as stack:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        commands = [[python, __file__, *pythons, "--sets", sets, "--serve", name] for python in pythons]
        servers = [stack.enter_context(subprocess.Popen(command, **pipes)) for command in commands]
        for turn in range(rounds + 1):  # The first builds the indexes, and is not counted.
            for side in (turn % 2, 1 - turn % 2):
                print(file=servers[side].stdin, flush=True)
                times[side].append(float(servers[side].stdout.readline()))
    first, second = (side[1:] for side in times)
    ratios = [b / a for a, b in zip(first, second, strict=True)]
    medians = " | ".join(f"{1000 * statistics.median(side):.3g}" for side in (first, second))
    return (
        f"| `{name}` | {medians} | {statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f}) |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pythons", nargs=2, metavar="PYTHON", help="the interpreter of each installation")
    parser.add_argument("--sets", type=Path, default=Path("build/workloads"), help="as race.py makes them")
    parser.add_argument("--workloads", nargs="+", default=["320p", "720p", "jpeg"])
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--serve", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.serve:
        return serve(arguments.serve, arguments.sets)
    print("| Workload | First, ms | Second, ms | Second over first (range) |\n|---|---|---|---|")
    for name in arguments.workloads:
        print(compare(name, arguments.pythons, arguments.sets, arguments.rounds), flush=True)


if __name__ == "__main__":
    main()
