"""The PIPELINE argument: a pipeline file, a data source, or `file.py:function`."""

import argparse
import contextlib
import functools
import importlib.util
import inspect
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

import stoker as sk
from stoker.cli.defaults import training_loader
from stoker.cli.outcome import JobError, UsageError

if TYPE_CHECKING:
    from stoker._pipeline.file import PipelineFile

Builder = Callable[[], contextlib.AbstractContextManager[sk.Loader]]


def add_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "pipeline",
        metavar="PIPELINE",
        help="a pipeline file (.yaml), a data source, or file.py:function that returns a Loader",
    )


def resolve(pipeline: str, **overrides: Any) -> Builder:
    """What builds the loader, for `with`. Imports happen here, so that a benchmark can leave them out.

    `overrides` replace a pipeline file's arguments.
    """
    if not pipeline:
        raise UsageError("PIPELINE is empty")
    if pipeline.endswith(".py") and not Path(pipeline).is_dir():
        raise UsageError(
            f"{pipeline}: name the function that returns the Loader, as in {pipeline}:make_loader"
        )
    if named := function_named(pipeline):
        return _from_python(*named)
    if is_yaml(pipeline):
        return functools.partial(_from_yaml(pipeline), **overrides)
    return functools.partial(training_loader, pipeline)


def function_named(argument: str) -> tuple[Path, str] | None:
    """The parts of `file.py:function`."""
    file, _, function = argument.rpartition(":")
    return (Path(file), function) if file.endswith(".py") and not Path(argument).exists() else None


def is_yaml(pipeline: str) -> bool:
    return pipeline.lower().endswith((".yaml", ".yml")) and not Path(pipeline).is_dir()


def is_described(pipeline: str) -> bool:
    """Whether it is more than a data source."""
    return is_yaml(pipeline) or pipeline.endswith(".py") or function_named(pipeline) is not None


def batches(loader: sk.Loader) -> Iterator[tuple[Any, sk.BatchInfo]]:
    """One epoch. A collate function may return anything, so each batch's info comes beside it."""
    warnings.filterwarnings("ignore", "with drop_last=True")  # Each verb reports an empty epoch itself.
    for batch in loader:
        info = loader._engine.batches.last_info
        assert info is not None
        yield batch, info


def read_file(path: str) -> "PipelineFile":
    from stoker._pipeline.file import PipelineFile

    if not Path(path).exists():
        raise UsageError(f"{path}: no such file")
    return PipelineFile.read(path)


def _from_yaml(path: str) -> Builder:
    file = read_file(path)
    importlib.import_module(file.framework)
    return file.loader


@functools.cache
def _imported(file: Path) -> ModuleType:
    if not file.is_file():
        raise UsageError(f"{file}: no such file")
    spec = importlib.util.spec_from_file_location("_stoker_pipeline", file.resolve())
    assert spec and spec.loader  # A .py file always has them.
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.path.insert(0, str(file.resolve().parent))  # As for a script: it may import its neighbours.
    with users_code(file):
        spec.loader.exec_module(module)
    return module


def forget_imports() -> None:
    """A file is imported once for each command. The next may run in another folder, or after an edit."""
    _imported.cache_clear()


def function_in(file: Path, name: str, *parameters: str) -> Any:
    """The user's function, which must take these arguments."""
    function = getattr(_imported(file), name, None)
    if not callable(function):
        raise UsageError(f"{file}: there is no function {name!r}")
    try:
        inspect.signature(function).bind(*parameters)
    except TypeError as error:
        wanted = f"take ({', '.join(parameters)}):" if parameters else "work without arguments, but is"
        raise UsageError(f"{file}: {name}() must {wanted} {error}") from None
    return function


def _from_python(file: Path, name: str) -> Builder:
    function = function_in(file, name)

    @contextlib.contextmanager
    def build() -> Iterator[sk.Loader]:
        with users_code(file):
            loader = function()
        if not isinstance(loader, sk.Loader):
            raise UsageError(f"{file}: {name}() returned {type(loader).__name__}, not a stoker.Loader")
        try:
            with loader:
                yield loader
        except Exception as error:  # Hooks run while the verb takes batches.
            if _lines_in(file, error) or hasattr(error, "__notes__"):
                raise _in_one_line(file, error) from error
            raise

    return build


@contextlib.contextmanager
def users_code(file: Path) -> Iterator[None]:
    """Turns an exception into one line that points into the user's file."""
    arguments, sys.argv = sys.argv, [str(file)]  # A script that parses its arguments must not see ours.
    try:
        yield
    except (Exception, SystemExit) as error:
        raise _in_one_line(file, error) from error
    finally:
        sys.argv = arguments


def _lines_in(file: Path, error: BaseException) -> list[int | None]:
    frames = traceback.extract_tb(error.__traceback__)
    return [frame.lineno for frame in frames if frame.filename == str(file.resolve())]


def _in_one_line(file: Path, error: BaseException) -> JobError:
    lines = _lines_in(file, error)
    place = f"{file}:{lines[-1]}" if lines else file
    notes = "".join(f" ({note})" for note in getattr(error, "__notes__", ()))
    return JobError(f"{place}: {type(error).__name__}: {error}{notes}")
