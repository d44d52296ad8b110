"""A pretended GPU: tests/driver's stand-ins for NVIDIA's libraries, and a little of torch.cuda.

They take the real libraries' place for a whole process. So tests that need them are in files named
`pretended_*.py`, each of which test_gpu.py runs in a process of its own, and use the fixture `gpu`.
`gpu.count(name)` tells what the GPU has seen, and anything done against NVIDIA's manuals fails the
test. Tensors that arrive are `OnGpu`: they say that they are on the GPU, and `.cpu()` gives their bytes.
"""

import ctypes
import os
import types
from pathlib import Path

import torch

from stoker._device import on_gpu

LIBRARIES = Path(__file__).parents[2] / "build/release/tests/driver"
_CUDA, _CPU = 2, 1


def environment():
    assert (LIBRARIES / "libcuda.so.1").exists(), "./run test builds the stand-ins"
    paths = filter(None, [str(LIBRARIES), os.environ.get("LD_LIBRARY_PATH")])
    # Importing torch loads the real cuFile under the usual name.
    cufile = {"STOKER_CUFILE": "always", "STOKER_CUFILE_LIBRARY": str(LIBRARIES / "libcufile.so.0")}
    return {**os.environ, "LD_LIBRARY_PATH": ":".join(paths), **cufile}


class _Exported(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("device_type", ctypes.c_int32), ("device_id", ctypes.c_int32))


class Pretended:
    def __init__(self):
        self._library = library = ctypes.CDLL("libcuda.so.1")
        pointer = ctypes.c_void_p
        for name, result, arguments in [
            ("complaints", ctypes.c_char_p, []),
            ("count", ctypes.c_int64, [ctypes.c_char_p]),
            ("set", None, [ctypes.c_char_p, ctypes.c_int64]),
            ("model_stream", pointer, []),
            ("read_later", None, [pointer, pointer, pointer, ctypes.c_size_t]),
            ("run", None, [pointer]),
            ("host_address", pointer, [pointer]),
            ("device_address", pointer, [pointer]),
            ("learn_video", None, [ctypes.c_char_p]),
        ]:
            function = getattr(library, f"double_{name}")
            function.restype, function.argtypes = result, arguments
        self.current_stream = self.new_stream()

    def complaints(self):
        return self._library.double_complaints().decode()

    def count(self, name):
        """tests/driver/controls.h lists the names of counts and settings."""
        return self._library.double_count(name.encode())

    def set(self, name, value):
        self._library.double_set(name.encode(), value)

    def learn(self, *videos):
        for video in videos:
            self._library.double_learn_video(os.fsencode(video))

    def new_stream(self):
        stream = types.SimpleNamespace(cuda_stream=self._library.double_model_stream())
        stream.synchronize = lambda: self.run(stream)
        return stream

    def read_later(self, stream, tensor, into=None):
        """A tensor that has the other's bytes once `stream` has run. `into` may be on the GPU."""
        out = (
            torch.zeros(tensor.shape, dtype=tensor.dtype) if into is None else into.as_subclass(torch.Tensor)
        )
        self._library.double_read_later(stream.cuda_stream, out.data_ptr(), tensor.data_ptr(), out.nbytes)
        return out

    def run(self, stream):
        self._library.double_run(stream.cuda_stream)

    def empty(self, *shape, device=None, **options):
        if not str(device).startswith("cuda"):
            return _empty(*shape, device=device, **options)
        return on_gpu(_empty(*shape, **options), torch.device(device).index or 0)

    def from_dlpack(self, array):
        """As torch does it, and then as the first kernel on the current stream would see it."""
        device_type, number = array.__dlpack_device__()
        if device_type != _CUDA:
            return _from_dlpack(array)
        capsule = array.__dlpack__(stream=self.current_stream.cuda_stream, max_version=(1, 0))
        self.run(self.current_stream)
        get = ctypes.PYFUNCTYPE(ctypes.POINTER(_Exported), ctypes.py_object, ctypes.c_char_p)
        exported = get(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor").contents
        assert (exported.device_type, exported.device_id) == (_CUDA, number)
        exported.data = self._library.double_host_address(exported.data)
        assert exported.data, self.complaints()
        exported.device_type, exported.device_id = _CPU, 0
        OnGpu.number = number
        return _from_dlpack(capsule).as_subclass(OnGpu)


_from_dlpack, _empty = torch.from_dlpack, torch.empty


class OnGpu(torch.Tensor):
    """Its bytes are the pretended GPU's own."""

    is_cuda = True
    number = 0
    machine = None

    def get_device(self):
        return self.number

    def data_ptr(self):
        return self.machine._library.double_device_address(super().data_ptr()) or 0

    def cpu(self):
        return self.as_subclass(torch.Tensor).clone()


def pretend(monkeypatch):
    OnGpu.machine = machine = Pretended()
    monkeypatch.setattr(torch, "from_dlpack", machine.from_dlpack)
    monkeypatch.setattr(torch, "empty", machine.empty)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device=None: machine.current_stream)
    yield machine
    for setting in ("bytes_per_second", "hold_all", "cufile_fails"):
        machine.set(setting, 0)
    machine.set("memory_bytes", 4 << 30)
    assert machine.complaints() == ""
