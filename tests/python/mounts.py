"""`stoker mount` as a process of its own."""

import contextlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path

STOKER = [sys.executable, "-m", "stoker"]


def is_mounted(folder):
    """By the kernel's table, which asks the mount nothing."""
    return any(line.split()[1] == str(folder) for line in Path("/proc/self/mounts").read_text().splitlines())


def wait_until(condition, seconds=60):
    end = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < end, "it did not happen"
        time.sleep(0.01)


def unmount(folder):
    if is_mounted(folder):
        subprocess.run(["fusermount3", "-u", "-z", folder], check=True)


class Mount:
    def __init__(self, folder, process, log):
        self.folder = folder
        self.process = process
        self._log = log

    def __truediv__(self, name):
        return self.folder / name

    def log(self):
        return self._log.read_text()

    def ended(self):
        """Waits for a clean end, and returns what it printed."""
        printed, _ = self.process.communicate(timeout=60)
        assert self.process.returncode == 0, self.log()
        assert not is_mounted(self.folder)
        return json.loads(printed)

    def stop(self):
        self.process.terminate()
        return self.ended()


@contextlib.contextmanager
def mounted(url, folder, *options, environment=None):
    folder.mkdir(exist_ok=True)
    log = folder.with_suffix(".log")
    with log.open("wb") as errors:
        process = subprocess.Popen(
            [*STOKER, "mount", url, folder, "--json", *map(str, options)],
            env={**os.environ, **(environment or {})},
            stdout=subprocess.PIPE,
            stderr=errors,
        )
    with process:
        try:
            wait_until(lambda: process.poll() is not None or " mounted " in log.read_text())
            assert process.poll() is None, log.read_text()
            yield Mount(folder, process, log)
        finally:
            process.kill()
            unmount(folder)
