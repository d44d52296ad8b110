"""What a model is asked. All that is the same for each draft comes first, so that a server can cache it."""

import json
from typing import Any

from stoker._pipeline.forms import Schema
from stoker.cli.draft import scope
from stoker.cli.draft.summary import Summary

Json = dict[str, Any]

_INSTRUCTIONS = """\
You turn a request into a training-data pipeline. Answer with one JSON object and nothing else.
Use the request's own numbers, and add nothing that it does not ask for. Times are seconds. \
Sizes are [height, width].
Keys: {keys}
fields maps names to a column's name, or to one of:
{fields}
frames is one of:
{frames}
ops is a list of:
{ops}
filter is a list of what rows must meet to be KEPT: {Condition}
order, left out for the data's own order, is one of:
{orders}
pack, only if asked: {Pack}
A number may be {{"type":"Col","name":COLUMN}}. mean and std need a float dtype. \
Pictures of different sizes need a resize or crop to one size."""
_TYPES = {
    "fields": ["Video", "Image", "Audio", "Tensor"],
    "frames": ["Clip", "Segments", "Uniform", "At"],
    "ops": ["Resize", "Crop", "RandomResizedCrop", "Flip", "ColorJitter", "Box"],
    "orders": ["Shuffle", "Buckets"],
}

_EXAMPLE_DATA = """\
Data: 9,000 rows. Columns:
- "file": video files; duration 0.8 to 40; height 240 to 720; width 320 to 1280
- "sport": text; 3 values: "golf", "judo", "polo"
- "year": numbers; 1990 to 2020
"""
_SHUFFLE = {"type": "Shuffle"}


def _fields(frames: Json, *ops: Json, **others: Any) -> Json:
    video = {"type": "Video", "column": "file", "frames": frames, "ops": list(ops)} | others
    return {"video": video, "label": "sport"}


EXAMPLES: dict[str, Json] = {
    "For testing: 9 evenly spaced frames, short side 200, central 192 crop, normalised as for ImageNet, "
    "3 to a batch, no golf.": {
        "fields": _fields(
            {"type": "Uniform", "n": 9},
            {"type": "Resize", "short_side": 200},
            {"type": "Crop", "size": 192},
            dtype="float32",
            mean=[0.485, 0.456, 0.406],
            std=[0.229, 0.224, 0.225],
        ),
        "filter": [{"column": "sport", "is_not": "golf"}],
        "batch_size": 3,
    },
    "Even out the sports. 40 clips to a batch, each 14 frames with a stride of 3, cut at random and scaled "
    "to 176, mirrored half of the time.": {
        "fields": _fields(
            {"type": "Clip", "n": 14, "stride": 3},
            {"type": "RandomResizedCrop", "size": 176},
            {"type": "Flip"},
        ),
        "order": _SHUFFLE | {"balance": "sport"},
        "batch_size": 40,
    },
    "Discard videos shorter than 7 seconds or from after 2011. In random order, 20 frames at 5 fps, scaled "
    "to 90 by 120.": {
        "fields": _fields({"type": "Clip", "n": 20, "fps": 5}, {"type": "Resize", "size": [90, 120]}),
        "filter": [{"probe": "duration", "min": 7}, {"column": "year", "max": 2011}],
        "order": _SHUFFLE,
    },
    # Small models copy whatever all the examples have, so two have nothing but fields.
    "13 frames, one from each segment, in a 140 square, flipped.": {
        "fields": _fields(
            {"type": "Segments", "n": 13}, {"type": "Resize", "size": [140, 140]}, {"type": "Flip"}
        )
    },
    "A random crop, 208 pixels, of 30 frames at a stride of 9.": {
        "fields": _fields({"type": "Clip", "n": 30, "stride": 9}, {"type": "RandomResizedCrop", "size": 208})
    },
}


def _signature(schema: Schema) -> str:
    """Such as `n, at=random|center`."""
    choices = {name: "|".join(own.get("enum", ())) for name, own in schema["properties"].items()}
    return ", ".join(f"{name}={own}" if own else name for name, own in choices.items() if name != "type")


def _instructions() -> str:
    """The names come from the schema, which most servers enforce but do not show to the model."""
    schema = scope.offered_schema()
    own = {name: _signature(part) for name, part in schema["$defs"].items() if "properties" in part}
    lists = {key: "\n".join(f"type={name}: {own[name]}" for name in names) for key, names in _TYPES.items()}
    return _INSTRUCTIONS.format(keys=_signature(schema), **lists, **own)


def first_request(model: str, summary: Summary, description: str, max_tokens: int) -> Json:
    messages = [{"role": "system", "content": _instructions()}]
    for number, (asked, answer) in enumerate(EXAMPLES.items()):
        messages.append({"role": "user", "content": f"{_EXAMPLE_DATA * (number == 0)}Request: {asked}"})
        messages.append({"role": "assistant", "content": json.dumps(answer, separators=(",", ":"))})
    messages.append({"role": "user", "content": f"{summary.text}\nRequest: {description}"})
    # A strict schema would have to require every key, and could not let the model name its fields.
    schema = {"name": "pipeline", "strict": False, "schema": scope.schema_for(summary)}
    return {
        "model": model,
        "messages": messages,
        "temperature": 0,
        "max_tokens": max_tokens,
        "response_format": {"type": "json_schema", "json_schema": schema},
    }


def next_request(first: Json, description: str, answer: str, reason: str) -> Json:
    """Holds only the latest failure, to fit a small context. At no temperature, models repeat themselves."""
    correction = f"That fails: {reason}\nAnswer with the whole corrected JSON.\nRequest: {description}"
    turns = [{"role": "assistant", "content": answer or "(nothing)"}, {"role": "user", "content": correction}]
    return first | {"messages": first["messages"] + turns, "temperature": 0.4}
