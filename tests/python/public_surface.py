"""Everything that users' code may rest on, one fact a line.

Run it after an addition: it adds the new lines to public_surface.txt, and writes docs/api.md and the pipeline
files' schema again. It never removes a line, since a release that lacks one breaks somebody's program.
"""

import argparse
import ast
import contextlib
import dataclasses
import importlib
import inspect
import io
import json
import os
import re
import tempfile
import textwrap
import typing
import urllib.request
from pathlib import Path

import api_reference
from prometheus_client.parser import text_string_to_metric_families
from videos import write_numbered

import stoker as sk
import stoker.spark
from stoker import cli
from stoker._diagnosis import advice, metrics, pack_gain
from stoker._doctor.finding import Finding
from stoker._storage import StorageOptions
from stoker.cli import mount
from stoker.cli.job import declared, listing, spark
from stoker.cli.scan import baseline, problems

ROOT = Path(__file__).parents[2]
KEPT = Path(__file__).with_suffix(".txt")

_SPARK_PROGRAM = (ROOT / "python/stoker/cli/job/prepare.py.in").read_text().replace("$", "")
_PROTOCOLS = ("len", "iter", "getitem", "enter", "bytes", "arrow_c_stream")


def _parameters(name, function):
    hints = inspect.signature(function).parameters
    for place, one in enumerate(api_reference.parameters(function)):
        manner = {one.KEYWORD_ONLY: "by name", one.POSITIONAL_ONLY: f"only at {place}"}
        manner |= {one.VAR_POSITIONAL: "any number", one.VAR_KEYWORD: "any names"}
        yield f"{name}({one}) {manner.get(one.kind, f'at {place}')}"
        yield from (f"{name}({one.name}) takes {choice!r}" for choice in _choices(hints[one.name].annotation))


def _choices(hint):
    if typing.get_origin(hint) is typing.Literal:
        return typing.get_args(hint)
    return [choice for part in typing.get_args(hint) for choice in _choices(part)]


def _class(name, kind):
    if name.removeprefix("stoker.") not in api_reference.RESULTS:
        yield from _parameters(name, kind)
    for base in kind.__mro__[1:]:
        if base in (dict, tuple) or (issubclass(base, Exception) and base is not Exception):
            yield f"{name} is a {base.__module__}.{base.__name__}"
    yield from (f"{name}.{attribute}" for attribute in api_reference.attributes(kind))
    yield from (f"{name}.__{protocol}__" for protocol in _PROTOCOLS if f"__{protocol}__" in vars(kind))
    for member, value in api_reference.members(kind).items():
        yield f"{name}.{member}{'()' * callable(value)}"
        yield from _parameters(f"{name}.{member}", value) if callable(value) else ()


def python_names():
    for module in map(importlib.import_module, api_reference.MODULES):
        for short in module.__all__:
            name, thing = f"{module.__name__}.{short}", getattr(module, short)
            yield name
            if inspect.isclass(thing):
                yield from _class(name, thing)
            elif inspect.isfunction(thing):
                yield from _parameters(name, thing)
    yield from (f"storage={{{key!r}}}" for key in StorageOptions.__annotations__)


def flags(parser=None, name="stoker"):
    place = 0
    for action in (parser or cli._parser())._actions:
        if isinstance(action, argparse._SubParsersAction):
            for verb, own in action.choices.items():
                yield f"{name} {verb}"
                yield from flags(own, f"{name} {verb}")
            continue
        place += not action.option_strings
        for flag in set(action.option_strings or [f"argument {place}"]) - {"-h", "--help"}:
            default = action.default not in (None, False, [], argparse.SUPPRESS)
            value = " VALUE" * bool(action.option_strings and action.nargs != 0)
            # Versions of Python disagree on which positional arguments are required.
            required = " (required)" * bool(action.option_strings and action.required)
            yield f"{name} {flag}{value}{required}{f' = {action.default}' * default}"
            yield from (f"{name} {flag} {choice}" for choice in action.choices or ())


def spark_program_flags():
    return [f"prepare.py {flag}" for flag in re.findall(r'add\("(--[\w-]+)', _SPARK_PROGRAM)]


