"""Which device is meant, and tensors on their way there."""

import copy
import importlib
import re
import sys
from collections.abc import Callable, MutableMapping
from typing import Any

from stoker import _core
from stoker._errors import DeviceError

Device = str | Any  # Or torch's own.


def gpu_of(device: Device, framework: str) -> int | None:
    """CUDA's number for a device, or None for the CPU. "cuda" alone is torch's current device."""
    if not isinstance(device, str) and type(device).__module__ != "torch":
        raise TypeError(f"device must be 'cpu', 'cuda', 'cuda:N' or a torch.device, not {device!r}")
    match = re.fullmatch(r"(cpu|cuda)(?::([0-9]{1,4}))?", str(device))
    if match is None:
        raise ValueError(f"device must be 'cpu', 'cuda' or 'cuda:N', not {str(device)!r}")
    if match[1] == "cpu":
        return None
    if framework != "torch":
        reason = (
            "JAX moves arrays to its default device itself" if framework == "jax" else "NumPy has none there"
        )
        raise ValueError(f"device={str(device)!r} needs framework='torch': {reason}")
    _core.current_gpu()  # What is wrong with the driver says more than torch's "not available".
    torch = importlib.import_module("torch")
    if not torch.cuda.is_available():
        raise DeviceError(
            f"there is a GPU, but torch {torch.__version__} cannot use it: it was built without CUDA, "
            "or for a newer driver"
        )
    return int(match[2] or torch.cuda.current_device())


def on_gpu(values: Any, gpu: int) -> Any:
    """Copies the tensors that Python has made, on a stream of Stoker's. The current stream waits for them."""
    torch = sys.modules["torch"]

    def move(value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value.to(f"cuda:{gpu}") if hasattr(value, "to") else value
        if value.is_cuda:
            return value
        if value.layout != torch.strided or value.requires_grad or value.is_nested or value.is_quantized:
            return value.to(f"cuda:{gpu}")
        dense = value.resolve_conj().resolve_neg().contiguous().as_strided((value.numel(),), (1,))
        there = torch.from_dlpack(_core.upload(dense.view(torch.uint8), gpu))
        return there.view(value.dtype).view(value.shape)

    return _each(values, move)


def record_stream(values: Any, stream: Any) -> None:
    torch = sys.modules.get("torch")
    handle = stream if isinstance(stream, int) else getattr(stream, "cuda_stream", None)
    if handle is None or handle < 0:
        raise TypeError(f"stream must be a torch.cuda.Stream, not {stream!r}")

    def record(value: Any) -> Any:
        if torch is None or not isinstance(value, torch.Tensor) or not value.is_cuda:
            return value
        if getattr(stream, "device_index", value.get_device()) != value.get_device():
            raise ValueError(
                f"the stream is on cuda:{stream.device_index}, the batch on cuda:{value.get_device()}"
            )
        if not _core.record_stream(value.get_device(), value.data_ptr(), handle):
            value.record_stream(torch.cuda.ExternalStream(handle) if isinstance(stream, int) else stream)
        return value

    _each(values, record)


def _each(values: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(values, MutableMapping):
        changed = copy.copy(values)
        changed.update({name: _each(member, change) for name, member in values.items()})
        return changed
    if isinstance(values, list | tuple):
        members = [_each(member, change) for member in values]
        return type(values)(*members) if hasattr(values, "_fields") else type(values)(members)
    return change(values)
