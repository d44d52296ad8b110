"""The order in which an epoch draws rows."""

import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker import _core
from stoker._arguments import INT64, flag, items, whole
from stoker._columns import bucket_values, column_of
from stoker._dataset import Dataset

NamedColumns = list[tuple[str, _core.Column]]
CustomOrder = Callable[[Dataset, int, np.random.Generator], Iterable[Iterable[int]]]

_POSITIVE = range(1, 2**52)


@dataclass(frozen=True, kw_only=True, eq=False)
class Shuffle:
    """A new order for each epoch. It is computed on demand, so starting costs the same for any size.

    Attributes:
        weights: A column's name, a number for each row, or a number for each dataset given to `concat`.
            Each is then drawn in proportion to its weight, and a row that comes again gives another clip.
        balance: The name of a column of classes. Each class is then drawn equally often, whatever its size.
        epoch_size: The draws in an epoch, over all ranks. By default, the number of rows.
        block: Shuffles runs of this many neighbouring rows, and the rows within each run.
    """

    weights: str | Sequence[float] | NDArray[Any] | None = None
    balance: str | None = None
    epoch_size: int | None = None
    block: int | None = None

    def __post_init__(self) -> None:
        for name in ("epoch_size", "block"):
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, whole(f"Shuffle: {name}", value, _POSITIVE))
        if not isinstance(self.balance, str | None):
            raise TypeError(f"Shuffle: balance must be the name of a column, not {self.balance!r}")
        if self.balance is not None and not (self.weights is None and self.block is None):
            raise ValueError("Shuffle: balance gives each row its weight, so it takes no weights or block")


@dataclass(frozen=True, eq=False)
class Buckets:
    """Batches whose rows are alike. `Col` reads a bucket's values, so that shapes can follow them.

    Attributes:
        by: The names of the columns that make the bucket. Or `fn(data, rng)`, called for each epoch, which
            returns a dict of such columns, or one column that is then named "bucket".
        batch_size: A rank's batch size: a number, a dict by bucket (a value, or a tuple of them), or
            `fn(bucket)` of a dict of the bucket's values. 0 leaves the bucket out. By default, the loader's.
        same_across_ranks: At each step all ranks take from the same bucket.
        shuffle: If false, rows keep the dataset's order within each bucket.
    """

    by: str | Sequence[str] | Callable[[Dataset, np.random.Generator], Any]
    _: KW_ONLY
    batch_size: int | Mapping[Any, int] | Callable[[dict[str, Any]], int] | None = None
    same_across_ranks: bool = True
    shuffle: bool = True

    def __post_init__(self) -> None:
        if not callable(self.by):
            names = (self.by,) if isinstance(self.by, str) else items("Buckets: by", self.by)
            if not names or not all(isinstance(name, str) for name in names):
                raise TypeError(f"Buckets: by must be names of columns or a function, not {self.by!r}")
            object.__setattr__(self, "by", names)
        if not (self.batch_size is None or callable(self.batch_size) or isinstance(self.batch_size, Mapping)):
            whole("Buckets: batch_size", self.batch_size, range(1, 2**31))
        flag("Buckets: same_across_ranks", self.same_across_ranks)
        flag("Buckets: shuffle", self.shuffle)


Order = Shuffle | Buckets | CustomOrder


def _weights(weights: Any, data: Dataset) -> _core.Column | None:
    if weights is None:
        return None
    column = data._native.column(weights) if isinstance(weights, str) else column_of("weights", weights)
    if len(data if isinstance(weights, str) else weights) == 0:
        raise ValueError("Shuffle: weights is empty")
    if column.is_text():
        raise TypeError("Shuffle: weights must be numbers, not text")
    return column


def _balancing(name: str, data: Dataset) -> NDArray[np.float64]:
    """One over the size of each row's class. The rows that lack a class form one of their own."""
    column = data._native.column(name)
    if column.is_list() or column.is_bytes():
        raise TypeError(f"Shuffle: balance needs one number or text in each row, which {name!r} has not")
    cells = data[name]
    if column.is_text():  # Sorting objects is slow.
        numbers: dict[str, int] = {}
        cells = np.fromiter((numbers.setdefault(cell, len(numbers)) for cell in cells), np.int64, len(cells))
    _, classes, sizes = np.unique(cells, return_inverse=True, return_counts=True)
    return 1 / sizes[classes]


class OrderAdapter:
    """Lets C++ call an order's functions.

    C++ gets only weak references to it. The garbage collector cannot see into C++, so a function that refers
    back to its loader, as a trainer's method does, would otherwise keep that loader alive for ever.
    """

    def __init__(self, order: Order | None, data: Dataset, options: _core.LoaderOptions) -> None:
        self._order: Any = order
        self._data = data
        self._walks: weakref.WeakKeyDictionary[object, Iterator[Iterable[int]]] = weakref.WeakKeyDictionary()
        weak = weakref.proxy(self)
        if isinstance(order, Shuffle):
            weights = order.weights if order.balance is None else _balancing(order.balance, data)
            options.use_shuffle(_weights(weights, data), order.epoch_size, order.block)
        elif isinstance(order, Buckets):
            options.use_buckets(
                (lambda epoch, seed: weak._assign(seed)) if callable(order.by) else list(order.by),
                None if order.batch_size is None else lambda columns: weak._batch_size(columns),
                bool(order.same_across_ranks),
                bool(order.shuffle),
            )
        elif callable(order) and not isinstance(order, type):
            options.use_custom(lambda epoch, seed: weak._start(epoch, seed))
        elif order is not None:
            raise TypeError(f"order must be a Shuffle(), a Buckets() or a function, not {order!r}")

    def _assign(self, seed: int) -> NamedColumns:
        result = self._order.by(self._data, np.random.default_rng(seed))
        table = result if isinstance(result, Mapping) else {"bucket": result}
        return [(name, column_of(name, values)) for name, values in table.items()]

    def _batch_size(self, columns: NamedColumns) -> int:
        bucket = bucket_values(columns)
        size = self._order.batch_size
        if isinstance(size, Mapping):
            key = tuple(bucket.values())
            keys = [key[0], key] if len(key) == 1 else [key]
            if not any(key in size for key in keys):
                raise ValueError(f"Buckets: batch_size has no entry for the bucket {keys[0]!r}")
            size = next(size[key] for key in keys if key in size)
        elif callable(size):
            size = size(bucket)
        return whole(f"Buckets: the batch size of {bucket}", size, range(2**31))

    def _start(self, epoch: int, seed: int) -> "_Walk":
        walk = _Walk(weakref.proxy(self))
        self._walks[walk] = iter(self._order(self._data, epoch, np.random.default_rng(seed)))
        return walk

    def _next_rows(self, walk: "_Walk") -> list[int] | None:
        for batch in self._walks[walk]:
            return [whole("order: each row", row, INT64) for row in items("order: each batch", batch)]
        return None


class _Walk:
    """C++'s handle on one pass through a custom order."""

    def __init__(self, adapter: OrderAdapter) -> None:
        self._adapter = adapter

    def __call__(self) -> list[int] | None:
        return self._adapter._next_rows(self)
