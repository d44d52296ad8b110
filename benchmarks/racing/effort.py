"""How much a run measures."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Effort:
    rounds: int
    tuning_parts: int  # With none, each peer runs at its likeliest setting.
    scaling_rounds: int
    share: float  # Of each workload's samples.

    def scale(self, count: int) -> int:
        return math.ceil(count * self.share)


FULL = Effort(rounds=5, tuning_parts=3, scaling_rounds=3, share=1)
QUICK = Effort(rounds=1, tuning_parts=0, scaling_rounds=1, share=0.25)
