"""Moves a loader to newer versions of its dataset, between epochs.

An epoch's version is chosen when it is first needed, by `len` or `iter`, and the loader moves to it only with
the epoch's first batch. So a state saved between epochs is the same on all ranks, whichever of them asked.
"""

import contextlib
import json
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from stoker import _core
from stoker._columns import array_of
from stoker._dataset import Dataset
from stoker._engine import Engine
from stoker._errors import DataError, Error
from stoker._fields import Field
from stoker._follow.pins import FOLDER_VARIABLE, Pins
from stoker._follow.recipe import Recipe, cannot_follow, newest_versions, replay, sources_of
from stoker._hooks import add_note
from stoker._orders import Order, Shuffle


class Follower:
    """Owns a loader's engine, and replaces it with one for each new version."""

    def __init__(
        self,
        data: Dataset,
        make_engine: Callable[[Dataset], Engine],
        fields: Mapping[str, Field],
        order: Order | None,
        options: _core.LoaderOptions,
    ) -> None:
        assert data._recipe is not None
        weights = order.weights if isinstance(order, Shuffle) else None
        if weights is not None and not isinstance(weights, str) and len(weights) != len(data.roots):
            raise cannot_follow("a weight for each row", "give Shuffle the name of a column")
        self.engine = make_engine(data)
        self._recipe: Recipe = data._recipe
        self._make_engine = make_engine
        self._delivered_columns = [field for field in fields.values() if isinstance(field, str)]
        self._sources = sources_of(self._recipe)
        followed = [source for source in self._sources if source]
        self._names = ", ".join(dict.fromkeys(source.name for source in followed))
        names = [source.name if source else "" for source in self._sources]
        self._pins = Pins(names, followed[0].storage, options.rank, options.world_size)

        self._lock = threading.RLock()
        self._chosen: Engine | None = None  # For the coming epoch. It may be `engine` itself.
        self._chosen_for = 0
        self._is_inside_epoch = False  # If so, next() need not ask.
        self._is_agreed = False  # Ranks may have opened different versions.
        self._is_closed = False
        self._earlier_errors: list[DataError] = []

    @property
    def data(self) -> Dataset:
        return (self._chosen or self.engine).data

    def steps(self) -> int:
        return self._choose().steps()

    def begin_iteration(self) -> None:
        self.engine.begin_iteration()
        self._is_inside_epoch = False
        self._choose()

    def next(self) -> tuple[Any, ...] | None:
        if self._is_inside_epoch:
            parts = self.engine.next()
            self._is_inside_epoch = parts is not None
            return parts
        with self._lock:
            self._move_to(engine := self._choose())
            epoch, was_at_start = engine.native.epoch(), not _has_delivered(engine)
        try:
            return engine.next()
        finally:
            # After a failure that delivered nothing, the choice stands for the next try.
            self._is_inside_epoch = _has_delivered(engine)
            if was_at_start and (self._is_inside_epoch or engine.native.epoch() != epoch):
                self._pins.note_pass(epoch)
                self._chosen, self._is_agreed = None, True

    def set_epoch(self, epoch: int) -> None:
        self.engine.set_epoch(epoch)
        self._is_inside_epoch = False

    def rewind(self) -> None:
        self.engine.rewind()
        self._is_inside_epoch = False

    def state(self) -> str:
        if not self._is_agreed:
            # Any version will do for a state from before the first batch, and iter() raises this again.
            with contextlib.suppress(Error, ValueError):
                return self._choose().state()
        return self.engine.state()

    def load_state(self, text: str) -> None:
        with self._lock:
            saved = json.loads(text).get("dataset_version")
            versions = str(saved).split(",")
            engine = self.engine
            # A state that cannot be this dataset's gets the usual refusal.
            if saved is not None and self._fit(versions):
                try:
                    engine = self._engine_at(versions)
                except DataError as error:
                    raise ValueError(
                        f"the loader cannot resume from this state: it was saved at version {saved}, which "
                        f"cannot be opened ({error}); set_epoch() begins an epoch at the newest instead"
                    ) from error
            engine.load_state(text)
            self._move_to(engine)
            self._chosen, self._is_inside_epoch, self._is_agreed = None, False, True

    def errors(self) -> list[DataError]:
        return self._earlier_errors + self.engine.errors()

    def close(self) -> None:
        self._is_closed = True
        self.engine.close()

    def _choose(self) -> Engine:
        """The engine of the epoch that is under way, or that comes next."""
        if self._is_closed or self._is_inside_epoch:
            return self.engine
        with self._lock:
            epoch = self.engine.native.epoch()
            if _has_delivered(self.engine):
                return self.engine
            if self._chosen is None or self._chosen_for != epoch:
                self._chosen, self._chosen_for = self._agree_on(epoch), epoch
            return self._chosen

    def _agree_on(self, epoch: int) -> Engine:
        self._pins.check_company()
        engine = None
        if (versions := self._pins.get(epoch)) is None:
            with self._explaining("looking for a new version"):
                versions = newest_versions(self._recipe)
            # Before it is pinned, so that a version which does not work binds nobody.
            engine = self._take_up(versions)
            if (pinned := self._pins.propose(epoch, versions)) != versions:
                engine, versions = None, pinned
        if not self._fit(versions):
            raise DataError(
                FOLDER_VARIABLE, f"the pin of epoch {epoch} is damaged; give the run a new folder"
            )
        engine = engine or self._take_up(versions)
        if engine is not self.engine:
            engine.set_epoch(epoch)
        return engine

    def _take_up(self, versions: list[str]) -> Engine:
        with self._explaining(f"taking up version {', '.join(filter(None, versions))}"):
            engine = self._engine_at(versions)
            for column in self._delivered_columns:
                before, after = _type_of(self.engine.data, column), _type_of(engine.data, column)
                if before != after:
                    raise DataError(self._names, f"column {column!r} has changed from {before} to {after}")
            return engine

    def _engine_at(self, versions: list[str]) -> Engine:
        """The present one if nothing is new, with all that it has made ahead."""
        present = zip(self._sources, versions, self.engine.data._native.versions(), strict=True)
        if all(wanted == own for source, wanted, own in present if source):
            return self.engine
        return self._make_engine(replay(self._recipe, versions)._following(self._recipe))

    def _fit(self, versions: list[str]) -> bool:
        if len(versions) != len(self._sources):
            return False
        return all(version for source, version in zip(self._sources, versions, strict=True) if source)

    def _move_to(self, engine: Engine) -> None:
        old, self.engine = self.engine, engine
        if old is not engine:
            self._earlier_errors += old.errors()
            old.close()
        if self._is_closed:
            engine.close()

    @contextlib.contextmanager
    def _explaining(self, work: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            add_note(error, f"This was raised in {work} of {self._names}. The loader stays where it was")
            raise


def _has_delivered(engine: Engine) -> bool:
    """Whether its epoch is under way."""
    return bool(json.loads(engine.state())["done"])


def _type_of(data: Dataset, name: str) -> str:
    column = data._native.column(name).take(np.empty(0, np.int64))
    cells = column.items() if column.is_list() else column
    kind = "text" if cells.is_text() else "bytes" if cells.is_bytes() else array_of(cells, []).dtype.name
    return f"lists of {kind}" if column.is_list() else kind
