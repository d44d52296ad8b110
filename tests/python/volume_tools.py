"""What the tests of volumes share."""

import contextlib
import io
import json
import os
import random
import shutil

import volume_reference

from stoker._storage import native_storage
from stoker.cli import main


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


def stoker(*arguments):
    """Runs a command in this process. Returns its status, and its JSON or else its complaint."""
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(io.StringIO()) as err:
        try:
            status = main([*map(str, arguments), "--json"])
        except SystemExit as stop:
            status = stop.code
    return status, json.loads(out.getvalue()) if out.getvalue() else err.getvalue()


class Volume:
    """A new volume, on folders unless `nodes` are given."""

    def __init__(self, folder, data=4, parity=2, chunk="32KiB", nodes=None, storage=None):
        self.path = folder / "volume.json"
        self.url = f"volume://{self.path}"
        self.nodes = nodes or [folder / f"node{number}" for number in range(data + parity)]
        self.storage = native_storage(storage)
        status, facts = self.run("create", "--parity", parity, "--chunk-size", chunk, *self.nodes)
        assert status == 0, facts

    @property
    def reference(self):
        return volume_reference.Volume(self.path)

    def run(self, action, *arguments):
        return stoker("volume", action, self.path, *arguments)

    def begin(self, name, data, if_version=None):
        sink = self.storage.create(f"{self.url}/{name}", if_version)
        sink.write(data)
        return sink

    def write(self, name, data, if_version=None):
        return self.begin(name, data, if_version).commit()

    def read(self, name):
        return self.storage.open(f"{self.url}/{name}").read()

    def remove(self, name):
        self.storage.remove(f"{self.url}/{name}")

    def files(self):
        found = {}
        self.storage.walk(self.url, lambda name, size, _: found.update({name: size}))
        return found

    def stored(self, top, nodes=None):
        """The nodes' files below `top`."""
        folders = [self.nodes[number] / top for number in nodes or range(len(self.nodes))]
        return [path for folder in folders for path in sorted(folder.rglob("*")) if path.is_file()]

    @contextlib.contextmanager
    def unmounted(self, *numbers):
        """The nodes' folders are empty meanwhile, and must stay so."""
        nodes = [self.nodes[number] for number in numbers]
        for node in nodes:
            node.rename(f"{node}.away")
            node.mkdir()
        yield
        for node in nodes:
            node.rmdir()
            os.rename(f"{node}.away", node)

    def corrupt(self, number, tops=("names", "parts")):
        for top in tops:
            for path in self.stored(top, [number]):
                path.write_bytes(flipped(path.read_bytes()))

    def empty(self, number):
        shutil.rmtree(self.nodes[number])
        self.nodes[number].mkdir()


def flipped(data):
    """With one wrong bit in every 4 kB."""
    wrong = bytearray(data)
    for place in range(min(20, len(data) - 1), len(data), 4000):
        wrong[place] ^= 1
    return bytes(wrong)
