"""The fingerprint of a pipeline's preprocessing. docs/check.md says what it covers, which must not change."""

import contextlib
import dataclasses
import enum
import functools
import hashlib
import inspect
import json
import math
import operator
import pathlib
import re
import sys
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from stoker._fields import Field, native_fields
from stoker._function_source import Source, source_of
from stoker._hooks import Hooks
from stoker._spec import Col, Spec, is_function

_MOST_LEVELS = 12
# Their code changes with their version, so names stand for it.
_LIBRARIES = {"torch", "torchvision", "numpy", "PIL", "jax", "stoker", *sys.stdlib_module_names}
_SAID_BY_STR = (pathlib.PurePath, range, slice, complex, np.dtype, operator.itemgetter, operator.attrgetter)
# How many numbers one stands for.
_REPEATED = {"size": 2, "cover": 2, "mean": 3, "std": 3}
_NEUTRAL = {"mean": [0, 0, 0], "std": [1, 1, 1]}


def fingerprint(fields: Mapping[str, Field], *, map: Any = None, collate: Any = None) -> str:
    """32 hexadecimal digits that stand for what is done to a sample, and are the same in every release.

    The data, the columns' names, the order, the batch size, the threads, the seed, the device and the decoder
    play no part. So training and serving can compare theirs.
    """
    native_fields(fields, Hooks())  # For its errors.
    return _digest(json.dumps(description(fields, map=map, collate=collate), sort_keys=True).encode())


def description(fields: Mapping[str, Field], *, map: Any = None, collate: Any = None) -> dict[str, Any]:
    """As plain values. Defaults are left out, so that a new argument changes no fingerprint."""
    media = {name: _spec(field) for name, field in fields.items() if not isinstance(field, str)}
    whole: dict[str, Any] = {"fields": media}
    if map is not None:
        whole["map"] = _plain(map)
    if is_function(collate):
        whole["collate"] = _plain(collate)
    elif isinstance(collate, Mapping) and (functions := {n: f for n, f in collate.items() if is_function(f)}):
        whole["collate"] = _plain(functions)
    return whole


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def _plain(value: Any) -> Any:
    return _Walk().plain(value, 0)


def _spec(spec: Any, plain: Callable[[Any], Any] = _plain) -> dict[str, Any]:
    described: dict[str, Any] = {"type": type(spec).__name__}
    for own in dataclasses.fields(spec):
        value = plain(getattr(spec, own.name))
        if own.name in _REPEATED and isinstance(value, int | float):
            value = [value] * _REPEATED[own.name]
        usual = [_NEUTRAL.get(own.name), None if own.default is dataclasses.MISSING else _plain(own.default)]
        if own.name not in ("column", "decoder") and value not in usual:
            described[own.name] = value
    return described


class _Walk:
    """Through a value and all that its functions use. Each function is described once."""

    def __init__(self) -> None:
        self._seen: dict[tuple[int, int], tuple[int, object]] = {}
        self._within: list[object] = []

    def plain(self, value: Any, level: int) -> Any:
        if not callable(value) and any(value is outer for outer in self._within):  # It holds itself.
            return type(value).__name__
        self._within.append(value)
        described = self._described(value, level)
        self._within.pop()
        return described

    def _described(self, value: Any, level: int) -> Any:
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, enum.Enum):
            return value.name
        if isinstance(value, float):
            return _number(value)
        if value is None or isinstance(value, int | str):
            return value
        if isinstance(value, bytes | bytearray):
            return _digest(bytes(value))
        inner = functools.partial(self.plain, level=level + 1)
        if isinstance(value, Spec | Col):  # A function may use the very field that holds it.
            return _spec(value, inner if self._seen else _plain)
        if level >= _MOST_LEVELS or isinstance(value, types.ModuleType | type):
            return getattr(value, "__name__", type(value).__name__)
        if isinstance(value, _SAID_BY_STR) or type(value).__name__ == "dtype":
            return str(value)
        if isinstance(value, re.Pattern):
            value = [value.pattern, value.flags]
        if isinstance(value, list | tuple):
            return [inner(member) for member in value]
        if isinstance(value, set | frozenset):  # Their order differs between processes.
            return sorted((_Walk().plain(member, level + 1) for member in value), key=json.dumps)
        if isinstance(value, Mapping):
            return {str(key): inner(value[key]) for key in sorted(value, key=str)}
        if hasattr(value, "__array__") and hasattr(value, "tolist"):
            return _digest(repr(value.tolist()).encode())
        if callable(value):
            return self._callable(value, level + 1)
        if _is_namespace(value) or dataclasses.is_dataclass(value):
            return self._settings(value, level)
        return type(value).__name__

    def _callable(self, value: Any, level: int) -> Any:
        if isinstance(value, functools.partial):
            return {"type": "partial", "of": self.plain([value.func, value.args, value.keywords], level)}
        if inspect.ismethod(value):
            return self._function(value.__func__, value.__self__, level)
        if inspect.isfunction(value):
            return self._function(value, None, level)
        if _is_library(type(value)) and inspect.isfunction(wrapped := getattr(value, "__wrapped__", None)):
            return self._function(wrapped, None, level)
        method = getattr(type(value), "forward", type(value).__call__)
        name = getattr(value, "__name__", type(value).__name__)
        if inspect.isfunction(method) and not _is_library(inspect.unwrap(method)):
            return self._function(method, value, level) | {"type": name}
        return {"type": name, "self": self._settings(value, level)}

    def _function(self, function: Any, receiver: Any, level: int) -> dict[str, Any]:
        while _is_library(function) and hasattr(function, "__wrapped__"):  # As by `torch.no_grad()`.
            function = function.__wrapped__
        if (key := (id(function), id(receiver))) in self._seen:
            return {"type": "function", "again": self._seen[key][0]}
        self._seen[key] = len(self._seen), (function, receiver)  # Kept, so that no id is used twice.
        described: dict[str, Any] = {"type": "function"}
        if (
            inspect.isfunction(function)
            and not _is_library(function)
            and (source := source_of(function.__code__))
        ):
            used = dict(_values_used(function, source, receiver))
            described |= {"code": _digest(source.text.encode()), "uses": self.plain(used, level - 1)}
        else:
            described["name"] = f"{function.__module__}.{getattr(function, '__qualname__', '')}"
        return described if receiver is None else described | {"self": self._settings(receiver, level)}

    def _settings(self, holder: Any, level: int) -> Any:
        """With the parts of a torch module, and without its switch for training."""
        if isinstance(holder, type):
            return holder.__name__
        own = dict(getattr(holder, "__dict__", {}))
        if dataclasses.is_dataclass(holder):  # It may have slots.
            own |= {each.name: getattr(holder, each.name, None) for each in dataclasses.fields(holder)}
        public = {
            name: value for name, value in own.items() if not name.startswith("_") and name != "training"
        }
        return self.plain(public | dict(own.get("_modules", {})), level)


