"""How much a run measures."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Effort:
    rounds: int
    tuning_parts: int
    settings: int | None  # How many of each peer's settings are tried; None is all.
    scaling_rounds: int
    share: float  # Of each workload's samples.

    def scale(self, count: int) -> int:
        return math.ceil(count * self.share)


FULL = Effort(rounds=5, tuning_parts=3, settings=None, scaling_rounds=3, share=1)
QUICK = Effort(rounds=1, tuning_parts=1, settings=2, scaling_rounds=1, share=0.3)
