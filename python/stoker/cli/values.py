"""The kinds of number that flags take."""

import argparse
import math
import re
from collections.abc import Callable

_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def _number(text: str, fits: Callable[[float], bool], wanted: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not fits(number):
        raise argparse.ArgumentTypeError(f"{text!r} is not {wanted}")
    return number


def positive(text: str) -> float:
    return _number(text, lambda number: 0 < number < 1e9, "a number above 0 and below 1e9")


def not_negative(text: str) -> float:
    return _number(text, lambda number: 0 <= number < 1e9, "a number from 0 to below 1e9")


def share(text: str) -> float:
    return _number(text, lambda number: 0 < number < 1, "a share between 0 and 1")


def count(text: str) -> int:
    return int(_number(text, lambda number: 1 <= number < 1e9 and number % 1 == 0, "a whole number above 0"))


def age(text: str) -> float:
    """In seconds."""
    if not (match := re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?)([smhd])", "0s" if text == "0" else text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not an age such as 90s, 30m, 12h or 2d")
    return float(match[1]) * _UNIT_SECONDS[match[2]]
