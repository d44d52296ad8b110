"""The ranks that run a check together: one, or all of those that torchrun started."""

import datetime
import importlib
import itertools
import json
import os
import time
from typing import Any

from stoker._ranks import rank_and_world_size
from stoker.cli.check.gate import ranks_named
from stoker.cli.outcome import JobError

_POLL_SECONDS = 0.02


class Job:
    """The ranks meet in the launcher's store, which leaves the process group to the user's own step."""

    def __init__(self, timeout: float) -> None:
        self.rank, self.size = rank_and_world_size(None, None) if os.environ.get("MASTER_ADDR") else (0, 1)
        self._timeout = timeout
        self._rounds = itertools.count()
        if self.size > 1:
            distributed = importlib.import_module("torch.distributed")
            try:
                store, *_ = next(
                    distributed.rendezvous("env://", timeout=datetime.timedelta(seconds=timeout))
                )
            except RuntimeError as error:
                raise JobError(f"the {self.size} ranks could not meet: {error}") from None
            self._store = distributed.PrefixStore(
                f"stoker-check-{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}", store
            )

    def take_own_gpu(self) -> None:
        """As a training script does. Otherwise all the ranks of a machine would measure its first GPU."""
        if self.size > 1 and (cuda := importlib.import_module("torch").cuda).is_available():
            cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)) % cuda.device_count())

    def gather(self, own: Any, more_seconds: float = 0) -> list[Any]:
        """Each rank's value, once all have given one."""
        if self.size == 1:
            return [own]
        turn = next(self._rounds)
        keys = [f"{turn}/{rank}" for rank in range(self.size)]
        patience = self._timeout + more_seconds
        deadline = time.monotonic() + patience
        try:
            self._store.set(keys[self.rank], json.dumps(own))
            while not self._store.check(keys):
                if time.monotonic() > deadline:
                    late = [rank for rank, key in enumerate(keys) if not self._store.check([key])]
                    raise JobError(f"nothing came from {ranks_named(late)} in {patience:g} s")
                time.sleep(_POLL_SECONDS)
            return [json.loads(value) for value in self._store.multi_get(keys)]
        except RuntimeError as error:
            raise JobError(f"rank {self.rank} lost the other ranks: {error}") from None

    def leave(self) -> None:
        """Rank 0 goes last, since the store may be its own."""
        if self.size == 1:
            return
        deadline = time.monotonic() + self._timeout
        left = self._store.add("left", 1)
        while self.rank == 0 and left < self.size and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
            left = self._store.add("left", 0)
