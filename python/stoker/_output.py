"""How pictures are stored, and in whose arrays."""

import importlib
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from stoker import _core
from stoker._arguments import choice, is_sequence, items, real

Layout = Literal["TCHW", "THWC", "CTHW"]
Framework = Literal["numpy", "torch"]
PerChannel = float | Sequence[float] | None


def dtype_name(dtype: Any) -> Any:
    """Lets NumPy's and torch's dtypes stand for their names."""
    if isinstance(dtype, np.dtype) or (isinstance(dtype, type) and issubclass(dtype, np.generic)):
        return np.dtype(dtype).name
    return str(dtype).removeprefix("torch.") if type(dtype).__module__ == "torch" else dtype


def _per_channel(name: str, value: PerChannel, default: float) -> list[float]:
    values = items(name, value, 3) if is_sequence(value) else (default if value is None else value,) * 3
    return [real(name, channel) for channel in values]


def output_format(layout: Layout, dtype: Any, mean: PerChannel, std: PerChannel) -> _core.OutputFormat:
    return _core.OutputFormat(
        choice("layout", layout, _core.Layout),
        choice("dtype", dtype_name(dtype), _core.DType),
        _per_channel("mean", mean, 0.0),
        _per_channel("std", std, 1.0),
    )


def native_framework(framework: Framework, dtypes: Sequence[Any]) -> _core.Framework:
    native = choice("framework", framework, _core.Framework)
    if native is _core.Framework.torch:
        importlib.import_module("torch")
    elif any(dtype_name(dtype) == "bfloat16" for dtype in dtypes):
        raise ValueError("NumPy has no bfloat16: pass framework='torch'")
    return native
