"""How ranks agree on an epoch's versions.

The first rank to reach an epoch pins the versions that it found, under a key that all ranks compute alike,
and the others read them. No rank waits for another and nothing is a collective, so it works with any
backend, cannot get between the user's collectives, and lets one rank alone ask for `len(loader)`.
"""

import collections
import contextlib
import hashlib
import os
import secrets
import sys
import warnings
from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np

from stoker import _core
from stoker._errors import DataError, StorageError
from stoker._locations import absolute
from stoker._storage import Storage

FOLDER_VARIABLE = "STOKER_PIN_DIR"

# By subject and rank. Like torch's process groups, a job's loaders are matched by the order of their making.
_loaders_made: collections.Counter[tuple[str, int]] = collections.Counter()


class _Board(Protocol):
    name: str
    process: str  # Processes that share a model have one rank in their loaders, and their own in the job.

    def get(self, key: str) -> str | None: ...

    def put_once(self, key: str, text: str) -> str:
        """What the key holds now: `text`, or what was there first."""


class _TorchStore:
    """The key-value store through which torch.distributed's ranks met."""

    name = "torch.distributed's store"

    def __init__(self, distributed: Any) -> None:
        self.process = str(distributed.get_rank())
        self._store = distributed.distributed_c10d._get_default_store()
        # torchrun's store outlives its workers. Each machine counts restarts by itself, so only ranks that
        # share one are sure to have the same count.
        on_one_machine = os.environ.get("LOCAL_WORLD_SIZE") == str(distributed.get_world_size())
        restarts = os.environ.get("TORCHELASTIC_RESTART_COUNT", "") if on_one_machine else ""
        self._prefix = f"stoker{restarts}/"

    def get(self, key: str) -> str | None:
        with self._reporting():
            # Its own get() would wait for the key.
            found = self._store.check([self._prefix + key])
            return str(self._store.get(self._prefix + key).decode()) if found else None

    def put_once(self, key: str, text: str) -> str:
        with self._reporting():
            return str(self._store.compare_set(self._prefix + key, "", text).decode())

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            cause = str(error).partition("\n")[0]
            raise StorageError(
                f"the ranks cannot agree on a version, since {self.name} failed: {cause}"
            ) from error


class _Folder:
    name = FOLDER_VARIABLE

    def __init__(self, folder: str, storage: Storage) -> None:
        self.process = os.environ.get("RANK", "")
        self._folder = folder
        self._storage = storage

    def get(self, key: str) -> str | None:
        try:
            return self._read(key)
        except DataError:
            return None  # If it is there and may not be read, put_once() says so.

    def put_once(self, key: str, text: str) -> str:
        with contextlib.closing(self._storage.create(self._location(key), "")) as sink:
            sink.write(np.frombuffer(text.encode(), np.uint8))
            return text if sink.commit() is not None else self._read(key)

    def _read(self, key: str) -> str:
        return bytes(self._storage.open(self._location(key)).read()).decode(errors="replace")

    def _location(self, key: str) -> str:
        return _core.join_location(self._folder, key)


class Pins:
    """One loader's pins. A process that is alone has none, and takes what it finds."""

    def __init__(self, sources: list[str], storage: Storage, rank: int, world_size: int) -> None:
        subject = hashlib.sha256(ascii((sources, world_size)).encode()).hexdigest()[:16]
        self._name = f"{subject}-loader{_loaders_made[subject, rank]}"
        _loaders_made[subject, rank] += 1
        self._storage, self._rank, self._world_size = storage, rank, world_size
        self._token = secrets.token_hex(8)
        self._board: _Board | None = None
        # An epoch that is run again, as validation's often is, gets a new pin.
        self._passes: collections.Counter[int] = collections.Counter()

    def get(self, epoch: int) -> list[str] | None:
        board = self._find_board()
        text = board.get(self._key(epoch)) if board else None
        return None if text is None else text.split(",")

    def propose(self, epoch: int, versions: list[str]) -> list[str]:
        """These versions, or those of a rank that was quicker."""
        board = self._find_board()
        return board.put_once(self._key(epoch), ",".join(versions)).split(",") if board else versions

    def note_pass(self, epoch: int) -> None:
        self._passes[epoch] += 1

    def check_company(self) -> None:
        """Warns of ranks that use other pins, which could otherwise disagree in silence."""
        board, neighbour = self._find_board(), (self._rank + 1) % self._world_size
        if board and self._passes.total() == 1 and board.get(f"{self._name}-rank{neighbour}") is None:
            warnings.warn(
                f"rank {self._rank} has run an epoch of a followed dataset and seen nothing of rank "
                f"{neighbour}, so they may take different versions. All ranks must follow the same path or "
                f"URL, make their loaders of it in the same order, and share any {FOLDER_VARIABLE}",
                RuntimeWarning,
                stacklevel=2,
            )

    def _key(self, epoch: int) -> str:
        return f"{self._name}-epoch{epoch}-pass{self._passes[epoch]}"

    # Not at construction, since a loader may be made before torch.distributed is initialised.
    def _find_board(self) -> _Board | None:
        if self._board is None and (board := self._new_board()) is not None:
            self._sign_in(board)
            self._board = board
        return self._board

    def _sign_in(self, board: _Board) -> None:
        process = f"{board.process} "
        first = board.put_once(f"{self._name}-rank{self._rank}", process + self._token)
        if first.startswith(process) and first != process + self._token:
            warnings.warn(
                f"{board.name} holds the pins of an earlier run, so the epochs that it began take the same "
                "versions again, and not the newest; a loader that is given its state goes on after them",
                RuntimeWarning,
                stacklevel=2,
            )

    def _new_board(self) -> _Board | None:
        if folder := os.environ.get(FOLDER_VARIABLE):
            return _Folder(absolute(folder), self._storage)
        distributed = sys.modules.get("torch.distributed")
        in_a_group = distributed is not None and distributed.is_available() and distributed.is_initialized()
        # Also for a loader of world size 1, which all ranks that share a model may have.
        if distributed is not None and in_a_group and distributed.get_world_size() >= self._world_size:
            return _TorchStore(distributed)
        if self._world_size > 1:
            raise ValueError(
                f"the {self._world_size} ranks of a followed dataset must agree on its version: initialise "
                f"torch.distributed before the loader is used, or set {FOLDER_VARIABLE} to a folder or URL "
                "that they share and that is this run's own"
            )
        return None
