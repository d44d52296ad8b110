"""A storage writer and reader for torch.distributed.checkpoint. See docs/checkpoints.md."""

import contextlib
import copy
import dataclasses
import io
import math
import os
import pickle
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.distributed.checkpoint.default_planner import DefaultSavePlanner
from torch.distributed.checkpoint.metadata import Metadata, StorageMeta
from torch.distributed.checkpoint.planner import (
    LoadItemType,
    LoadPlan,
    LoadPlanner,
    ReadItem,
    SavePlan,
    SavePlanner,
    WriteItem,
)
from torch.distributed.checkpoint.staging import AsyncStager, BlockingAsyncStager
from torch.distributed.checkpoint.storage import StorageReader, StorageWriter, WriteResult
from torch.distributed.tensor import DTensor
from torch.futures import Future

from stoker import _core
from stoker._arguments import byte_count, flag
from stoker._checkpoint.arrays import await_streams, is_plain_tensor, memory_of, stored_name, typed, view_of
from stoker._checkpoint.catalogue import Catalogue, chunk_key, index_text, parse_index, pickle_key
from stoker._checkpoint.places import Location, Options, checkpoint_storage, location_of
from stoker._checkpoint.save import print_failure
from stoker._checkpoint.values import NotJsonError, decode, encode
from stoker._errors import DataError
from stoker._locations import is_url

__all__ = ["Reader", "Writer"]

# At a time: the memory for what cannot be read straight into its tensor, and the files that are open.
_DETOUR_BYTES = 512 << 20
_OPEN_FILES = 128


def _finished(result: Any) -> Future[Any]:
    future: Future[Any] = Future()
    future.set_result(result)
    return future


def _storable(tensor: torch.Tensor) -> torch.Tensor:
    """Complex types that safetensors lacks are pairs of floats, along a last axis."""
    if tensor.is_complex() and stored_name(tensor.dtype) is None:
        return torch.view_as_real(tensor.resolve_conj())
    return tensor


def _restored(raw: Any, dtype: torch.dtype, shape: Sequence[int]) -> torch.Tensor:
    tensor: torch.Tensor
    if dtype == torch.complex128:
        tensor = torch.from_numpy(raw.view(np.complex128).reshape(shape))
    else:
        tensor = typed(raw, dtype, shape, _core.Framework.torch)
    return tensor


def _pickled(value: Any) -> io.BytesIO:
    stream = io.BytesIO()
    torch.save(value, stream)
    stream.seek(0)
    return stream


def _tensors_in(value: Any) -> Iterator[Any]:
    """Parameters and sharded tensors are among them."""
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for member in value.values() if isinstance(value, Mapping) else value:
            yield from _tensors_in(member)


class _Folder:
    def __init__(self, url: Location | None, storage: Options) -> None:
        self._storage = checkpoint_storage(storage)
        self._url = ""
        self.reset(url)

    def reset(self, checkpoint_id: Location | None = None) -> None:
        """Moves on to another checkpoint's folder."""
        if checkpoint_id is not None:
            url = location_of(checkpoint_id)
            self._url = url if not url or is_url(url) else os.path.join(os.getcwd(), url)

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: Location) -> bool:
        return isinstance(checkpoint_id, str | os.PathLike)

    def _place(self, name: str) -> str:
        if not self._url:
            raise ValueError(f"{type(self).__name__} needs a folder: give it one, or pass checkpoint_id=")
        return _core.join_location(self._url, name)


