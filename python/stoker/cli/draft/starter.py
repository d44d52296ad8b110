"""A commented pipeline file from the data alone."""

import textwrap
from typing import Any

from stoker.cli.draft.summary import Column, Summary
from stoker.cli.draft.text import block, comment, inline

_TARGETS = ("label", "cls", "caption", "txt", "text")
_FLOATS = """\
dtype: float32  # From 0 to 1, and then normalised as for ImageNet. uint8 takes no mean or std.
mean: [0.485, 0.456, 0.406]
std: [0.229, 0.224, 0.225]
"""
_OPS = """\
# To evaluate: {type: Resize, short_side: 256}, and then {type: Crop, size: 224}.
ops:
  - {type: RandomResizedCrop, size: 224, scale: [%s, 1]}
  - {type: Flip}
"""
_BODIES = {
    "video": """\
# Or at a fixed rate, {type: Clip, n: 16, fps: 8}; or from the whole video, {type: Uniform, n: 16}.
frames: {type: Clip, n: 16, stride: 4}
"""
    + _OPS % "0.3"
    + _FLOATS,
    "image": _OPS % "0.08" + _FLOATS,
    "audio": "rate: 16000\nchannels: 1\nduration: 10  # Seconds. Silence fills what a file lacks.\n",
    "tensor": "",
}


def starter(summary: Summary) -> str:
    """All that follows `data`. A line that is commented out with no space works once its # is removed."""
    return "\n".join(filter(None, [_fields(summary), _filter(summary), _order(summary), _batches(summary)]))


def _off(text: str) -> str:
    return textwrap.indent(text, "#")


def _delivered(summary: Summary) -> list[Column]:
    """The columns without files that are fields from the start."""
    plain = [column for column in summary.columns if not column.is_media]
    targets = _TARGETS if any(column.name.lower() == "label" for column in plain) else (*_TARGETS, "class")
    return [column for column in plain if column.name.lower() in targets or not summary.media]


def _fields(summary: Summary) -> str:
    media = summary.media
    text = ""
    taken = {column.name for column in summary.columns}
    for column in media:
        name = column.name if column.name != "path" or column.kind in taken else column.kind
        body = block({"type": column.kind.title(), "column": column.name}) + _BODIES[column.kind]
        if column.keys:
            body += comment(f"The files hold {', '.join(column.keys)}.") + block({"key": column.keys[0]})
        text += f"{inline(name)}:\n{textwrap.indent(body, '  ')}"
        if column.has_sound and "sound" not in taken and column is media[0]:
            sound = {"type": "Audio", "column": column.name, "rate": 16000, "channels": 1, "like": name}
            text += _off(f"sound: {inline(sound)}\n")
    delivered = _delivered(summary)
    for column in (column for column in summary.columns if not column.is_media):
        line = block({column.name: column.name})
        text += line if column in delivered else _off(line)
    return "# What each sample holds.\nfields:\n" + textwrap.indent(text, "  ")


def _filter(summary: Summary) -> str:
    first = next((column for column in summary.media if column.kind != "tensor"), None)
    if first is None:
        return ""
    bad = [column for column in summary.media if column.unreadable]
    needed = [{"probe": "readable"} | ({} if own is first else {"column": own.name}) for own in bad]
    fact, least = ("short_side", 32) if first.kind == "image" else ("duration", 1)
    others: list[dict[str, Any]] = [{"probe": fact, "min": least}]
    others += [
        {"column": own.name, "is": own.values[0]}
        for own in summary.columns
        if own.name == "split" and own.values
    ]
    head = "# The rows to keep. A probe opens each file once, and also drops those that cannot be read.\n"
    if needed:
        return head + block({"filter": needed}) + _off("".join(f"  - {inline(own)}\n" for own in others))
    return head + _off(block({"filter": others}))


def _order(summary: Summary) -> str:
    classes = [column.name for column in summary.columns if column.is_categorical]
    chosen = next((name for name in classes if name.lower() in ("label", "class", "cls")), None)
    balance = _off(f"balance: {inline(chosen)}  # Draws each class equally often.\n") if chosen else ""
    return "order:\n" + textwrap.indent(f"type: Shuffle\n{balance}", "  ")


def _batches(summary: Summary) -> str:
    media = summary.media
    kinds = {column.kind for column in media}
    text = f"batch_size: {64 if kinds == {'image'} else 8}  # For each rank.\n"
    if not media or any(column.kind == "tensor" or column.is_list for column in media):
        text += "collate: list  # Where samples have one shape, stack gives arrays.\n"
    elif lists := {column.name: "list" for column in _delivered(summary) if column.is_list}:
        text += f"collate: {inline(lists)}  # Where they have one length, stack gives arrays.\n"
    text += _off("framework: torch\non_error: skip  # Leaves out a sample whose file fails, and goes on.\n")
    if kinds & {"video", "image"}:
        text += "\n# For `stoker pack` and `stoker job`, which make the data cheap to train on.\n"
        text += _off("pack: {short_side: 320}\n")
    return text
