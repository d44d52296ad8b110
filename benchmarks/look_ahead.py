"""CPU time per sample, epoch by epoch, with `Cache(epochs=8)`, without it, and of the best peer."""

import argparse
import contextlib
import json
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from racing import ahead_runs
from racing.draws import draw
from racing.entrant import Entrant, describe
from racing.peers import PEERS, UNRANKED
from racing.process import ContenderError, Process
from racing.workloads import WORKLOADS, Files, Workload

PEER_EVERY_EPOCHS = 4
# A peer that takes this many times as long as the best sits out the other epochs.
FAR_BEHIND = 1.15


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--sets", type=Path, default=Path(__file__).parents[1] / "build/workloads", help="as in race.py")
    add("--workloads", nargs="+", choices=WORKLOADS, default=["320p", "720p"])
    add("--peers", nargs="*", choices=PEERS, default=[name for name in PEERS if name not in UNRANKED])
    add("--rows", type=int, default=24, help="best a multiple of 8, and of the set's files")
    add("--epochs", type=int, default=8, help="the cache's; three times as many are run")
    add(
        "--machines", type=int, default=1, help="time one of so many, each with --rows and a cache of its own"
    )
    add("--json", action="store_true")
    arguments = parser.parse_args()
    if arguments.machines > 1:
        arguments.peers = []  # They would not make the same clips.
    return arguments


def send_to_disk(folder: Path) -> tuple[float, int]:
    """A real run's clips outgrow the page cache. Returns the CPU seconds that this took, and their bytes."""
    start, size = time.process_time(), 0
    for clip in folder.glob("stoker-clips-*/*/*"):
        with contextlib.suppress(FileNotFoundError), clip.open("rb") as file:
            os.fdatasync(file)
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            size += os.fstat(file.fileno()).st_size
    return time.process_time() - start, size


def tuned_peers(
    names: list[str], workload: Workload, files: Files, stack: contextlib.ExitStack
) -> list[Entrant]:
    warm_up, *trial = draw(workload, files, 4, seed=1)
    entrants = []
    for name in filter(workload.suits, names):
        entrant = Entrant(name, stack.enter_context(Process()))
        try:
            entrant.tune(warm_up, [[one] for one in trial])
            entrants.append(entrant)
        except ContenderError as error:
            print(f"{name}: {error}", file=sys.stderr)
    return entrants


def measure(workload: Workload, arguments: argparse.Namespace, scratch: Path) -> dict[str, Any]:
    files, folder, rows = Files(workload, arguments.sets, scratch), scratch / "cache", arguments.rows
    reach, machines = arguments.epochs, arguments.machines
    ahead_ms: list[float] = []
    plain_ms: list[float] = []
    over_plain: dict[str, list[float]] = {}
    most_bytes = 0
    with contextlib.ExitStack() as stack:
        entrants = tuned_peers(arguments.peers, workload, files, stack)
        ahead, plain = stack.enter_context(Process()), stack.enter_context(Process())
        paths = files.rows(rows * machines)
        ahead.call(ahead_runs.begin, workload.field, paths, str(folder), reach, machines)
        plain.call(ahead_runs.begin, workload.field, paths, None, 1, machines)
        for epoch in range(3 * reach):
            seconds, checksums = ahead.call(ahead_runs.epoch)
            flushing, size = send_to_disk(folder)
            most_bytes = max(most_bytes, size)
            ahead_ms.append(1000 * (seconds + flushing) / rows)
            seconds, right = plain.call(ahead_runs.epoch)
            plain_ms.append(1000 * seconds / rows)
            if checksums != right:
                sys.exit(f"{workload.name}: the batches of epoch {epoch + 1} differ")
            if epoch >= reach and epoch % PEER_EVERY_EPOCHS == 0 and entrants:
                draws = draw(workload, files, rows, seed=0, epoch=epoch)
                times = {entrant: 1000 * entrant.cpu_time(draws) for entrant in entrants}
                entrants = [one for one in entrants if times[one] <= FAR_BEHIND * min(times.values())]
                for entrant, ms in times.items():
                    over_plain.setdefault(entrant.name, []).append(ms / plain_ms[-1])
    later_ahead, later_plain = (statistics.mean(ms[reach:]) for ms in (ahead_ms, plain_ms))
    result = {
        "ms_by_epoch": ahead_ms,
        "plain_ms_by_epoch": plain_ms,
        "ms": later_ahead,
        "plain_ms": later_plain,
        "plain_ratio": later_plain / later_ahead,
        "most_cache_bytes_per_row": most_bytes / rows,
    }
    if entrants:
        best = min(entrants, key=lambda entrant: statistics.mean(over_plain[entrant.name]))
        result["best_peer"] = f"{best.name} {describe(best.setting)}"
        result["peer_ratio"] = statistics.mean(over_plain[best.name]) * result["plain_ratio"]
    return result


def show(name: str, result: dict[str, Any]) -> None:
    epochs = len(result["ms_by_epoch"])
    print(f"{name}, with the same bytes in all {epochs} epochs. CPU ms per sample:")
    print("  with it   ", *(f"{ms:4.0f}" for ms in result["ms_by_epoch"]))
    print("  without it", *(f"{ms:4.0f}" for ms in result["plain_ms_by_epoch"]))
    print(f"  epochs {epochs // 3 + 1} to {epochs}: {result['ms']:.1f} against {result['plain_ms']:.1f}")
    print(f"  Stoker without it takes {result['plain_ratio']:.2f} times as long")
    if "best_peer" in result:
        print(f"  the best peer takes {result['peer_ratio']:.2f} times as long: {result['best_peer']}")
    print(f"  the cache held at most {result['most_cache_bytes_per_row'] / 1e6:.1f} MB a row", flush=True)


def main() -> None:
    arguments = parse_arguments()
    results = {}
    for name in arguments.workloads:
        with tempfile.TemporaryDirectory(prefix="stoker-ahead-") as scratch:
            os.environ["STOKER_CACHE_DIR"] = f"{scratch}/indexes"
            results[name] = measure(WORKLOADS[name], arguments, Path(scratch))
        if not arguments.json:
            show(name, results[name])
    if arguments.json:
        print(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
