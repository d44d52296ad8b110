"""Whether a process's memory and open files stay flat.

Its readings are cut into fifths, and the first is warm-up. They are not flat if the last fifth's median
memory exceeds the second's by 5% of what was resident, or it has more open files beyond some slack.
Connections come and go with a store's faults, so they need only stay within the number that Stoker keeps.
Memory is counted twice: what is resident, and what malloc has handed out. A leak would first fill the room
that earlier peaks have left free, and show only in the latter.
"""

import contextlib
import ctypes
import os
import statistics
from collections.abc import Sequence
from pathlib import Path

PARTS = 5
_MOST_SOCKETS = 256 + 8  # docs/storage.md, and a few that are no connections.


class _MallocInfo(ctypes.Structure):
    _fields_ = tuple(
        (name, ctypes.c_size_t)
        for name in "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost".split()  # noqa: SIM905
    )


_mallinfo2 = ctypes.CDLL(None).mallinfo2
_mallinfo2.restype = _MallocInfo


def reading() -> tuple[int, int, int, int]:
    """This process's resident bytes, allocated bytes, open files and sockets."""
    resident = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    heap = _mallinfo2()
    targets = []
    for name in os.listdir("/proc/self/fd"):
        with contextlib.suppress(FileNotFoundError):
            targets.append(os.readlink(f"/proc/self/fd/{name}"))
    sockets = sum(target.startswith("socket:") for target in targets)
    return resident, heap.uordblks + heap.hblkhd, len(targets) - sockets, sockets


def growth(title: str, readings: Sequence[Sequence[int]], spare_files: int) -> list[str]:
    """Prints the fifths, and returns what grew."""
    parts = [readings[len(readings) * i // PARTS : len(readings) * (i + 1) // PARTS] for i in range(PARTS)]
    memory = {
        kind: [statistics.median(own[place] for own in part) for part in parts]
        for place, kind in enumerate(["resident", "allocated"])
    }
    files, sockets = ([max(own[place] for own in part) for part in parts] for place in (2, 3))
    spare_bytes = 0.05 * memory["resident"][1]
    grown = [f"{kind} memory" for kind, sizes in memory.items() if sizes[-1] > sizes[1] + spare_bytes]
    grown += ["open files"] * (files[-1] > files[1] + spare_files)
    grown += ["sockets"] * (max(sockets) > _MOST_SOCKETS)
    print(f"{title}: {'GROWING' if grown else 'flat'}")
    for kind, sizes in memory.items():
        print(f"  median {kind + ' MB':12}", *(f"{size / 1e6:7.1f}" for size in sizes))
    print("  most open files    ", *(f"{count:7}" for count in files))
    print("  most sockets       ", *(f"{count:7}" for count in sockets), flush=True)
    return grown
