"""The PIPELINE argument: a data source, or `file.py:function`."""

import argparse
import contextlib
import functools
import importlib.util
import inspect
import sys
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path

import stoker as sk
from stoker.cli.outcome import JobError, UsageError


def add_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "pipeline",
        metavar="PIPELINE",
        help="a folder of videos, a manifest, or file.py:function for a function that returns a Loader",
    )


def resolve(pipeline: str) -> Callable[[], sk.Loader]:
    """What builds the loader. A Python file is run here, so that a benchmark can leave its imports out."""
    if not pipeline:
        raise UsageError("PIPELINE is empty")
    if pipeline.endswith(".py") and not Path(pipeline).is_dir():
        raise UsageError(
            f"{pipeline}: name the function that returns the Loader, as in {pipeline}:make_loader"
        )
    file, _, function = pipeline.rpartition(":")
    if file.endswith(".py") and not Path(pipeline).exists():
        return _from_python(Path(file), function)
    return functools.partial(_training_loader, pipeline)


def _training_loader(source: str) -> sk.Loader:
    data = sk.open(source)
    if "path" not in data.columns:
        raise JobError(
            f"{source}: there is no column 'path' among {data.columns}; "
            "to read another, give a file.py:function that returns a Loader"
        )
    video = sk.Video(
        "path",
        sk.Clip(16, stride=4),
        [sk.RandomResizedCrop(224, scale=(0.3, 1.0)), sk.Flip()],
        dtype="float32",
        mean=(0.485, 0.456, 0.406),
        std=(0.229, 0.224, 0.225),
    )
    return sk.Loader(data, {"video": video}, batch_size=8, shuffle=True)


def _from_python(file: Path, name: str) -> Callable[[], sk.Loader]:
    if not file.is_file():
        raise UsageError(f"{file}: no such file")
    spec = importlib.util.spec_from_file_location("_stoker_pipeline", file.resolve())
    assert spec and spec.loader  # A .py file always has them.
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.path.insert(0, str(file.resolve().parent))  # As for a script: it may import its neighbours.
    with _users_code(file):
        spec.loader.exec_module(module)

    function = getattr(module, name, None)
    if not callable(function):
        raise UsageError(f"{file}: there is no function {name!r}")
    try:
        inspect.signature(function).bind()
    except TypeError as error:
        raise UsageError(f"{file}: {name}() must work without arguments, but is {error}") from None

    def build() -> sk.Loader:
        with _users_code(file):
            loader = function()
        if not isinstance(loader, sk.Loader):
            raise UsageError(f"{file}: {name}() returned {type(loader).__name__}, not a stoker.Loader")
        return loader

    return build


@contextlib.contextmanager
def _users_code(file: Path) -> Iterator[None]:
    """Turns an exception into one line that points into the user's file."""
    arguments, sys.argv = sys.argv, [str(file)]  # A script that parses its arguments must not see ours.
    try:
        yield
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(file.resolve())]
        place = f"{file}:{lines[-1]}" if lines else file
        raise JobError(f"{place}: {type(error).__name__}: {error}") from error
    finally:
        sys.argv = arguments
