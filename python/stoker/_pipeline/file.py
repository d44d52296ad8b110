"""A pipeline file as a whole: its version, its data and its loader."""

import contextlib
import functools
import inspect
import itertools
import os
import pathlib
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from stoker import _dataset
from stoker._dataset import Dataset, StrPath
from stoker._errors import DataError, PipelineError
from stoker._fields import Audio, Field, Image, Video
from stoker._loader import Loader
from stoker._pipeline import expect, filters, forms, packing
from stoker._pipeline.blame import blame, mention, scalars
from stoker._pipeline.document import MOST_BYTES, Entries, Items, Mistake, Node, Scalar, parse
from stoker._pipeline.forms import Arguments, Choice, Either, Given, ListOf, Parameter, Place, Schema
from stoker._pipeline.hints import arguments_of
from stoker._pipeline.scalars import nearest, plain_value, suggestion

VERSION = 1

_MOST_NEIGHBOURS = 10_000
_DATA = (
    "A path or URL; or a mapping of `source` and its options; or a list of these, whose rows are joined. "
    "Relative paths resolve against this file's folder."
)


@functools.cache
def _pipeline_form() -> Arguments:
    source = [forms.PATH, replace(arguments_of(_dataset.open), name="Source")]
    own = {
        "version": Parameter(Choice([VERSION]), True, {"description": "Of the file's format."}),
        "data": Parameter(Either([*source, ListOf(Either(source), least=1)]), True, {"description": _DATA}),
    }
    loader = arguments_of(Loader)
    rest = {name: parameter for name, parameter in loader.parameters.items() if name not in own}
    others = {"filter": filters.PARAMETER, "pack": packing.PARAMETER, "expect": expect.PARAMETER}
    return replace(loader, parameters=own | rest | others)


def schema() -> Schema:
    definitions: dict[str, Schema] = {}
    whole = _pipeline_form().own_schema(definitions)
    head = {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "A Stoker pipeline"}
    return head | whole | {"$defs": dict(sorted(definitions.items()))}


class PipelineFile:
    """Checked as far as it can be without its data. Relative paths start from the folder of `path`.

    Attributes:
        filter: The conditions on rows, each with its column. `filters.sift` applies them to any rows.
        pack: Keyword arguments of `stoker.pack`.
    """

    def __init__(self, content: bytes, path: StrPath) -> None:
        self._path = os.fsdecode(path)
        # Links are not followed: a Kubernetes volume's files are links into a hidden folder.
        self._place = Place(str(pathlib.Path(self._path).absolute().parent))
        with self._reporting():
            root = parse(content)
            if not isinstance(root, Entries):
                raise Mistake(root, "a pipeline file is a mapping with version, data and fields")
            _check_version(root)
            self._root = root
            self._arguments: dict[str, Any] = _pipeline_form().read(root, self._place).arguments
            self.filter = self._conditions()
        self.pack: dict[str, Any] = self._arguments.pop("pack", {})
        del self._arguments["version"]
        self.expect: dict[str, expect.Expectation] = self._arguments.pop("expect", {})

    @classmethod
    def read(cls, path: StrPath) -> "PipelineFile":
        with open(os.fspath(path), "rb") as file:
            return cls(file.read(MOST_BYTES + 1), path)

    @property
    def fields(self) -> dict[str, Field]:
        return dict(self._arguments["fields"])

    @property
    def framework(self) -> str:
        return str(self._arguments.get("framework", "numpy"))

    @property
    def uses_nvdec(self) -> bool:
        return any(isinstance(field, Video) and field.decoder == "nvdec" for field in self.fields.values())

    @property
    def uses_gpu(self) -> bool:
        return self.uses_nvdec or str(self.option("device")).startswith("cuda")

    def option(self, name: str) -> Any:
        """An argument of `Loader` as the file gives it, or else its default."""
        return self._arguments.get(name, inspect.signature(Loader).parameters[name].default)

    @property
    def sources(self) -> list[str]:
        """The paths, patterns and URLs that its data is read from."""
        given = self._arguments["data"]
        parts = given if isinstance(given, list) else [given]
        named = [part.arguments["source"] if isinstance(part, Given) else part for part in parts]
        return [name for each in named for name in ([each] if isinstance(each, str) else each)]

    def data(self) -> Dataset:
        """The rows that meet the filter."""
        data = self.unfiltered_data()
        with self._reporting():
            return filters.filtered(data, self.filter)

    def unfiltered_data(self) -> Dataset:
        """No media file is opened, but the filter is checked against the columns."""
        data = self._joined()
        with self._reporting():
            filters.check_columns(data, self.filter)
        return data

    def _conditions(self) -> list[filters.Condition]:
        conditions: list[filters.Condition] = self._arguments.pop("filter", [])
        media = (field.column for field in self.fields.values() if isinstance(field, Video | Image | Audio))
        usual = next(media, None)
        for position, condition in enumerate(conditions):
            if condition.column is None:
                if usual is None:
                    raise filters.Misfit(position, "no field reads media, so say which column to probe")
                conditions[position] = replace(condition, column=usual)
        return conditions

    def _joined(self) -> Dataset:
        given, node = self._arguments["data"], self._root.values["data"]
        with self._reporting():
            if not isinstance(given, list):
                return self._open(given, node)
            parts = [self._open(*part) for part in zip(given, node.items, strict=True)]  # type: ignore[attr-defined]
            try:
                return _dataset.concat(parts)
            except (TypeError, ValueError) as error:
                raise Mistake(self._root.keys["data"], f"data: {error}") from None

    def loader(self, **overrides: Any) -> Loader:
        names = inspect.signature(Loader).parameters
        if unknown := [name for name in overrides if name not in names]:
            raise TypeError(f"a Loader has no argument {unknown[0]!r}; {suggestion(unknown[0], names)}")
        orders = {"shuffle", "order"}
        replaced = overrides.keys() | (orders if orders & overrides.keys() else set())
        arguments = {name: value for name, value in self._arguments.items() if name not in replaced}
        if "data" in arguments:
            arguments["data"] = self.data()
        kept = replace(self._root, values={name: self._root.values[name] for name in arguments})
        arguments |= overrides
        with self._reporting():
            try:
                return Loader(**arguments)
            except (TypeError, ValueError, OverflowError) as error:
                message = str(error)
                if any(mention(name, message) == 0 for name in overrides):
                    raise
                if mistake := _unknown_name(kept, message, arguments):
                    raise mistake from None
                if (node := _refused(kept, message)) is None and overrides:
                    raise
                raise PipelineError(self._path, node.line if node else None, message) from None

    def openings(self) -> list[dict[str, Any]]:
        """The arguments of `stoker.open` for each source."""
        given, node = self._arguments["data"], self._root.values["data"]
        parts = zip(given, node.items, strict=True) if isinstance(node, Items) else [(given, node)]
        return [self._opening(*part)[0] for part in parts]

    def _opening(self, given: Given | str, node: Node) -> tuple[dict[str, Any], Node]:
        arguments = dict(given.arguments) if isinstance(given, Given) else {"source": given}
        source_node = node.values["source"] if isinstance(node, Entries) else node
        source = arguments["source"]
        if not isinstance(source, str) and not _dataset.shards_in(source, arguments.get("format")):
            # Cells stay as written, so that the fingerprint survives a move of the folder.
            arguments["source"] = forms.Anything().take(source_node, self._place)
            arguments["root"] = arguments.get("root") or self._place.folder
        return arguments, source_node

    def _open(self, given: Given | str, node: Node) -> Dataset:
        arguments, source_node = self._opening(given, node)
        try:
            return _dataset.open(**arguments)
        except (TypeError, ValueError, OverflowError) as error:
            raise Mistake(blame(node, str(error)) or node, f"data: {error}") from None
        except DataError as error:
            named = f"named at {self._path}:{source_node.line}{_similar_file(error.path)}"
            raise DataError(error.path, f"{error.reason} ({named})", error.row) from None

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except Mistake as mistake:
            raise PipelineError(self._path, mistake.node.line, mistake.reason) from None
        except filters.Misfit as misfit:
            conditions = self._root.values["filter"]
            assert isinstance(conditions, Items)
            raise PipelineError(self._path, conditions.items[misfit.position].line, str(misfit)) from None


