"""The `storage=` argument: endpoints, credentials, and how local files are read."""

import dataclasses
import datetime
import functools
import importlib.util
import math
import os
import time
from collections.abc import Callable, Mapping
from typing import Any, Literal, TypedDict

from stoker import _core
from stoker._arguments import choice, flag, real, whole
from stoker._errors import StorageError
from stoker._fsspec import FsspecAdapter

# The access key, the secret key, the session token, and their end in Unix time.
_Keys = tuple[str, str, str, float | None]
_ANONYMOUS: _Keys = ("", "", "", None)
# The environment's variables for each option.
KEY_VARIABLES = {
    "access_key": "AWS_ACCESS_KEY_ID",
    "secret_key": "AWS_SECRET_ACCESS_KEY",
    "session_token": "AWS_SESSION_TOKEN",
}
PLACE_VARIABLES = {
    "endpoint": ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"),
    "region": ("AWS_REGION", "AWS_DEFAULT_REGION"),
}
# botocore renews credentials that have less than this left.
_SDK_MARGIN_SECONDS = 600


class StorageOptions(TypedDict, total=False):
    """How stores are reached. What is left out comes from the environment."""

    endpoint: str
    region: str
    addressing: Literal["auto", "path", "virtual"]
    access_key: str
    secret_key: str
    session_token: str
    credentials: Callable[[], Mapping[str, Any]]
    profile: str
    anonymous: bool
    ca_bundle: str | os.PathLike[str]
    headers: Mapping[str, str]
    retries: int
    timeout: float
    local: Literal["buffered", "direct", "mmap", "bulk"]
    fsspec: Mapping[str, Any]


_OPTIONS = tuple(StorageOptions.__annotations__)


@dataclasses.dataclass(frozen=True)
class S3Access:
    """What requests to S3 are made with. What is not set is empty, as are the keys of anonymous access."""

    endpoint: str
    region: str
    virtual_host: bool
    ca_bundle: str
    access_key: str = dataclasses.field(repr=False)
    secret_key: str = dataclasses.field(repr=False)
    session_token: str = dataclasses.field(repr=False)
    expires: float | None


class Storage(_core.Storage):
    """Every store, set up by one mapping. It pickles as that, without the credentials that it found."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self._options = {name: value for name, value in options.items() if value is not None}
        given = self._options
        for name in given:
            if name not in _OPTIONS:
                raise ValueError(f"storage has no option {name!r}; it takes {', '.join(_OPTIONS)}")
        timeout = real("storage['timeout']", given.get("timeout", 30))
        if not 0 < timeout < math.inf:
            raise ValueError(f"storage['timeout'] must be a positive number of seconds, not {timeout}")
        headers = _mapping(given, "headers")
        ca_bundle = given.get("ca_bundle", "")
        super().__init__(
            local_reads=choice("storage['local']", given.get("local", "buffered"), _core.LocalReads),
            ca_bundle=os.fsdecode(ca_bundle)
            if isinstance(ca_bundle, os.PathLike)
            else _text(given, "ca_bundle"),
            headers={name: _text(headers, name, "storage['headers']") for name in headers},
            retries=whole("storage['retries']", given.get("retries", 10), range(1000)),
            timeout=timeout,
            endpoint=_text(given, "endpoint"),
            region=_text(given, "region"),
            profile=_text(given, "profile"),
            addressing=choice("storage['addressing']", given.get("addressing", "auto"), _core.Addressing),
            credentials=_own_credentials(given),
            provider_chain=_ask_the_sdk if _has_sdk() else None,
            adapter=FsspecAdapter(_mapping(given, "fsspec"), retries=given.get("retries", 10)),
        )

    def s3_access(self) -> S3Access:
        """The endpoint and credentials as they are now, for handing to another library."""
        return S3Access(*self.s3_fields())

    def __reduce__(self) -> tuple[Any, ...]:
        return Storage, (self._options,)

    def __repr__(self) -> str:
        return f"<Storage with {', '.join(self._options) or 'defaults'}>"


def native_storage(storage: Mapping[str, Any] | Storage | None) -> Storage:
    if isinstance(storage, Storage):
        return storage
    if storage is not None and not isinstance(storage, Mapping):
        raise TypeError(f"storage must be a dict of options, not {type(storage).__name__}")
    return Storage(storage or {})


# No message here quotes a value, which may be a secret.
def _text(options: Mapping[str, Any], name: str, owner: str = "storage") -> str:
    value = options.get(name)
    if value is not None and not isinstance(value, str):
        raise TypeError(f"{owner}[{name!r}] must be text, not {type(value).__name__}")
    return value or ""


def _mapping(options: Mapping[str, Any], name: str) -> dict[str, Any]:
    value = options.get(name, {})
    if not isinstance(value, Mapping) or not all(isinstance(key, str) for key in value):
        raise TypeError(f"storage[{name!r}] must be a dict whose keys are text")
    return dict(value)


def _keys_in(given: Any, owner: str) -> _Keys:
    if not isinstance(given, Mapping):
        raise TypeError(f"{owner} must be a dict with access_key and secret_key, not {type(given).__name__}")
    access_key, secret_key, token = (_text(given, name, owner) for name in KEY_VARIABLES)
    if not access_key or not secret_key:
        raise ValueError(f"{owner} needs both access_key and secret_key")
    end = given.get("expires")
    if isinstance(end, datetime.datetime):
        end = end.timestamp()
    return access_key, secret_key, token, None if end is None else real(f"{owner}['expires']", end)


def _own_credentials(options: Mapping[str, Any]) -> Callable[[], _Keys] | None:
    anonymous = flag("storage['anonymous']", options.get("anonymous", False))
    has_keys = any(name in options for name in KEY_VARIABLES)
    if anonymous + has_keys + ("credentials" in options) > 1:
        raise ValueError("storage takes only one of anonymous=True, keys and credentials")
    if anonymous or has_keys:
        keys = _ANONYMOUS if anonymous else _keys_in(options, "storage")
        return lambda: keys
    if (function := options.get("credentials")) is None:
        return None
    if not callable(function):
        raise TypeError("storage['credentials'] must be a function that returns access_key and secret_key")
    return lambda: _keys_in(function(), "storage['credentials']()")


@functools.cache
def _has_sdk() -> bool:
    return importlib.util.find_spec("botocore") is not None


@functools.lru_cache(maxsize=16)
def _sdk_credentials(profile: str, *_circumstances: object) -> Any:
    import botocore.session

    return botocore.session.Session(profile=profile or None).get_credentials()


def _ask_the_sdk(profile: str) -> _Keys:
    """Roles, single sign-on, programs, containers and instances, through botocore's provider chain."""
    from botocore.exceptions import BotoCoreError, ClientError

    variables = frozenset(item for item in os.environ.items() if item[0].startswith("AWS_"))
    try:
        source = _sdk_credentials(profile, variables, os.getpid())
        if source is None:
            _sdk_credentials.cache_clear()  # A metadata service may only have been slow.
            return _ANONYMOUS
        keys = source.get_frozen_credentials()
    except (BotoCoreError, ClientError, RuntimeError) as error:
        raise StorageError(f"the AWS SDK could not get credentials: {error}") from None
    except (ValueError, KeyError, OSError) as error:  # Its words may quote what a program printed.
        raise StorageError(f"the AWS SDK could not get credentials: {type(error).__name__}") from None
    known_end = getattr(source, "_expiry_time", None)
    end = min(known_end.timestamp() if known_end else math.inf, time.time() + _SDK_MARGIN_SECONDS)
    return keys.access_key, keys.secret_key, keys.token or "", end
