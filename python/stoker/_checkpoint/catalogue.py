"""The index of a distributed checkpoint, as docs/formats.md gives it."""

import dataclasses
import hashlib
import json
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch.distributed.checkpoint.metadata import (
    BytesStorageMetadata,
    ChunkStorageMetadata,
    Metadata,
    StorageMeta,
    TensorProperties,
    TensorStorageMetadata,
)

from stoker import _core
from stoker._checkpoint.values import decode, encode
from stoker._errors import DataError

_FORMAT = "stoker.checkpoint"
_VERSION = 1

Offsets = tuple[int, ...]


@dataclasses.dataclass
class Catalogue:
    """Where the things are that torch's Metadata describes."""

    chunks: dict[tuple[str, Offsets], tuple[str, Offsets]]  # The file and the sizes, by name and offsets.
    values: dict[str, Any]  # As JSON.
    pickles: dict[str, str]  # The file of each.
    checksum: str = ""

    def files(self) -> list[str]:
        return sorted({file for file, _ in self.chunks.values()} | set(self.pickles.values()))


def chunk_key(name: str, offsets: Sequence[int], sizes: Sequence[int]) -> str:
    ranges = ",".join(f"{start}:{start + size}" for start, size in zip(offsets, sizes, strict=True))
    return f"{name}[{ranges}]"


def pickle_key(name: str) -> str:
    return f"{name}[pickle]"


def _checksum(document: dict[str, Any]) -> str:
    rest = {key: value for key, value in document.items() if key != "checksum"}
    return hashlib.sha256(json.dumps(rest, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def index_text(metadata: Metadata, catalogue: Catalogue, generation: int) -> str:
    """Raises NotJsonError if the planner's own data has no form in JSON."""
    files = {file: number for number, file in enumerate(catalogue.files())}
    tensors = {
        name: {
            "dtype": str(entry.properties.dtype).removeprefix("torch."),
            "shape": list(entry.size),
            "chunks": [
                [files[catalogue.chunks[name, tuple(chunk.offsets)][0]], [*chunk.offsets], [*chunk.sizes]]
                for chunk in entry.chunks
                if math.prod(chunk.sizes) > 0
            ],
        }
        for name, entry in metadata.state_dict_metadata.items()
        if isinstance(entry, TensorStorageMetadata)
    }
    document = {
        "format": _FORMAT,
        "version": _VERSION,
        _core.generation_key: generation,
        "files": list(files),
        "tensors": tensors,
        "values": catalogue.values,
        "pickles": {name: files[file] for name, file in catalogue.pickles.items()},
        "planner": encode(metadata.planner_data),
    }
    document["checksum"] = _checksum(document)
    lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in document.items())
    return "{\n" + ",\n".join(lines) + "\n}\n"


def _metadata_in(document: dict[str, Any]) -> Metadata:
    files = document["files"]
    if not all(isinstance(file, str) and "/" not in file for file in files):
        raise ValueError("a file lies outside the folder")
    catalogue = Catalogue({}, document["values"], {}, document["checksum"])
    catalogue.pickles = {name: files[number] for name, number in document["pickles"].items()}
    entries: dict[str, TensorStorageMetadata | BytesStorageMetadata] = {}
    for name, entry in document["tensors"].items():
        dtype = vars(torch).get(entry["dtype"])
        if not isinstance(dtype, torch.dtype):
            raise ValueError(f"torch {torch.__version__} has no dtype {entry['dtype']!r}")
        chunks = []
        for number, offsets, sizes in entry["chunks"]:
            catalogue.chunks[name, tuple(offsets)] = files[number], tuple(sizes)
            chunks.append(ChunkStorageMetadata(torch.Size(offsets), torch.Size(sizes)))
        entries[name] = TensorStorageMetadata(TensorProperties(dtype), torch.Size(entry["shape"]), chunks)
    entries.update({name: BytesStorageMetadata() for name in (*catalogue.values, *catalogue.pickles)})
    return Metadata(entries, decode(document["planner"]), catalogue, StorageMeta(save_id=catalogue.checksum))


def parse_index(name: str, text: bytes) -> Metadata:
    """Its `storage_data` is the Catalogue."""
    try:
        document = json.loads(text)
    except (ValueError, RecursionError):
        raise DataError(name, "is damaged: it is not JSON") from None
    if not isinstance(document, dict) or document.get("format") != _FORMAT:
        raise DataError(name, "is not the index of a checkpoint")
    if document.get("version") != _VERSION:
        raise DataError(
            name, f"has format version {document.get('version')}, and this Stoker reads {_VERSION}"
        )
    if document.get("checksum") != _checksum(document):
        raise DataError(name, "is damaged: its checksum does not match")
    try:
        return _metadata_in(document)
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        raise DataError(name, f"cannot be read: {error}") from None
