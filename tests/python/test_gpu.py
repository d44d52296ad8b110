"""What can be known of the GPU's paths without one. tests/gpu is for a real one."""

import importlib.util
import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import gpu
import pytest

import stoker as sk

ROOT = Path(__file__).parents[2]
BUILD = ROOT / "build/release"
ROWS = {"n": [1]}


@pytest.mark.parametrize("name", [path.name for path in sorted(Path(__file__).parent.glob("pretended_*.py"))])
def test_on_the_pretended_gpu(name):
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "--tb=short",
        "-p",
        "no:cacheprovider",
        Path(__file__).with_name(name),
    ]
    run = subprocess.run(command, env=gpu.environment(), capture_output=True, text=True, timeout=1500)
    assert run.returncode == 0, run.stdout[-8000:] + run.stderr[-2000:]


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("version=11010", "too old: it supports CUDA 11.1, and Stoker needs CUDA 11.2"),
        ("gpus=0", "sees no GPU with CUDA_VISIBLE_DEVICES=''"),
        ("has_pools=0", "has no memory pools"),
    ],
)
def test_an_unfit_driver_is_refused_at_construction(setting, words):
    name, value = setting.split("=")
    program = f"""
import ctypes, stoker as sk
ctypes.CDLL("libcuda.so.1").double_set(b"{name}", ctypes.c_int64({value}))
sk.Loader(sk.open(["a.mp4"]), {{"v": sk.Video("path", sk.Clip(1), decoder="nvdec")}})
"""
    environment = {**gpu.environment(), "CUDA_VISIBLE_DEVICES": ""}
    run = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True)
    assert re.search(f"stoker.DeviceError: .*{re.escape(words)}", run.stderr), run.stderr


def test_without_a_gpu_asking_for_one_fails_at_construction(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    program = (
        "import stoker as sk; sk.Loader(sk.open({'n': [1]}), {'n': 'n'}, framework='torch', device='cuda')"
    )
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    cause = "(sees no GPU|cannot be loaded .libcuda.so.1)"  # With a driver, and without.
    assert re.search(f"stoker.DeviceError: CUDA was asked for, but NVIDIA's driver {cause}", run.stderr)


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"device": "cuda"}, ValueError, "needs framework='torch'"),
        ({"device": "gpu"}, ValueError, "device must be 'cpu', 'cuda' or 'cuda:N', not 'gpu'"),
        ({"device": "cuda:-1"}, ValueError, "not 'cuda:-1'"),
        ({"device": 0}, TypeError, "device must be"),
    ],
)
def test_wrong_devices(options, error, words):
    with pytest.raises(error, match=words):
        sk.Loader(sk.open(ROWS), {"n": "n"}, **options)


def test_a_loader_on_the_cpu_has_no_gpu():
    loader = sk.Loader(sk.open(ROWS), {"n": "n"})
    next(iter(loader)).record_stream(1)
    assert (loader.device, loader.stats()["gpu"]) == ("cpu", None)
    with pytest.raises(ValueError, match="decoder"):
        sk.Video("path", sk.Clip(1), decoder="cuda")


def from_package(package, name):
    """NVIDIA's headers and assembler come with torch."""
    folders = importlib.util.find_spec(package).submodule_search_locations
    return next(path for folder in folders for path in sorted(Path(folder).rglob(name)))


def test_the_declarations_agree_with_nvidias_headers(tmp_path):
    folders = {f"-isystem{from_package('nvidia', name).parent}" for name in ("cuda.h", "cufile.h")}
    source = ROOT / "tests/driver/abi_check.cc"
    subprocess.run(
        ["g++", "-std=c++20", f"-I{ROOT}/src", *folders, source, "-o", tmp_path / "check"], check=True
    )
    assert subprocess.run([tmp_path / "check"]).returncode == 0


def test_the_kernels_compile_and_the_kept_ptx_is_theirs(tmp_path):
    kept = (ROOT / "src/transform/kernels_ptx.inc").read_text()
    fresh = subprocess.check_output([ROOT / "scripts/compile_kernels.sh"], text=True)
    # Another version of Clang writes other code, so only the sources' digest must agree.
    assert kept.splitlines()[0] == fresh.splitlines()[0], "run ./run kernels"
    assembler = shutil.which("ptxas") or from_package("triton", "ptxas")
    for text in {kept, fresh}:
        assert not re.search(r"^(fma|mad)\S*f32|^(add|sub|mul)\.f32", text, re.M), (
            "a float may be rounded once less"
        )
        (ptx := tmp_path / "kernels.ptx").write_text("\n".join(text.splitlines()[2:-1]))
        for architecture in ("sm_75", "sm_90"):
            subprocess.run(
                [assembler, "-arch", architecture, ptx, "-o", tmp_path / "kernels.cubin"], check=True
            )


WAITS = {
    "for a batch's copy": ("loader/loader.cpp", r"batches\[0\]->sent->arrived\.done\(\)", "true"),
    "for the model's backlog": ("loader/loader.cpp", r"!courier_->model_is_far_behind\(\)", "true"),
    "for an allocation": ("device/memory.cpp", r"block->ready\.precede\(stream\)", "{}"),
    "before device memory is freed": (
        "device/memory.cpp",
        r"!is_unused\(\*block\)",
        r"block->is_pinned && \g<0>",
    ),
    "before pinned memory is reused": (
        "device/memory.cpp",
        r"!is_unused\(\*block\)",
        r"!block->is_pinned && \g<0>",
    ),
    "for NVDEC's kernels": ("sample/clip_job.cpp", r"(?m)^    stream\.wait\(\);$", ""),
    "for a download": ("device/gpu.cpp", r"(?m)^  wait\(\);$", ""),
    "before a staging buffer is refilled": ("storage/device_reads.cpp", r"buffer\.copied\.wait\(\);", ""),
    "before cuFile writes": ("storage/device_reads.cpp", r"(stream\.use\(to\);)\s+stream\.wait\(\);", r"\1"),
}


@pytest.mark.slow
@pytest.mark.parametrize("wait", WAITS)
def test_the_ordering_tests_fail_without_the_wait(wait, tmp_path):
    name, pattern, replacement = WAITS[wait]
    source = ROOT / "src" / name
    text, count = re.subn(pattern, replacement, source.read_text())
    assert count == 1
    # The source is compiled as part of its folder's unit.
    inclusion = f'#include "{source}"'
    units = json.loads((BUILD / "compile_commands.json").read_text())
    [unit] = [one for one in units if inclusion in Path(one["file"]).read_text()]
    (tmp_path / "changed.cpp").write_text(Path(unit["file"]).read_text().replace(inclusion, text))
    compiler = shlex.split(unit["command"])
    changed = ["-O0", "-w", "-c", tmp_path / "changed.cpp", "-o", tmp_path / "changed.o"]
    subprocess.run([*compiler[: compiler.index("-o")], *changed], cwd=BUILD, check=True)
    # An object that comes first keeps the library's own out.
    listing = ["ninja", "-t", "commands", "-s", "tests/cpp/stoker_tests"]
    linker = subprocess.check_output(listing, cwd=BUILD, text=True)
    linker = shlex.split(linker.split("&&")[1])
    linker[linker.index("-o") : linker.index("-o") + 2] = ["-o", tmp_path / "tests", tmp_path / "changed.o"]
    subprocess.run(linker, cwd=BUILD, check=True)
    run = subprocess.run(
        [tmp_path / "tests", "--gtest_filter=OnGpu.*"], capture_output=True, text=True, timeout=600
    )
    assert run.returncode != 0 and "[  FAILED  ] OnGpu." in run.stdout, run.stdout[-3000:]
