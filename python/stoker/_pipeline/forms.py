"""The forms that values take in a file. Each reads its nodes and writes its schema, so the two agree."""

import itertools
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from stoker._pipeline.blame import blame
from stoker._pipeline.document import Entries, Items, Mistake, Node, Scalar, parse
from stoker._pipeline.scalars import advice, kind_of, nearest, plain_value, readings, suggestion

Schema = dict[str, Any]

_NEEDS_PYTHON = "takes a Python function, which a pipeline file cannot hold"
_MOST_BUCKET_COLUMNS = 8


@dataclass(frozen=True)
class Place:
    """Where a value stands: in which folder's file, and under which keys."""

    folder: str
    keys: str = ""

    def __truediv__(self, key: str | int) -> "Place":
        return replace(self, keys=self.keys + (f"[{key}]" if isinstance(key, int) else f".{key}"))

    def __str__(self) -> str:
        return self.keys.removeprefix(".") or "the pipeline"

    @property
    def is_secret(self) -> bool:
        return bool(re.match(r"\.data\b.*\.storage\b", self.keys))

    def resolve(self, path: str) -> str:
        if not path or re.match(r"[a-zA-Z][a-zA-Z0-9+.-]*://", path):
            return path
        return os.path.join(self.folder, os.path.expanduser(path))


class Form:
    kind: str  # Its type in JSON Schema.
    wanted: str  # Ends "it must be ...".

    def read(self, node: Node, place: Place) -> Any:
        return Either([self]).read(node, place)

    def fits(self, node: Node) -> bool:
        """Whether the node was meant as this form. Mistakes may still lie within."""
        raise NotImplementedError

    def take(self, node: Any, place: Place) -> Any:
        """The value of a node that fits."""
        raise NotImplementedError

    def schema(self, definitions: dict[str, Schema]) -> Schema:
        raise NotImplementedError


@dataclass
class Simple(Form):
    kind: str
    wanted: str

    def _values(self, node: Scalar) -> list[Any]:
        kinds = ("number", "integer") if self.kind == "number" else (self.kind,)
        return [value for value in readings(node) if kind_of(value) in kinds]

    def fits(self, node: Node) -> bool:
        return isinstance(node, Scalar) and bool(self._values(node))

    def take(self, node: Scalar, place: Place) -> Any:
        return self._values(node)[0]

    def schema(self, definitions: dict[str, Schema]) -> Schema:
        return {"type": self.kind}


class Path(Simple):
    def take(self, node: Scalar, place: Place) -> str:
        if "\0" in node.text:
            raise Mistake(node, f"{place} holds a NUL; put text with a backslash in single quotes")
        return place.resolve(node.text)


NULL = Simple("null", "null")
FLAG = Simple("boolean", "true or false")
WHOLE = Simple("integer", "a whole number")
NUMBER = Simple("number", "a number")
TEXT = Simple("string", "text")
PATH = Path("string", "a path")


class Choice(Form):
    kind = "enum"

    def __init__(self, values: Sequence[Any]) -> None:
        self.values = list(values)
        self.wanted = ", ".join(map(repr, values))

    def _values(self, node: Scalar) -> list[Any]:
        return [v for v in self.values if any(type(v) is type(r) and v == r for r in readings(node))]

    def fits(self, node: Node) -> bool:
        return isinstance(node, Scalar) and bool(self._values(node))

    def take(self, node: Scalar, place: Place) -> Any:
        return self._values(node)[0]

    def schema(self, definitions: dict[str, Schema]) -> Schema:
        return {"enum": list(self.values)}


class Anything(Form):
    kind = wanted = "anything"

    def fits(self, node: Node) -> bool:
        return True

    def take(self, node: Node, place: Place) -> Any:
        if isinstance(node, Scalar):
            return plain_value(node)
        return (ListOf(self) if isinstance(node, Items) else MappingOf(self)).take(node, place)  # type: ignore[arg-type]

    def schema(self, definitions: dict[str, Schema]) -> Schema:
        return {}


class ListOf(Form):
    kind = "array"

    def __init__(self, item: Form, count: int | None = None, least: int = 0) -> None:
        self.item, self.count, self._least = item, count, count or least
        self.wanted = "a list" + (f" of {count}" if count else f" of {least} or more" if least else "")

    def fits(self, node: Node) -> bool:
        return isinstance(node, Items) and self._least <= len(node.items) <= (self.count or len(node.items))

    def take(self, node: Items, place: Place) -> list[Any]:
        return [self.item.read(item, place / i) for i, item in enumerate(node.items)]

    def schema(self, definitions: dict[str, Schema]) -> Schema:
        bounds = {"minItems": self._least, "maxItems": self.count}
        items = self.item.schema(definitions)
        return {"type": "array", "items": items} | {name: n for name, n in bounds.items() if n}


