"""What fields, frames and ops share: numbers that vary by sample, and the way to their C++ twins."""

import dataclasses
from collections.abc import Callable
from typing import Any

from stoker import _core
from stoker._arguments import INT32, is_sequence, items, real, whole
from stoker._context import Context
from stoker._hooks import Hooks


@dataclasses.dataclass(frozen=True)
class Col:
    """Stands for a number, or a list of them, from the sample's bucket or, failing that, from its row."""

    name: str

    def __post_init__(self) -> None:
        if not isinstance(self.name, str):
            raise TypeError(f"Col takes the name of a column, not {self.name!r}")


Varying = Col | Callable[[Context], Any]
Whole = int | Varying
Real = float | Varying
Size = tuple[Whole, Whole]


def is_function(value: Any) -> bool:
    return callable(value) and not isinstance(value, type)


def varies(value: Any) -> bool:
    return isinstance(value, Col) or is_function(value)


class Numbers:
    """Converts one spec's numbers. One that varies is noted, and a value that passes the checks stands in."""

    def __init__(
        self,
        owner: object,
        hooks: Hooks,
        op: int | None = None,
        variables: list[_core.Variable] | None = None,
    ) -> None:
        self._owner = type(owner).__name__
        self._op = op
        self.hooks = hooks
        self.variables = [] if variables is None else variables

    def of(self, member: object, op: int | None = None) -> "Numbers":
        """For the frames or an op of the same field."""
        return Numbers(member, self.hooks, op, self.variables)

    def label(self, parameter: str) -> str:
        name = parameter.partition(".")[0]
        return f"{self._owner}: {'n' if name == 'count' else name}"

    def constant(self, parameter: str, value: Any, stand_in: Any) -> Any:
        if not varies(value):
            return value
        source = (
            value.name if isinstance(value, Col) else self.hooks.for_numbers(self.label(parameter), value)
        )
        self.variables.append(_core.Variable(source, self._op, parameter))
        return stand_in

    def whole(self, parameter: str, value: Any, stand_in: int = 1, allowed: range = INT32) -> int:
        return whole(self.label(parameter), self.constant(parameter, value, stand_in), allowed)

    def real(self, parameter: str, value: Any, stand_in: float = 1.0) -> float:
        return real(self.label(parameter), self.constant(parameter, value, stand_in))

    def whole_or_none(self, parameter: str, value: Any, stand_in: int = 1) -> int | None:
        return None if value is None else self.whole(parameter, value, stand_in)

    def real_or_none(self, parameter: str, value: Any, stand_in: float = 1.0) -> float | None:
        return None if value is None else self.real(parameter, value, stand_in)

    def size(self, parameter: str, value: Any) -> _core.Size:
        value = self.constant(parameter, value, 1)
        height, width = items(self.label(parameter), value, 2) if is_sequence(value) else (value, value)
        return _core.Size(self.whole(f"{parameter}.height", height), self.whole(f"{parameter}.width", width))

    def reals(self, parameter: str, value: Any, stand_ins: tuple[float, ...]) -> list[float]:
        """As many numbers as there are stand-ins."""
        members = items(self.label(parameter), self.constant(parameter, value, stand_ins), len(stand_ins))
        return [self.real(f"{parameter}.{i}", member, stand_ins[i]) for i, member in enumerate(members)]


def _frozen(name: str, value: Any) -> Any:
    if not is_sequence(value) or callable(value):
        return value
    return tuple(_frozen(name, member) for member in items(name, value))


class Spec:
    """The base of frozen dataclasses that are checked when they are made."""

    def __post_init__(self) -> None:
        # Lists and arrays become tuples, so that a spec cannot change, and can be compared and hashed.
        for name, value in vars(self).items():
            object.__setattr__(self, name, _frozen(name, value))
        self._native(Numbers(self, Hooks()))

    def _native(self, numbers: Numbers) -> Any:
        raise NotImplementedError
