"""Checks of users' arguments, whose errors name the argument."""

import enum
import numbers
import operator
import re
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

import numpy as np

Choice = TypeVar("Choice", bound=enum.Enum)

INT32 = range(-(2**31), 2**31)
INT64 = range(-(2**63), 2**63)


def whole(name: str, value: Any, allowed: range = INT32) -> int:
    try:
        if isinstance(value, bool):
            raise TypeError
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be a whole number, not {value!r}") from None
    if number not in allowed:
        raise ValueError(f"{name} must be from {allowed.start} to {allowed.stop - 1}, not {number}")
    return number


def real(name: str, value: Any) -> float:
    scalar = value.item() if getattr(value, "ndim", None) == 0 else value
    if isinstance(scalar, bool) or not isinstance(scalar, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    return float(scalar)


def byte_count(name: str, value: int | str) -> int:
    if isinstance(value, str):
        match = re.fullmatch(r"(\d+\.?\d*) ?(?:([kmgt])(i?))?b?", value.strip().lower())
        if match is None:
            raise ValueError(f"{name} must be a number of bytes or a size such as '2GiB', not {value!r}")
        number, prefix, binary = match.groups()
        value = int(float(number) * (1024 if binary else 1000) ** " kmgt".index(prefix or " "))
    return whole(name, value, range(2**63))


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def seed_bits(value: Any) -> int:
    return whole("seed", value, range(-(2**63), 2**64)) % 2**64


def choice(name: str, value: Any, choices: type[Choice], among: Iterable[str] | None = None) -> Choice:
    names = list(among or choices.__members__)
    if not isinstance(value, str) or value not in names:
        error = ValueError if isinstance(value, str) else TypeError
        raise error(f"{name} must be one of {', '.join(map(repr, names))}, not {value!r}")
    return choices[value]


def is_sequence(value: Any) -> bool:
    if isinstance(value, str | bytes | Mapping | set | frozenset):
        return False
    return isinstance(value, Iterable) and getattr(value, "ndim", 1) > 0


def items(name: str, value: Any, count: int | None = None) -> tuple[Any, ...]:
    """The members of a list, tuple, range, array or tensor, as plain Python values."""
    if not is_sequence(value):
        wanted = "a sequence" if count is None else f"a sequence of {count} numbers"
        raise TypeError(f"{name} must be {wanted}, not {value!r}")
    members = tuple(value.tolist() if hasattr(value, "tolist") else value)
    if count is not None and len(members) != count:
        raise ValueError(f"{name} must have {count} numbers, not {len(members)}")
    return members