class Writer(_Folder, StorageWriter, AsyncStager):
    """For `dcp.save` and `dcp.async_save`. The checkpoint appears in one step, when all of it is durable.

    Args:
        url: The checkpoint's folder, which every rank must reach. `checkpoint_id=` takes its place.
        shard_size: Each rank writes files of at most this size, several at once.
        storage: Endpoints and credentials, as for `stoker.open`.
    """

    _synchronize_after_execute = False

    def __init__(
        self, url: Location | None = None, *, shard_size: int | str = "1GiB", storage: Options = None
    ) -> None:
        super().__init__(url, storage)
        self._shard_bytes = byte_count("shard_size", shard_size)
        if self._shard_bytes == 0:
            raise ValueError("shard_size must be more than 0")
        self._next: _core.NextGeneration | None = None
        self._was_sent = False  # To the process that `dcp.async_save` may use in place of a thread.

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_next": None, "_was_sent": True}

    def stage(self, state_dict: dict[str, Any]) -> dict[str, Any]:
        """The snapshot that `dcp.async_save` pauses for. Its memory is kept for the next."""
        tensors = list({id(tensor): tensor for tensor in _tensors_in(state_dict)}.values())
        locals_ = [tensor._local_tensor if type(tensor) is DTensor else tensor for tensor in tensors]
        if not all(is_plain_tensor(local) for local in locals_):
            return BlockingAsyncStager().stage(state_dict)
        views = [view_of("a tensor", _storable(local)) for local in locals_]
        await_streams(view.memory for view in views)
        raws = _core.snapshot_tensors(views)
        copies: dict[int, Any] = {}
        for tensor, local, raw in zip(tensors, locals_, raws, strict=True):
            staged = _restored(raw, local.dtype, local.shape)
            if type(tensor) is DTensor:
                staged = DTensor(staged, tensor._spec, requires_grad=False)
            else:
                staged.__dict__.update(tensor.__dict__)  # They may say which part of a larger one it is.
            copies[id(tensor)] = staged
        return copy.deepcopy(state_dict, copies)

    def storage_meta(self) -> StorageMeta:
        return StorageMeta(checkpoint_id=_core.without_secrets(self._url))

    def set_up_storage_writer(self, is_coordinator: bool, *args: Any, **kwargs: Any) -> None:
        with self._announced():
            if not kwargs.get("use_collectives", True):
                raise ValueError("use_collectives=False leaves no rank that could commit the checkpoint")

    def prepare_local_plan(self, plan: SavePlan) -> SavePlan:
        return plan

    def prepare_global_plan(self, plans: list[SavePlan]) -> list[SavePlan]:
        # Nothing about this save goes into the plans, since a planner may keep them for the next.
        with self._announced():
            self._next = self._next_generation()
        return plans

    def write_data(self, plan: SavePlan, planner: SavePlanner) -> Future[list[WriteResult]]:
        with self._announced():
            results, views = [], []
            stored: list[tuple[WriteItem, int, tuple[Any, ...]]] = []
            for item in plan.items:
                name = item.index.fqn
                if item.tensor_data is not None:
                    chunk, tensor = item.tensor_data.chunk, planner.resolve_data(item)
                    if math.prod(chunk.sizes) == 0:
                        continue
                    assert isinstance(tensor, torch.Tensor)
                    if (tensor.shape, tensor.dtype) != (
                        tuple(chunk.sizes),
                        item.tensor_data.properties.dtype,
                    ):
                        raise ValueError(f"the planner gave {name!r} another shape or dtype than it planned")
                    views.append(view_of(chunk_key(name, chunk.offsets, chunk.sizes), _storable(tensor)))
                    stored.append((item, tensor.nbytes, ("chunk", tuple(chunk.offsets), tuple(chunk.sizes))))
                    continue
                try:
                    results.append(WriteResult(item.index, 0, ("value", self._as_json(item, planner))))
                except (NotJsonError, RecursionError):
                    stream = planner.resolve_data(item)
                    assert isinstance(stream, io.BytesIO)
                    views.append(view_of(pickle_key(name), np.frombuffer(stream.getvalue(), np.uint8)))
                    stored.append((item, views[-1].shape[0], ("pickle",)))
            await_streams(view.memory for view in views)
            files, file_of = self._next_generation().write(views, self._shard_bytes)
            for (item, size, facts), number in zip(stored, file_of, strict=True):
                results.append(WriteResult(item.index, size, (*facts, files[number])))
        return _finished(results)

    def finish(self, metadata: Metadata, results: list[list[WriteResult]]) -> None:
        catalogue = Catalogue({}, {}, {})
        for result in (result for of_rank in results for result in of_rank):
            match result.storage_data:
                case "chunk", offsets, sizes, file:
                    catalogue.chunks[result.index.fqn, offsets] = file, sizes
                case "pickle", file:
                    catalogue.pickles[result.index.fqn] = file
                case "value", form:
                    catalogue.values[result.index.fqn] = form
        with self._announced():
            assert self._next is not None
            try:
                text = index_text(metadata, catalogue, self._next.number)
            except NotJsonError:
                raise TypeError("the planner's planner_data must be of plain Python types") from None
            self._next.commit(text, catalogue.files())

    def _next_generation(self) -> _core.NextGeneration:
        return _core.NextGeneration(self._place(_core.distributed_index), self._storage)

    @staticmethod
    def _as_json(item: WriteItem, planner: SavePlanner) -> Any:
        # Any other planner's bytes may mean something to its own reader.
        if not isinstance(planner, DefaultSavePlanner) or any(
            getattr(type(planner), step) is not getattr(DefaultSavePlanner, step)
            for step in ("resolve_data", "transform_object")
        ):
            raise NotJsonError
        return encode(planner.lookup_object(item.index))

    @contextlib.contextmanager
    def _announced(self) -> Iterator[None]:
        """The future of `dcp.async_save` keeps a failure to itself until it is asked."""
        try:
            yield
        except Exception as error:
            if self._was_sent or threading.current_thread() is not threading.main_thread():
                print_failure(self._url, error)
            raise


