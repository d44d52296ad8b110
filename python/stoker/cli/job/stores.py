"""Which store a location is on, named so that two jobs that share one agree."""

import collections
import contextlib
import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import urlsplit

import numpy as np

import stoker as sk
from stoker._core import without_secrets
from stoker._locations import absolute, is_s3, is_url, local_path
from stoker._storage import PLACE_VARIABLES
from stoker.cli.job.portable import Portable
from stoker.cli.outcome import UsageError
from stoker.cli.stores import storage_from

_ROWS_SAMPLED = 64


def volume_file_of(location: str) -> str | None:
    """The first part of the path that is a file; or, if this machine has none, that is named like one."""
    if not location.startswith("volume:///"):
        return None
    path = PurePosixPath(location.removeprefix("volume://"))
    parts = [str(part) for part in reversed([path, *path.parents])]
    return next(filter(os.path.isfile, parts), next((one for one in parts if one.endswith(".json")), None))


def behind(locations: Iterable[str]) -> list[str]:
    """What a machine must reach to read them. For a Stoker volume, that is its file and its nodes."""
    files = {location: volume_file_of(location) for location in locations}
    places = [location for location, file in files.items() if not file]
    for file in dict.fromkeys(filter(None, files.values())):
        places += [file, *_nodes_of(file)]
    return places


def _nodes_of(file: str) -> list[str]:
    try:
        nodes = [node["location"] for node in json.loads(Path(file).read_bytes())["nodes"]]
        return [node if is_url(node) else os.path.join(os.path.dirname(file), node) for node in nodes]
    except (OSError, ValueError, KeyError, TypeError):
        return [f"volume://{file}"]  # They may be anywhere.


def endpoint_in(variables: Mapping[str, str]) -> str | None:
    return next(filter(None, map(variables.get, PLACE_VARIABLES["endpoint"])), None)


def store_of(location: str, endpoint: str | None, volumes: Mapping[str, str]) -> str | None:
    """A server of one's own is one store. On AWS each bucket is. A path is on a claim, or in the image."""
    if (path := local_path(location)) is not None:
        mount = max(filter(PurePosixPath(path).is_relative_to, volumes), key=len, default=None)
        return mount and f"claim/{volumes[mount]}"
    scheme, _, rest = without_secrets(location).partition("://")
    if file := volume_file_of(location):
        return f"volume://{file}"
    if is_s3(location) and endpoint:
        server = urlsplit(endpoint if "://" in endpoint else f"https://{endpoint}")
        if not (server.hostname or "").endswith(".amazonaws.com"):
            return f"{server.scheme}://{server.netloc.lower()}"
    return f"{'s3' if is_s3(location) else scheme.lower()}://{rest.partition('/')[0]}"


def media_of(pipeline: Portable) -> list[tuple[str, str | None]]:
    """Evenly spaced locations of media, each with the endpoint that its source names."""
    endpoints = [source.get("storage", {}).get("endpoint") for source in pipeline.sources]
    found = []
    if data := pipeline.data:
        for row in np.linspace(0, len(data) - 1, min(len(data), _ROWS_SAMPLED), dtype=np.int64).tolist():
            for column in pipeline.media_columns:
                # A blank, or bytes in memory.
                with contextlib.suppress(sk.DataError, IndexError, ValueError):
                    found.append((data.locate(row, column), endpoints[data.sources[row]]))
    return found or list(zip(pipeline.places, endpoints, strict=True))


def shared_out(
    rate: float, media: list[tuple[str, str | None]], variables: Mapping[str, str], volumes: Mapping[str, str]
) -> dict[str, float]:
    counts = collections.Counter(store_of(at, own or endpoint_in(variables), volumes) for at, own in media)
    return {store: rate * count / len(media) for store, count in counts.items() if store}


def destination(dest: str) -> str:
    if not dest:
        raise UsageError("DEST is empty")
    if without_secrets(dest) != dest:
        raise UsageError(f"{without_secrets(dest)}: a job may hold no password or query")
    return absolute(dest)


def storage_of_destination(pipeline: Portable, settings: list[str]) -> dict[str, Any]:
    """The first source's, unless the command says otherwise."""
    if not settings:
        inherited = pipeline.sources[0].get("storage", {})
        return {name: value for name, value in inherited.items() if name not in ("anonymous", "headers")}
    options = storage_from(settings)._options
    if without_secrets(endpoint := options.get("endpoint", "")) != endpoint:
        raise UsageError(f"{without_secrets(endpoint)}: a job may hold no password or query")
    return options
