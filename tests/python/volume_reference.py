"""A reader and writer of volumes that shares no code with Stoker, and follows docs/volume-format.md."""

import dataclasses
import json
import secrets
import struct
import time
from pathlib import Path

import numpy as np
from google_crc32c import value as crc32c
from pack_reference import Record

BLOCK = 16384
MAGIC = b"STKVOL1\n"


def _product(a, b):
    result = 0
    for _ in range(8):
        result, a, b = result ^ (a if b & 1 else 0), (a << 1) ^ (0x11D if a & 0x80 else 0), b >> 1
    return result


TIMES = np.array([[_product(a, b) for b in range(256)] for a in range(256)], np.uint8)
INVERSE = (TIMES == 1).argmax(axis=1)


def factors(part, k):
    return np.array([part == j if part < k else INVERSE[part ^ j] for j in range(k)], np.uint8)


def solve(chunks, k):
    """The data chunks from any k, by Gauss's elimination."""
    rows = [np.concatenate([factors(part, k), np.frombuffer(c, np.uint8)]) for part, c in chunks.items()][:k]
    for j in range(k):
        pivot = rows.pop(next(i for i in range(j, k) if rows[i][j]))
        pivot = TIMES[INVERSE[pivot[j]]][pivot]
        rows = [row ^ TIMES[row[j]][pivot] if row[j] else row for row in rows]
        rows.insert(j, pivot)
    return b"".join(row[k:].tobytes() for row in rows)


def _number(value):
    bits, out = value << 1, b""
    while bits >= 0x80:
        bits, out = bits >> 7, out + bytes([bits & 0x7F | 0x80])
    return out + bytes([bits])


@dataclasses.dataclass
class State:
    generation: int = 0
    change: int = 0
    earlier: list = dataclasses.field(default_factory=list)
    fence: int = 0
    exists: int = 0
    began: int = 0
    random: int = 0
    size: int = 0
    chunk: int = 0
    content: bytes = b""

    @classmethod
    def read(cls, record):
        return cls(*record.take("nw"), record.list("w"), *record.take("nnwwnnt"))

    @property
    def id(self):
        return f"{self.began:016x}{self.random:016x}"

    def encoded(self):
        head = _number(self.generation) + struct.pack("<Q", self.change) + _number(len(self.earlier))
        head += struct.pack(f"<{len(self.earlier)}Q", *self.earlier) + _number(self.fence)
        head += _number(self.exists) + struct.pack("<2Q", self.began, self.random)
        return head + b"".join(map(_number, (self.size, self.chunk, len(self.content)))) + self.content


