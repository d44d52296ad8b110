"""What the verbs that write from one store to another share."""

import argparse
import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import Any

from stoker._storage import Storage
from stoker.cli.outcome import UsageError

# Keys are left out, since anyone on the machine can read a command line.
_OPTIONS: dict[str, Any] = {
    **dict.fromkeys(("endpoint", "region", "profile", "addressing", "ca_bundle", "local"), str),
    "anonymous": {"true": True, "false": False}.__getitem__,
    "retries": int,
    "timeout": float,
}


def add_store_option(parser: argparse.ArgumentParser, flag: str, store: str) -> None:
    help_text = f"sets up {store}: {', '.join(_OPTIONS)}"
    parser.add_argument(flag, action="append", default=[], metavar="NAME=VALUE", help=help_text)


def add_store_options(parser: argparse.ArgumentParser) -> None:
    for side in ("source", "dest"):
        add_store_option(parser, f"--{side}-option", f"the store of {side.upper()}")


@contextlib.contextmanager
def stopping_gently() -> Iterator[None]:
    """A scheduler's SIGTERM and a lost terminal, like Ctrl-C, must leave time to end unfinished writes."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    caught = [sign for sign in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(sign) != signal.SIG_IGN]
    before = {sign: signal.signal(sign, signal.default_int_handler) for sign in caught}
    try:
        yield
    finally:
        for sign, handler in before.items():
            signal.signal(sign, handler)


def options_from(settings: list[str]) -> dict[str, Any]:
    options = {}
    for name, _, value in (setting.partition("=") for setting in settings):
        if name not in _OPTIONS:
            raise UsageError(f"a store's options are {', '.join(_OPTIONS)}; keys belong in a profile")
        try:
            options[name] = _OPTIONS[name](value)
        except (KeyError, ValueError):
            raise UsageError(f"{name} cannot be {value!r}") from None
    return options


def storage_from(settings: list[str]) -> Storage:
    try:
        return Storage(options_from(settings))
    except ValueError as error:
        raise UsageError(error) from None
