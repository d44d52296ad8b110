"""The ways in which a verb ends."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Outcome:
    """A verb's result, for --json and for people."""

    facts: dict[str, Any]
    text: str
    failed: bool = False  # Part of the work failed: exit status 1.


class UsageError(Exception):
    """The command line is wrong: exit status 2."""


class JobError(Exception):
    """The work failed: exit status 1."""
