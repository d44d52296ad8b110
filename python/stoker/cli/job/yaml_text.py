"""YAML that Kubernetes, Argo and Stoker all read alike.

PyYAML quotes by its own rules, and would leave `1e3` and `n` bare, which Go reads as a number and a boolean.
Argo replaces `{{name}}` anywhere and has no escape, so two braces in a row appear only where `tag` puts them.
"""

import re
from collections.abc import Iterator
from typing import Any

_WIDEST_LINE = 100
_BARE = re.compile(r"(?:[A-Za-z_/]|--?[A-Za-z]|\./)[\w./=@+:-]*(?<!:)|\d+[KMGT]i", re.ASCII)
_WORDS = {"y", "n", "yes", "no", "on", "off", "true", "false", "null"}
# Halves of surrogate pairs, which no text that Kubernetes takes can hold.
_TAG_BRACES = {0xD800: "{{", 0xD801: "}}"}


class Bare(str):
    """A scalar that its file did not quote, so that it may be a number or a boolean."""


class Block(str):
    """Lines that are written as they are."""


class Comment(str):
    """As a key it stands for a line of comment, and its value is ignored."""


def tag(name: str) -> str:
    """Argo's `{{name}}`, as text that may be joined with other text."""
    return f"\ud800{name}\ud801"


def document(value: dict[str, Any]) -> Block:
    return Block("".join(f"{line}\n" for line in _lines(value, 0)))


def _lines(value: dict[str, Any] | list[Any], depth: int) -> Iterator[str]:
    margin = "  " * depth
    for key, member in value.items() if isinstance(value, dict) else ((None, item) for item in value):
        head = f"{margin}-" if key is None else f"{margin}{_scalar(key)}:"
        if isinstance(key, Comment):
            yield f"{margin}# {key}"
        elif isinstance(member, Block):
            yield f"{head} |"
            yield from (f"{margin}  {line}" if line else "" for line in member.splitlines())
        elif not isinstance(member, dict | list):
            yield f"{head} {_scalar(member)}"
        elif (short := _in_one_line(member)) and (not member or len(head) + len(short) < _WIDEST_LINE):
            yield f"{head} {short}"
        elif key is None:
            first, *rest = _lines(member, depth + 1)
            yield from (f"{head} {first.lstrip()}", *rest)
        else:
            yield from (head, *_lines(member, depth + 1))


def _in_one_line(value: dict[str, Any] | list[Any]) -> str | None:
    parts = [*value, *value.values()] if isinstance(value, dict) else value
    if any(isinstance(part, dict | list | Block | Comment) for part in parts):
        return None
    if isinstance(value, list):
        return f"[{', '.join(_scalar(item, within_line=True) for item in value)}]"
    pairs = (f"{_scalar(k, within_line=True)}: {_scalar(v, within_line=True)}" for k, v in value.items())
    return f"{{{', '.join(pairs)}}}"


def _scalar(value: object, within_line: bool = False) -> str:
    if not isinstance(value, str):
        return "null" if value is None else str(value).lower()
    if isinstance(value, Bare) and re.fullmatch(r"[-+]?[\w.~][\w.+-]*|", value, re.ASCII):
        return value or "null"
    if _BARE.fullmatch(value) and value.lower() not in _WORDS and not (within_line and ":" in value):
        return value
    if '"' in value and "'" not in value and "{{" not in value and value.isprintable():
        return f"'{value}'"
    escaped = re.sub(r"(?<=\{)\{|\{(?=\ud800)", r"\\x7b", "".join(map(_escaped, value)))
    return f'"{escaped.translate(_TAG_BRACES)}"'


def _escaped(letter: str) -> str:
    if letter in '"\\':
        return f"\\{letter}"
    if letter.isprintable() or ord(letter) in _TAG_BRACES:
        return letter
    return letter.encode("unicode_escape").decode()
