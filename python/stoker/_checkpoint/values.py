"""A state's values that are not tensors, as JSON. docs/formats.md lists the forms."""

import base64
import collections
import math
from typing import Any

import numpy as np

_COLLECTIONS: dict[str, type] = {"tuple": tuple, "set": set, "frozenset": frozenset}
_MAPPINGS: dict[str, type] = {
    "dict": dict,
    "OrderedDict": collections.OrderedDict,
    "Counter": collections.Counter,
}
_TAGS = {kind: tag for tag, kind in (_COLLECTIONS | _MAPPINGS).items()}


class NotJsonError(Exception):
    """Only a pickle can hold the value."""


def _text(data: bytes) -> str:
    return base64.b64encode(data).decode()


def encode(value: Any) -> Any:
    """It goes by exact types, so that `decode` gives back the same."""
    kind = type(value)
    if value is None or kind in (bool, int, str) or (kind is float and math.isfinite(value)):
        return value
    if kind is float:
        return {"float": repr(value)}
    if kind is bytes:
        return {"bytes": _text(value)}
    if kind is list:
        return [encode(member) for member in value]
    if kind in _COLLECTIONS.values():
        return {_TAGS[kind]: [encode(member) for member in value]}
    if kind in _MAPPINGS.values():
        return {_TAGS[kind]: [[encode(key), encode(member)] for key, member in value.items()]}
    if (kind is np.ndarray or isinstance(value, np.generic)) and value.dtype.kind in "biufc":
        tag = "array" if kind is np.ndarray else "scalar"
        return {tag: [value.dtype.str, list(value.shape), _text(value.tobytes())]}
    raise NotJsonError


def decode(form: Any) -> Any:
    """Raises ValueError, TypeError or KeyError for what `encode` cannot have made."""
    if isinstance(form, list):
        return [decode(member) for member in form]
    if not isinstance(form, dict):
        return form
    ((tag, body),) = form.items()
    if tag == "float":
        return float(body)
    if tag == "bytes":
        return base64.b64decode(body, validate=True)
    if tag in ("array", "scalar"):
        dtype, shape, data = body
        array = np.frombuffer(base64.b64decode(data, validate=True), np.dtype(dtype)).reshape(shape)
        return array.copy() if tag == "array" else array[()]
    if tag in _COLLECTIONS:
        return _COLLECTIONS[tag](decode(member) for member in body)
    return _MAPPINGS[tag]({decode(key): decode(member) for key, member in body})
