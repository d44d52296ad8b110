"""Forms from the Python API's own signatures, type hints and docstrings."""

import collections.abc
import functools
import inspect
import keyword
import os
import re
import types
import typing
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import stoker
from stoker._pipeline import forms
from stoker._pipeline.forms import Anything, Arguments, Choice, Either, Form, ListOf, MappingOf, Parameter

_SIMPLE = {
    bool: forms.FLAG,
    int: forms.WHOLE,
    float: forms.NUMBER,
    str: forms.TEXT,
    os.PathLike: forms.PATH,
    type(None): forms.NULL,
}
_LISTS = (list, collections.abc.Sequence, collections.abc.Iterable)
_MAPPINGS = (dict, collections.abc.Mapping)
# The order in which a union's members are tried. Their own order depends on what `typing` has cached.
_KINDS = ("enum", "boolean", "integer", "number", "string", "array", "object", "null")


def form_of(hint: Any) -> Form | None:
    """What a file can say of this type; None if that is nothing, as for a function."""
    if hint is Any:
        return Anything()
    members = [form for member in _members(hint) if (form := _single_form(member)) is not None]
    members = [form for form in members if not any(_is_sharper(other, form) for other in members)]
    present = [form for form in members if form is not forms.NULL]
    if not present:
        return None
    if len(present) == 1 and isinstance(present[0], Arguments) and present[0].named:
        members[members.index(present[0])] = replace(present[0], named=False)
    return Either(sorted(members, key=lambda form: (_KINDS.index(form.kind), getattr(form, "name", ""))))


def _members(hint: Any) -> Iterator[Any]:
    if typing.get_origin(hint) in (typing.Union, types.UnionType):
        for member in typing.get_args(hint):
            yield from _members(member)
    else:
        yield hint


def _is_sharper(one: Form, other: Form) -> bool:
    """A union may name the exact type beside a loose one, which is then for Python alone."""
    if isinstance(one, ListOf) and isinstance(other, ListOf):
        return one.count is not None and other.count is None
    if isinstance(one, Arguments) and isinstance(other, MappingOf):
        return one.named is None
    return one is forms.PATH and other is forms.TEXT


def _single_form(hint: Any) -> Form | None:
    origin, arguments = typing.get_origin(hint) or hint, typing.get_args(hint)
    if origin in _SIMPLE:
        return _SIMPLE[origin]
    if origin is typing.Literal:
        return Choice(arguments)
    if origin in _LISTS or origin is tuple:
        count = len(arguments) if origin is tuple and ... not in arguments else None
        if count and any(argument != arguments[0] for argument in arguments):
            return None
        item = form_of(arguments[0])
        return None if item is None else ListOf(item, count)
    if origin in _MAPPINGS:
        value = form_of(arguments[1])
        return None if value is None else (MappingOf if arguments[0] is str else forms.ByCells)(value)
    if typing.is_typeddict(hint):
        parameters = {
            name: _parameter(member, name in hint.__required_keys__, _described(hint).get(name))
            for name, member in typing.get_type_hints(hint).items()
        }
        return Arguments(hint.__name__, _summary(hint), parameters, dict)
    if isinstance(hint, type) and getattr(stoker, hint.__name__, None) is hint:
        return replace(arguments_of(hint), make=hint, named=True)
    return None


@functools.cache
def arguments_of(target: Callable[..., Any], **absent: type) -> Arguments:
    """`absent` stands in for the classes that its hints name, but that are not imported."""
    described = _described(target)
    parameters = {
        name: _parameter(own.annotation, own.default is own.empty, described.get(name), own.default)
        for name, own in inspect.signature(target, eval_str=True, locals=absent).parameters.items()
    }
    return Arguments(target.__name__, _summary(target), parameters)


def keywords_of(form: Arguments, make: Callable[..., Any]) -> Arguments:
    """For a call that is made on reading. A file writes `as` where Python must write `as_`."""

    def call(**given: Any) -> Any:
        return make(**{name + "_" * keyword.iskeyword(name): given[name] for name in given})

    return replace(
        form, parameters={name.rstrip("_"): own for name, own in form.parameters.items()}, make=call
    )


def _parameter(hint: Any, required: bool, description: str | None, default: Any = None) -> Parameter:
    notes: forms.Schema = {"description": description} if description else {}
    if isinstance(default, bool | int | float | str | tuple):
        notes["default"] = list(default) if isinstance(default, tuple) else default
    return Parameter(form_of(hint), required, notes)


def _summary(target: Any) -> str:
    """The docstring up to its first section."""
    return " ".join(re.split(r"^\w+:$", inspect.getdoc(target) or "", flags=re.MULTILINE)[0].split())


def _described(target: Any) -> dict[str, str]:
    """The entries under the docstring's Args or Attributes."""
    section = re.search(r"^(?:Args|Attributes):\n((?: .*\n?)+)", inspect.getdoc(target) or "", re.MULTILINE)
    entries = re.findall(r"^    (\w+): (.*(?:\n {8}.*)*)", section[1] if section else "", re.MULTILINE)
    return {name: " ".join(text.split()) for name, text in entries}
