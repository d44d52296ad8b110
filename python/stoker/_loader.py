"""The loader: rows in, batches out."""

import functools
import json
import os
import warnings
from collections.abc import Iterator, Mapping
from types import MappingProxyType
from typing import Any, Literal, NoReturn

from stoker import _core
from stoker._arguments import INT64, byte_count, flag, real, seed_bits, whole
from stoker._batch import Batch
from stoker._cache import Cache
from stoker._collate import Collate, SampleMap
from stoker._dataset import Dataset
from stoker._device import Device, gpu_of
from stoker._diagnosis.advice import Advice, Situation, advise
from stoker._diagnosis.report import report
from stoker._diagnosis.trace import Trace
from stoker._engine import Engine
from stoker._errors import DataError
from stoker._fields import Field, copy_of_fields, framework_for
from stoker._fingerprint import fingerprint
from stoker._follow.follower import Follower
from stoker._orders import Order, Shuffle
from stoker._output import Framework
from stoker._ranks import rank_and_world_size

_POLICIES = {"raise": _core.OnError.fail, "skip": _core.OnError.skip, "replace": _core.OnError.replace}


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "tolist"):  # Checkpoint libraries turn numbers and lists into arrays.
        return value.tolist()
    raise ValueError(f"the loader cannot resume from this state: it is damaged, and holds {value!r}")


