"""YAML as a tree of nodes that know their place. What a scalar means is left to whoever wants it."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

import yaml

MOST_BYTES = 2**22
_MOST_LEVELS = 32
_MOST_ALIASED_NODES = 100_000
_TAG_PREFIX = "tag:yaml.org,2002:"
_PLAIN_TAGS = {_TAG_PREFIX + name for name in ("null", "bool", "int", "float", "seq", "map")}
_TEXT_TAGS = {"!", _TAG_PREFIX + "str"}


@dataclass(eq=False)
class Node:
    line: int
    column: int = 0
    # With aliases written out:
    size: int = 1
    levels: int = 0


@dataclass(eq=False)
class Scalar(Node):
    text: str = ""
    quoted: bool = False


@dataclass(eq=False)
class Items(Node):
    items: list[Node] = field(default_factory=list)


@dataclass(eq=False)
class Entries(Node):
    # By the key's text.
    keys: dict[str, Node] = field(default_factory=dict)
    values: dict[str, Node] = field(default_factory=dict)


class Mistake(Exception):
    """Becomes a PipelineError where the file's name is known."""

    def __init__(self, node: Node, reason: str) -> None:
        super().__init__(reason)
        self.node = node
        self.reason = reason


def parse(content: bytes) -> Node:
    if len(content) > MOST_BYTES:
        raise Mistake(Node(1), f"a pipeline file has at most {MOST_BYTES >> 20} MiB; put rows in a manifest")
    text = _decoded(content)
    try:
        return _Composer(text).document()
    except yaml.MarkedYAMLError as error:
        raise _syntax_mistake(error, text.splitlines()) from None


def _decoded(content: bytes) -> str:
    try:
        text = content.decode(json.detect_encoding(content))  # YAML has the same encodings and marks.
    except UnicodeDecodeError as error:
        line = 1 + error.object[: error.start].decode(error.encoding, "replace").count("\n")
        raise Mistake(Node(line), "this is not Unicode text; save the file as UTF-8") from None
    if found := yaml.reader.Reader.NON_PRINTABLE.search(text):
        line = 1 + text.count("\n", 0, found.start())
        raise Mistake(Node(line), f"YAML does not allow the character {found[0]!r}")
    return text


# It quotes no line, since one may hold a secret.
def _syntax_mistake(error: yaml.MarkedYAMLError, lines: list[str]) -> Mistake:
    row = min(error.problem_mark.line if error.problem_mark else 0, len(lines) - 1)
    indentation = lines[row][: len(lines[row]) - len(lines[row].lstrip())]
    if stray := indentation.strip(" "):
        return Mistake(Node(row + 1), f"YAML is indented with spaces, but this line has {stray[0]!r}")
    for number in range(row, max(row - 2, -1), -1):  # The parser notices it up to a line later.
        if found := re.search(r"[:-]([^\S \t])", lines[number]):
            return Mistake(Node(number + 1), f"{found[1]!r} only looks like a space; type a plain one")
    reason = f"this is not YAML: {error.problem}"
    if error.context and error.context_mark:
        reason += f", {error.context} from line {error.context_mark.line + 1}"
    if "escape" in str(error.problem) or "hex" in str(error.problem):
        reason += "; put text with a backslash in single quotes"
    elif lines[row].startswith("```"):
        reason = "this is a Markdown fence, not YAML; remove it"
    elif "cannot start any token" in str(error.problem):
        reason += "; text that begins with @, % or ` needs quotes"
    return Mistake(Node(row + 1), reason)


class _Composer:
    """Works from the parser's events, so that none of PyYAML's constructors or guesses takes part."""

    def __init__(self, text: str) -> None:
        self._events: Iterator[yaml.Event] = yaml.parse(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader))
        self._anchors: dict[str, Node] = {}
        self._aliased = 0

    def document(self) -> Node:
        starts = (event for event in self._events if isinstance(event, yaml.NodeEvent))
        roots = (self._node(event, 0) for event in starts)
        filled = (root for root in roots if not isinstance(root, Scalar) or root.text)
        if (root := next(filled, None)) is None:
            raise Mistake(Node(1), "the file is empty")
        if second := next(filled, None):
            raise Mistake(second, "a second YAML document begins here, but a file holds one pipeline")
        return root

    def _node(self, event: yaml.Event, level: int) -> Node:
        assert event.start_mark and isinstance(event, yaml.NodeEvent)
        place = event.start_mark.line + 1, event.start_mark.column
        tag = getattr(event, "tag", None)
        if tag is not None and tag not in _PLAIN_TAGS | _TEXT_TAGS:
            shown = tag.replace(_TAG_PREFIX, "!!")
            raise Mistake(Node(*place), f"the tag {shown} is not allowed: a pipeline file holds plain values")
        alias = self._alias(event.anchor, Node(*place)) if isinstance(event, yaml.AliasEvent) else None
        if level + (alias.levels if alias else 0) > _MOST_LEVELS:
            raise Mistake(Node(*place), f"this is nested more than {_MOST_LEVELS} levels deep")
        if alias:
            return alias

        node: Node
        if isinstance(event, yaml.ScalarEvent):
            node = Scalar(*place, text=event.value, quoted=tag in _TEXT_TAGS if tag else bool(event.style))
        else:
            members = []
            while not isinstance(inner := next(self._events), yaml.CollectionEndEvent):
                members.append(self._node(inner, level + 1))
            is_list = isinstance(event, yaml.SequenceStartEvent)
            node = Items(*place, items=members) if is_list else _entries(Entries(*place), members)
            node.size += sum(member.size for member in members)
            node.levels = 1 + max((member.levels for member in members), default=0)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _alias(self, anchor: str | None, place: Node) -> Node:
        if anchor not in self._anchors:
            advice = "a pattern that begins with * needs quotes"
            raise Mistake(place, f"no anchor &{anchor} is complete before this alias ({advice})")
        node = self._anchors[anchor]
        self._aliased += node.size
        if self._aliased > _MOST_ALIASED_NODES:
            raise Mistake(place, f"the aliases stand for more than {_MOST_ALIASED_NODES:,} values")
        return node


def _entries(node: Entries, members: list[Node]) -> Entries:
    for key, value in zip(members[::2], members[1::2], strict=True):
        name = _key_text(key)
        if name in node.keys:
            raise Mistake(key, f"{name!r} is given twice, first on line {node.keys[name].line}")
        node.keys[name], node.values[name] = key, value
    if isinstance(merge := node.keys.get("<<"), Scalar) and not merge.quoted:
        del node.keys["<<"]
        own, bases = node.values, node.values.pop("<<")
        node.values = {}
        for base in bases.items if isinstance(bases, Items) else [bases]:
            if not isinstance(base, Entries):
                raise Mistake(merge, "<< merges a mapping, or a list of them")
            node.keys = base.keys | node.keys
            node.values |= {name: value for name, value in base.values.items() if name not in node.values}
        node.values |= own
    return node


def _key_text(key: Node) -> str:
    if isinstance(key, Scalar):
        return key.text
    if isinstance(key, Items) and all(isinstance(item, Scalar) for item in key.items):
        return json.dumps([_key_text(item) for item in key.items])
    raise Mistake(key, "a key cannot be a mapping or a nested list; is a {{ template }} left unfilled?")