def pipeline_keys(schema=None, name="top"):
    schema = sk.pipeline_schema() if schema is None else schema
    for keyword, part in schema.items() if isinstance(schema, dict) else enumerate(schema):
        if keyword in ("properties", "$defs"):
            for key, own in part.items():
                inner = key if keyword == "$defs" else f"{name}.{key}"
                yield from [inner] * (keyword == "properties")
                yield from pipeline_keys(own, inner) if isinstance(own, dict) else ()
        elif keyword == "enum":
            yield from (f"{name}: {choice}" for choice in part)
        elif isinstance(part, dict | list):
            yield from pipeline_keys(part, name)


def variables():
    internal = {"STOKER_BRACE"}  # It only keeps braces from Argo.
    for folder in ("src", "python/stoker", "python/bindings"):
        for path in (ROOT / folder).rglob("*"):
            if path.suffix in (".py", ".cpp", ".h"):
                yield from set(re.findall(r'"(STOKER_[A-Z_]+)"', path.read_text())) - internal


# Under these the keys are the user's own names or values.
_ANY_KEY = r".*\.(counts|columns|schema|classes|values|batch)"
# These have their own lines, or are in another's format.
_WHOLE = r".*\.(stats|advice|manifests)"


def keys_of(value, name):
    if isinstance(value, list):
        for item in value:
            yield from keys_of(item, f"{name}[]")
    elif isinstance(value, dict):
        for key, item in value.items():
            yield (inner := f"{name}.{'*' if re.fullmatch(_ANY_KEY, name) else key}")
            yield from () if re.fullmatch(_WHOLE, inner) else keys_of(item, inner)


def _report(*words):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        end = words.index("--") if "--" in words else len(words)
        cli.main([*words[:end], "--json", *words[end:]])
    verb = " ".join(words[: 2 if words[0] in ("volume", "job") else 1])
    return list(keys_of(json.loads(printed.getvalue()), f"{verb} "))


def _write_data():
    """With a fault of each kind that a report lists, so that no list is empty."""
    for n in range(3):
        write_numbered(Path(f"{n}.mp4"), n, 20)
    Path("bad.mp4").write_bytes(b"")
    Path("good.csv").write_text("path,label\n0.mp4,0\n1.mp4,1\n2.mp4,1\n0.mp4,2\n")
    Path("bad.csv").write_text("path,label,class\n0.mp4,0,a\n1.mp4,1,b\nbad.mp4,1,b\n")
    for name, stride in [("train", 1), ("serve", 2)]:
        video = {"type": "Video", "column": "path", "frames": {"type": "Clip", "n": 2, "stride": stride}}
        document = {"version": 1, "data": "good.csv", "fields": {"video": video, "label": "label"}}
        Path(f"{name}.yaml").write_text(json.dumps(document))
    Path("folder").mkdir()
    Path("folder/file").write_bytes(bytes(9000))
    Path("folder/broken").symlink_to("nothing")


def _volume_reports():
    yield from _report("volume", "create", "v.json", "--parity=1", "--chunk-size=4KiB", "a", "b", "c")
    yield from _report("cp", "folder", f"volume://{Path('v.json').absolute()}")
    yield from _report("volume", "replace", "v.json", "2", "d")
    for node in "ab":
        next(Path(node, "parts").iterdir()).unlink()
    for action in ("status", "scrub", "repair", "gc"):
        yield from _report("volume", action, "v.json")


def reports():
    brief = "--seconds=0.1", "--step-ms=1"
    yield from _report("bench", "train.yaml", *brief)
    yield from _report("preview", "train.yaml")
    with Path("old.json").open("w") as file, contextlib.redirect_stdout(file):
        cli.main(["scan", "good.csv", "--json"])
    yield from keys_of(json.loads(Path("old.json").read_text()), "scan ")
    yield from _report("scan", "bad.csv", "--against=good.csv", "--baseline=old.json", "--clean=clean.csv")
    yield from _report(
        "check", "train.yaml", *brief, "--readers=1", "--expect=label.max=0", "--serving=serve.yaml"
    )
    yield from _report("doctor", "train.yaml", *brief, "--gpus=1")
    yield from _report("pack", "bad.csv", "pack", "--as=copy", "--on-error=skip")
    yield from _report("draft", "--data=good.csv")
    yield from _report("job", "spark", "train.yaml")
    yield from _report("job", "k8s", "train.yaml", *brief, "--image=a", "--", "train.py")
    yield from _volume_reports()


