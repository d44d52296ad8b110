"""One peer on one workload: finding its best setting, then running it."""

import math
from collections.abc import Sequence

from racing import peer_runs
from racing.draws import Draw
from racing.pixels import AGREEMENT_DB
from racing.process import ContenderError, Process
from racing.reader import Setting

# A setting this many times slower than the best is not tried further.
_HOPELESS = 1.3


def describe(setting: Setting) -> str:
    return " ".join(f"{name}={value}" for name, value in setting.items())


class Entrant:
    """Its methods raise ContenderError once no setting gives the right pixels."""

    def __init__(self, name: str, process: Process) -> None:
        self.name = name
        self.agreement_db = math.inf
        self.rejected: dict[str, str] = {}  # Why, by setting.
        self._process = process
        self._settings: list[Setting] = []  # Fastest first.

    @property
    def setting(self) -> Setting:
        return self._settings[0]

    def tune(self, warm_up: Draw, parts: Sequence[Sequence[Draw]]) -> None:
        """Tries the settings in turn on each part. Without parts, the peer's likeliest setting stands."""
        self._settings = self._process.call(peer_runs.settings, self.name, warm_up.request)
        for setting in self._settings[: None if parts else 1]:
            self._try(setting, [warm_up])
        seconds = {describe(setting): 0.0 for setting in self._settings}
        for part in parts:
            limit = _HOPELESS * seconds[describe(self.setting)]
            for setting in list(self._settings):
                result = self._try(setting, part) if seconds[describe(setting)] <= limit else None
                seconds[describe(setting)] += result[0] if result else math.inf
            self._settings.sort(key=lambda setting: seconds[describe(setting)])

    def cpu_time(self, draws: Sequence[Draw]) -> float:
        """CPU seconds a sample. If a clip is wrong, the next fastest setting takes over."""
        while not (result := self._try(self.setting, draws)):
            pass
        self.agreement_db = min(self.agreement_db, result[1])
        return result[0]

    def _try(self, setting: Setting, draws: Sequence[Draw]) -> tuple[float, float] | None:
        requests, pixels = [draw.request for draw in draws], [draw.pixels for draw in draws]
        try:
            seconds, agreement = self._process.call(peer_runs.cpu_time, self.name, setting, requests, pixels)
            if agreement >= AGREEMENT_DB:
                return seconds, agreement
            reason = f"its pixels agree with Stoker's to only {agreement:.1f} dB"
        except ContenderError as error:
            reason = f"cannot read this set: {error}"
        self.rejected[describe(setting)] = reason
        self._settings.remove(setting)
        if not self._settings:
            raise ContenderError(reason)
        return None
