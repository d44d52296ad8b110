"""What a job says about itself in labels and annotations, for `job list` and for other jobs' checks."""

import json
import math
from dataclasses import dataclass, field
from typing import Any

Object = dict[str, Any]  # As the API server gives or takes it.

JOB = "stoker/job"
ROLE = "stoker/role"
_DATA = "stoker/data"
_VERSION = "stoker/data-version"
_BANDWIDTH = "stoker/bytes-per-second"
_LIMITS = "stoker/store-limits"
_CACHE = "stoker/cache-bytes-per-pod"


def labels(job: str, role: str) -> dict[str, str]:
    return {JOB: job, ROLE: role}


@dataclass(frozen=True)
class Declaration:
    """What a job reads.

    Attributes:
        bandwidth: The bytes a second of all its pods together, by store.
        limits: What each store can give to all jobs, as far as this job was told.
    """

    data: str | None = None
    version: str | None = None
    bandwidth: dict[str, float] = field(default_factory=dict)
    limits: dict[str, float] = field(default_factory=dict)
    cache_bytes: int = 0

    def annotations(self) -> dict[str, str]:
        texts = {
            _DATA: self.data,
            _VERSION: self.version,
            _BANDWIDTH: _rates_as_text(self.bandwidth),
            _LIMITS: _rates_as_text(self.limits),
            _CACHE: str(self.cache_bytes) if self.cache_bytes else None,
        }
        return {name: text for name, text in texts.items() if text}

    @classmethod
    def of(cls, thing: Object) -> "Declaration":
        """Anyone may edit an annotation, so one that makes no sense counts as missing."""
        texts = thing["metadata"].get("annotations", {})
        cache = texts.get(_CACHE, "")
        return cls(
            texts.get(_DATA),
            texts.get(_VERSION),
            _rates_in(texts.get(_BANDWIDTH, "")),
            _rates_in(texts.get(_LIMITS, "")),
            int(cache) if cache.isdecimal() and len(cache) < 20 else 0,
        )


def _rates_as_text(rates: dict[str, float]) -> str | None:
    # Braces in a name are escaped, so that Argo finds no tag in it.
    text = json.dumps({store: round(rate) for store, rate in rates.items()})
    return "{" + text[1:].replace("{", r"\u007b") if rates else None


def _rates_in(text: str) -> dict[str, float]:
    try:
        rates = {store: float(rate) for store, rate in json.loads(text).items()}
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError):
        return {}
    return {store: rate for store, rate in rates.items() if 0 <= rate < math.inf}