class Reader(_Folder, StorageReader):
    """For `dcp.load`, at any world size. Each rank reads only its own parts, straight into its tensors.

    Args:
        url: The checkpoint's folder. `checkpoint_id=` takes its place.
        allow_pickle: Whether to load objects that `torch.load(weights_only=True)` refuses, which can run
            any code.
        storage: Endpoints and credentials, as for `stoker.open`.
    """

    def __init__(
        self, url: Location | None = None, *, allow_pickle: bool = False, storage: Options = None
    ) -> None:
        super().__init__(url, storage)
        self._allow_pickle = flag("allow_pickle", allow_pickle)
        self._metadata = Metadata({})

    def read_metadata(self) -> Metadata:
        """Raises DataError if no checkpoint has been committed there."""
        source = self._storage.open(self._place(_core.distributed_index))
        return parse_index(source.name, source.read())

    def set_up_storage_reader(
        self, metadata: Metadata, is_coordinator: bool, *args: Any, **kwargs: Any
    ) -> None:
        self._metadata = metadata

    def prepare_local_plan(self, plan: LoadPlan) -> LoadPlan:
        return dataclasses.replace(plan, storage_data=self._metadata.storage_data.checksum)

    def prepare_global_plan(self, plans: list[LoadPlan]) -> list[LoadPlan]:
        if len({plan.storage_data for plan in plans} - {None}) > 1:
            raise DataError(self._name(), "is not the same on all ranks; a save may have just replaced it")
        return plans

    def read_data(self, plan: LoadPlan, planner: LoadPlanner) -> Future[None]:
        chunks = []
        for item in plan.items:
            if item.type == LoadItemType.BYTE_IO:
                planner.load_bytes(item, self._value(item.storage_index.fqn))
            elif math.prod(item.lengths) > 0:
                chunks.append(item)
        # A planner that makes its own tensors may expect each to be committed before it resolves the next.
        at_once = getattr(planner, "supports_batched_resolve", None)
        if at_once is None:
            at_once = type(planner).resolve_tensor.__qualname__ == "DefaultLoadPlanner.resolve_tensor"
        batch: list[tuple[ReadItem, torch.Tensor | None]] = []
        files: set[str] = set()
        detour_bytes = 0
        for item in sorted(chunks, key=self._chunk):
            target = self._direct_target(item, planner) if at_once else None
            batch.append((item, target))
            files.add(self._chunk(item)[0])
            if target is None:
                detour_bytes += math.prod(item.lengths) * self._dtype(item).itemsize
            if detour_bytes >= _DETOUR_BYTES or len(files) >= _OPEN_FILES:
                self._read_chunks(batch, planner)
                batch, files, detour_bytes = [], set(), 0
        self._read_chunks(batch, planner)
        return _finished(None)

    def _name(self) -> str:
        return _core.without_secrets(self._place(_core.distributed_index))

    def _chunk(self, item: ReadItem) -> tuple[str, str, tuple[int, ...]]:
        """Its file, its name there, and its shape."""
        name, offsets = item.storage_index.fqn, tuple(item.storage_index.offset or ())
        file, sizes = self._metadata.storage_data.chunks[name, offsets]
        return file, chunk_key(name, offsets, sizes), sizes

    def _dtype(self, item: ReadItem) -> torch.dtype:
        entry: Any = self._metadata.state_dict_metadata[item.storage_index.fqn]
        dtype: torch.dtype = entry.properties.dtype
        return dtype

    def _direct_target(self, item: ReadItem, planner: LoadPlanner) -> torch.Tensor | None:
        target = planner.resolve_tensor(item).detach()
        fits = (
            is_plain_tensor(target)
            and (target.is_cpu or target.is_cuda)
            and (target.dtype, target.shape) == (self._dtype(item), item.lengths)
            and target.is_contiguous()
            and target.untyped_storage().nbytes() > 0
            and not (target.is_conj() or target.is_neg())
        )
        return target if fits else None

    def _read_chunks(self, batch: list[tuple[ReadItem, torch.Tensor | None]], planner: LoadPlanner) -> None:
        chunks = [self._chunk(item) for item, _ in batch]
        reader = _core.TensorReader({key: self._place(file) for file, key, _ in chunks}, self._storage)
        found = reader.describe([key for _, key, _ in chunks])
        requests = []
        for (item, target), (file, key, sizes), (dtype, shape) in zip(batch, chunks, found, strict=True):
            # The room in a target is reckoned from the index.
            expected = _storable(torch.empty(sizes, dtype=self._dtype(item), device="meta"))
            if (dtype, shape) != (stored_name(expected.dtype), list(expected.shape)):
                name = _core.without_secrets(self._place(file))
                raise DataError(
                    name, f"is damaged: {key!r} is not of the shape and dtype that the index gives"
                )
            axes = [
                (start, count, 1) for start, count in zip(item.storage_offsets, item.lengths, strict=True)
            ]
            requests.append((key, axes, None if target is None else memory_of(target)))
        await_streams(memory for _, _, memory in requests)
        for (item, target), raw in zip(batch, reader.load(requests), strict=True):
            if target is None:
                target = planner.resolve_tensor(item).detach()
                if target.shape != item.lengths:
                    raise ValueError(
                        f"the planner gave {item.dest_index.fqn!r} another shape than it planned"
                    )
                target.copy_(_restored(raw, self._dtype(item), item.lengths))
            else:
                torch.autograd.graph.increment_version(target)
            planner.commit_tensor(item, target)

    def _value(self, name: str) -> io.BytesIO:
        """Planners unpickle what they are given, so they are given a pickle that was made here."""
        catalogue: Catalogue = self._metadata.storage_data
        if name in catalogue.values:
            try:
                return _pickled(decode(catalogue.values[name]))
            except (ValueError, TypeError, KeyError) as error:
                raise DataError(
                    self._name(), f"has a value for {name!r} that cannot be read: {error}"
                ) from None
        if name not in catalogue.pickles:
            raise ValueError(f"{name!r} was saved as a tensor, and must be loaded into one")
        key, place = pickle_key(name), self._place(catalogue.pickles[name])
        (raw,) = _core.TensorReader({key: place}, self._storage).load([(key, [], None)])
        if self._allow_pickle:
            return io.BytesIO(raw)
        try:
            return _pickled(torch.load(io.BytesIO(raw), weights_only=True))
        except (pickle.UnpicklingError, RuntimeError, EOFError):
            raise DataError(
                _core.without_secrets(place),
                f"holds {name!r} as a pickle that could run code; if you trust it, pass allow_pickle=True",
            ) from None
