"""The text of docs/api.md, from the package's signatures and docstrings. public_surface.py writes it."""

import dataclasses
import functools
import inspect
import pkgutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

PAGE = Path(__file__).parents[2] / "docs/api.md"
MODULES = ("stoker", "stoker.torch_checkpoint", "stoker.spark", "stoker.decord", "stoker.decord.bridge")

# Each subject, the page that explains it, and its names below `stoker`.
_SUBJECTS = [
    ("Datasets", "datasets.md", "open concat Dataset StoredBytes"),
    ("Fields", "fields.md", "Video Image Audio Tensor Field"),
    ("Frames", "fields.md#frames", "Clip Segments Uniform At"),
    ("Ops", "fields.md#ops", "Resize Crop RandomResizedCrop Flip Box ColorJitter Map Op"),
    ("Loading", "loader.md", "Loader Cache Batch BatchInfo ClipInfo AudioClipInfo TensorInfo"),
    ("Orders", "distributed.md#orders", "Shuffle Buckets"),
    ("Python in a pipeline", "hooks.md", "Col Context Samples"),
    ("Single files", "fields.md#videoreader", "VideoReader VideoInfo AudioInfo"),
    ("Pipeline files", "pipeline-files.md", "load_pipeline load_fields pipeline_schema fingerprint"),
    ("Packs", "packs.md", "pack PackReport"),
    ("Diagnosis", "diagnosis.md", "Advice Trace TraceEvent serve_metrics MetricsServer"),
    (
        "Checkpoints",
        "checkpoints.md",
        "load_tensors list_tensors TensorList save_tensors Saving "
        "torch_checkpoint.Writer torch_checkpoint.Reader",
    ),
    ("Spark", "spark.md", "spark.check spark.sift spark.Sifted spark.write_report"),
    ("Errors", "loader.md#errors", "Error DataError StorageError DeviceError TimeoutError PipelineError"),
]
_UNIONS = {"Field": "For annotations: any field, or a column's name.", "Op": "For annotations: any op."}
# Stoker makes these, so how they are constructed is its own affair.
RESULTS = {
    *("Dataset", "StoredBytes", "Batch", "BatchInfo", "ClipInfo", "AudioClipInfo", "TensorInfo", "Context"),
    *("VideoInfo", "AudioInfo", "PackReport", "Advice", "Trace", "TraceEvent", "MetricsServer", "TensorList"),
    *("Saving", "spark.Sifted", "decord.NDArray", "Error", "StorageError", "DeviceError", "TimeoutError"),
}
_HEAD = """\
# Python API

After `import stoker as sk`. Each heading links to the page that explains its names, and `help()` has the
whole of each docstring. [`stoker.decord`](migrating.md#decord) follows decord's names.

Public names, flags and JSON keys are never removed or changed:
[`public_surface.txt`](../tests/python/public_surface.txt) lists them.
After an addition, `python tests/python/public_surface.py` writes that list and this page again.
"""


def find(name: str) -> Any:
    return pkgutil.resolve_name(f"stoker.{name}")


def parameters(function: Any) -> list[inspect.Parameter]:
    """Without `self` and annotations, whose text differs between versions of Python."""
    found = inspect.signature(function).parameters.values()
    return [one.replace(annotation=one.empty) for one in found if one.name != "self"]


def members(kind: type) -> dict[str, Any]:
    """Stoker's own methods and properties, but for those that another library's base class asks for."""
    own = [base for base in kind.__mro__ if base.__module__.startswith("stoker")]
    inherited = {name for base in kind.__mro__ if base not in own for name in vars(base)}
    return {
        name: value
        for base in reversed(own)
        for name, value in vars(base).items()
        if name not in inherited
        and not name.startswith("_")
        and (inspect.isfunction(value) or isinstance(value, property | functools.cached_property))
    }


def attributes(kind: type) -> list[str]:
    """A record's fields, or what the class declares and its docstring lists."""
    if dataclasses.is_dataclass(kind):
        return [field.name for field in dataclasses.fields(kind) if not field.name.startswith("_")]
    listed = (inspect.getdoc(kind) or "").partition("Attributes:\n")[2].partition("\n\n")[0].splitlines()
    named = [line.split(":")[0].strip() for line in listed if not line.startswith(" " * 5)]
    declared = [name for name in inspect.get_annotations(kind) if not name.startswith("_")]
    return list(dict.fromkeys(named + declared))


def _summary(thing: Any) -> str:
    return " ".join((thing.__doc__ or "").strip().partition("\n\n")[0].split())


def _call(name: str, function: Any) -> str:
    return f"`{name}{inspect.Signature(parameters(function))}`"


def _rows(name: str) -> Iterator[tuple[str, str]]:
    thing, shown = find(name), f"stoker.{name}" if "." in name else f"sk.{name}"
    if name in _UNIONS:
        yield f"`{shown}`", _UNIONS[name]
        return
    title = f"`{shown}`" if name in RESULTS else _call(shown, thing)
    if not inspect.isclass(thing):
        yield title, _summary(thing)
        return
    described = {member: value for member, value in members(thing).items() if value.__doc__}
    has = [*(attributes(thing) if name in RESULTS else ()), *members(thing)]
    others = ", ".join(f"`{member}`" for member in has if member not in described)
    yield title, _summary(thing) + (f" It has {others}." if others else "")
    for member, value in described.items():
        yield _call(f".{member}", value) if callable(value) else f"`.{member}`", _summary(value)


def names() -> list[str]:
    return [name for _, _, listed in _SUBJECTS for name in listed.split()]


def page() -> str:
    lines = [_HEAD]
    for subject, link, listed in _SUBJECTS:
        lines += [f"## [{subject}]({link})\n", "| Name | What it is |", "|---|---|"]
        for row in (row for name in listed.split() for row in _rows(name)):
            lines.append("| {} | {} |".format(*(cell.replace("|", "\\|") for cell in row)))
        lines.append("")
    return "\n".join(lines)
