"""The PySpark program for a pipeline. Values enter its template only as literals."""

import dataclasses
import importlib.resources
import math
import string
from typing import Any

import stoker as sk
from stoker.cli.job import declared
from stoker.cli.job.declared import Declaration
from stoker.cli.job.portable import Portable
from stoker.cli.outcome import JobError

_WIDEST_LINE = 100


def write(
    pipeline: Portable,
    name: str,
    dest_storage: dict[str, Any],
    declaration: Declaration | None,
    pack: dict[str, Any] | None = None,
) -> str:
    """`pack` overrides the file's settings. Without a declaration, the executors' pods have no labels."""
    if not pipeline.media_columns:
        raise JobError(f"{pipeline.path}: no field reads media, so there is nothing to pack")
    fields = pipeline.file.fields.values()
    probed = next((one.column for one in fields if isinstance(one, sk.Video | sk.Image | sk.Audio)), None)
    conditions = [
        {key.rstrip("_"): value for key, value in dataclasses.asdict(one).items() if value is not None}
        for one in pipeline.file.filter
    ]
    values = {
        "NAME": name,
        "SOURCES": [{k: v for k, v in source.items() if k != "follow"} for source in pipeline.sources],
        "MEDIA": pipeline.media_columns,
        "PROBED": probed,
        "FILTER": conditions,
        "PACK": {"on_error": "raise"} | pipeline.file.pack | (pack or {}),
        "DEST_STORAGE": dest_storage,
        "SETTINGS": pod_settings("executor", name, declaration) if declaration else {},
    }
    template = importlib.resources.files(__package__).joinpath("prepare.py.in").read_text("utf-8")
    literals = {key: _literal(value, 0, len(key) + 3) for key, value in values.items()}
    return string.Template(template).substitute(literals, VERSION=sk.__version__)


def pod_settings(role: str, name: str, declaration: Declaration) -> dict[str, str]:
    """Spark's settings by which `job list` finds the driver's or the executors' pods."""
    marks = {"label": declared.labels(name, "prepare"), "annotation": declaration.annotations()}
    return {
        f"spark.kubernetes.{role}.{kind}.{key}": text for kind in marks for key, text in marks[kind].items()
    }


def unpinned_note(pipeline: Portable) -> list[str]:
    if all("version" in source or source.get("follow") for source in pipeline.sources):
        return []
    return ["the data was not opened; if it is a table or a pack, pin its version in the pipeline file"]


def _literal(value: Any, depth: int, taken: int) -> str:
    """`taken` is how much of its first line stands before it."""
    if not isinstance(value, dict | list | tuple):
        return _scalar(value)
    opening, closing = "{}" if isinstance(value, dict) else "[]"
    pairs = (
        [(f"{_scalar(k)}: ", v) for k, v in value.items()]
        if isinstance(value, dict)
        else [("", v) for v in value]
    )
    margin = "    " * (depth + 1)
    members = [key + _literal(member, depth + 1, len(margin + key)) for key, member in pairs]
    short = f"{opening}{', '.join(members)}{closing}"
    if "\n" not in short and taken + len(short) < _WIDEST_LINE:
        return short
    return "".join([f"{opening}\n", *(f"{margin}{member},\n" for member in members), margin[4:], closing])


def _scalar(value: object) -> str:
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    text = repr(value)
    return f'"{text[1:-1]}"' if isinstance(value, str) and '"' not in value else text