def _number(value: float) -> float | str:
    """To seven figures, so that it does not matter whether it has been through float32."""
    if not math.isfinite(value):
        return repr(value)
    return int(value) if value % 1 == 0 else float(f"{value:.7g}")


def _module_of(definition: Any) -> str:
    """A decorator's wrapper borrows `__module__`, but not its globals."""
    return str(
        getattr(definition, "__globals__", {}).get("__name__") or getattr(definition, "__module__", None)
    )


def _is_namespace(value: Any) -> bool:
    parsed = getattr(sys.modules.get("argparse"), "Namespace", types.SimpleNamespace)
    return isinstance(value, (types.SimpleNamespace, parsed))


def _is_library(definition: Any) -> bool:
    return _module_of(definition).partition(".")[0] in _LIBRARIES


def _values_used(function: types.FunctionType, source: Source, receiver: Any) -> Iterator[tuple[str, Any]]:
    """Its defaults, globals and enclosed variables; of an object, only the attributes that it reads."""
    code = function.__code__
    named = {name: function.__globals__[name] for name in source.globals & function.__globals__.keys()}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # It has not been assigned.
            named[name] = cell.cell_contents
    for name, parameter in inspect.signature(function, follow_wrapped=False).parameters.items():
        if parameter.default is not parameter.empty:
            named[name] = parameter.default
    own = {}
    if receiver is not None and code.co_argcount:
        own[code.co_varnames[0]] = receiver
        if "__class__" in named:
            own["super()"] = super(named["__class__"], receiver)
    for root, *attributes in source.mentions:
        if root in own:
            if attributes and attributes[0] != "training" and (found := _attribute(own[root], attributes[0])):
                yield _followed(f"{root}.{attributes[0]}", found[0], attributes[1:], function)
        elif root in named and not isinstance(named[root], types.ModuleType):
            yield _followed(root, named[root], attributes, function)


def _followed(path: str, value: Any, attributes: list[str], reader: types.FunctionType) -> tuple[str, Any]:
    """It stops at the methods of other packages' objects, whose state may be a connection's or a cache's."""
    for name in attributes:
        kind = value if isinstance(value, type) else type(value)
        if (_is_library(kind) and not _is_namespace(value)) or not (found := _attribute(value, name)):
            break
        package, dot, _ = _module_of(kind).partition(".")
        if inspect.ismethod(found[0]) and dot and package != _module_of(reader).partition(".")[0]:
            break
        path, value = f"{path}.{name}", found[0]
    return path, value


def _attribute(holder: Any, name: str) -> list[Any]:
    """Empty if there is none. A property is not run, and counts as a method."""
    definition = inspect.getattr_static(type(holder), name, None)
    if isinstance(definition, property | functools.cached_property):
        getter = definition.fget if isinstance(definition, property) else definition.func
        return [types.MethodType(getter, holder)] if getter else []
    return [getattr(holder, name)] if hasattr(holder, name) else []