class Loader:
    """Turns a dataset's rows into batches, ahead of the caller and on threads of its own.

    Iterating gives one epoch. After a `break`, the next iteration goes on from there, unless you `rewind`.
    The order and every random choice depend on the seed, and never on the number of threads.

    Args:
        data: From `stoker.open`. If it follows its source, each epoch takes the newest version.
        fields: What a sample holds, by name: a column's name, a `Video`, an `Image`, an `Audio` or a
            `Tensor`.
        batch_size: For each rank.
        shuffle: Short for `order=Shuffle()`.
        order: A `Shuffle`, `Buckets`, or `fn(data, epoch, rng)` that yields all ranks' batches of rows.
        drop_last: Leaves out an epoch's last step unless every rank has a whole batch for it.
        seed: The same on every rank.
        rank: By default from torch.distributed, or else from RANK.
        world_size: By default from torch.distributed, or else from WORLD_SIZE.
        threads: By default this rank's share of the cores that it may use.
        memory: Bounds the batches that are being made or waiting to be taken, and the bytes that are
            fetched ahead for them. One batch is always allowed.
        in_order: If false, a sample that is late changes places with one from a later batch.
        on_error: What a `DataError` does: "raise", "skip" the sample, or "replace" it with another row.
        max_errors: Raises once more than this share of the rows, and more than ten, have failed.
        timeout: The most seconds that one batch is waited for, or None.
        map: `fn(sample, ctx)`, which edits a sample's dict or returns another, on the loader's threads.
        collate: "stack", "pad" or "list", or a dict of these by field; or a function of the list of samples.
        framework: Whose arrays the batches hold.
        device: "cpu"; or, with torch, "cuda" or "cuda:N", where the batches then arrive.
        cache: Keeps on local disk what is read from other machines, and with `epochs` the clips to come.
    """

    def __init__(
        self,
        data: Dataset,
        fields: Mapping[str, Field],
        *,
        batch_size: int = 1,
        shuffle: bool = False,
        order: Order | None = None,
        drop_last: bool = False,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
        threads: int | None = None,
        memory: int | str = "2GiB",
        in_order: bool = True,
        on_error: Literal["raise", "skip", "replace"] = "raise",
        max_errors: float = 0.05,
        timeout: float | None = 300,
        map: SampleMap | None = None,
        collate: Collate | None = None,
        framework: Framework = "numpy",
        device: Device = "cpu",
        cache: Cache | None = None,
    ) -> None:
        if not isinstance(data, Dataset):
            raise TypeError(f"data must be a Dataset from stoker.open, not {type(data).__name__}")
        if flag("shuffle", shuffle) and order is not None:
            raise ValueError("give shuffle=True or an order, not both")
        if on_error not in _POLICIES:
            raise ValueError(f"on_error must be 'raise', 'skip' or 'replace', not {on_error!r}")
        self._fields = fields = MappingProxyType(copy_of_fields(fields))
        self._framework = framework_for(framework, fields)
        self._functions: dict[str, Any] = {"map": map, "collate": collate}

        self._options = options = _core.LoaderOptions()
        options.batch_size = whole("batch_size", batch_size)
        options.drop_last = flag("drop_last", drop_last)
        options.seed = seed_bits(seed)
        options.rank, options.world_size = rank_and_world_size(rank, world_size)
        options.threads = None if threads is None else whole("threads", threads)
        options.memory_bytes = byte_count("memory", memory)
        options.in_order = flag("in_order", in_order)
        options.on_error = _POLICIES[on_error]
        options.max_errors = real("max_errors", max_errors)
        options.timeout_seconds = None if timeout is None else real("timeout", timeout)
        options.gpu = gpu_of(device, framework)
        if cache is not None:
            if not isinstance(cache, Cache):
                raise TypeError(f"cache must be a stoker.Cache(path, size), not {type(cache).__name__}")
            options.set_cache(cache._native())
        self._cache = cache
        self._monitor = options.monitor()  # Shared by the engines of all versions of the data.
        order = Shuffle() if shuffle else order
        make_engine = functools.partial(Engine, fields, order, map, collate, self._framework, options)
        self._driver = (
            Follower(data, make_engine, fields, order, options) if data.follows else make_engine(data)
        )
        self._is_just_resumed = False

    @property
    def _engine(self) -> Engine:
        return self._driver.engine if isinstance(self._driver, Follower) else self._driver

    @property
    def _native(self) -> _core.Loader:
        return self._engine.native

    @property
    def data(self) -> Dataset:
        """With `follow=True`, it is at the version of the last epoch that `len` or `iter` was asked about."""
        return self._driver.data

    @property
    def fields(self) -> Mapping[str, Field]:
        return self._fields

    @property
    def fingerprint(self) -> str:
        """`stoker.fingerprint` of its fields, `map` and `collate`. The rows' is `data.fingerprint`."""
        return fingerprint(self._fields, **self._functions)

    @property
    def batch_size(self) -> int:
        return self._options.batch_size

    @property
    def rank(self) -> int:
        return self._options.rank

    @property
    def world_size(self) -> int:
        return self._options.world_size

    @property
    def device(self) -> str:
        """Where batches arrive: "cpu" or "cuda:N"."""
        return "cpu" if self._options.gpu is None else f"cuda:{self._options.gpu}"

    @property
    def threads(self) -> int:
        return self._native.threads()

    @property
    def epoch(self) -> int:
        """The epoch that is under way, or that comes next."""
        return self._native.epoch()

    @property
    def errors(self) -> list[DataError]:
        """Each failure so far, in all epochs, with its `row`, `path` and `reason`."""
        return self._driver.errors()

    batch_sampler = None  # Lightning expects it of whatever has a sampler.

    @property
    def sampler(self) -> "_EpochSetter":
        """For trainers that call `loader.sampler.set_epoch`, as Lightning does."""
        return _EpochSetter(self)

    def set_epoch(self, epoch: int) -> None:
        """Begins that epoch. For the current one it keeps the position, and so does not undo a resume."""
        self._driver.set_epoch(whole("epoch", epoch, INT64))

    def rewind(self) -> None:
        """Goes back to the start of the current epoch, as after a look at the first batch."""
        self._driver.rewind()

    def __repr__(self) -> str:
        # It asks nothing of the engine, whose calls wait while another thread is in `next`.
        facts = [f"batch_size={self.batch_size}"]
        if self.world_size > 1:
            facts.append(f"rank {self.rank} of {self.world_size}")
        if self.device != "cpu":
            facts.append(f"to {self.device}")
        return f"<stoker.Loader of {len(self.data):,} rows, {', '.join(facts)}: {', '.join(self._fields)}>"

    def __len__(self) -> int:
        """The steps in the whole of the current epoch. It is the same on every rank."""
        return self._driver.steps()

    def __iter__(self) -> Iterator[Batch]:
        self._driver.begin_iteration()
        step = self.batch_size * self.world_size
        if self._options.drop_last and 0 < len(self.data) < step and len(self) == 0:
            cause = f"a step takes {step} rows, and the data has {len(self.data)}"
            warnings.warn(f"with drop_last=True the epoch is empty: {cause}", stacklevel=2)
        return _Epoch(self)

    def state_dict(self) -> dict[str, Any]:
        """Where the loader stands, as small JSON. It counts the batches that were delivered."""
        state: dict[str, Any] = json.loads(self._driver.state())
        return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Goes on from a saved state, also at another world size, batch size or number of threads.

        A dataset that follows its source goes back to the state's version for the rest of that epoch.

        Raises:
            ValueError: The dataset, seed or order has changed, or the state is damaged or too new.
        """
        if not isinstance(state, Mapping):
            raise TypeError(f"a state is the dict that state_dict() gave, not {type(state).__name__}")
        self._driver.load_state(json.dumps(state, default=_plain))
        self._is_just_resumed = True

    def stats(self, last: float | None = None) -> dict[str, Any]:
        """Who waited for whom, and what each stage cost, as plain JSON. docs/diagnosis.md lists the keys.

        Any thread may call it, also while another waits for a batch, and after `close`.

        Args:
            last: Covers only about this many seconds up to the latest batch, and not the whole run.
        """
        return self._measure(last).as_dict()

    def report(self, last: float | None = None) -> str:
        """`stats` and `advice` in a few sentences: who waited for whom, and what to change."""
        situation = self._situation(last)
        return report(situation, advise(situation))

    def advice(self, last: float | None = None) -> list[Advice]:
        """The changes that would make training a tenth faster or more, the best first."""
        return advise(self._situation(last))

    def trace(self, path: str | os.PathLike[str] | None = None, *, max_events: int = 200_000) -> Trace:
        """Starts to record what each thread does, until the trace's `stop` or the end of its `with` block.

        Args:
            path: Where it is then saved, as JSON for Perfetto.
            max_events: Older ones are dropped. Each takes about 100 bytes while it records.
        """
        if whole("max_events", max_events) < 1:
            raise ValueError(f"max_events must be at least 1, not {max_events}")
        return Trace(self._monitor, path, max_events, self.rank)

    def _situation(self, last: float | None) -> Situation:
        measured = self._measure(last)
        stats, rows = measured.as_dict(), len(self.data)
        return Situation(stats, measured.workload, self._fields, rows, self._cache, self.world_size)

    def _measure(self, last: float | None) -> _core.Stats:
        return self._monitor.stats(None if last is None else real("last", last))

    def close(self) -> None:
        """Stops the threads. It does not wait for one that is stuck."""
        self._driver.close()

    def __enter__(self) -> "Loader":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Loader cannot be pickled or copied; pickle its dataset, fields and state_dict()")


class _EpochSetter:
    """Lightning loads no loader state from the end of an epoch, and names the next epoch instead."""

    def __init__(self, loader: Loader) -> None:
        self._loader = loader

    def set_epoch(self, epoch: int) -> None:
        """A validation loader is told the same epoch before each pass, also after one that was cut short."""
        if epoch > self._loader.epoch:
            self._loader.set_epoch(epoch)
        elif not self._loader._is_just_resumed:
            self._loader.rewind()


class _Epoch(Iterator[Batch]):
    """Unlike a generator, it can be asked again after an exception."""

    def __init__(self, loader: Loader) -> None:
        self._loader: Loader | None = loader

    def __next__(self) -> Batch:
        loader = self._loader
        parts = None if loader is None else loader._driver.next()
        if loader is None or parts is None:
            self._loader = None
            raise StopIteration
        batch: Batch = loader._engine.batches.batch_of(parts)
        loader._is_just_resumed = False
        loader._monitor.note_handover()
        return batch