class Volume:
    """`fetch(url)` returns an object of a bucket node, or None. Only folders are written."""

    def __init__(self, path, fetch=None):
        self.spec = json.loads(Path(path).read_text())
        assert self.spec["stoker_volume"] == 1
        places = [node["location"] for node in self.spec["nodes"]]
        self.nodes = [place if "://" in place else Path(path).parent / place for place in places]
        self.n = len(self.nodes)
        self.k = self.n - self.spec["parity"]
        self._fetch = fetch

    def _object(self, node, key, start=0, size=-1):
        place = self.nodes[node]
        if isinstance(place, str):
            root, mark, query = place.partition("?")
            return self._fetch(f"{root}/{key}{mark}{query}") or b""
        if not (place / key).is_file():
            return b""
        with (place / key).open("rb") as file:
            file.seek(start)
            return file.read(size)

    def _sum(self, name, rest):
        return struct.pack("<I", crc32c(self.spec["id"].encode() + name.encode() + rest))

    @staticmethod
    def record_key(name):
        return "names/" + name.replace("/", ".d/") + ".f"

    @staticmethod
    def part_key(name, state):
        folders, slash, last = name.replace("/", ".d/").encode().rpartition(b"/")
        if len(last) > 200:
            cut = next((at for at in (128, 127, 126) if last[at] & 0xC0 != 0x80), 125)
            last = last[:cut] + b".c/" + last[cut:]
        return f"parts/{(folders + slash + last).decode()}.{state.id}"

    def state(self, name):
        states = [State()]
        for node in range(self.n):
            stored = self._object(node, self.record_key(name))
            if stored.startswith(MAGIC) and stored[-4:] == self._sum(name, stored[:-4]):
                record = Record(stored[8:-4])
                states.append(State.read(record))
                if record.take("wwn")[2]:
                    State.read(record)
                record.end()
        return max(states, key=lambda state: state.generation)

    def _framed(self, name, state, stripe, part, chunk):
        blocks = [chunk[start : start + BLOCK] for start in range(0, len(chunk), BLOCK)]
        return b"".join(
            block + self._sum(name, state.id.encode() + struct.pack("<3Q", stripe, part, number) + block)
            for number, block in enumerate(blocks)
        )

    def _stripes(self, state):
        """Each one's number, start in the file, chunk length, and start in a part."""
        for stripe, start in enumerate(range(0, state.size, self.k * state.chunk)):
            length = -(-min(state.size - start, self.k * state.chunk) // self.k)
            yield stripe, start, length, stripe * (state.chunk + 4 * -(-state.chunk // BLOCK))

    def node_of(self, state, stripe, part):
        return (state.random + stripe * self.k + part) % self.n

    def get(self, name, without=()):
        """The file, or None if there is none. The parts on the nodes `without` are not looked at."""
        state = self.state(name)
        if not state.exists or not state.chunk:
            return state.content if state.exists else None
        file = b""
        for stripe, _, length, offset in self._stripes(state):
            chunks = {}
            for part in range(self.n):
                node, key = self.node_of(state, stripe, part), self.part_key(name, state)
                key += f"/{stripe}" if isinstance(self.nodes[node], str) else ""
                size = length + 4 * -(-length // BLOCK)
                stored = b"" if node in without else self._object(node, key, offset, size)
                chunk = b"".join(stored[at : at + BLOCK + 4][:-4] for at in range(0, size, BLOCK + 4))
                if len(chunk) == length and stored == self._framed(name, state, stripe, part, chunk):
                    chunks[part] = chunk
            assert len(chunks) >= self.k, f"{name}: stripe {stripe} has {len(chunks)} sound chunks"
            file += solve(chunks, self.k)
        return file[: state.size]

    def _store(self, node, key, data):
        (self.nodes[node] / key).parent.mkdir(parents=True, exist_ok=True)
        (self.nodes[node] / key).write_bytes(data)

    def store_record(self, node, name, committed, ballot=0, accepted=None):
        stored = MAGIC + committed.encoded() + struct.pack("<2Q", ballot, ballot)
        stored += _number(1) + accepted.encoded() if accepted else _number(0)
        self._store(node, self.record_key(name), stored + self._sum(name, stored))

    def store_parts(self, name, data):
        """Returns the state that would commit them."""
        old, random = self.state(name), secrets.randbits(64)
        earlier = [old.change, *old.earlier][:32] if old.generation else []
        state = State(old.generation + 1, random, earlier, old.fence, 1, time.time_ns() // 1000, random)
        state.size = len(data)
        if len(data) <= 2048:
            return dataclasses.replace(state, content=data)
        state.chunk, parts = self.spec["chunk_bytes"], [b""] * self.n
        for stripe, start, length, _ in self._stripes(state):
            padded = data[start : start + self.k * length].ljust(self.k * length, b"\0")
            rows = np.frombuffer(padded, np.uint8).reshape(self.k, length)
            for part in range(self.n):
                terms = [TIMES[f][row] for f, row in zip(factors(part, self.k), rows, strict=True) if f]
                chunk = np.bitwise_xor.reduce(terms).tobytes()
                parts[self.node_of(state, stripe, part)] += self._framed(name, state, stripe, part, chunk)
        for node, part in enumerate(parts):
            self._store(node, self.part_key(name, state), part)
        return state

    def put(self, name, data):
        """For when nobody else writes."""
        old, state = self.state(name), self.store_parts(name, data)
        for node in range(self.n):
            self.store_record(node, name, state)
            (self.nodes[node] / self.part_key(name, old)).unlink(missing_ok=True)
