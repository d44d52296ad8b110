"""Where the preprocessing of training and of serving differ."""

import dataclasses
import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

import stoker as sk
from stoker import _fingerprint
from stoker._core import without_secrets
from stoker._pipeline.file import PipelineFile
from stoker.cli import pipeline
from stoker.cli.check.gate import Facts, Gate
from stoker.cli.outcome import UsageError

# What a function uses may have any name.
_VIEWS = re.compile(r"(?!.*\.(uses|self)\.)fields\..*\.(frames\.(at|clips)|copies)$")
_OPS = re.compile(r"(?!.*\.(uses|self)\.)fields\..*\.ops$")
_AUGMENTING = ("RandomResizedCrop", "Flip", "ColorJitter")
_USED_BY_A_FUNCTION = re.compile(r"\.(?:uses|self|of)\b(.*)", re.DOTALL)
_SECRET_NAME = re.compile(
    r"(?i)(auth(orization)?|cookie|credential|key|passw(or)?d|secret|signature|token)s?(?![a-z])"
)
_TOKEN = re.compile(r"(?=\w*[0-9])\w{20}", re.ASCII)


def preprocessing_of(argument: str) -> Facts:
    """The arguments of `fingerprint`. The data is not opened, unless the user's function does that."""
    if pipeline.is_yaml(argument):
        return {"fields": PipelineFile.read(argument).fields}
    if not (named := pipeline.function_named(argument)):
        raise UsageError(f"--serving takes a pipeline file or file.py:function, not {argument!r}")
    function = pipeline.function_in(*named)
    with pipeline.users_code(named[0]):
        made = function()
    if isinstance(made, sk.Loader):
        with made:
            return {"fields": made.fields, **made._functions}
    if not isinstance(made, Mapping) or not all(isinstance(field, sk.Field) for field in made.values()):
        raise UsageError(f"{argument} returned {type(made).__name__}, not a Loader or a dict of fields")
    return {"fields": made}


def compare(loader: sk.Loader, serving: Facts | None, pinned: str | None) -> Gate:
    own = loader.fingerprint
    details: Facts = {"fingerprint": serving and sk.fingerprint(**serving), "differences": []}
    if serving:
        ours = _fingerprint.description(loader.fields, **loader._functions)
        details["differences"] = list(_differences("", ours, _fingerprint.description(**serving)))
    faults = [difference["place"] for difference in details["differences"] if not difference["augmentation"]]
    if faults:
        return Gate(
            "fail",
            f"training and serving differ in {', '.join(faults)}",
            "Serve with the fields of the validation pipeline: `sk.load_fields`.",
            details,
        )
    if pinned and pinned != own:
        return Gate(
            "fail",
            f"the fingerprint is {own}, not {pinned}",
            "Give the other pipeline as --serving, to see what has changed.",
            details,
        )
    if details["differences"]:
        return Gate("pass", "training and serving differ only in augmentation", None, details)
    return Gate("pass", "the fingerprints are the same", None, details)


def _differences(place: str, ours: Any, theirs: Any) -> Iterator[Facts]:
    if ours == theirs:
        return
    if isinstance(ours, dict) and isinstance(theirs, dict) and ours.get("type") == theirs.get("type"):
        defaults = _defaults(ours.get("type"))
        for key in ours | theirs:
            pair = (side.get(key, defaults.get(key)) for side in (ours, theirs))
            yield from _differences(f"{place}.{without_secrets(key)}".lstrip("."), *pair)
    elif _OPS.match(place) and _augments(ours) and not _augments(theirs):
        yield _difference(place, ours, theirs, augmentation=True)
        # Where training's scale is not random, a model has seen no other.
        scales = [op for op in ours if "filter" in _defaults(op["type"])]
        fixed = all(
            op["type"] == "Resize" and not any(isinstance(v, dict) for v in op.values()) for op in scales
        )
        ours, theirs = _lasting(ours, fixed), _lasting(theirs, fixed)
        yield from (
            _difference(f"{place} ({key})", ours[key], theirs[key])
            for key in ours
            if ours[key] != theirs[key]
        )
    elif _OPS.match(place) and [op["type"] for op in ours] == [op["type"] for op in theirs]:
        for i, pair in enumerate(zip(ours, theirs, strict=True)):  # type: ignore[assignment]
            yield from _differences(f"{place}[{i}]", *pair)
    else:
        yield _difference(place, ours, theirs, augmentation=bool(_VIEWS.match(place)))


def _difference(place: str, ours: Any, theirs: Any, augmentation: bool = False) -> Facts:
    return {
        "place": place,
        "training": _public(place, ours),
        "serving": _public(place, theirs),
        "augmentation": augmentation,
    }


def _public(place: str, value: Any) -> Any:
    """A function may use a key, or a URL with a password or a signature."""
    if isinstance(value, dict):
        return {without_secrets(key): _public(f"{place}.{key}", member) for key, member in value.items()}
    if isinstance(value, list):
        return [_public(place, member) for member in value]
    if not isinstance(value, str):
        return value
    text, used = without_secrets(value), _USED_BY_A_FUNCTION.search(place)
    is_secret = used and (
        _SECRET_NAME.search(used[1]) or (_TOKEN.search(text) and not place.endswith(".code"))
    )
    return "(hidden)" if is_secret else text


def _defaults(kind: Any) -> Facts:
    spec = getattr(sk, kind, None) if isinstance(kind, str) else None
    if not dataclasses.is_dataclass(spec):
        return {}
    given = {
        own.name: own.default for own in dataclasses.fields(spec) if own.default is not dataclasses.MISSING
    }
    return {name: list(value) if isinstance(value, tuple) else value for name, value in given.items()}


def _augments(ops: list[Facts]) -> bool:
    return any(
        (op["type"] in _AUGMENTING and op.get("p") not in (0, 1)) or op.get("at") == "random" for op in ops
    )


def _lasting(ops: list[Facts], with_scale: bool) -> Facts:
    """What augmentation is no reason to change."""
    ops = [_defaults(op["type"]) | op for op in ops]
    sizes = [op.get("size") or {k: op[k] for k in ("short_side", "cover")} for op in ops if "size" in op]
    resizes = [op for op in ops if "filter" in op]
    return {
        "size": sizes[-1] if sizes else None,
        "scale": [
            {key: op[key] for key in ("size", "short_side", "cover") if op.get(key)}
            for op in resizes
            if with_scale
        ],
        "filter": sorted({op["filter"] for op in resizes}),
        "antialias": sorted({op["antialias"] for op in resizes}),
        "other": [op for op in ops if op["type"] in ("Map", "Box") or op.get("p") == 1],
    }


def shown(value: Any) -> str:
    """Much as it is written in Python."""
    if isinstance(value, dict) and "type" in value:
        arguments = (f"{key}={shown(own)}" for key, own in value.items() if key != "type")
        return f"{value['type']}({', '.join(arguments)})"
    return (
        f"[{', '.join(map(shown, value))}]"
        if isinstance(value, list)
        else json.dumps(value, ensure_ascii=False)
    )
