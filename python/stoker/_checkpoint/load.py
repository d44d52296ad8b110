"""sk.load_tensors and sk.list_tensors."""

import dataclasses
import operator
import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from stoker import _core
from stoker._checkpoint.arrays import await_streams, dtype_name, framework_dtype, memory_of, typed
from stoker._checkpoint.places import Location, Options, checkpoint_storage, location_of
from stoker._device import Device, gpu_of
from stoker._errors import DataError
from stoker._output import Framework, native_framework
from stoker._storage import Storage

Keys = Iterable[str] | Callable[[str], bool] | None
Slices = Mapping[str, Any] | Callable[[str, tuple[int, ...]], Any] | None
Result = TypeVar("Result")

# Against saves that keep replacing what is being read.
_TRIES = 5


@dataclasses.dataclass(frozen=True)
class TensorList:
    """What the headers of a safetensors file, or of a model's shards, say.

    Attributes:
        shapes: By the tensors' names, in sorted order.
        dtypes: Likewise, such as "float32" or "bfloat16".
        metadata: The text that was saved with them.
    """

    __module__ = "stoker"

    shapes: dict[str, tuple[int, ...]]
    dtypes: dict[str, str]
    metadata: dict[str, str]


def _read(url: Location, storage: Storage, work: Callable[[_core.TensorReader], Result]) -> Result:
    """Starts again if a save takes the checkpoint's place meanwhile."""
    location = location_of(url)
    for _ in range(_TRIES - 1):
        reader = None
        try:
            reader = _core.TensorReader(location, storage)
            return work(reader)
        except DataError as error:
            if not (reader.was_replaced() if reader else error.reason.startswith("changed while")):
                raise
    return work(_core.TensorReader(location, storage))


def list_tensors(url: Location, *, storage: Options = None) -> TensorList:
    """The names, shapes, dtypes and metadata of what `load_tensors` would load. It reads only headers."""

    def describe(reader: _core.TensorReader) -> TensorList:
        names = reader.names()
        types = dict(zip(names, reader.describe(names), strict=True))
        return TensorList(
            {name: tuple(shape) for name, (_, shape) in types.items()},
            {name: dtype_name(stored) for name, (stored, _) in types.items()},
            reader.metadata(),
        )

    return _read(url, checkpoint_storage(storage), describe)


def _part(name: str, shape: Sequence[int], index: Any) -> tuple[list[tuple[int, int, int]], list[int]]:
    """The start, count and step along each axis, and the shape of the result."""
    items = [] if index is None else list(index) if isinstance(index, tuple) else [index]
    gaps = [place for place, item in enumerate(items) if item is Ellipsis] or [len(items)]
    whole = len(shape) - sum(item is not Ellipsis for item in items)
    if whole < 0 or len(gaps) > 1:
        raise IndexError(f"{index!r} does not fit {name!r}, whose shape is {tuple(shape)}")
    items[gaps[0] : gaps[0] + 1] = [slice(None)] * whole
    axes, result = [], []
    for extent, item in zip(shape, items, strict=True):
        if isinstance(item, slice):
            taken = range(extent)[item]
            if taken.step < 0:
                raise ValueError(f"the slice of {name!r} must have a positive step, not {taken.step}")
            axes.append((taken.start, len(taken), taken.step if len(taken) > 1 else 1))
            result.append(len(taken))
        elif isinstance(item, bool) or not hasattr(item, "__index__") or getattr(item, "ndim", 0) > 0:
            raise TypeError(f"the slice of {name!r} takes whole numbers, slices and ..., not {item!r}")
        elif -extent <= (place := operator.index(item)) < extent:
            axes.append((place % extent, 1, 1))
        else:
            raise IndexError(f"{place} is outside {name!r}, whose shape is {tuple(shape)}")
    return axes, result


def _chooser(keys: Keys) -> Callable[[list[str]], list[str]]:
    if keys is None:
        return lambda names: names
    if callable(keys):
        return lambda names: [name for name in names if keys(name)]
    listed = None if isinstance(keys, str) or not isinstance(keys, Iterable) else list(keys)
    if listed is None or not all(isinstance(name, str) for name in listed):
        raise TypeError(f"keys must be a list of names, or a function of a name, not {keys!r}")
    return lambda names: list(dict.fromkeys(listed))


def _load_to_gpu(
    reader: _core.TensorReader, requests: list[Any], types: list[Any], gpu: int
) -> dict[str, Any]:
    """Weights get torch's own memory, so that it can share them, and use it again when they go."""
    torch = sys.modules["torch"]
    tensors = [torch.empty(shape, dtype=dtype, device=f"cuda:{gpu}") for dtype, shape in types]
    memories = [memory_of(tensor) for tensor in tensors]
    await_streams(memories)
    reader.load([(name, axes, memory) for (name, axes, _), memory in zip(requests, memories, strict=True)])
    return {name: tensor for (name, _, _), tensor in zip(requests, tensors, strict=True)}


def load_tensors(
    url: Location,
    *,
    keys: Keys = None,
    slices: Slices = None,
    device: Device = "cpu",
    framework: Framework = "numpy",
    storage: Options = None,
) -> dict[str, Any]:
    """Reads safetensors in parallel, straight into the memory of the tensors that it returns.

    Args:
        url: A file, the index of a sharded model (*.json), or a folder with either.
        keys: The names to load, or a function that says of each name whether to. By default all.
        slices: The part to load of some tensors, as an index such as `np.s_[:, 512:1024]`: a dict by name,
            or a function of the name and the shape, which returns None for the whole.
        device: "cpu", or with torch also "cuda" or "cuda:N".
        framework: Whose arrays to return: "numpy", "torch" or "jax".
        storage: Endpoints and credentials, as for `open`.

    Raises:
        DataError: A file is missing or damaged, or has no tensor of a given name.
        StorageError: The store failed.
    """
    native = native_framework(framework, ())
    choose = _chooser(keys)
    if not (slices is None or callable(slices) or isinstance(slices, Mapping)):
        raise TypeError(f"slices must be a dict by name, or a function of a name and a shape, not {slices!r}")
    gpu = gpu_of(device, framework)

    def load(reader: _core.TensorReader) -> dict[str, Any]:
        names = choose(reader.names())
        if isinstance(slices, Mapping) and (strays := slices.keys() - set(names)):
            raise ValueError(f"slices names {min(strays, key=str)!r}, which is not among the tensors to load")
        requests, types = [], []
        for name, (stored, shape) in zip(names, reader.describe(names), strict=True):
            index = slices(name, tuple(shape)) if callable(slices) else (slices or {}).get(name)
            axes, shape = ([], shape) if index is None else _part(name, shape, index)
            requests.append((name, axes, None))
            types.append((framework_dtype(name, stored, native), shape))
        if gpu is not None:
            return _load_to_gpu(reader, requests, types, gpu)
        loaded = zip(names, reader.load(requests), types, strict=True)
        return {name: typed(raw, dtype, shape, native) for name, raw, (dtype, shape) in loaded}

    # Ranks on one machine that all want the same bytes should read them once, into the page cache.
    shared = os.environ.get("LOCAL_WORLD_SIZE", "1") != "1" and keys is None and slices is None
    return _read(url, checkpoint_storage(storage, "buffered" if shared else "bulk"), load)
