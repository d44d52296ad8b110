"""What a model may write: a part of a pipeline file that names no path, URL, store or code.

`schema_for` tells the server, which may ignore it. `settings_in` and `check_media` are what enforce it.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

import stoker as sk
from stoker._pipeline.document import Entries, Mistake, parse
from stoker._pipeline.file import PipelineFile
from stoker._pipeline.forms import Anything, Place, Schema
from stoker._pipeline.scalars import suggestion
from stoker.cli.draft.summary import Summary
from stoker.cli.draft.text import shortened

# In the order of the prompt's examples, since a server that enforces a schema may enforce its order too.
KEYS = (
    *("fields", "filter", "order", "batch_size", "drop_last"),
    *("seed", "on_error", "collate", "framework", "pack"),
)
_ALSO_TAKEN = ("shuffle", "max_errors")
_NOT_OFFERED = {"decoder", "folder_pattern", "antialias", "media", "append", "on_changed", "shard_size"}
_READS = {"Video": ("video",), "Image": ("image",), "Audio": ("audio",), "Tensor": ("tensor",)}
_MOST_ITEMS = 8


class Rejection(Exception):
    """Why an answer will not do, in words that are sent to the model."""


def settings_in(answer: str) -> dict[str, Any]:
    """The JSON or YAML of an answer, without the thoughts, prose and fences around it."""
    text = answer.rpartition("</think>")[2]
    text = next((part for part in re.findall(r"```[^\n`]*\n(.*?)```", text, re.S) if "fields" in part), text)
    if not re.search("^fields:", text, re.MULTILINE):
        if "{" not in text:
            raise Rejection("the answer holds no JSON object")
        text = text[text.index("{") : text.rfind("}") + 1 or None]
    # JSON escapes an emoji as two halves, which YAML refuses.
    text = re.sub(
        r"(?i)\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}",
        lambda pair: json.loads(f'"{pair[0].lower()}"'),
        text,
    )
    try:
        root = parse(text.encode(errors="replace"))
        if not isinstance(root, Entries):
            raise Rejection("the answer holds no JSON object")
        settings: dict[str, Any] = Anything().take(root, Place(""))
    except Mistake as mistake:
        raise Rejection(mistake.reason.replace("this is not YAML", "the answer is not JSON")) from None
    settings.pop("version", None)
    for key in settings:
        if key not in KEYS + _ALSO_TAKEN:
            raise Rejection(f"a draft cannot have {shortened(key, 40)!r}; {suggestion(key, KEYS, 'keys')}")
    return {key: settings[key] for key in KEYS + _ALSO_TAKEN if settings.get(key) not in (None, [], {})}


def check_media(file: PipelineFile, summary: Summary) -> None:
    """The cells of any other column must not be opened as paths or URLs."""
    media = [column.name for column in summary.media]
    opened = [field.column for field in file.fields.values() if not isinstance(field, str)]
    opened += [str(condition.column) for condition in file.filter if condition.probe]
    for name in [*opened, *file.pack.get("media", ())]:
        if name not in media:
            remedy = f"the columns of files are {', '.join(media)}" if media else "the data has no files"
            raise Rejection(f"{name!r} is not a column of files; {remedy}")
    if media and all(isinstance(field, str) for field in file.fields.values()):
        raise Rejection(f"no field reads a file; add one whose column is {media[0]!r}")


def offered_schema() -> Schema:
    """The published schema, without what a draft cannot have."""
    whole = _tidied(sk.pipeline_schema())
    schema = {
        "type": "object",
        "properties": {key: whole["properties"][key] for key in KEYS},
        "required": ["fields"],
        "additionalProperties": False,
    }
    return _with_definitions(schema, whole["$defs"])


def schema_for(summary: Summary) -> Schema:
    """Where a column is wanted, it offers only those that fit."""
    schema = offered_schema()
    definitions = schema.pop("$defs")
    plain = summary.named("numbers", "booleans", "text")
    numbers = summary.named("numbers")

    def offer(kind: str, key: str, names: list[str]) -> None:
        own = definitions[kind]
        if names:
            own["properties"][key] = {"enum": names}
        elif key in own["required"]:
            del definitions[kind]
        else:
            del own["properties"][key]

    for kind, kinds in _READS.items():
        heard = [column.name for column in summary.columns if column.has_sound and kind == "Audio"]
        offer(kind, "column", summary.named(*kinds) + heard)
    offer("Col", "name", numbers)
    offer("Shuffle", "weights", numbers)
    offer("Shuffle", "balance", plain)
    by = {"type": "array", "items": {"enum": plain}, "minItems": 1, "maxItems": _MOST_ITEMS}
    definitions["Buckets"]["properties"]["by"] = by
    if not plain:
        del definitions["Buckets"]
    definitions["Condition"] = _conditions(definitions["Condition"], summary)
    choices = schema["properties"]["fields"]["additionalProperties"]["anyOf"]
    choices[choices.index({"type": "string"})] = {"enum": [column.name for column in summary.columns]}
    return _with_definitions(schema, definitions)


def _conditions(condition: Schema, summary: Summary) -> Schema:
    """One form for probes, and one for each kind of column, with the tests that suit it."""
    bounds = ["min", "max", "above", "below"]
    probed = summary.named("video", "image", "audio")
    shapes = [("probe", probed, ["is", *bounds, "column"])]
    shapes += [("column", summary.named("numbers"), ["is", "is_not", *bounds, "missing"])]
    shapes += [("column", summary.named("booleans"), ["is"])]
    texts = summary.named("text", "video", "image", "audio", "tensor")
    shapes += [("column", texts, ["is", "is_not", "matches", "matches_not", "missing"])]
    forms = []
    for first, columns, tests in shapes:
        known = condition["properties"] | {"column": {"enum": columns}}
        own = {"properties": {key: known[key] for key in [first, *tests]}, "required": [first]}
        forms += [condition | own] if columns else []
    return {"anyOf": forms or [condition]}


def _tidied(part: Any) -> Any:
    """Without null, which leaving a key out says as well; and with an end to lists of ops and conditions."""
    if isinstance(part, list):
        return [_tidied(each) for each in part if each != {"type": "null"}]
    if not isinstance(part, dict):
        return part
    own = {key: _tidied(value) for key, value in part.items() if key not in _NOT_OFFERED | {"default"}}
    if len(own.get("anyOf", ())) == 1:
        own |= own.pop("anyOf")[0]
    if own.get("type") == "array" and "maxItems" not in own and any(map("Col".__ne__, _references(own))):
        own["maxItems"] = _MOST_ITEMS
    return own


def _references(part: Any) -> Iterator[str]:
    if isinstance(part, dict) and "$ref" in part:
        yield part["$ref"].rpartition("/")[2]
    for inner in part.values() if isinstance(part, dict) else part if isinstance(part, list) else ():
        yield from _references(inner)


def _with_definitions(schema: Schema, definitions: Schema) -> Schema:
    """Adds those that it uses, and drops each choice whose definition is gone."""

    def pruned(part: Any) -> Any:
        if isinstance(part, list):
            gone = [{"$ref": f"#/$defs/{name}"} for name in _references(part) if name not in definitions]
            return [pruned(each) for each in part if each not in gone]
        return {key: pruned(value) for key, value in part.items()} if isinstance(part, dict) else part

    schema = dict(pruned(schema))
    used: Schema = {}
    wanted = list(_references(schema))
    for name in wanted:
        if name not in used:
            used[name] = pruned(definitions[name])
            wanted += _references(used[name])
    return schema | {"$defs": used}
