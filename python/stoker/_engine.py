"""The part of a loader that belongs to one version of its dataset."""

import weakref
from collections.abc import Mapping
from typing import Any

from stoker import _core
from stoker._collate import BatchMaker, Collate, Mapper, SampleMap
from stoker._dataset import Dataset
from stoker._errors import DataError
from stoker._fields import Field, native_fields
from stoker._hooks import Hooks
from stoker._orders import Order, OrderAdapter


class Engine:
    """C++'s loader, and the owners of the functions that it calls. A `Follower` has the same methods."""

    def __init__(
        self,
        fields: Mapping[str, Field],
        order: Order | None,
        map: SampleMap | None,
        collate: Collate | None,
        framework: _core.Framework,
        options: _core.LoaderOptions,
        data: Dataset,
    ) -> None:
        self.data = data
        self._framework = framework
        self._hooks = Hooks(data._native)
        natives = native_fields(fields, self._hooks)
        self._order = OrderAdapter(order, data.pinned(), options)
        mapper = None if map is None else Mapper(map, data._native)
        self.batches = BatchMaker(list(fields), mapper, collate, framework, self._hooks, options)
        self.native = _core.Loader(data._native, natives, options)
        self.close = weakref.finalize(self, self.native.close)

    def steps(self) -> int:
        return self.native.steps()

    def begin_iteration(self) -> None:
        self.native.skip_finished_epoch()

    def next(self) -> tuple[Any, ...] | None:
        return self.native.next(self._framework)

    def set_epoch(self, epoch: int) -> None:
        self.native.set_epoch(epoch)

    def rewind(self) -> None:
        self.native.rewind()

    def state(self) -> str:
        return self.native.state()

    def load_state(self, text: str) -> None:
        self.native.load_state(text)

    def errors(self) -> list[DataError]:
        return [DataError(*error) for error in self.native.errors()]
