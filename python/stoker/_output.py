"""How pictures are stored, and in whose arrays."""

import importlib
import sys
from collections.abc import Iterable, Sequence
from typing import Any, Literal

import numpy as np

from stoker import _core
from stoker._arguments import choice, is_sequence, items, real

Layout = Literal["TCHW", "THWC", "CTHW"]
Framework = Literal["numpy", "torch", "jax"]
DType = Literal["uint8", "float32", "float16", "bfloat16"] | Any  # Or NumPy's, torch's or JAX's own.
PerChannel = float | tuple[float, float, float] | Sequence[float] | None


def dtype_name(dtype: Any) -> Any:
    """Lets NumPy's, torch's and JAX's dtypes stand for their names."""
    if isinstance(dtype, np.dtype) or (isinstance(dtype, type) and issubclass(dtype, np.generic)):
        return np.dtype(dtype).name
    if type(dtype).__module__.startswith("jax"):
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


def native_framework(framework: Framework, dtypes: Iterable[Any]) -> _core.Framework:
    native = choice("framework", framework, _core.Framework)
    if native is not _core.Framework.numpy:
        importlib.import_module(framework)
    elif any(dtype_name(dtype) == "bfloat16" for dtype in dtypes):
        raise ValueError("NumPy has no bfloat16: pass framework='torch' or 'jax'")
    return native


def delivered(values: Any, framework: _core.Framework) -> Any:
    """JAX's arrays cannot be changed, so they are made last, from NumPy's."""
    if framework is not _core.Framework.jax:
        return values
    if type(values) is dict:  # Not by jax.tree.map, which would sort the keys.
        return {name: delivered(member, framework) for name, member in values.items()}
    if type(values) in (list, tuple):
        return type(values)(delivered(member, framework) for member in values)
    if not isinstance(values, np.ndarray) or values.dtype.kind in "OSU":
        return values
    jax = sys.modules["jax"]
    narrowed = jax.dtypes.canonicalize_dtype(values.dtype)
    if narrowed != values.dtype and narrowed.kind in "iu" and (values.astype(narrowed) != values).any():
        raise ValueError(f"the batch holds a number that JAX's {narrowed} cannot; set jax_enable_x64")
    return jax.device_put(values)
