"""What a pipeline asks of a machine."""

from dataclasses import dataclass
from typing import Any

MARGINS = (1.5, 2.0)


@dataclass(frozen=True)
class Workload:
    bytes_per_sample: float
    cpu_seconds_per_sample: float
    samples_per_step: float
    step_seconds: float
    gpus: int

    @property
    def samples_per_second(self) -> float:
        """For one GPU."""
        return self.samples_per_step / self.step_seconds

    def read_speed(self, margin: float = 1) -> float:
        return self.bytes_per_sample * self.samples_per_second * self.gpus * margin

    def cores(self, margin: float = 1) -> float:
        """With one for each training process."""
        return (self.cpu_seconds_per_sample * self.samples_per_second * margin + 1) * self.gpus

    def facts(self) -> dict[str, Any]:
        return {
            "gpus": self.gpus,
            "step_ms": 1000 * self.step_seconds,
            "samples_per_second_per_gpu": self.samples_per_second,
            "bytes_per_sample": self.bytes_per_sample,
            "cpu_ms_per_sample": 1000 * self.cpu_seconds_per_sample,
            "needs": [
                {"margin": margin, "bytes_per_second": self.read_speed(margin), "cores": self.cores(margin)}
                for margin in MARGINS
            ],
        }
