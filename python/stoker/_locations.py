"""Telling paths from URLs, as src/storage/location.h does."""

import os
import re
from urllib.parse import unquote

_URL = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]+://")
_S3_SCHEMES = ("s3://", "s3a://", "s3n://")


def is_url(location: str) -> bool:
    return bool(_URL.match(location))


def local_path(location: str) -> str | None:
    """That of a path or a file:// URL; None for any other URL."""
    if location.lower().startswith("file://"):
        return unquote("/" + location[len("file://") :].partition("/")[2], errors="surrogateescape")
    return None if is_url(location) else location


def is_remote(location: str) -> bool:
    return local_path(location) is None


def is_s3(location: str) -> bool:
    return location.lower().startswith(_S3_SCHEMES)


def absolute(location: str) -> str:
    return location if is_url(location) else os.path.abspath(location)
