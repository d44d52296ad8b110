"""Runs decode_floor."""

import subprocess
from collections.abc import Sequence
from pathlib import Path

from racing.process import ContenderError
from racing.request import Request


def run_floor(program: Path, requests: Sequence[Request]) -> tuple[float, str]:
    """CPU seconds for all the requests, and FFmpeg's version."""
    if not program.is_file():
        raise ContenderError(f"{program} is not built: configure with -DSTOKER_BENCHMARKS=ON")
    clips = "".join(f"{request.path}\t{' '.join(map(str, request.frames))}\n" for request in requests)
    done = subprocess.run([program.resolve()], input=clips, capture_output=True, text=True)
    if done.returncode:
        raise ContenderError(done.stderr.strip() or f"crashed with status {done.returncode}")
    seconds, version = done.stdout.split(maxsplit=1)
    return float(seconds), version.strip()
