"""What the tests of checkpoints share, and their judge: the safetensors library."""

import json
import subprocess
import sys
import textwrap

import pytest
import safetensors.torch
import torch
from test_storage import S3, Fsspec, Local, Volume

from stoker._storage import native_storage

DTYPES = [
    getattr(torch, name)
    for name in (
        *("bool", "uint8", "uint16", "uint32", "uint64", "int8", "int16", "int32", "int64"),
        *("float16", "bfloat16", "float32", "float64", "complex64", "float4_e2m1fn_x2"),
        *("float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz", "float8_e8m0fnu"),
    )
]


def noise(*shape, dtype=torch.float32):
    size = torch.Size(shape).numel() * dtype.itemsize
    values = torch.randint(2 if dtype == torch.bool else 256, (max(size, 16),), dtype=torch.uint8)
    return values.view(dtype)[: size // dtype.itemsize].reshape(shape).clone()


def every_kind():
    tensors = {str(dtype): noise(3, 5, dtype=dtype) for dtype in DTYPES}
    return tensors | {"scalar": noise(), "empty": noise(0, 4), 'é "日本"/\n': noise(7, dtype=torch.int8)}


def model():
    """Large enough for O_DIRECT and for uploads in parts, with sizes that leave its tensors unaligned."""
    sizes = {"a": (1024, 1536), "b": (701, 1021), "c": (5,), "d": (300, 1000)}
    return {name: noise(*shape) for name, shape in sizes.items()} | {"e": noise(13, dtype=torch.uint8)}


def bits(tensor):
    flat = tensor.detach().resolve_conj().reshape(-1)
    flat = flat if flat.stride() == (1,) else flat.clone(memory_format=torch.contiguous_format)
    return flat.view(torch.uint8).numpy().tobytes() if flat.numel() else b""


def assert_same(found, expected):
    assert sorted(found) == sorted(expected)
    for name, tensor in expected.items():
        assert (found[name].dtype, found[name].shape) == (tensor.dtype, tensor.shape), name
        same = bits(found[name]) == bits(tensor)
        assert same, name


def judged(store, name):
    """What the safetensors library finds in a file, or in the files of an index."""
    if not name.endswith(".json"):
        return safetensors.torch.load(store.get(name))
    places = json.loads(store.get(name))["weight_map"]
    files = {file: judged(store, name.rpartition("/")[0] + "/" + file) for file in set(places.values())}
    return {key: files[file][key] for key, file in places.items()}


def names_in(store, folder):
    """Of files only: MinIO may list an upload that was cut off as a prefix, with no object under it."""
    entries = native_storage(store.storage).list(f"{store.root}/{folder}")
    return sorted(name for name, is_folder in entries if not is_folder)


@pytest.fixture(params=["local", "s3", "fsspec", "volume"])
def store(request, tmp_path):
    if request.param == "s3":
        return S3(request.getfixturevalue("s3"))
    if request.param == "volume":
        return Volume(tmp_path)
    return Local(tmp_path, "bulk") if request.param == "local" else Fsspec()


def program(text, *arguments, **options):
    """Starts Python, with NumPy and Stoker imported."""
    text = "import os, sys\nimport numpy as np\nimport stoker as sk\n" + textwrap.dedent(text)
    return subprocess.Popen(
        [sys.executable, "-c", text, *map(str, arguments)],
        **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **options},
    )