def _check_version(root: Entries) -> None:
    """Comes first, since a newer format's other keys would only confuse."""
    node = root.values.get("version")
    if node is None and not nearest("version", root.keys):
        raise Mistake(root, f"the format's version is missing; begin the file with version: {VERSION}")
    if isinstance(node, Scalar) and type(version := plain_value(node)) is int and version > VERSION:
        reason = f"the file's format is version {version}, but this Stoker reads up to {VERSION}"
        raise Mistake(node, f"{reason}; upgrade Stoker (a table's version belongs under data)")


def _similar_file(path: str) -> str:
    folder, name = os.path.split(path)
    if os.path.lexists(path):
        return ""
    with contextlib.suppress(OSError, ValueError), os.scandir(folder) as entries:
        if found := nearest(name, (entry.name for entry in itertools.islice(entries, _MOST_NEIGHBOURS))):
            return f"; did you mean {found!r}?"
    return ""


def _unknown_name(root: Entries, message: str, arguments: dict[str, Any]) -> Mistake | None:
    """A column or a field that is not there."""
    for key, node in itertools.chain(scalars(root.values.get("fields")), scalars(root.values.get("order"))):
        name = node.text
        if key != "like" and f"there is no column '{name}';" in message:
            remedy = suggestion(name, arguments["data"].columns, "columns")
            return Mistake(node, f"the data has no column {name!r}; {remedy}")
        if key == "like" and f"like '{name}': there is no such field" in message:
            return _no_field(node, name, arguments)
    if isinstance(collate := root.values.get("collate"), Entries):
        for name, place in collate.keys.items():
            if message.startswith(f"collate names {name!r}"):
                return _no_field(place, name, arguments)
    return None


def _no_field(node: Node, name: str, arguments: dict[str, Any]) -> Mistake:
    return Mistake(node, f"there is no field {name!r}; {suggestion(name, arguments['fields'], 'fields')}")


def _refused(root: Entries, message: str) -> Node | None:
    # The messages' own words for these two keys.
    return blame(root, re.sub(r"\bdataset\b", "data", re.sub(r"\bfield\b", "fields", message)))
