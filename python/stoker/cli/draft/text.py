"""Values as the YAML of a pipeline file, and strangers' text as one harmless line."""

import json
import math
import re
import textwrap
from collections.abc import Mapping
from typing import Any

import yaml

_WIDTH = 110
_PLAIN = re.compile(r"(?!(null|true|false|yes|no|on|off|y|n)$)(\.\.?/|[a-z_/])[\w./-]*", re.I | re.ASCII)


def printable(text: str) -> str:
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def shortened(text: str, most: int = 400) -> str:
    line = printable(" ".join(text.split()))
    return line if len(line) <= most else line[: most - 3] + "..."


def comment(text: str) -> str:
    lines = textwrap.wrap(printable(" ".join(text.split())), _WIDTH - 2, break_on_hyphens=False)
    return "".join(f"# {line}\n" for line in lines)


def inline(value: Any) -> str:
    """PyYAML would leave text such as 1e3 bare, which YAML 1.2 reads as a number."""
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_key(key)}: {inline(own)}" for key, own in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(inline, value)) + "]"
    if isinstance(value, str):
        quoted = yaml.safe_dump(value, default_style='"', allow_unicode=True, width=math.inf)
        return value if _PLAIN.fullmatch(value) else quoted.strip()
    return yaml.safe_dump(value).split()[0] if isinstance(value, float) else json.dumps(value)


def _key(key: str) -> str:
    return key if key == "n" else inline(key)


def block(settings: Mapping[str, Any], indent: str = "") -> str:
    """A line for each field's argument, each op and each condition."""
    text = ""
    for key, value in settings.items():
        text += f"{indent}{_key(key)}:"
        is_open = key == "fields" if not indent else len(indent) == 2
        if isinstance(value, Mapping) and value and is_open:
            text += "\n" + block(value, indent + "  ")
        elif isinstance(value, list) and value and all(isinstance(item, Mapping) for item in value):
            text += "\n" + "".join(f"{indent}  - {inline(item)}\n" for item in value)
        else:
            text += f" {inline(value)}\n"
    return text