class MappingOf(Form):
    """A mapping whose keys are the user's own."""

    kind, wanted = "object", "a mapping"

    def __init__(self, value: Form) -> None:
        self._value = value

    def fits(self, node: Node) -> bool:
        return isinstance(node, Entries)

    def take(self, node: Entries, place: Place) -> dict[Any, Any]:
        values = {name: self._value.read(value, place / name) for name, value in node.values.items()}
        return {key: value for name, value in values.items() for key in self._keys(node.keys[name], place)}

    def _keys(self, key: Node, place: Place) -> list[Any]:
        if not isinstance(key, Scalar):
            raise Mistake(key, f"each key of {place} must be text")
        return [key.text]

    def schema(self, definitions: dict[str, Schema]) -> Schema:
        return {"type": "object", "additionalProperties": self._value.schema(definitions)}


class ByCells(MappingOf):
    """Its keys are cells, or lists of them. JSON has only text for keys, so each stands for every reading."""

    def _keys(self, key: Node, place: Place) -> list[Any]:
        if isinstance(key, Items):
            if len(key.items) > _MOST_BUCKET_COLUMNS:
                raise Mistake(key, f"a key of {place} lists at most {_MOST_BUCKET_COLUMNS} values")
            return list(itertools.product(*map(_cells, key.items)))
        assert isinstance(key, Scalar)
        if re.fullmatch(r"\[[^\[\]{}]*\]", key.text):
            try:
                return [key.text, *self._keys(parse(key.text.encode()), place)]
            except Mistake:
                return [key.text]
        return _cells(key)


def _cells(node: Node) -> list[Any]:
    return [node.text, readings(replace(node, quoted=False))[-1]] if isinstance(node, Scalar) else []


@dataclass
class Parameter:
    form: Form | None  # None if only Python can give it.
    required: bool = False
    notes: Schema = field(default_factory=dict)  # Its description and default.


@dataclass(frozen=True)
class Given:
    """The arguments of a call that is made later."""

    arguments: dict[str, Any]
    node: Node
    place: Place


@dataclass
class Arguments(Form):
    """A mapping of a call's arguments.

    Attributes:
        make: What is called with them. Without one, the value is a `Given`.
        named: Whether `type: Name` must stand among them (True), may (False) or cannot (None).
    """

    name: str
    description: str
    parameters: Mapping[str, Parameter]
    make: Callable[..., Any] | None = None
    named: bool | None = None
    kind = "object"
    wanted = "a mapping"

    @property
    def needs_python(self) -> bool:
        return any(parameter.required and parameter.form is None for parameter in self.parameters.values())

    def fits(self, node: Node) -> bool:
        if not isinstance(node, Entries):
            return False
        if self.named is None or "type" not in node.values:
            return not self.named
        return isinstance(tag := node.values["type"], Scalar) and tag.text == self.name

    def take(self, node: Entries, place: Place) -> Any:
        if self.needs_python:
            raise Mistake(node, f"{place}: {self.name} {_NEEDS_PYTHON}")
        forms = {}
        for name in node.values:
            if name != "type" or self.named is None:
                forms[name] = self._form_of(name, node.keys[name], place)
        for name, parameter in self.parameters.items():
            if parameter.required and name not in forms:
                raise Mistake(node, f"{self._label(place)} needs {name!r}")
        arguments = {name: form.read(node.values[name], place / name) for name, form in forms.items()}
        if self.make is None:
            return Given(arguments, node, place)
        try:
            return self.make(**arguments)
        except (TypeError, ValueError, OverflowError) as error:
            raise Mistake(blame(node, str(error)) or node, f"{place}: {error}") from None

    def _label(self, place: Place) -> str:
        return f"{place}: {self.name}" if self.named else str(place)

    def _form_of(self, name: str, key: Node, place: Place) -> Form:
        if name not in self.parameters:
            names = [name for name, parameter in self.parameters.items() if parameter.form]
            head, colon, _ = name.partition(":")
            if colon:
                raise Mistake(key, f"{self._label(place)}: put a space after the colon of {head!r}")
            if place.is_secret:  # Where the colon is missing, the value has become part of the key.
                name = re.split(r"\W", name)[0]
            raise Mistake(key, f"{self._label(place)} has no {name!r}; {suggestion(name, names)}")
        if (form := self.parameters[name].form) is None:
            raise Mistake(key, f"{place / name} {_NEEDS_PYTHON}")
        return form

    def own_schema(self, definitions: dict[str, Schema]) -> Schema:
        properties: Schema = {} if self.named is None else {"type": {"const": self.name}}
        for name, parameter in self.parameters.items():
            if parameter.form is not None:
                properties[name] = parameter.notes | parameter.form.schema(definitions)
        required = ["type"] * bool(self.named) + [name for name, p in self.parameters.items() if p.required]
        return {
            "description": self.description,
            "type": "object",
            "properties": properties,
            "required": required,
            "additionalProperties": False,
        }

    def schema(self, definitions: dict[str, Schema]) -> Schema:
        if self.name not in definitions:
            definitions[self.name] = self.own_schema(definitions)
        return {"$ref": f"#/$defs/{self.name}"}


