"""Tiny videos, good and bad."""

import subprocess
from dataclasses import dataclass
from pathlib import Path

# Containers that are indexed in different ways.
ENCODINGS = {
    "h264.mp4": ["-c:v", "libx264", "-g", "12"],
    "h264.ts": ["-c:v", "libx264", "-g", "12"],
    "vp9.webm": ["-c:v", "libvpx-vp9", "-g", "12"],
    "mpeg4.avi": ["-c:v", "mpeg4", "-bf", "2"],
}
_SECONDS_EACH = 2


@dataclass(frozen=True)
class Files:
    """Their names, by row. The `good` rows always give a clip, the `damaged` ones may, and the rest never."""

    names: list[str]
    good: range
    damaged: range


def encode(size: str, seconds: int, *output: str | Path) -> None:
    source = ["-f", "lavfi", "-i", f"testsrc2=size={size}:rate=24:duration={seconds}"]
    subprocess.run(["ffmpeg", "-nostdin", "-v", "error", *source, *output], check=True)


def distinct_files(folder: Path, each: int) -> Files:
    """No two are alike, so that one file's bytes in another's place would show."""
    folder.mkdir()
    cuts = ["-force_key_frames", f"expr:gte(t,n_forced*{_SECONDS_EACH})", "-flags", "+cgop", "-f", "segment"]
    cuts += ["-segment_time", str(_SECONDS_EACH), "-reset_timestamps", "1", "-sc_threshold", "1000000000"]
    for name, codec in ENCODINGS.items():
        encode("64x48", each * _SECONDS_EACH, *codec, *cuts, folder / f"%d-{name}")
    good = [f"{number}-{name}" for number in range(each) for name in ENCODINGS]
    mp4, ts = ((folder / name).read_bytes() for name in good[:2])
    middle = len(mp4) // 2
    damaged = {"hole.mp4": mp4[:middle] + bytes(2000) + mp4[middle + 2000 :], "short.ts": ts[: len(ts) // 2]}
    bad = {
        "page.mp4": b"<html>Not found</html>",
        "empty.mp4": b"",
        "zeros.webm": bytes(20_000),
        "no-index.mp4": mp4[:middle],
    }
    for name, content in (damaged | bad).items():
        (folder / name).write_bytes(content)
    names = [*good, *damaged, *bad, "missing.mp4"]
    return Files(names, range(len(good)), range(len(good), len(good) + len(damaged)))
