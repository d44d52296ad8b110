"""A map-style dataset, for torch's worker processes."""

import ctypes
from collections.abc import Iterator, Mapping
from types import MappingProxyType
from typing import Any

from stoker import _core
from stoker._arguments import INT64, seed_bits, whole
from stoker._collate import Mapper, SampleMap, sample_of
from stoker._dataset import Dataset
from stoker._fields import Field, framework_for, native_fields
from stoker._hooks import Hooks
from stoker._output import Framework, delivered


class Samples:
    """`samples[i]` is the dict that a `Loader` with the same seed makes for row i in the current epoch.

    Each sample is made on the calling thread. Under a `torch.utils.data.DataLoader` with workers, heavy
    Python augmentation therefore runs in several processes at once. Bad media raise `DataError`.

    Args:
        data: From `stoker.open`.
        fields: As for `Loader`.
        seed: Settles every random choice, together with the epoch and the row.
        map: `fn(sample, ctx)`, which edits a sample's dict or returns another.
        framework: Whose arrays the samples hold.
    """

    def __init__(
        self,
        data: Dataset,
        fields: Mapping[str, Field],
        *,
        seed: int = 0,
        map: SampleMap | None = None,
        framework: Framework = "numpy",
    ) -> None:
        import multiprocessing  # Not at the top, where it would cost every start.

        if not isinstance(data, Dataset):
            raise TypeError(f"data must be a Dataset from stoker.open, not {type(data).__name__}")
        if data.follows:
            raise ValueError(
                "Samples cannot follow a source, since its sampler and workers keep the rows that they began "
                "with; use a Loader, or pass data.pinned()"
            )
        self._hooks = Hooks(data._native)
        self._native = _core.Samples(data._native, native_fields(fields, self._hooks), seed_bits(seed))
        self._framework = framework_for(framework, fields)
        self._mapper = None if map is None else Mapper(map, data._native)
        self._data = data
        self._fields = dict(fields)
        self._options: dict[str, Any] = {"seed": seed, "map": map, "framework": framework}
        # In shared memory, so that workers which outlive an epoch learn of the next.
        self._epoch = multiprocessing.RawValue(ctypes.c_int64, 0)

    @property
    def data(self) -> Dataset:
        return self._data

    @property
    def fields(self) -> Mapping[str, Field]:
        return MappingProxyType(self._fields)

    @property
    def epoch(self) -> int:
        return int(self._epoch.value)

    def set_epoch(self, epoch: int) -> None:
        """Gives each row new random choices. Call it before each epoch; persistent workers see it too."""
        self._epoch.value = whole("epoch", epoch, range(2**53))

    def __len__(self) -> int:
        return len(self._data)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        # Or Python would take a function's IndexError for the end.
        return (self[row] for row in range(len(self)))

    def __getitem__(self, index: int) -> dict[str, Any]:
        row = whole("index", index, INT64)
        if -len(self) <= row < 0:
            row += len(self)
        (values, facts), context = self._native.get(row, self.epoch, self._framework)
        sample = sample_of(values)
        if self._mapper is not None:
            sample = self._mapper(sample, facts, context)
        return dict(delivered(sample, self._framework))

    def __getstate__(self) -> dict[str, Any]:
        from multiprocessing.context import get_spawning_popen

        for_a_worker = get_spawning_popen() is not None
        epoch = self._epoch if for_a_worker else self.epoch
        return {"data": self._data, "fields": self._fields, "options": self._options, "epoch": epoch}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Samples.__init__(self, state["data"], state["fields"], **state["options"])
        if isinstance(state["epoch"], int):
            self.set_epoch(state["epoch"])
        else:
            self._epoch = state["epoch"]
