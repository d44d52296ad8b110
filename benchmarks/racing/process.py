"""A process of its own for each contender: their FFmpeg builds never meet, and a crash ends only one."""

import contextlib
import ctypes
import os
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, TypeVar

Result = TypeVar("Result")


class ContenderError(Exception):
    """The contender raised, crashed or hung."""


class Process:
    """Runs module-level functions in a fresh interpreter, which is replaced if it dies."""

    def __init__(self, **environment: str) -> None:
        search_path = [str(Path(__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]
        self._environment = {
            **os.environ,
            "PYTHONPATH": os.pathsep.join(search_path),
            # Idle OpenMP and BLAS threads spin, which would count as the contender's CPU time.
            "OMP_NUM_THREADS": "1",
            "OPENBLAS_NUM_THREADS": "1",
            **environment,
        }
        self._child: subprocess.Popen[bytes] | None = None

    def call(self, function: Callable[..., Result], *arguments: Any, timeout: float = 180) -> Result:
        if self._child is None:
            self._start()
        try:
            self._pipe.send((function, arguments))
            if not self._pipe.poll(timeout):
                self.close()
                raise ContenderError(f"no answer in {timeout:g} s")
            error, result = self._pipe.recv()
        except (EOFError, ConnectionError):
            status = self._child.wait()
            self._log.seek(0)
            last_words = self._log.read().decode(errors="replace").strip().splitlines()[-1:]
            self.close()
            raise ContenderError(": ".join([f"crashed with status {status}", *last_words])) from None
        if error:
            raise ContenderError(error)
        return result

    def close(self) -> None:
        if self._child is None:
            return
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._child.pid, signal.SIGKILL)  # The group holds its DataLoader workers too.
        self._child.wait()
        self._child = None
        self._pipe.close()
        self._log.close()

    def __enter__(self) -> "Process":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _start(self) -> None:
        ours, theirs = socket.socketpair()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115  Lives as long as the child.
        with theirs:
            self._child = subprocess.Popen(
                [sys.executable, "-c", f"import racing.process; racing.process.serve({theirs.fileno()})"],
                env=self._environment,
                pass_fds=[theirs.fileno()],
                stdout=self._log,
                stderr=self._log,
                start_new_session=True,
            )
        self._pipe = Connection(ours.detach())


def serve(descriptor: int) -> None:
    """The child's side."""
    pipe = Connection(descriptor)
    while True:
        function, arguments = pipe.recv()
        try:
            pipe.send((None, function(*arguments)))
        except Exception as error:
            summary = str(error).strip().partition("\n")[0]
            pipe.send((f"{type(error).__name__}: {summary}", None))


def loaded_ffmpeg() -> str:
    """The FFmpeg that is mapped into this process, by its own account."""
    lines = Path("/proc/self/maps").read_text().splitlines()
    versions = set()
    for path in {line.split(maxsplit=5)[-1] for line in lines if "/libavutil" in line}:
        version_info = ctypes.CDLL(path).av_version_info
        version_info.restype = ctypes.c_char_p
        versions.add(version_info().decode())
    return " and ".join(sorted(versions)) or "unknown"
