"""A pipeline file's `pack`: those arguments of `stoker.pack` that say what the pack is to be."""

from dataclasses import replace
from typing import Any

from stoker._arguments import byte_count
from stoker._pack import pack
from stoker._pipeline.forms import Parameter
from stoker._pipeline.hints import arguments_of, keywords_of

# Where it is written, and on which machines, is for the command to say.
_KEYS = (
    *("as", "short_side", "stride", "quality", "media", "shard_size"),
    *("append", "on_changed", "on_error", "max_errors"),
)
# The packer knows these too, but says so only once it has data and a destination.
_RANGES = {"short_side": (16, 16384), "stride": (1, 64), "quality": (30, 60), "max_errors": (0, 1)}
_USUAL = {"short_side": None, "stride": 1, "quality": 39}


def _settings(**settings: Any) -> dict[str, Any]:
    settings = {name: value for name, value in settings.items() if value is not None}
    for name, (least, most) in _RANGES.items():
        if not least <= settings.get(name, least) <= most:
            unit = " dB of PSNR" if name == "quality" else ""
            raise ValueError(f"{name} must be from {least} to {most}{unit}, not {settings[name]}")
    byte_count("shard_size", settings.get("shard_size", 1))
    for name in {"copy": list(_USUAL), "frames": ["stride"]}.get(settings.get("as_", ""), []):
        if settings.get(name, _USUAL[name]) != _USUAL[name]:
            raise ValueError(f"{name} does not go with as: {settings['as_']}")
    return settings


def _parameter() -> Parameter:
    form = keywords_of(arguments_of(pack, SparkSession=object), _settings)
    own = replace(
        form,
        name="Pack",
        description="How `stoker pack` and `stoker job` pack the data. A loader takes no notice of it.",
        parameters={name: form.parameters[name] for name in _KEYS},
    )
    return Parameter(own)


PARAMETER = _parameter()
