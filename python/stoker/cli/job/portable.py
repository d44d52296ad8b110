"""A pipeline file as another machine must have it: with absolute paths, pinned versions, and no secret."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import stoker as sk
from stoker._arguments import byte_count
from stoker._core import without_secrets
from stoker._pipeline import filters
from stoker._pipeline.document import Entries, Items, Node, Scalar
from stoker._pipeline.file import PipelineFile
from stoker._storage import KEY_VARIABLES
from stoker.cli import pipeline as pipeline_argument
from stoker.cli.job import MOST_NAME_LETTERS
from stoker.cli.job.yaml_text import Bare
from stoker.cli.outcome import JobError, UsageError

_SECRET_OPTION = re.compile("auth|cookie|key|secret|token|password|credential|connection_string|sig", re.I)
_MOST_ROWS_PROBED = 256
_SHORTEST_SECRET = 8
_NO_SECRETS = "and a job may hold no secret; use credentials that come from the environment"


class Portable:
    """A pipeline file, checked as far as it can be without its data.

    Attributes:
        tree: The file's values, as they were written.
        sources: The arguments of `stoker.open` for each source.
        keys: The variables that stand for the keys that were taken out of each source.
        data: The rows that meet the filter, or a sample if that takes probing many; None until `open`.
        share: How much of the data that is.
        notes: What the user should know.
    """

    def __init__(self, path: str) -> None:
        if not pipeline_argument.is_yaml(path):
            remedy = "`stoker draft --data SOURCE` writes one"
            raise UsageError(f"{without_secrets(path)}: a job is made from a pipeline file (.yaml); {remedy}")
        if not Path(path).exists():
            raise UsageError(f"{without_secrets(path)}: no such file")
        self.path = path
        self.file = PipelineFile.read(path)
        self.tree: dict[str, Any] = _values_of(self.file._root)
        self.keys: list[dict[str, str]] = []
        self.sources = [self._without_keys(source) for source in self.file.openings()]
        self.data: sk.Dataset | None = None
        self.share = 1.0
        self.notes: list[str] = []

    @property
    def name(self) -> str:
        letters = re.sub(r"^[^a-z]+", "", re.sub(r"[^a-z0-9]+", "-", Path(self.path).stem.lower()))
        return letters[:MOST_NAME_LETTERS].rstrip("-") or "stoker"

    @property
    def media_columns(self) -> list[str]:
        fields = self.file.fields.values()
        return list(dict.fromkeys(field.column for field in fields if not isinstance(field, str)))

    @property
    def loader_memory(self) -> int:
        return byte_count("memory", self.file._arguments.get("memory", "2GiB"))

    @property
    def cache_bytes(self) -> int | None:
        cache: sk.Cache | None = self.file._arguments.get("cache")
        return cache.size if cache else None

    @property
    def cache_epochs(self) -> int:
        cache: sk.Cache | None = self.file._arguments.get("cache")
        return cache.epochs if cache else 1

    @property
    def places(self) -> list[str]:
        """For each source, a path or URL at or near its media."""
        return [source.get("root") or next(_texts_in(source["source"])) for source in self.sources]

    @property
    def shown(self) -> str:
        named = (source["source"] for source in self.sources)
        return ", ".join(n if isinstance(n, str) else p for n, p in zip(named, self.places, strict=True))

    @property
    def version(self) -> str | None:
        """As a resume state and the metrics spell it."""
        texts = ["" if source.get("version") is None else str(source["version"]) for source in self.sources]
        return ",".join(texts) if any(texts) else None

    def open(self, pin: bool) -> None:
        """Sources that follow are never pinned."""
        whole = self.file.unfiltered_data().pinned()
        for source, version in zip(self.sources, whole.versions, strict=True):
            if pin and version is not None and not source.get("follow"):
                source["version"] = version
        conditions = self.file.filter
        rows = whole.filter(filters.sift(whole, [one for one in conditions if not one.probe]).kept)
        if len(rows) > _MOST_ROWS_PROBED and any(one.probe for one in conditions):
            sample = rows.take(np.linspace(0, len(rows) - 1, _MOST_ROWS_PROBED, dtype=np.int64))
            self.data, self.share = (
                sample.filter(filters.sift(sample, conditions).kept),
                len(sample) / len(rows),
            )
        if not self.data:
            self.data, self.share = self.file.data().pinned() if conditions else whole, 1.0

    def refuse_secrets_in(self, text: str) -> None:
        """The last guard, against a key that came in by another way, such as a script's argument."""
        for variables in [*self.keys, os.environ]:
            for name in ("AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"):
                secret = variables.get(name, "")
                # A test server's secret is often a plain word, and the same as its user's name.
                if len(secret) >= _SHORTEST_SECRET and not secret.isalpha() and secret in text:
                    raise UsageError(f"the job would hold the value of {name}; put it in a Secret instead")

    def _without_keys(self, source: dict[str, Any]) -> dict[str, Any]:
        storage = dict(source.get("storage") or {})
        if keys := {variable: storage.pop(key) for key, variable in KEY_VARIABLES.items() if key in storage}:
            self.keys.append(keys)
        own = {
            name: value
            for name, value in (source | {"storage": storage or None}).items()
            if value is not None
        }
        for text in _texts_in(own):
            if without_secrets(text) != text:
                raise JobError(
                    f"{self.path}: {without_secrets(text)} has a password or a query, {_NO_SECRETS}"
                )
        for option in ("headers", "fsspec"):
            if name := next(_secret_options(storage.get(option, {})), None):
                raise JobError(f"{self.path}: storage has {name!r} under {option}, {_NO_SECRETS}")
        return own


def _secret_options(options: dict[str, Any]) -> Iterator[str]:
    for name, value in options.items():
        if isinstance(value, dict):
            yield from _secret_options(value)
        elif _SECRET_OPTION.search(name) and isinstance(value, str) and value not in ("anon", "cloud"):
            yield name


def _texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for member in value.values() if isinstance(value, dict) else value:
            yield from _texts_in(member)


def _values_of(node: Node) -> Any:
    """Comments are left behind, since they may hold old keys."""
    if isinstance(node, Entries):
        return {name and Bare(name): _values_of(value) for name, value in node.values.items()}
    if isinstance(node, Items):
        return list(map(_values_of, node.items))
    assert isinstance(node, Scalar)
    return node.text if node.quoted else Bare(node.text)