class Either(Form):
    def __init__(self, forms: Sequence[Form]) -> None:
        self.forms = list(forms)

    def read(self, node: Node, place: Place) -> Any:
        mistakes = []
        for form in self.forms:
            try:
                if form.fits(node):
                    return form.take(node, place)
            except Mistake as mistake:
                mistakes.append(mistake)
        if mistakes:  # The form that got furthest is the one that was meant.
            raise max(mistakes, key=lambda mistake: (mistake.node.line, mistake.node.column))
        raise self._misfit(node, place)

    def _usable(self) -> list[Form]:
        return [form for form in self.forms if not (isinstance(form, Arguments) and form.needs_python)]

    def _misfit(self, node: Node, place: Place) -> Mistake:
        forms = self._usable()
        types = [form.name for form in forms if isinstance(form, Arguments) and form.named is not None]
        if isinstance(node, Entries) and types:
            return _wrong_type(node, place, types)
        wanted = [
            form.wanted for form in forms if not (isinstance(form, Arguments) and form.named is not None)
        ]
        if types:
            wanted.append(f"a mapping with type: {' | '.join(types)}")
        *others, last = dict.fromkeys(wanted)
        reason = f"{place} must be {', '.join(others) + ' or ' if others else ''}{last}"
        if not isinstance(node, Scalar):
            found = f"a list of {len(node.items)}" if isinstance(node, Items) else "a mapping"
            return Mistake(node, f"{reason}, not {found}")
        if not place.is_secret:
            reason += f", not {_shown(node)}"
        choices = [value for form in forms if isinstance(form, Choice) for value in form.values]
        words = [value for value in choices if isinstance(value, str)]
        kinds = {form.kind for form in forms} | {kind_of(value) for value in choices if value not in words}
        remedy = advice(node, kinds)
        if not remedy and (name := nearest(node.text, words)):
            remedy = f"did you mean {name!r}?"
        if not remedy and (name := nearest(node.text.partition("(")[0], types)):
            remedy = f"did you mean {{type: {name}}}?"
        return Mistake(node, f"{reason}; {remedy}" if remedy else reason)

    def schema(self, definitions: dict[str, Schema]) -> Schema:
        schemas = [form.schema(definitions) for form in self._usable()]
        return schemas[0] if len(schemas) == 1 else {"anyOf": schemas}


def _shown(node: Scalar) -> str:
    text = node.text if len(node.text) <= 60 else node.text[:57] + "..."
    return repr(text) if isinstance(plain_value(node), str) else text or "empty"


def _wrong_type(node: Entries, place: Place, types: list[str]) -> Mistake:
    if isinstance(tag := node.values.get("type"), Scalar):
        return Mistake(tag, f"{place} has no type {tag.text!r}; {suggestion(tag.text, types, 'types')}")
    for key in node.keys:
        if nearest(key, ["type"]) and key not in ("type", "dtype"):
            return Mistake(node.keys[key], f"{place} has no {key!r}; did you mean 'type'?")
    if len(node.keys) == 1 and (name := nearest(next(iter(node.keys)), types)):
        return Mistake(node, f"{place} needs 'type'; write type: {name}, with its arguments beside it")
    return Mistake(node, f"{place} needs 'type', which is one of {', '.join(types)}")
