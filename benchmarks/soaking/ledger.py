"""What a model would have learnt from, kept outside the process that is killed."""

import collections
from collections.abc import Iterator
from typing import Any

from soaking.files import Files


class Ledger:
    """Batches by step. A resume strikes out those after its save, as it does their effect on a model.

    Args:
        reference: The batches of a run that has no faults, no cache and no resume.
    """

    def __init__(self, files: Files, reference: Iterator[dict[str, Any]]) -> None:
        self._files, self._reference = files, reference
        self._expected: list[dict[str, Any]] = []
        self.batches: list[dict[str, Any]] = []
        self.compared = 0
        self.differing_steps: list[int] = []

    def resume(self, step: int) -> None:
        del self.batches[step:]

    def add(self, batch: dict[str, Any]) -> None:
        step = len(self.batches)
        if step == len(self._expected):
            self._expected.append(next(self._reference))
        self.compared += 1
        if batch != self._expected[step]:
            self.differing_steps.append(step)
        self.batches.append(batch)

    @property
    def whole_epochs(self) -> int:
        return self.batches[-1]["epoch"] if self.batches else 0

    def lost_and_surplus(self) -> tuple[list[tuple[int, int]], list[tuple[int, int]]]:
        """Epochs and rows. This owes nothing to the reference: an epoch has each good row once."""
        seen = collections.Counter((batch["epoch"], row) for batch in self.batches for row in batch["rows"])
        good, damaged = self._files.good, self._files.damaged
        lost = [
            (epoch, row) for epoch in range(self.whole_epochs) for row in good if (epoch, row) not in seen
        ]
        surplus = [key for key, count in seen.items() if count > (key[1] in good or key[1] in damaged)]
        return lost, surplus
