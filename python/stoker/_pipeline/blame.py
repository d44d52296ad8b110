"""Finds the line that an error of the Python API is about, from the names in its message."""

import re
from collections.abc import Iterator

from stoker._pipeline.document import Entries, Items, Node, Scalar


def mention(name: str, message: str) -> int | None:
    """Where the message first has this word."""
    found = re.search(rf"(?<!\w){re.escape(name)}(?!\w)", message)
    return found.start() if found else None


def blame(node: Node, message: str) -> Node | None:
    """The key that the message names first; or within its value, the one that it names next."""
    if not isinstance(node, Entries):
        return None
    named = []
    for key, value in node.values.items():
        tag = value.values.get("type") if isinstance(value, Entries) else None
        if key != "type" and (at := mention(key, message)) is not None:
            named.append((at, key, message[at + len(key) :]))
        if isinstance(tag, Scalar) and message.startswith(f"{tag.text}: "):
            named.append((0, key, message))
    if not named:
        return None
    _, key, rest = min(named)
    return blame(node.values[key], rest) or node.keys[key]


def scalars(node: Node | None, key: str = "") -> Iterator[tuple[str, Scalar]]:
    """Each value within the node, with the key that it stands under."""
    if isinstance(node, Scalar):
        yield key, node
    elif isinstance(node, Items):
        for item in node.items:
            yield from scalars(item, key)
    elif isinstance(node, Entries):
        for name, value in node.values.items():
            yield from scalars(value, name)
