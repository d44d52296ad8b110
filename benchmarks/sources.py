"""What it costs to read the same clips from a folder, tar shards and tables.

A sample is a clip's first frame, which is cheap enough for the source's own cost to show. Each run is a fresh
process that opens the source and reads one shuffled epoch on one thread: first with an empty cache folder,
then with what that run left there. The exit status is 1 if any source gives other batches than the folder.
"""

import argparse
import hashlib
import json
import os
import re
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

import stoker as sk

FILES = 4
COLUMNS = {"folder": "path", "tar": "mp4"}
CODECS = ("none", "snappy", "zstd")
SOURCES = ("folder", "tar", *(f"parquet-{codec}" for codec in CODECS), "delta", "iceberg")


def write_sources(videos: list[Path], count: int, top: Path) -> None:
    """Each with its writer's defaults."""
    import pyarrow as pa
    import pyarrow.parquet as pq
    from deltalake import write_deltalake
    from pyiceberg.catalog.sql import SqlCatalog

    for source in SOURCES:
        (top / source).mkdir()
    catalog = SqlCatalog("benchmark", uri="sqlite:///:memory:", warehouse=top.as_uri())
    catalog.create_namespace("space")
    iceberg = catalog.create_table("space.clips", pa.schema({"video": "binary"}), (top / "iceberg").as_uri())
    for file in range(FILES):
        clips = []
        with tarfile.open(top / f"tar/{file}.tar", "w") as shard:
            for n in range(file * count // FILES, (file + 1) * count // FILES):
                # An MP4 box of its own, or Parquet would store equal clips once.
                clips.append(videos[n % len(videos)].read_bytes() + b"\0\0\0\x10free" + n.to_bytes(8, "big"))
                (path := top / f"folder/{n:06}.mp4").write_bytes(clips[-1])
                shard.add(path, path.name)
        rows = pa.table({"video": clips})
        for codec in CODECS:
            pq.write_table(rows, top / f"parquet-{codec}/{file}.parquet", compression=codec)
        write_deltalake(top / "delta", rows, mode="append")
        iceberg.append(rows)


def counter(file: str, name: str) -> int:
    return int(re.findall(rf"{name}:\s*(\d+)", Path("/proc/self", file).read_text())[0])


def measure(source: Path) -> dict[str, float | str]:
    data = sk.open(source)
    video = sk.Video(COLUMNS.get(source.name, "video"), sk.At(indices=[0]), [sk.Resize((64, 64))])
    Path("/proc/self/clear_refs").write_text("5")  # Forgets the peak so far.
    memory, read, start = counter("status", "VmRSS"), counter("io", "rchar"), time.process_time()
    digest = hashlib.sha256()
    with sk.Loader(data, {"video": video}, batch_size=8, shuffle=True, threads=1) as loader:
        for batch in loader:
            digest.update(batch["video"])
    return {
        "ms": (time.process_time() - start) * 1000 / len(data),
        "kib": (counter("io", "rchar") - read) / 1024 / len(data),
        "mib": (counter("status", "VmHWM") - memory) / 1024,
        "digest": digest.hexdigest(),
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", type=Path, help="a folder of MP4 files, which are repeated")
    parser.add_argument("--clips", type=int, default=600)
    parser.add_argument("--measure", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.measure:
        print(json.dumps(measure(arguments.videos)))
        return 0

    digests = set()
    with tempfile.TemporaryDirectory() as folder:
        top = Path(folder)
        write_sources(sorted(arguments.videos.glob("*.mp4")), arguments.clips, top)
        print("| Source | CPU per sample, ms | Read per sample, KiB | Peak memory, MiB |\n|---|---|---|---|")
        for source in SOURCES:
            command = [sys.executable, __file__, "--measure", str(top / source)]
            environment = os.environ | {"STOKER_CACHE_DIR": str(top / "cache")}
            runs = [json.loads(subprocess.check_output(command, env=environment)) for _ in range(2)]
            digests |= {run["digest"] for run in runs}
            forms = {"ms": ".1f", "kib": ".0f", "mib": ".0f"}
            cells = [" / ".join(format(run[name], form) for run in runs) for name, form in forms.items()]
            print(f"| {source} | {' | '.join(cells)} |", flush=True)
    print("The batches are the same." if len(digests) == 1 else "The batches differ.")
    return 0 if len(digests) == 1 else 1


if __name__ == "__main__":
    sys.exit(main())