def _written_in(source, name):
    """The keys that some code writes out, for reports that only a cluster or a mount would give."""
    source = source if isinstance(source, str) else textwrap.dedent(inspect.getsource(source))
    for node in ast.walk(ast.parse(source)):
        keys = node.keys if isinstance(node, ast.Dict) else []
        yield from (
            f"{name}.{key.value}" for key in keys if isinstance(key, ast.Constant) and "." not in key.value
        )


def reports_from_source():
    yield from _written_in(mount.run, "mount ")
    yield from _written_in(listing.run, "job list ")
    yield from _written_in(listing._row, "job list .jobs[]")
    yield from _written_in(spark.run, "job spark ")
    yield from _written_in(_SPARK_PROGRAM, "prepare.py *")
    yield from _written_in(stoker.spark.Sifted.to_dict, "prepare.py .filter")
    yield from (f"prepare.py .filter.media.*.{key}" for key in stoker.spark._QUANTILES)
    yield from (f"scan .problems.{kind}" for kind in problems.PROBLEMS)
    yield from (f"scan .baseline.changes[] of kind {kind}" for kind in baseline.CHANGES)
    yield from (f"bench .advice[].change {change}" for change in typing.get_args(advice.Change))
    for proposer in (advice, pack_gain):
        yield from _written_in(inspect.getsource(proposer), "bench .advice[].options")
    yield from (f"job k8s .checks.*.{field.name}" for field in dataclasses.fields(Finding))
    yield from (f"bench .advice[].{field.name}" for field in dataclasses.fields(sk.Advice))
    gpu = re.findall(r'gpu\["(\w+)"\]', (ROOT / "python/bindings/stats.cpp").read_text())
    yield from (f"stats() .gpu.{key}" for key in gpu)


def _metrics(loader):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with sk.serve_metrics(loader, port=0, host="127.0.0.1") as server, direct.open(server.url) as reply:
        families = list(text_string_to_metric_families(reply.read().decode()))
    for family in families:
        yield f"{family.name} {family.type}"
        for sample in family.samples:
            for label in sample.labels.keys() - {"job", "rank", "loader", "le", "version"}:
                yield f"{family.name} {label}={sample.labels[label]}"
            yield from (f"label {label}" for label in sample.labels)
    yield from (f"stoker_loader_gpu_{name} counter" for name in metrics._GPU_COUNTERS)
    yield from (f"stoker_loader_gpu_{name} gauge" for name in metrics._GPU_GAUGES)


def surface():
    """It writes into the working directory."""
    _write_data()
    with sk.load_pipeline("train.yaml", cache=sk.Cache("clips", "1MB", epochs=2)) as loader:
        list(loader)
        groups = {
            "python": python_names(),
            "command": [*flags(), *spark_program_flags()],
            "pipeline": pipeline_keys(),
            "variable": variables(),
            "kubernetes": re.findall(r'"(stoker/[\w-]+)"', inspect.getsource(declared)),
            "json": [*reports(), *reports_from_source(), *keys_of(loader.stats(), "stats() ")],
            "metric": _metrics(loader),
        }
        return {f"{group} {line}" for group, lines in groups.items() for line in lines}


def kept():
    return set(KEPT.read_text().splitlines())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["STOKER_CACHE_DIR"] = f"{folder}/cache"
        now = surface()
    print(
        f"{len(now - kept())} added", *(f"gone, and kept: {line}" for line in sorted(kept() - now)), sep="\n"
    )
    KEPT.write_text("".join(f"{line}\n" for line in sorted(now | kept())))
    api_reference.PAGE.write_text(api_reference.page())
    (ROOT / "python/stoker/pipeline.schema.json").write_text(
        json.dumps(sk.pipeline_schema(), indent=2) + "\n"
    )
