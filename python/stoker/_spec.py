"""What frames and ops share: numbers that may come from a column, and the way to their C++ twins."""

import dataclasses
from typing import Any

from stoker import _core
from stoker._arguments import INT32, is_sequence, items, real, whole


@dataclasses.dataclass(frozen=True)
class Col:
    """Stands for a number that is read from the sample's bucket or, failing that, from its row."""

    name: str

    def __post_init__(self) -> None:
        if not isinstance(self.name, str):
            raise TypeError(f"Col takes the name of a column, not {self.name!r}")


Whole = int | Col
Real = float | Col
Size = tuple[Whole, Whole]


class Numbers:
    """Converts one spec's numbers. A Col is noted, and a value that passes every check stands in for it."""

    def __init__(self, owner: object, op: int | None = None) -> None:
        self._owner = type(owner).__name__
        self._op = op
        self.cols: list[_core.Col] = []

    def label(self, parameter: str) -> str:
        name = parameter.partition(".")[0]
        return f"{self._owner}: {'n' if name == 'count' else name}"

    def _resolved(self, parameter: str, value: Any, stand_in: float) -> Any:
        if not isinstance(value, Col):
            return value
        self.cols.append(_core.Col(value.name, self._op, parameter))
        return stand_in

    def whole(self, parameter: str, value: Any, stand_in: int = 1, allowed: range = INT32) -> int:
        return whole(self.label(parameter), self._resolved(parameter, value, stand_in), allowed)

    def real(self, parameter: str, value: Any, stand_in: float = 1.0) -> float:
        return real(self.label(parameter), self._resolved(parameter, value, stand_in))

    def size(self, parameter: str, value: Any) -> _core.Size:
        height, width = items(self.label(parameter), value, 2) if is_sequence(value) else (value, value)
        return _core.Size(self.whole(f"{parameter}.height", height), self.whole(f"{parameter}.width", width))

    def interval(self, parameter: str, value: Any) -> tuple[float, float]:
        low, high = items(self.label(parameter), value, 2)
        return self.real(f"{parameter}.0", low, 1e-9), self.real(f"{parameter}.1", high, 1e9)


class Spec:
    """The base of frozen dataclasses that are checked when they are made."""

    def __post_init__(self) -> None:
        # Lists and arrays become tuples, so that a spec cannot change, and can be compared and hashed.
        for name, value in vars(self).items():
            if is_sequence(value):
                object.__setattr__(self, name, items(name, value))
        self._native(Numbers(self))

    def _native(self, numbers: Numbers) -> Any:
        raise NotImplementedError
