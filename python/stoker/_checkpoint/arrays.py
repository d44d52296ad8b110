"""Between the frameworks' arrays and the bytes of safetensors."""

import importlib
import sys
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from stoker import _core
from stoker._output import delivered

# The name that NumPy, ml_dtypes and torch share, and the bytes of an item.
_TYPES = {
    "BOOL": ("bool", 1),
    **{f"U{bits}": (f"uint{bits}", bits // 8) for bits in (8, 16, 32, 64)},
    **{f"I{bits}": (f"int{bits}", bits // 8) for bits in (8, 16, 32, 64)},
    **{f"F{bits}": (f"float{bits}", bits // 8) for bits in (16, 32, 64)},
    "C64": ("complex64", 8),
    "BF16": ("bfloat16", 2),
    "F8_E4M3": ("float8_e4m3fn", 1),
    "F8_E5M2": ("float8_e5m2", 1),
    "F8_E4M3FNUZ": ("float8_e4m3fnuz", 1),
    "F8_E5M2FNUZ": ("float8_e5m2fnuz", 1),
    "F8_E8M0": ("float8_e8m0fnu", 1),
    "F4": ("float4_e2m1fn_x2", 1),
    "F6_E2M3": ("float6_e2m3fn_packed", 1),
    "F6_E3M2": ("float6_e3m2fn_packed", 1),
}
_STORED = {name: stored for stored, (name, _) in _TYPES.items()}
_PACKED = ("F4", "F6_E2M3", "F6_E3M2")


class Memory(NamedTuple):
    address: int
    owner: Any
    gpu: int | None = None


class View(NamedTuple):
    """A tensor, as C++ takes it."""

    name: str
    dtype: str
    shape: Sequence[int]
    strides: Sequence[int]  # In bytes.
    memory: Memory


def dtype_name(stored: str) -> str:
    return _TYPES[stored][0]


def stored_name(dtype: Any) -> str | None:
    """What safetensors calls one of torch's or NumPy's dtypes."""
    return _STORED.get(dtype.name if isinstance(dtype, np.dtype) else str(dtype).removeprefix("torch."))


def _storable(name: str, dtype: Any) -> str:
    stored = stored_name(dtype)
    if stored is None:
        raise TypeError(f"{name!r} has the dtype {dtype}, which safetensors cannot hold")
    return stored


def is_plain_tensor(value: Any) -> bool:
    """Whether it is torch's, and its values are where its address and strides say."""
    torch = sys.modules.get("torch")
    return (
        torch is not None
        and isinstance(value, torch.Tensor)
        and type(value).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
        and value.layout == torch.strided
        and not (value.is_nested or value.is_quantized or value.is_meta)
    )


def memory_of(tensor: Any) -> Memory:
    # The storage stays, even if the tensor is given another.
    return Memory(
        tensor.data_ptr(), tensor.untyped_storage(), tensor.get_device() if tensor.is_cuda else None
    )


def await_streams(memories: Iterable[Memory | None]) -> None:
    """Lets the current stream of each one's GPU finish what it has been given."""
    for gpu in {memory.gpu for memory in memories if memory is not None} - {None}:
        sys.modules["torch"].cuda.current_stream(gpu).synchronize()


def _view_of_tensor(name: str, tensor: Any) -> View:
    if not is_plain_tensor(tensor):
        if hasattr(tensor, "device_mesh") or hasattr(tensor, "local_shards"):
            raise TypeError(f"{name!r} is spread over ranks; save it with stoker.torch_checkpoint.Writer")
        if tensor.is_meta:
            raise ValueError(f"{name!r} is on the meta device, and has no values")
        raise TypeError(f"{name!r} is sparse, quantized, nested or wrapped; safetensors holds plain tensors")
    dtype = _storable(name, tensor.dtype)
    if tensor.untyped_storage().nbytes() == 0 and tensor.numel() > 0:
        raise ValueError(f"{name!r} has no values: its memory has been freed, as FSDP does between steps")
    tensor = tensor.resolve_conj().resolve_neg()
    if tensor.is_cuda:
        tensor = tensor.contiguous()
    elif not tensor.is_cpu:
        tensor = tensor.detach().cpu()
    item = tensor.element_size()
    strides = () if tensor.is_contiguous() else [stride * item for stride in tensor.stride()]
    return View(name, dtype, tuple(tensor.shape), strides, memory_of(tensor))


def view_of(name: str, value: Any) -> View:
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, torch.Tensor):
        return _view_of_tensor(name, value)
    if not hasattr(value, "__array__") or isinstance(value, np.ma.MaskedArray):
        raise TypeError(
            f"{name!r} is a {type(value).__name__}, not a tensor; put text in metadata=, or save a nested "
            "state with stoker.torch_checkpoint.Writer"
        )
    array = np.asarray(value)
    dtype = _storable(name, array.dtype)
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    strides = () if array.flags.c_contiguous else array.strides
    return View(name, dtype, array.shape, strides, Memory(array.ctypes.data, array))


def framework_dtype(name: str, stored: str, framework: _core.Framework) -> Any:
    """Types of fewer than 8 bits are given as their bytes, where the framework has no packed type."""
    own = dtype_name(stored)
    if framework is _core.Framework.torch:
        torch = sys.modules["torch"]
        if not hasattr(torch, own) and stored not in _PACKED:
            raise ValueError(f"{name!r} is {own}, which torch {torch.__version__} does not have")
        return getattr(torch, own, torch.uint8)
    if stored in _PACKED:
        return np.dtype(np.uint8)
    if stored != "BF16" and not stored.startswith("F8"):
        return np.dtype(own)
    if framework is _core.Framework.numpy:
        raise ValueError(f"{name!r} is {own}, which NumPy does not have: pass framework='torch' or 'jax'")
    return np.dtype(getattr(importlib.import_module("ml_dtypes"), own))


def typed(raw: Any, dtype: Any, shape: Sequence[int], framework: _core.Framework) -> Any:
    """A flat array of bytes as a tensor, without a copy."""
    if framework is _core.Framework.torch:
        return sys.modules["torch"].from_numpy(raw.view(f"i{dtype.itemsize}").reshape(shape)).view(dtype)
    return delivered(raw.view(dtype).reshape(shape), framework)
