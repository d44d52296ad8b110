"""What a scalar means. YAML 1.1 and 1.2 disagree, so the argument that is being read decides."""

import difflib
import re
import unicodedata
from collections.abc import Iterable
from typing import Any

from stoker._pipeline.document import Scalar

_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_OLD_BOOLEANS = {"yes": True, "on": True, "no": False, "off": False}
# No leading zeros: 010 is 8 to some parsers and 10 to others.
_WHOLE = r"[-+]?(0|[1-9][0-9]{0,99})"
_REAL = rf"({_WHOLE}(\.[0-9]*)?|[-+]?\.[0-9]+)([eE][-+]?[0-9]+)?"


def plain_value(node: Scalar) -> Any:
    """None, a boolean, a number or text, as in YAML 1.2."""
    text = node.text
    if node.quoted:
        return text
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if re.fullmatch(rf"{_WHOLE}|0x[0-9a-fA-F]{{1,99}}|0o[0-7]{{1,99}}", text):
        return int(text, 0)
    if re.fullmatch(r"[-+]?\.inf|\.nan", text.lower()):
        return float(text.replace(".", ""))
    return float(text) if re.fullmatch(_REAL, text) else text


def readings(node: Scalar) -> list[Any]:
    """The plain value, and then what else it can only mean to an argument that does not take that."""
    value = plain_value(node)
    if isinstance(value, float) and value.is_integer():
        # Beyond 2^53, the float is no longer the number that was written.
        return [value, int(value)] if abs(value) <= 2**53 else [value]
    if node.quoted or not isinstance(value, str):
        return [value]
    if value.lower() in _OLD_BOOLEANS:
        return [value, _OLD_BOOLEANS[value.lower()]]
    if re.fullmatch(r"[-+]?[1-9][0-9]{0,30}(_[0-9]{1,30}){1,9}", value):
        return [value, int(value)]
    return [value]


def advice(node: Scalar, kinds: set[str]) -> str:
    """How to write what was probably meant, for an argument that takes these JSON types."""
    text, value = node.text, plain_value(node)
    bare = Scalar(0, text=text.strip())
    is_numeric = bool(kinds & {"integer", "number"})
    if "string" in kinds and isinstance(value, int | float):
        return "put it in quotes"
    if node.quoted and any(kind_of(reading) in kinds - {"string", "null"} for reading in readings(bare)):
        return "leave out the quotes"
    if "null" in kinds and text.lower() == "none":
        return "write null"
    if is_numeric and re.fullmatch(r"[-+]?0[0-9]+(\.[0-9]*)?", text):
        return "leave out the leading zero, which some read as octal"
    if is_numeric and re.fullmatch(r"[0-9]+(:[0-9]+)+(\.[0-9]*)?", text):
        return "write times in seconds, and ratios as one number"
    if is_numeric and re.fullmatch(r"[0-9.]+ ?/ ?[0-9.]+", text):
        return "write the fraction as a decimal number"
    if "array" in kinds and (text.startswith("(") or re.search(r"[0-9] ?[,x] ?[0-9]", text)):
        return "write a list as [a, b]"
    if is_numeric and re.fullmatch(r"[-+]?[0-9.]+(,[0-9.]+)+", text):
        return "write numbers with a decimal point and no commas"
    return ""


def kind_of(value: Any) -> str:
    kinds = {type(None): "null", bool: "boolean", int: "integer", float: "number", str: "string"}
    return kinds[type(value)]


def nearest(name: str, names: Iterable[str]) -> str | None:
    name = unicodedata.normalize("NFKC", name).lower()
    by_lower = {other.lower(): other for other in names}
    close = difflib.get_close_matches(name, by_lower, 1)
    within = [other for other in by_lower if len(name) > 2 and name in other]
    return next((by_lower[other] for other in close + within), None)


def suggestion(name: str, names: Iterable[str], what: str = "names") -> str:
    names = list(names)
    found = nearest(name, names)
    return f"did you mean {found!r}?" if found else f"the {what} are {', '.join(names)}"
